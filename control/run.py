"""Starting a run, and the operator's handle on it."""

import contextlib
import functools
import json
import math
import os
import pkgutil
import shutil
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from typing import TYPE_CHECKING, Any, Self

import msgspec

from reflexarc.control.answering import Handler, answer_questions
from reflexarc.control.launch import Confinement, Launch, Opened, Replay, scratch_folder
from reflexarc.control.library.learner import Learner
from reflexarc.control.library.settings import LibraryName, LibrarySettings, library_settings
from reflexarc.control.printing import describe_event
from reflexarc.control.robot_file import Robot, RobotName, checked_budget, find_robot
from reflexarc.control.timing import Timing
from reflexarc.control.trace.store import new_trace_path
from reflexarc.drivers.confinement import check_possible
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.folders import new_run_folder, runs_folder, writing_runs_folder
from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.cycle_cache import is_cycle_compiled
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.units import connection, messages
from reflexarc.units.connection import Connection, RunEndedError, new_key
from reflexarc.units.episode import FINISH, SHOW
from reflexarc.units.outcomes import Event
from reflexarc.units.reflexes import set_reflex, stop

if TYPE_CHECKING:
    from reflexarc.control.library.librarian import OpenLibrary

_OPERATOR_FILE = "operator.json"
_CLOSING_SECONDS = 20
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
        self.operator.request(messages.EmergencyStop())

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


def start(
    robot: RobotName,
    /,
    *,
    reactive_budget_ms: float | None = None,
    quiet: bool = False,
    trace: str | Path | bool = True,
    library: LibraryName | None = None,
    learn: bool = False,
    **args: Any,
) -> Run:
    """Start a run on `robot`, and send the calls of this process to it. Use it in a `with` statement.

    `robot` is anything that `--robot` takes, or a `Driver` or its class; `args` are the driver's arguments. What
    units print and what the model would be told are printed here, unless `quiet`. `trace` is the file to record
    to, or `False` for none. `library` is a library's folder, or a dict of its settings; `learn` lets it grow.
    """
    found = find_robot(robot, args)
    run = open_run(found, reactive_budget_ms, quiet, trace, library=library_settings(found.library, library, learn))
    with _closed_on_error(run):
        run.learner.begin_episode()
        run.take_calls()
    return run


def open_run(
    robot: Robot,
    reactive_budget_ms: float | None = None,
    quiet: bool = False,
    trace: str | Path | bool = True,
    is_rehearsal: bool = False,
    replay: Replay | None = None,
    confinement: Confinement = _BY_DEFAULT,
    library: LibrarySettings | None = None,
    is_listed: bool = True,
) -> Run:
    """In a rehearsal, every node is judged in every cycle, and no input is ever driven.

    A run that is not listed, such as a trial, is none of the live runs that the operator's commands reach.
    """
    budget = robot.reactive_budget_ms if reactive_budget_ms is None else checked_budget(reactive_budget_ms)
    opened_library = _read_library(library) if library else None
    trace_path = _trace_path(trace)
    siblings = len(live_runs())
    folder, key = new_run_folder(f"run-{os.getpid()}-"), new_key()
    launch = Launch(
        devices=robot.devices,
        reactive_budget_ms=budget,
        folder=str(folder),
        key=key,
        host_pid=os.getpid(),
        path=[*map(os.path.abspath, sys.path)],
        siblings=siblings,
        trace=str(trace_path) if trace_path else None,
        trace_mb=math.inf if replay else robot.trace_mb,
        is_rehearsal=is_rehearsal,
        replay=replay,
        confinement=msgspec.structs.replace(confinement, readable=[*map(os.path.abspath, confinement.readable)]),
    )
    ours, theirs = socket.socketpair()
    with theirs:
        shown = {name: value for name, value in os.environ.items() if name not in confinement.hidden}
        arbiter = start_module("control.service.main", theirs.fileno(), fds=[theirs.fileno()], stdin=DEVNULL, env=shown)
    run = Run(Connection(folder, key, arbiter.pid), trace_path, confinement)
    if not quiet:
        run.listen(_print_news)
    listener = threading.Thread(target=_relay_news, args=(run,), name="reflexarc news", daemon=True)

    def end() -> None:
        arbiter.terminate()
        try:
            arbiter.wait(_CLOSING_SECONDS)
        except TimeoutExpired:
            arbiter.kill()
            arbiter.wait()
        if listener.ident:
            listener.join()
        shutil.rmtree(folder, ignore_errors=True)

    run._cleanup.callback(run.learner.count_uses)  # it may wait for a lock, so the devices are made safe first
    run._cleanup.callback(end)
    with _closed_on_error(run):
        with ours, _progress():
            link = MessageSocket(ours, Opened)
            link.send(launch)
            opened: Opened = link.await_one() or Opened("the run's arbiter ended as it started")
        if opened.error:
            raise (UsageError if opened.is_usage_error else DeviceError)(opened.error)
        if is_listed and not replay:  # there is no robot in it to stop or to watch
            with writing_runs_folder(folder.parent):
                (folder / "new").write_text(json.dumps({"key": key, "pid": arbiter.pid}))
            (folder / "new").rename(folder / _OPERATOR_FILE)
        run.answer(SHOW, lambda _asker, pixels, shape: None)  # unless a model is there to see it
        run.answer(FINISH, lambda _asker, result: run.end_episode("finish was called"))
        listener.start()
        threading.Thread(target=answer_questions, args=(run.operator, run._handlers), daemon=True).start()
        _set_standing_reflexes(run, robot, with_packaged=not (library and library.knowledge == "learned"))
        if opened_library:
            run.learner.take_up(opened_library, robot, quiet)
    return run


