"""`reflexarc bench FILE`: how a tree's fit reads, in words, as JSON and as a picture."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

from reflexarc.bench.fit import Cost, Fit
from reflexarc.control.commands.plot_file import save_plot
from reflexarc.control.printing import describe_seconds, printable

_MOST_ROWS, _MOST_BARS = 60, 25
_COLOURS = {"compiled": "tab:blue", "interpreted": "tab:orange", "faulted": "tab:red"}


def print_fit(fit: Fit, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(fit), indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    for heading, costs in (("node", fit.nodes), ("controllers of", fit.controllers)):
        if costs:
            console.print(_costs_table(heading, costs), "")
    print(_summary(fit))
    for note in fit.notes:
        print(f"\n{printable(note)}")
    print(f"\n{_verdict(fit)}" + "".join(f"\n  {printable(problem)}" for problem in fit.problems))


def _verdict(fit: Fit) -> str:
    rate = f"at {fit.hz:,.6g} Hz" if fit.hz else "the budget"
    return f"It fits {rate}." if fit.fits else f"It does not fit {rate}."


def _dearest(costs: list[Cost], most: int) -> list[Cost]:
    """In their own order."""
    kept = set(sorted(costs, key=lambda cost: (cost.tier == "faulted", cost.high_seconds), reverse=True)[:most])
    return [cost for cost in costs if cost in kept]


def _costs_table(heading: str, costs: list[Cost]) -> Table:
    table = Table(heading, "tier", "median", "p95", "", box=None, pad_edge=False)
    table.columns[2].justify = table.columns[3].justify = "right"
    for cost in _dearest(costs, _MOST_ROWS):
        times = [describe_seconds(seconds) if seconds else "-" for seconds in (cost.median_seconds, cost.high_seconds)]
        table.add_row("  " * cost.depth + printable(cost.name), cost.tier, *times, printable(cost.reason))
    if len(costs) > _MOST_ROWS:
        table.add_row(f"and {len(costs) - _MOST_ROWS:,} cheaper ones")
    return table


def _summary(fit: Fit) -> str:
    took = describe_seconds
    lateness = ", ".join(f"{name} {took(seconds)}" for name, seconds in fit.lateness_seconds.items())
    priority = "with" if fit.is_realtime else "without"
    rows = [
        ("worst case", f"{took(fit.worst_case_seconds)} with every branch open, the greater of:"),
        ("", f"  all nodes ({took(fit.nodes_seconds)}) and all controllers ({took(fit.controllers_seconds)})"),
        ("", f"  state to command at p99 ({took(fit.deciding_seconds)})"),
        ("budget", took(fit.budget_seconds)),
        ("headroom", f"{took(fit.headroom_seconds)} ({fit.headroom_seconds / fit.budget_seconds:.1%})"),
        ("lateness", lateness or "not measured: this device keeps no pace on the clock"),
        ("cycles", f"{fit.cycles:,}, {fit.missed:,} missed, {priority} real-time priority"),
        (
            "highest safe rate",
            f"{fit.highest_safe_hz:,.0f} Hz, if the device is as quick:" if fit.highest_safe_hz else "none",
        ),
        ("", "  1 / max(2 x worst case, worst case + p99 lateness)"),
    ]
    return "\n".join(f"{label:19}{text}" for label, text in rows[: None if fit.highest_safe_hz else -1])


def plot_fit(fit: Fit, path: Path) -> None:
    """Every time on one scale, beside the budget."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    bars = [
        (prefix + printable(cost.name)[:40], cost.high_seconds, _COLOURS[cost.tier])
        for prefix, costs in (("", fit.nodes), ("controllers of ", fit.controllers))
        for cost in _dearest(costs, _MOST_BARS)
    ]
    bars.append(("worst case", fit.worst_case_seconds, "tab:green" if fit.headroom_seconds >= 0 else "tab:red"))
    bars += [(f"lateness {name}", seconds, "tab:gray") for name, seconds in fit.lateness_seconds.items()]
    labels, times, colours = zip(*bars, strict=True)

    figure = Figure(figsize=(10, 1.8 + 0.3 * len(bars)), layout="constrained")
    axis = figure.subplots()
    drawn = axis.barh(range(len(bars)), [max(seconds, 1e-9) for seconds in times], color=colours, log=True)
    axis.bar_label(drawn, [describe_seconds(seconds) if seconds else "-" for seconds in times], padding=3)
    axis.set_yticks(range(len(bars)), labels, parse_math=False)
    axis.invert_yaxis()
    axis.set(title=_verdict(fit), xlabel="seconds in a cycle", xlim=(1e-9, 5 * max(fit.budget_seconds, *times)))
    budget = axis.axvline(fit.budget_seconds, color="black", linestyle="--", label="budget")
    tiers = [Patch(color=colour, label=tier) for tier, colour in _COLOURS.items()]
    figure.legend(handles=[*tiers, budget], loc="outside lower center", ncols=4, frameon=False)
    save_plot(figure, path)
