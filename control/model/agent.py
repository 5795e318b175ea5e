"""A robot with a language model in charge of it."""

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from reflexarc.control.library.settings import LibraryName
from reflexarc.control.model.endpoints import Model
from reflexarc.control.model.limits import Limits, Outcome
from reflexarc.control.model.wording import word_outcome
from reflexarc.control.robot_file import RobotName, find_robot
from reflexarc.drivers.errors import UsageError

_REFLECTION = Limits(turns=1, seconds=180.0)
_REFLECTED_ON = ("finished", "episode_ended", "limit", "stalled")


class Agent:
    """Starts a run on `robot`, for `model` to do tasks in. Use it in a `with` statement.

    `args` are the driver's. The tree, the facts, the memory and what programs define stay from task to task. Progress
    is printed unless `quiet`. `run` is the operator's handle, with which another thread can pause or stop it.
    """

    def __init__(
        self,
        robot: RobotName,
        model: str | Model,
        *,
        args: Mapping[str, Any] | None = None,
        library: LibraryName | None = None,
        learn: bool = False,
        trust_programs: bool = False,
        reactive_budget_ms: float | None = None,
        quiet: bool = False,
        trace: str | Path | bool = True,
    ) -> None:
        model = Model(model) if isinstance(model, str) else model
        model.require_packages()
        from reflexarc.control.model.loop import PATIENCE_SECONDS
        from reflexarc.control.model.progress import Progress
        from reflexarc.control.model.session import Setup, open_session

        found = find_robot(robot, dict(args or {}))
        setup = Setup(found, model, library, learn, trust_programs, reactive_budget_ms, trace)
        self._cleanup = contextlib.ExitStack()
        progress = Progress(None if quiet else sys.stdout)
        self._session = session = self._cleanup.enter_context(open_session(setup, progress, PATIENCE_SECONDS))
        session.on_emergency_stop = lambda reason: session.seat.end(Outcome("stopped", reason))
        self.run = session.run
        self._last: Outcome | None = None

    def do(
        self,
        task: str,
        *,
        max_turns: int = Limits.turns,
        max_seconds: float = Limits.seconds,
        max_tokens: int = Limits.tokens,
    ) -> Outcome:
        """Have the model do a task, as one episode. When this returns, only the tree still acts."""
        session, limits = self._session, Limits(max_turns, max_seconds, max_tokens)
        task = checked_task(task)
        session.begin_episode(limits)
        session.run.record("task", task=task)
        if session.status()["is_halted"]:
            session.seat.end(Outcome("stopped", "the emergency stop is pressed; clear it with `reflexarc reset`"))
        if (last := self._last) is not None:
            task += f"\n\n(The episode before this one ended because {word_outcome(last)})"
        loop, used = session.loop_for(session.seat), session.allowance
        try:
            outcome = loop.work(task)
            outcome = self._last = replace(outcome, turns=used.turns, tokens=used.tokens, seconds=used.seconds)
            if outcome.ended in _REFLECTED_ON and (question := session.run.learner.reflection_prompt()):
                session.begin_reflection(_REFLECTION)
                loop.reflect(question, session.allowance)
        except BaseException:
            session.seat.end(Outcome("cancelled", "it was broken off"))
            raise
        session.end_episode()
        return outcome

    def close(self) -> None:
        """Make the robot safe, and end the run."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def checked_task(task: object) -> str:
    if not (isinstance(task, str) and task.strip()):
        raise UsageError(f"a task is some words, not {task!r:.80}")
    return task.encode(errors="replace").decode()
