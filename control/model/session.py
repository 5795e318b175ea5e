"""A run as models use it: it brings them its events, answers their programs' calls, and keeps its episodes."""

import contextlib
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from reflexarc.control.launch import Asker, Confinement
from reflexarc.control.library.settings import LibraryName, library_settings
from reflexarc.control.model.endpoints import Model, hidden_variables, open_endpoint
from reflexarc.control.model.limits import Allowance, Limits, Outcome
from reflexarc.control.model.loop import Loop
from reflexarc.control.model.progress import Progress
from reflexarc.control.model.prompt import build_prompt
from reflexarc.control.model.seat import Seat
from reflexarc.control.model.sub_agents import SubAgents
from reflexarc.control.model.talk import Endpoint
from reflexarc.control.model.wording import clipped, word_result
from reflexarc.control.robot_file import Robot
from reflexarc.control.run import open_run
from reflexarc.control.run_handle import Run
from reflexarc.control.service.digest import MOST_NODES
from reflexarc.drivers.driver import EMERGENCY_STOP, EPISODE_ENDED
from reflexarc.drivers.errors import UsageError
from reflexarc.units import episode, namespace
from reflexarc.units.library import Loadout
from reflexarc.units.outcomes import Event

_RECORDED_RESULT_CHARS = 100_000

Side = Annotated[int, msgspec.Meta(ge=1, le=episode.LONGEST_SIDE)]


@dataclass(frozen=True)
class Setup:
    """What the agent and the MCP server both ask of their user."""

    robot: Robot
    model: Model | None = None
    library: LibraryName | None = None
    learns: bool = False
    trusts_programs: bool = False
    reactive_budget_ms: float | None = None
    trace: str | Path | bool = True


@contextlib.contextmanager
def open_session(setup: Setup, progress: Progress, patience: float) -> Iterator["Session"]:
    """A mistake in naming the model is found before any device is opened."""
    with contextlib.ExitStack() as stack:
        endpoint = stack.enter_context(contextlib.closing(open_endpoint(setup.model))) if setup.model else None
        confinement = Confinement(setup.trusts_programs, hidden=hidden_variables(setup.model))
        library = library_settings(setup.robot.library, setup.library, setup.learns)
        run = open_run(
            setup.robot,
            setup.reactive_budget_ms,
            quiet=True,
            trace=setup.trace,
            confinement=confinement,
            library=library,
        )
        stack.enter_context(run).check_confinement()
        yield Session(run, setup.model, endpoint, progress, patience)


