"""`reflexarc run`: one program on one robot, from start to end."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflexarc.control.commands.systemd import as_service
from reflexarc.control.library.settings import library_settings
from reflexarc.control.live import connector_of
from reflexarc.control.printing import printable
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import open_run
from reflexarc.control.run_handle import Run
from reflexarc.drivers.errors import DeviceError, UsageError, explain
from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError

INTERRUPTED = "interrupted; the robot has been made safe"
ARBITER_LOST = "the run's arbiter has ended, and the devices have made themselves safe"


@contextlib.contextmanager
def ending_undisturbed() -> Iterator[None]:
    """Once this is left the run is ending already, and a second Ctrl-C must not cut that short."""
    try:
        yield
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)


def run_file(
    file: Path,
    arguments: list[str],
    robot: str,
    args: dict[str, Any],
    stay: bool = False,
    shows_timing: bool = False,
    reactive_budget_ms: float | None = None,
    trace: Path | bool = True,
    is_watched: bool = False,
    library: Path | None = None,
    learn: bool = False,
) -> int:
    """Returns the exit status."""
    program = load_program(file, arguments)
    error, timing, found = None, None, find_robot(robot, args)
    settings = library_settings(found.library, library, learn)
    try:
        with (
            open_run(found, reactive_budget_ms, quiet=is_watched, trace=trace, library=settings) as run,
            ending_undisturbed(),
        ):
            run.learner.begin_episode()
            with as_service(run):
                error = (_run_watched if is_watched else _run_to_the_end)(run, program, file.name)
                timing = run.timing() if shows_timing else None
                if not error:  # after one, units may be moving the robot still, and trials take a while
                    run.learner.end_episode()
                while stay and not error:
                    time.sleep(0.2)
                    run.operator.request(messages.GetTime())
    except KeyboardInterrupt:
        error = None if stay else INTERRUPTED  # it is how a run that stays is ended
    except RunEndedError:
        raise DeviceError(ARBITER_LOST) from None
    if timing:
        print(f"\n{timing}" + (f"\ntrace: {run.trace}" if run.trace else ""))
    if error:
        print(f"reflexarc: {printable(error)}", file=sys.stderr)
    return 1 if error else 0


def _run_to_the_end(run: Run, program: messages.Program, name: str) -> str | None:
    """Returns the program's error."""
    error: str | None = run.run_program(program, name)["error"]
    if not error:
        run.operator.request(messages.AwaitUnits())
    return error


def _run_watched(run: Run, program: messages.Program, name: str) -> str | None:
    """In the viewer, until the program ends or the user leaves. What it showed is then printed, so that it stays."""
    from reflexarc.control.watch.app import Viewer

    unit = run.start_program(program, name)
    viewer = Viewer(connector_of(run), ends_with=unit)
    viewer.run()
    for line in viewer.feed.story:
        print(line.text)
    report = run.report_of(unit)
    return report["error"] if report else None


def load_program(file: Path, arguments: list[str]) -> messages.Program:
    """Call it before the run is opened."""
    check_program(file)
    sys.path.insert(0, str(file.resolve().parent))  # for its neighbours, in every process of the run
    return messages.Program(path=str(file), arguments=arguments)


def check_program(file: Path) -> None:
    """Find what would keep it from starting before any device is opened."""
    try:
        compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except OSError as error:
        raise UsageError(f"cannot read the program {file}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        is_text = b"\0" not in file.read_bytes()
        raise DeviceError(explain(error) if is_text else f"{file} is not UTF-8 text: save it as that") from None
