"""`reflexarc bench`."""

from typing import Annotated

import typer

PARTS = ("judging", "latency", "load", "reactions", "servo_bus")


def bench(
    only: Annotated[list[str] | None, typer.Option(metavar="PART", help=f"One of: {', '.join(PARTS)}.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A tenth of the samples: it shows that the bench works.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Measure reflexarc on this computer, beside its peers. Exits with 1 if a target is missed."""
    from reflexarc.bench.suite import run_suite

    raise typer.Exit(run_suite(only or list(PARTS), PARTS, 0.1 if quick else 1.0, as_json))
