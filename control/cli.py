"""The command line. Each command imports what it needs, so that `--help` is quick."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from reflexarc.control.commands import diagnosis, facts, worker
from reflexarc.control.commands.options import (
    BudgetOption,
    DriverArguments,
    LearnOption,
    LibraryOption,
    NoTraceOption,
    RobotOption,
    TraceOption,
    driver_arguments,
)
from reflexarc.control.library import commands as library_commands
from reflexarc.control.model import commands as model_commands
from reflexarc.control.printing import printable
from reflexarc.control.trace import commands as trace_commands
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.extras import require_extra

COMMANDS = "reflexarc.commands"
FAILED, MISUSED = 1, 2

app = typer.Typer(
    help="Run a robot under compiled reflexes.",
    epilog="Begin with `reflexarc demo`. Each command has a --help of its own.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo() -> None:
    """Watch the built-in rover patrol under its reflexes."""
    from reflexarc.control.commands.program_run import run_file

    program, is_watched = Path(__file__).with_name("demo.py"), _has_viewer() and _has_screen()
    raise typer.Exit(run_file(program, [], "sim:rover", {"battery": 0.55}, shows_timing=True, is_watched=is_watched))


def _has_viewer() -> bool:
    return importlib.util.find_spec("textual") is not None


def _has_screen() -> bool:
    return os.isatty(0) and os.isatty(1) and os.isatty(2) and os.environ.get("TERM") != "dumb"


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The program.", show_default=False)],
    robot: RobotOption,
    arguments: Annotated[list[str] | None, typer.Argument(help="The program's own, after --.")] = None,
    arg: DriverArguments = None,
    stay: Annotated[bool, typer.Option("--stay", help="Keep the tree running after the program has ended.")] = False,
    timing: Annotated[bool, typer.Option("--timing", help="End with a summary of the cycle's timing.")] = False,
    reactive_budget_ms: BudgetOption = None,
    trace: TraceOption = None,
    no_trace: NoTraceOption = False,
    library: LibraryOption = None,
    learn: LearnOption = False,
) -> None:
    """Run a program, and print its output and events.

    For example: reflexarc run first.py --robot sim:rover

    The run ends when the program and the units that it spawned have ended, or on Ctrl+C, and the robot is made safe.
    Exits with 1 if the program fails.
    """
    from reflexarc.control.commands.program_run import run_file

    options = (driver_arguments(arg), stay, timing, reactive_budget_ms, trace or not no_trace)
    raise typer.Exit(run_file(file, arguments or [], robot, *options, library=library, learn=learn))


@app.command()
def watch() -> None:
    """See a live run's tree, signals and timing, and stop or pause it.

    Space is the emergency stop, and Ctrl+R resets it; p pauses the programs, r resumes them, and q leaves.
    """
    require_extra("watch", "textual")
    from reflexarc.control.live import choose_run
    from reflexarc.control.watch.app import Viewer

    connect = choose_run()
    if not _has_screen():
        raise UsageError("watching needs a terminal; over SSH, use ssh -t")
    viewer = Viewer(connect)
    viewer.run()
    raise typer.Exit(viewer.return_code or 0)


@app.command()
def stop() -> None:
    """Press the emergency stop of every run of yours.

    Every device goes safe, and nothing moves until `reflexarc reset`.
    """
    from reflexarc.control.commands.stopping import stop_all

    raise typer.Exit(stop_all())


@app.command()
def reset(
    robot: Annotated[
        str | None, typer.Option("--robot", "-r", metavar="R", help="Also clear this robot's own latch.")
    ] = None,
) -> None:
    """Clear the emergency stop.

    That is in all of your live runs, and on physical devices, where it outlasts a run.
    """
    from reflexarc.control.commands.stopping import reset_all

    reset_all(robot)


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


@functools.cache
def all_commands() -> typer.Typer:
    worker.register(app)
    model_commands.register(app)
    diagnosis.register(app)
    app.add_typer(facts.app, name="facts")
    app.add_typer(library_commands.app, name="library")
    app.add_typer(trace_commands.app, name="trace")
    for entry in importlib.metadata.entry_points(group=COMMANDS):
        app.command(entry.name)(entry.load())
    return app


def main() -> None:
    commands = all_commands()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack the characters of a user's text
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell starts its background jobs with SIGINT ignored
        signal.signal(number, _interrupt)
    try:
        commands()
    except (DeviceError, UsageError) as error:
        with contextlib.suppress(OSError):
            print(f"reflexarc: {printable(str(error))}", file=sys.stderr)
        sys.exit(MISUSED if isinstance(error, UsageError) else FAILED)
