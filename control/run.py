"""Starting a run."""

import contextlib
import functools
import math
import os
import pkgutil
import shutil
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from typing import TYPE_CHECKING, Any

import msgspec

from reflexarc.control.answering import answer_questions
from reflexarc.control.launch import Confinement, Launch, Opened, Replay
from reflexarc.control.library.settings import LibraryName, LibrarySettings, library_settings
from reflexarc.control.live import list_as_live, live_runs
from reflexarc.control.printing import describe_event
from reflexarc.control.robot_file import Robot, RobotName, checked_budget, find_robot
from reflexarc.control.run_handle import Run, closed_on_error
from reflexarc.control.trace.store import new_trace_path
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.folders import new_run_folder, writing_runs_folder
from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.cycle_cache import is_cycle_compiled
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.units import messages
from reflexarc.units.connection import Connection, RunEndedError, new_key
from reflexarc.units.episode import FINISH, SHOW
from reflexarc.units.outcomes import Event
from reflexarc.units.reflexes import set_reflex, stop

if TYPE_CHECKING:
    from reflexarc.control.library.librarian import OpenLibrary

_CLOSING_SECONDS = 20
_BY_DEFAULT = Confinement()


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
    with closed_on_error(run):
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
    is_trial: bool = False,
) -> Run:
    """In a rehearsal, every node is judged in every cycle, and no input is ever driven.

    A trial of learned code is on a simulator, and is none of the live runs that the operator's commands reach.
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
    with closed_on_error(run):
        with ours, _progress():
            link = MessageSocket(ours, Opened)
            link.send(launch)
            opened: Opened = link.await_one() or Opened("the run's arbiter ended as it started")
        if opened.error:
            raise (UsageError if opened.is_usage_error else DeviceError)(opened.error)
        if is_trial and run.operator.layout.profile.physical:  # before any reflex can move it
            raise UsageError(f"{robot.devices[0].name} is a physical robot, and learned code is tried on none")
        if not (is_trial or replay):  # there is no robot in it to stop or to watch
            with writing_runs_folder(folder.parent):
                list_as_live(run)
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
    if robot.reflexes and not any(node["protected"] for node in run.operator.request(messages.ListReflexes(None, 0))):
        raise UsageError(f"{robot.reflexes} set no node: it is run as a script, so it has to call set_reflex itself")


def _set_packaged(function: str, prefix: str) -> None:
    pkgutil.resolve_name(function)(set_reflex, stop, prefix)
