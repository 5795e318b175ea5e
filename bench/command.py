"""`reflexarc bench`."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from reflexarc.control.commands.options import ROBOT_HELP, BudgetOption, DriverArguments, driver_arguments
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.extras import require_extra

PEER_PARTS = (
    *("judging", "arrays", "latency", "links", "load", "lateness"),
    *("interpreted", "calls", "compiling", "stepping", "starting", "footprint"),
)
PARTS = (*PEER_PARTS, "reactions", "tracing", "library", "servo_bus", "mujoco_steps")
_SECONDS = 5.0


def bench(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A program.", show_default=False)] = None,
    robot: Annotated[str | None, typer.Option("--robot", "-r", metavar="R", help=ROBOT_HELP)] = None,
    arg: DriverArguments = None,
    hz: Annotated[float | None, typer.Option(help="The rate to judge against, if not the device's own.")] = None,
    seconds: Annotated[float | None, typer.Option(help=f"How long to sample.  [default: {_SECONDS:g}]")] = None,
    reactive_budget_ms: BudgetOption = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the figures, as .png or .svg.")] = None,
    peers: Annotated[
        bool, typer.Option("--peers", help="Compare reflexarc with its peers and its targets, on every path.")
    ] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="PART", help=f"One of: {', '.join(PARTS)}.")] = None,
    faults: Annotated[
        bool, typer.Option("--faults", help="Break runs of its own in every way, and see if the device is safe.")
    ] = False,
    trials: Annotated[int, typer.Option(min=1, help="With --faults: how often a process is broken.")] = 1000,
    lanes: Annotated[int, typer.Option(min=1, max=16, help="With --faults: how many runs go side by side.")] = 2,
    seed: Annotated[int, typer.Option(help="With --faults or --soak: it chooses the moments.")] = 0,
    soak: Annotated[
        float | None, typer.Option(metavar="MINUTES", help="See if a busy run's memory stays flat for so long.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A tenth of the samples: it shows that the bench works.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the figures as JSON. With --peers, a FILE.json may follow.")
    ] = False,
) -> None:
    """Find whether a program's tree holds its rate on this computer.

    Nothing moves. Without FILE, it measures reflexarc itself. Exits with 1 if the tree does not fit, or a target is
    missed.
    """
    effort = 0.1 if quick else 1.0
    if faults or soak is not None:
        if (
            (faults and soak is not None)
            or any(one is not None for one in (file, robot, arg, hz, seconds, plot))
            or peers
        ):
            raise UsageError("--faults and --soak each go alone, on a device of their own, with no FILE or --robot")
        require_extra("peers", "psutil")
        from reflexarc.bench.faults.report import run_faults, run_soak

        if soak is not None:
            raise typer.Exit(run_soak(soak, seed, as_json))
        raise typer.Exit(run_faults(only or [], math.ceil(trials * effort), seed, lanes, as_json))
    if file is None or peers:
        if file and not (as_json and file.suffix.lower() == ".json"):
            raise UsageError(f"--peers benches no program, so not {file}; to save its figures, use --json FILE.json")
        if any(option is not None for option in (robot, arg, hz, seconds, reactive_budget_ms)):
            raise UsageError("name the program to bench, without --peers: reflexarc bench FILE --robot R")
        from reflexarc.bench.suite import run_suite

        raise typer.Exit(run_suite(only or (PEER_PARTS if peers else PARTS), PARTS, effort, file or as_json, plot))

    if not robot:
        raise UsageError(f"name the robot to bench {file} on, with --robot")
    if only:
        raise UsageError("--only chooses a part of reflexarc's own bench, which takes no FILE")
    for name, number in (("--hz", hz), ("--seconds", seconds)):
        if number is not None and not 0 < number < math.inf:
            raise UsageError(f"{name} is a number above 0, not {number:g}")
    from reflexarc.bench.fit import judge
    from reflexarc.bench.fit_report import plot_fit, print_fit
    from reflexarc.bench.rehearsal import rehearse
    from reflexarc.control.commands.plot_file import check_plot

    if plot:
        check_plot(plot)
    if sys.stderr.isatty():
        print("Rehearsing with every branch open. Nothing will move.\n", file=sys.stderr)
    fit = judge(rehearse(file, robot, driver_arguments(arg), seconds or effort * _SECONDS, reactive_budget_ms), hz)
    print_fit(fit, as_json)
    if plot:
        plot_fit(fit, plot)
    raise typer.Exit(0 if fit.fits else 1)
