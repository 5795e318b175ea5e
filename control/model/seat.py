"""One model's place at a run: it runs that model's programs, and tells it what has happened."""

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reflexarc.control.model import tools, wording
from reflexarc.control.model.inbox import Inbox
from reflexarc.control.model.limits import Outcome
from reflexarc.control.model.pictures import encode_picture
from reflexarc.control.model.talk import Observation, not_done
from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError
from reflexarc.units.entries import MAX_OUTPUT_CHARS
from reflexarc.units.motion import read_state
from reflexarc.units.namespace import run_text

if TYPE_CHECKING:
    from reflexarc.control.model.session import Session

POLL_SECONDS = 0.05
PICTURES_A_TURN = 4
_GATHER_SECONDS = 0.3  # one mishap brings several events, and often the program's end
_LEAVING_SECONDS = 1.0  # for a program that has called `finish` to end by itself
_STATE_CHARS, _STATE_CHARS_AT_A_LOOK = 1200, 6000
_MOST_NEWS, _NEWS_CHARS = 5, 600
_MOST_UNREAD_MESSAGES = 5


@dataclass
class _Program:
    unit: int
    name: str
    output: str = ""  # as the model last saw it
    has_handed_on: bool = False


class Seat:
    """The agent's loop and the MCP server both work through one. `patience` is how long a call waits by default."""

    def __init__(self, session: "Session", patience: float, is_main: bool, carried: bytes = b"") -> None:
        self._session, self._run, self._patience, self._is_main = session, session.run, patience, is_main
        self.inbox = Inbox()
        self.outcome: Outcome | None = None
        self.carried = carried  # a confined process made these bytes, so they are never opened here
        self._program: _Program | None = None  # until the model has had its report
        self._pictures: deque[np.ndarray] = deque(maxlen=PICTURES_A_TURN)
        self._shown = 0
        self._untold: list[str] = []
        self._messages: deque[str] = deque()
        self._lock, self._ending_lock = threading.RLock(), threading.Lock()
        self._winding_up: threading.Thread | None = None

    # What the model asks for.

    def use(self, tool: tools.Tool, is_abandoned: Callable[[], bool] = bool) -> Observation | None:
        """If the caller leaves meanwhile, the program that it started is cancelled and the news is kept."""
        try:
            started = self._start(tool.code) if isinstance(tool, tools.RunProgram) else None
            if isinstance(tool, tools.RunProgram | tools.Wait):
                self._await_news(self._patience if tool.seconds is None else tool.seconds, is_abandoned)
            if isinstance(tool, tools.Cancel):
                self.cancel(tool.unit)
            if isinstance(tool, tools.EmergencyStop):
                self._run.emergency_stop()
                return Observation("The emergency stop is pressed. Only a person can clear it.")
            if is_abandoned() and not self.is_over:
                if started:
                    self._run.cancel(started.unit)
                return None
            return self.observe(tool if isinstance(tool, tools.Look) else None)
        except UsageError as error:
            return not_done(error)

    def _start(self, code: str) -> _Program | None:
        loadout = self._session.loadout()
        with self._lock:
            if self.is_over:
                self._untold = ["That program was not run."]
                return None
            if self._program and not self._run.report_of(self._program.unit):
                name = self._program.name
                raise UsageError(f"{name} is still running: wait, or cancel it. To do two things at once, use spawn.")
            if self._run.is_paused:
                raise UsageError("the operator has paused you; wait until you are resumed")
            if self._program:  # it ended while the model was thinking
                self._untold = self._word_program()
            name = self._session.next_name()
            self._run.record("model_program", unit=name, source=code)
            program = messages.Program(
                ship(functools.partial(run_text, code, f"<{name}>", self.carried, loadout), name)
            )
            kind = "program" if self._is_main else "agent's program"
            self._program = _Program(self._run.start_program(program, name, is_confined=True, kind=kind), name)
            return self._program

    def _await_news(self, seconds: float, is_abandoned: Callable[[], bool]) -> None:
        give_up, was_paused = time.monotonic() + seconds, self._run.is_paused
        while (now := time.monotonic()) < give_up and not (is_abandoned() or self.is_over):
            if self._messages or self.inbox.wakes(now) or (was_paused and not self._run.is_paused):
                give_up = min(give_up, now + _GATHER_SECONDS)
            if not (program := self._program):
                time.sleep(POLL_SECONDS)
            elif report := self._run.report_of(program.unit, POLL_SECONDS):
                if report["ended"] != EPISODE_ENDED:
                    return
                give_up = min(give_up, now + _LEAVING_SECONDS)  # the device's event comes by another way
                time.sleep(POLL_SECONDS)

    def cancel(self, unit: int | None = None) -> None:
        if unit is not None:
            self._run.cancel(unit)
        elif program := self._program:
            self._run.cancel(program.unit)

    @property
    def has_unreported_program(self) -> bool:
        return self._program is not None

    # What it is told.

    def observe(self, look: tools.Look | None = None) -> Observation:
        if (outcome := self.outcome) is not None:
            self.await_wound_up()
        elif (program := self._program) and self._run.report_of(program.unit):
            self._session.loadout()  # so that the model hears at once how its proposals have fared
        with self._lock:
            other = self._word_unit(look.unit) if look and look.unit else []
            parts, self._untold = [*self._untold, *self._word_program(), *other], []
            events, unlisted = self.inbox.take(time.monotonic())
            parts += [wording.word_events(events, unlisted)] if events else []
            while self._messages:
                parts.append(f"A message from the model that gave you the task: {self._messages.popleft()}")
            parts += self._word_run(is_close_look=look is not None)
            pictures, shown = tuple(map(encode_picture, self._pictures)), self._shown
            self._pictures.clear()
            self._shown = 0
        if shown > len(pictures):
            parts.append(f"Of {shown:,} pictures, these are the last {len(pictures)}.")
        if outcome is not None:
            parts.append(f"The episode is over: {wording.word_outcome(outcome)}")
        text = "\n".join(parts).encode(errors="replace").decode()
        return Observation(text, pictures, ends_episode=outcome is not None)

    def _word_program(self) -> list[str]:
        if not (program := self._program):
            return ["No program of yours is running."]
        report = self._run.report_of(program.unit)
        seen, program.output = program.output, self._run.output_of(program.unit, MAX_OUTPUT_CHARS)
        parts = [f"{program.name.capitalize()} {wording.word_report(report) if report else 'is still running'}."]
        if new := program.output.removeprefix(seen):
            parts.append(wording.word_output(new))
        if report:
            self._program = None
            parts += [] if program.has_handed_on else ["What it defined is lost; what earlier programs did is not."]
        return parts

    def _word_unit(self, unit: int) -> list[str]:
        report, output = self._run.report_of(unit), self._run.output_of(unit, wording.OUTPUT_CHARS)
        return [f"Unit {unit} {wording.word_report(report) if report else 'is running'}.", wording.word_output(output)]

    def _word_run(self, is_close_look: bool) -> list[str]:
        run, (state, sensed) = self._run, read_state(self._run.operator)
        cameras = [name for name, signal in run.operator.layout.profile.state.items() if signal.kind == "image"]
        pictures = {name: state.pop(name) for name in cameras if name in state}
        state |= {"sensed": {name: value for name, (value, _) in sensed.items()}} if sensed else {}
        status = self._session.status()
        parts = [wording.word_state(state, _STATE_CHARS_AT_A_LOOK if is_close_look else _STATE_CHARS)]
        if is_close_look:
            units = [{key: unit[key] for key in ("id", "name", "kind", "seconds")} for unit in status["units"]]
            parts.append(f"Units: {wording.brief(units, 2000)}")
            if names := list(pictures)[:PICTURES_A_TURN]:
                parts.append(f"The last pictures are from {wording.brief(names, 300)}.")
            for name in names:
                self.add_picture(pictures[name])
        parts += ["The operator has paused you: your units stand still, and the tree goes on."] * status["is_paused"]
        parts += ["The emergency stop is pressed: nothing moves until a person clears it."] * status["is_halted"]
        parts.append(wording.word_digest(self._session.digest_for(self)))
        learned = [f"Library: {wording.clipped(news, _NEWS_CHARS)}" for news in run.learner.take_news()[-_MOST_NEWS:]]
        return [*parts, *learned, *filter(None, [run.learner.memory_digest()])]

    # What its programs hand in.

    def owns(self, unit: int) -> bool:
        with self._lock:  # a program can ask before the call that started it has returned
            return self._program is not None and self._program.unit == unit

    def carry(self, unit: int, carried: bytes) -> None:
        with self._lock:
            if not (self._program and self._program.unit == unit):
                raise UsageError("only the model's own program hands on what it has defined")
            self.carried, self._program.has_handed_on = carried, True

    def add_picture(self, pixels: np.ndarray) -> None:
        with self._lock:
            self._pictures.append(pixels)
            self._shown += 1

    def add_message(self, text: str) -> None:
        """Its unit waits while the model is behind, so that further messages stay in the run's own queue."""
        while len(self._messages) >= _MOST_UNREAD_MESSAGES and not self.is_over:
            time.sleep(POLL_SECONDS)
        self._messages.append(text)

    @property
    def has_message(self) -> bool:
        return bool(self._messages)

    # The episode's end.

    @property
    def is_over(self) -> bool:
        return self.outcome is not None

    def end(self, outcome: Outcome, finisher: int | None = None) -> None:
        """The first outcome stands. What is running is ended whether or not the model is listening."""
        with self._ending_lock:
            if self.outcome is None:
                self.outcome = outcome
                self._winding_up = threading.Thread(target=self._wind_up, args=(outcome, finisher), daemon=True)
                self._winding_up.start()

    def _wind_up(self, outcome: Outcome, finisher: int | None) -> None:
        with contextlib.suppress(RunEndedError, UsageError):
            if finisher is not None:
                self._run.report_of(finisher, _LEAVING_SECONDS)
            if self._is_main:
                self._session.wind_up(outcome)
            with self._lock:  # so that one which is just being started is not missed
                program = self._program
            if program:
                self._run.cancel(program.unit)

    def await_wound_up(self) -> None:
        with self._ending_lock:
            thread = self._winding_up
        if thread:
            thread.join()

    def begin_anew(self) -> None:
        """For the next episode, of all that is kept only what programs have defined."""
        self.await_wound_up()
        with self._lock, self._ending_lock:
            self.outcome = self._winding_up = self._program = None
            self._pictures.clear()
            self._shown = 0
