"""The operator's handle on a run."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from reflexarc.control.answering import Handler
from reflexarc.control.launch import Confinement, scratch_folder
from reflexarc.control.library.learner import Learner
from reflexarc.control.timing import Timing
from reflexarc.drivers.confinement import check_possible
from reflexarc.drivers.errors import UsageError
from reflexarc.units import connection, messages
from reflexarc.units.body import press_emergency_stop
from reflexarc.units.connection import Connection, RunEndedError
from reflexarc.units.outcomes import Event

_BY_DEFAULT = Confinement()


class Run:
    """What an operator can do with a run. While it is entered with `with`, the calls of this process go to it."""

    def __init__(self, operator: Connection, trace: Path | None = None, confinement: Confinement = _BY_DEFAULT) -> None:
        self.operator = operator
        self.trace = trace  # the file that it records to, if this handle started it
        self.scratch = scratch_folder(operator.folder)  # the only place where confined code may write
        self.confinement = confinement
        self._handlers: dict[str, Handler] = {}
        self._listeners: list[Callable[[Event | str], object]] = []
        self.learner = Learner(self)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(operator.close)

    @property
    def events(self) -> list[Event]:
        """What the model would have been told so far: the last 10,000, oldest first."""
        return [Event(*told) for told in self.operator.request(messages.GetEvents())]

    def timing(self) -> Timing:
        """The cycle's counts and durations so far."""
        return Timing.from_report(*self.operator.request(messages.GetTiming()))

    def overview(self, most_nodes: int = 200, news_seen: int = 0) -> dict[str, Any]:
        """The tree with each node's cost, the executions, channels and units, and the news after `news_seen`."""
        overview: dict[str, Any] = self.operator.request(messages.GetOverview(most_nodes, news_seen))
        return overview

    def emergency_stop(self) -> None:
        """Make every device safe, end every execution, and refuse new ones until `reset`."""
        press_emergency_stop(self.operator)

    def reset(self) -> None:
        """Clear the emergency stop."""
        self.operator.request(messages.Reset())

    def pause(self) -> None:
        """Pause the executions of all of the model's units. Reflexes go on."""
        self.operator.request(messages.PauseModel(True))

    def resume(self) -> None:
        """End a `pause`."""
        self.operator.request(messages.PauseModel(False))

    @property
    def is_paused(self) -> bool:
        """Whether the model's units are paused."""
        return bool(self.operator.request(messages.PauseModel(None)))

    def digest(self) -> dict[str, Any]:
        """How many nodes act, and what the ten busiest or least successful have done since the last call."""
        digest: dict[str, Any] = self.operator.request(messages.GetDigest())
        return digest

    def start_program(
        self,
        program: messages.Program,
        name: str,
        *,
        is_confined: bool = False,
        is_protected: bool = False,
        max_seconds: float | None = None,
        kind: str = "program",
    ) -> int:
        """Start a program as a unit, and return the unit's id."""
        if is_confined:
            self.check_confinement()
        request = messages.RunProgram(program, name, is_protected, is_confined, max_seconds, kind)
        return int(self.operator.request(request))

    def check_confinement(self) -> None:
        """Raise if a model's code may not be run on this robot."""
        if self.confinement.is_required(self.operator.layout.profile.physical):
            check_possible("code that a model wrote")

    def run_program(self, program: messages.Program, name: str, is_protected: bool = False) -> dict[str, Any]:
        """Run a program as a unit, and return its report."""
        report = self.report_of(self.start_program(program, name, is_protected=is_protected), timeout=None)
        assert report
        return report

    def report_of(self, unit: int, timeout: float | None = 0) -> dict[str, Any] | None:
        """A unit's report, if it ends within so many seconds of the wall clock."""
        report: dict[str, Any] | None = self.operator.request(messages.AwaitReport(unit, timeout))[0]["report"]
        return report

    def output_of(self, unit: int, chars: int = 2000) -> str:
        """The last that a unit has printed."""
        return str(self.operator.request(messages.GetOutput(unit, chars)))

    def cancel(self, unit: int, timeout: float = 5.0) -> None:
        """Return when it has ended. It is killed if it has not done so after `timeout`."""
        self.operator.request(messages.Cancel(unit, timeout))

    def end_episode(self, reason: str) -> None:
        """Cancel the model's units, which end as `EPISODE_ENDED`. The tree stays."""
        self.operator.request(messages.EndEpisode(reason))

    def record(self, topic: str, /, **fields: Any) -> None:
        """Add plain data to the trace."""
        self.operator.request(messages.Record(topic, fields))

    def answer(self, topic: str, handler: Handler) -> None:
        """Have `handler(asker, **arguments)` answer units' questions, which are checked against its annotations."""
        self._handlers[topic] = handler

    def listen(self, callback: Callable[[Event | str], object]) -> None:
        """Call back, on another thread, with each event that the model is told and each piece of units' output."""
        self._listeners.append(callback)

    def take_calls(self) -> None:
        """Make this process a unit of the run, which stands for the model."""
        operator = self.operator
        unit, key = operator.request(messages.Enrol(Path(sys.argv[0]).name or "script", os.getpid()))
        own = Connection(operator.folder, key, operator.arbiter_pid)
        own.unit = unit
        self._cleanup.callback(own.close)
        self._cleanup.callback(_leave, own)
        connection.make_current(own)

    def close(self) -> None:
        """Leave the run. If this handle started it, the devices are made safe and it ends."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _leave(own: Connection) -> None:
    connection.forget(own)
    with contextlib.suppress(RunEndedError, UsageError):
        own.request(messages.End("returned"))


@contextlib.contextmanager
def closed_on_error(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        run.close()
        raise