def _read_library(settings: LibrarySettings) -> "OpenLibrary":
    from reflexarc.control.library.librarian import OpenLibrary  # a run without one starts sooner

    return OpenLibrary.read(settings)


def _trace_path(trace: str | Path | bool) -> Path | None:
    if trace is False:
        return None
    try:
        path = new_trace_path() if trace is True else Path(trace).expanduser().resolve()
        if path.exists() and path.stat().st_size and path.suffix.lower() != ".mcap":
            raise UsageError(f"{path} is not a trace, and would be overwritten; name a .mcap file")
        path.touch(0o600)
    except OSError as error:
        if trace is not True:
            raise UsageError(f"cannot write the trace {trace}: {error.strerror}") from None
        print(f"reflexarc: this run has no trace, because {error.filename} cannot be written", file=sys.stderr)
        return None
    return path


@contextlib.contextmanager
def _closed_on_error(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        run.close()
        raise


@contextlib.contextmanager
def _progress() -> Iterator[None]:
    if is_cycle_compiled():
        yield
        return
    from rich.console import Console  # it is slow to import, and seldom needed

    console, message = Console(stderr=True), "Compiling the control cycle. This is done once, and takes a little while."
    if not console.is_terminal:
        console.print(message, soft_wrap=True)
    with console.status(message):
        yield


def _relay_news(run: Run) -> None:
    is_last = False
    with contextlib.suppress(RunEndedError):
        while not is_last:
            news, is_last = run.operator.request(messages.Listen())
            for item in news:
                for listener in run._listeners:
                    listener(item if isinstance(item, str) else Event(*item))


def _print_news(item: Event | str) -> None:
    with contextlib.suppress(OSError, ValueError):  # nobody is reading any more
        print(item if isinstance(item, str) else describe_event(item) + "\n", end="", flush=True)


def _set_standing_reflexes(run: Run, robot: Robot, with_packaged: bool) -> None:
    """Set the reflexes that the drivers bring, then the operator's. Without them the run must not begin."""
    local = {device.name for device in robot.devices if not device.is_remote}  # a remote device chooses no code
    programs = [
        (
            messages.Program(ship(functools.partial(_set_packaged, device.profile.reflexes, device.prefix), "")),
            device.name,
            False,
        )
        for device in run.operator.layout.devices
        if with_packaged and device.profile.reflexes and device.name in local
    ]
    if robot.reflexes:
        programs.append((messages.Program(path=str(robot.reflexes)), robot.reflexes.name, True))
    for program, name, is_protected in programs:
        if error := run.run_program(program, name, is_protected)["error"]:
            raise UsageError(f"the reflexes of {name} could not be set: {error}")


def _set_packaged(function: str, prefix: str) -> None:
    pkgutil.resolve_name(function)(set_reflex, stop, prefix)


def live_runs() -> list[Callable[[], Run]]:
    """A way to connect to each of this user's runs. What a killed run has left behind is removed."""
    found: list[Callable[[], Run]] = []
    for folder in sorted(runs_folder().glob("run-*-*")):
        with contextlib.suppress(OSError):
            if not Path("/proc", folder.name.split("-")[1]).exists():
                shutil.rmtree(folder)
                continue
            keys = json.loads((folder / _OPERATOR_FILE).read_text())
            found.append(functools.partial(_connect_to, folder, keys["key"], keys["pid"]))
    return found


def _connect_to(folder: Path, key: int, pid: int) -> Run:
    try:
        return Run(Connection(folder, key, pid))
    except ProcessLookupError:
        raise RunEndedError("the run has ended") from None


def connect() -> Run:
    """Join this user's one live run, and send the calls of this process to it. Use it in a `with` statement."""
    runs = live_runs()
    if len(runs) != 1:
        raise UsageError(
            f"there are {len(runs)} live runs; keep them apart with REFLEXARC_RUNS" if runs else "there is no live run"
        )
    run = runs[0]()
    with _closed_on_error(run):
        run.take_calls()
    return run