class Session:
    def __init__(
        self, run: Run, model: Model | None, endpoint: Endpoint | None, progress: Progress, patience: float
    ) -> None:
        self.run, self.model, self.endpoint, self.say = run, model, endpoint, progress.say
        self.seat = Seat(self, patience, is_main=True)
        self.allowance = Allowance(Limits())
        self.on_emergency_stop: Callable[[str], None] = lambda reason: None
        self._is_reflecting = False
        self._numbers = itertools.count(1)
        self._digests: WeakKeyDictionary[Seat, dict[str, Any] | None] = WeakKeyDictionary()
        self._digest_lock, self._learner_lock = threading.Lock(), threading.Lock()
        self._sub_agents = SubAgents(self)
        run.answer(episode.SHOW, self._show)
        run.answer(episode.FINISH, self._finish)
        run.answer(namespace.CARRY, self._carry)
        for event in run.events:  # such as that a device is absent
            progress.show(event)
            self.seat.inbox.add(event)
        run.listen(progress.show)
        run.listen(self._hear)

    def prompt(self, manner: str) -> str:
        profile = self.run.operator.layout.profile
        return build_prompt(profile, manner, self.endpoint is not None, self.run.learner.prompt_section())

    def loop_for(self, seat: Seat, name: str = "model", ask: Callable[[str], None] | None = None) -> Loop:
        if not (self.model and self.endpoint):
            raise UsageError("there is no model for sub-agents: the server was started without --model")
        return Loop(self, seat, self.model, self.endpoint, self.allowance, name, ask)

    def next_name(self) -> str:
        return f"program {next(self._numbers)}"

    def loadout(self) -> Loadout:
        """This tries what has been proposed, which can take a while."""
        with self._learner_lock:
            return self.run.learner.between_programs()

    def digest_for(self, seat: Seat) -> dict[str, Any]:
        """The run tells of each change once, and each model is to hear of it."""
        with self._digest_lock:
            latest = self.run.digest()
            for reader in {self.seat, seat, *self._digests}:
                self._digests[reader] = _merged(self._digests.get(reader), latest)
            digest, self._digests[seat] = self._digests[seat], None
            return digest or latest

    def status(self) -> dict[str, Any]:
        return self.run.overview(most_nodes=0, news_seen=sys.maxsize)

    def has_units_at_work(self) -> bool:
        return any(unit["kind"] in ("program", "agent") for unit in self.status()["units"])

    # Episodes.

    def begin_episode(self, limits: Limits) -> None:
        self.allowance, self._is_reflecting = Allowance(limits), False
        self.run.learner.begin_episode()
        self.seat.begin_anew()

    def begin_reflection(self, limits: Limits) -> None:
        self.say("reflecting on the episode")
        self.allowance, self._is_reflecting = Allowance(limits), True
        self.seat.begin_anew()

    def end_episode(self) -> None:
        self.seat.end(Outcome("finished", "the reflection on it has had its turn"))
        self.seat.await_wound_up()
        with self._learner_lock:
            self.run.learner.end_episode()

    def wind_up(self, outcome: Outcome) -> None:
        self.run.end_episode(outcome.reason)
        self._sub_agents.end_all()
        if not self._is_reflecting:
            result = clipped(word_result(outcome.result), _RECORDED_RESULT_CHARS)
            self.run.record("outcome", ended=outcome.ended, reason=outcome.reason, result=result)

    def _hear(self, item: Event | str) -> None:
        if isinstance(item, str):
            return
        is_runs_own = not item.detail.keys() & {"reflex", "unit"}  # a node may give its event any name
        if item.name == EPISODE_ENDED and is_runs_own:
            self.seat.end(Outcome("episode_ended", "the device ended it", item.detail))
            return
        if item.name == EMERGENCY_STOP and is_runs_own:
            self.on_emergency_stop(str(item.detail.get("reason")))
        if item.name == "UNIT_ENDED":
            self._sub_agents.on_unit_ended(item.detail.get("entry"))
        self.seat.inbox.add(item)

    # What programs ask.

    def _seat_of(self, asker: Asker) -> Seat:
        """All that a unit starts belongs to the model, so only a sub-agent's own program is the sub-agent's."""
        return next((seat for seat in self._sub_agents.seats if seat.owns(asker.unit)), self.seat)

    def _show(self, asker: Asker, pixels: bytes, shape: list[Side]) -> None:
        if len(shape) < 2 or shape[2:] not in ([], [3]) or math.prod(shape) != len(pixels):
            raise UsageError("those bytes are not a picture of that shape")
        self._seat_of(asker).add_picture(np.frombuffer(pixels, np.uint8).reshape(shape))

    def _finish(self, asker: Asker, result: Any) -> None:
        self._seat_of(asker).end(Outcome("finished", "finish was called", result), finisher=asker.unit)

    def _carry(self, asker: Asker, carried: bytes) -> None:
        if len(carried) > 2 * namespace.MAX_CARRIED_BYTES:
            raise UsageError("what the program has defined takes too much room")
        self._seat_of(asker).carry(asker.unit, carried)


def _merged(earlier: dict[str, Any] | None, latest: dict[str, Any]) -> dict[str, Any]:
    if not earlier:
        return latest
    nodes = {node["name"]: node for node in earlier["changed"]}
    for node in latest["changed"]:
        before = nodes.get(node["name"], {})
        nodes[node["name"]] = node | {key: node[key] + before.get(key, 0) for key in ("starts", "done", "not_done")}
    worst = sorted(nodes.values(), key=lambda node: (node["not_done"], node["starts"]), reverse=True)
    more = max(earlier["more"], latest["more"], len(worst) - MOST_NODES)
    return latest | {"changed": worst[:MOST_NODES], "more": more}
