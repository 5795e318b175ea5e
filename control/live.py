"""Finding this user's live runs, and joining one from another process."""

import contextlib
import functools
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from reflexarc.control.printing import printable
from reflexarc.control.run_handle import Run, closed_on_error
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.folders import runs_folder
from reflexarc.units import connection
from reflexarc.units.connection import Connection, RunEndedError

_OPERATOR_FILE = "operator.json"

Connector = Callable[[], Run]  # each call opens a new connection to the same run


def list_as_live(run: Run) -> None:
    operator = run.operator
    (operator.folder / "new").write_text(json.dumps({"key": operator.key, "pid": operator.arbiter_pid}))
    (operator.folder / "new").rename(operator.folder / _OPERATOR_FILE)


def live_runs() -> list[Connector]:
    """A way to connect to each of this user's runs. What a killed run has left behind is removed."""
    found: list[Connector] = []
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


def connector_of(run: Run) -> Connector:
    """For a thread that may outlast `run`, or be stuck when it is closed."""

    def connect() -> Run:
        if run.operator.has_ended:
            raise RunEndedError("the run has ended")
        return _connect_to(run.operator.folder, run.operator.key, run.operator.arbiter_pid)

    return connect


def connect() -> Run:
    """Join this user's one live run, and send the calls of this process to it. Use it in a `with` statement."""
    run = choose_run(may_ask=False)()
    with closed_on_error(run):
        run.take_calls()
    return run


def choose_run(may_ask: bool = True) -> Connector:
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
    if not may_ask:
        raise UsageError(f"there are {len(described)} live runs; keep them apart with REFLEXARC_RUNS:\n{listing}")
    if not sys.stdin.isatty():
        raise UsageError(f"there are {len(described)} live runs, and no terminal on which to choose one:\n{listing}")
    import typer  # a run that a script starts has no need of it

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
