"""`reflexarc library ...`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from reflexarc.control.model.commands import BaseUrl, KeyVariable
from reflexarc.control.model.endpoints import Model
from reflexarc.control.printing import complain, printable
from reflexarc.drivers.errors import UsageError

app = typer.Typer(help="Inspect and evaluate what has been learned.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def show(
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH_OR_RUN]", help="A library, or a trace. Without it, the latest run.")
    ] = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Tell all about this entry.")] = None,
) -> None:
    """List a library's entries with their evidence.

    Given a trace, it lists that run's memory beside the library that it started with.
    """
    from reflexarc.control.library import listing
    from reflexarc.control.library.store import Store
    from reflexarc.control.trace.reader import Trace
    from reflexarc.control.trace.store import latest_trace

    if path and not path.exists():
        raise UsageError(f"there is no library or trace at {path}")
    if path and path.is_dir():
        snapshot = Store(path).read()
        for problem in snapshot.problems:
            complain(problem)
        lines = listing.describe_entry(snapshot, name) if name else listing.list_library(path, snapshot)
    elif name:
        raise UsageError(f"name the library's folder to see {name}: a trace has only the list of entries")
    else:
        lines = listing.list_run(Trace(path or latest_trace()))
    for line in lines:
        print(printable(line))


@app.command()
def evaluate(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The library.", show_default=False)],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The entry.", show_default=False)],
    tasks: Annotated[str, typer.Option(metavar="FILE", help="The held-out tasks, or: rover.", show_default=False)],
    seeds: Annotated[int, typer.Option(min=1, help="Each task is played with so many.")] = 10,
    version: Annotated[str | None, typer.Option(metavar="HASH", help="This one, and not the newest.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Episodes at once.  [default: half the cores]")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Play them on this Dask cluster.")] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", metavar="M", help="It does what tasks ask.")] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
) -> None:
    """Validate an entry, if it helps.

    The same tasks are played with it and without it. Exits with 1 if it does not help.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from reflexarc.control.library.evaluation import Evaluation, open_executor
    from reflexarc.control.library.fixtures import Task, read_exercises
    from reflexarc.control.library.store import Store

    found = read_exercises(tasks, Path.cwd(), Task)
    asked = Model(model, base_url=base_url, api_key_env=api_key_env) if model else None
    evaluation = Evaluation(Store(path), name, version, found, seeds, asked)
    for problem in evaluation.problems:
        complain(problem)
    columns, console = (*Progress.get_default_columns(), MofNCompleteColumn()), Console(stderr=True)
    with open_executor(scheduler, jobs or max(1, len(os.sched_getaffinity(0)) // 2)) as (executor, width):
        try:
            with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
                bar = progress.add_task("Playing pairs", total=evaluation.pairs)
                verdict = evaluation.run(executor, width, lambda: progress.advance(bar))
        except KeyboardInterrupt:
            complain("interrupted")
            os._exit(1)  # an episode's thread cannot be stopped, but its run ends with this process
    said = f"is {evaluation.version.label}" if verdict.is_better else "has not shown a gain"
    print(f"{name} {evaluation.version.id} {said}: {verdict}")
    raise typer.Exit(0 if verdict.is_better else 1)
