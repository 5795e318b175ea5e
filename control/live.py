"""What an operator does to live runs from another terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typer

from reflexarc.control.latches import unlatch
from reflexarc.control.printing import printable
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import Run, live_runs, open_run
from reflexarc.drivers.errors import UsageError
from reflexarc.units import connection
from reflexarc.units.connection import Connection, RunEndedError

Connector = Callable[[], Run]  # each call opens a new connection to the same run


def connector_of(run: Run) -> Connector:
    """For a thread that may outlast `run`, or be stuck when it is closed."""

    def connect() -> Run:
        if run.operator.has_ended:
            raise RunEndedError("the run has ended")
        return Run(Connection(run.operator.folder, run.operator.key, run.operator.arbiter_pid))

    return connect


def choose_run() -> Connector:
    """The one live run, or of several, the one that the user picks."""
    described = {}
    for connect in live_runs():
        with contextlib.suppress(RunEndedError, OSError), connect() as run:
            described[connect] = _describe(run)
    if not described:
        raise UsageError("there is no live run")
    if len(described) == 1:
        return next(iter(described))
    listing = "\n".join(f"  {number}  {text}" for number, text in enumerate(described.values(), 1))
    if not sys.stdin.isatty():
        raise UsageError(f"there are {len(described)} live runs, and no terminal on which to choose one:\n{listing}")
    choices = {str(number): connect for number, connect in enumerate(described, 1)}
    print(listing, file=sys.stderr)
    while (answer := typer.prompt(f"Which run (1 to {len(choices)})", err=True).strip()) not in choices:
        print(f"There is no run {answer!r}.", file=sys.stderr)
    return choices[answer]


def _describe(run: Run) -> str:
    """By the process that started it. The run itself is not asked, as it may be stuck."""
    pid = run.operator.folder.name.split("-")[1]
    words = Path("/proc", pid, "cmdline").read_text(errors="replace").split("\0")
    return printable(f"process {pid}: {' '.join(Path(word).name for word in words if word):.100}")


@contextlib.contextmanager
def as_operator(connect: Connector) -> Iterator[Run]:
    """Send the calls of this process to a run without joining it as a unit, for which stepped time would wait."""
    with connect() as run:
        connection.make_current(run.operator)
        try:
            yield run
        finally:
            connection.forget(run.operator)


def _to_every_run(action: Callable[[Run], None]) -> int:
    """Do it to all at once, so that a run that is stuck holds no other up. Returns how many there were."""

    def apply(connect: Connector) -> bool:
        with contextlib.suppress(RunEndedError), connect() as run:
            action(run)
            return True
        return False

    with ThreadPoolExecutor(32) as pool:
        return sum(pool.map(apply, live_runs()))


def stop_all() -> int:
    """Returns the exit status."""
    if count := _to_every_run(Run.emergency_stop):
        print(f"Stopped {count} run{'s' * (count > 1)}. `reflexarc reset` lets the robot move again.")
        return 0
    print("reflexarc: there is no live run to stop", file=sys.stderr)
    return 1


def reset_all(robot: str | None) -> None:
    count = _to_every_run(Run.reset)
    unlatch()
    if robot and not count:
        with open_run(find_robot(robot, {}), quiet=True) as run:
            run.reset()
    print("The emergency stop is cleared.")
