"""`reflexarc trace ...`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from reflexarc.control.trace.reader import Trace

app = typer.Typer(help="Inspect and replay a run.", no_args_is_help=True, rich_markup_mode=None)

TraceFile = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A trace. Without it, the latest run's.")]


def _open(file: Path | None) -> "Trace":
    from reflexarc.control.trace.reader import Trace
    from reflexarc.control.trace.store import latest_trace

    return Trace(file or latest_trace())


@app.command()
def show(
    file: TraceFile = None, shows_all: Annotated[bool, typer.Option("--all", help="Shorten nothing.")] = False
) -> None:
    """Tell a run's story.

    It says what fired and on which values, who took the body from whom, and how each unit ended.
    """
    from reflexarc.control.trace.story import tell_story

    for line in tell_story(_open(file), shows_all):
        print(line)


@app.command()
def plot(
    file: TraceFile = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path("trace.png"),
    signal: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Draw these, and not the first ten.")] = None,
) -> None:
    """Draw signals, commands and their owners over time."""
    from reflexarc.control.trace.plot import plot_trace

    plot_trace(_open(file), output, signal or [])
    print(f"Wrote {output}")


@app.command()
def replay(
    file: TraceFile = None,
    program: Annotated[Path | None, typer.Option(metavar="NEW.py", help="Show what this would have done.")] = None,
    trust_programs: Annotated[
        bool, typer.Option("--trust-programs", help="Run the trace's code even where it cannot be confined.")
    ] = False,
) -> None:
    """Feed the recorded states through the cycle again.

    Exits with 1 if anything else comes out. The code in the trace runs confined, and no device is attached.
    """
    from reflexarc.control.trace import replay

    raise typer.Exit(replay.replay(_open(file), program, trust_programs))
