"""How the bench's figures read: as a table, as JSON and as a picture."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rich.console import Console
from rich.table import Table

from reflexarc.bench.figures import Figure, Skipped, amount
from reflexarc.control.commands.plot_file import save_plot
from reflexarc.drivers.errors import UsageError

_FORMAT = 1
_PACKAGES = ("reflexarc", "numba", "numpy", "pyzmq", "msgspec", "py_trees", "robotpy-commands-v2")
_MET, _MISSED, _FAINT = "#2a7ab9", "#d9772b", "#666666"


def _machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else platform.machine()}, Linux {platform.release().split('-')[0]}"


def _versions() -> dict[str, str]:
    """Of those that are installed."""
    versions = {"Python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    with contextlib.suppress(OSError):
        said = subprocess.run(["cyclictest", "--help"], capture_output=True, text=True).stdout
        versions |= dict(re.findall(r"(cyclictest) V (\S+)", said))
    return versions


@dataclass
class Results:
    figures: dict[str, list[Figure]] = field(default_factory=dict)  # by part
    skipped: list[Skipped] = field(default_factory=list)
    machine: str = field(default_factory=_machine)
    versions: dict[str, str] = field(default_factory=_versions)

    @property
    def all_figures(self) -> list[Figure]:
        return [figure for figures in self.figures.values() for figure in figures]

    def as_json(self) -> str:
        figures = [
            {"part": part, **asdict(figure), "ratio": figure.ratio, "is_met": figure.is_met}
            for part, figures in self.figures.items()
            for figure in figures
        ]
        return json.dumps({"format": _FORMAT, **asdict(self), "figures": figures}, indent=2, ensure_ascii=False)

    def print(self) -> None:
        table = Table("", "reflexarc", "tail", "peer", "its figure", "tail", "ratio", "target", box=None)
        for figure in self.all_figures:
            ours, our_tail, theirs, their_tail = (
                "" if number is None else amount(number, figure.unit)
                for number in (figure.ours, figure.our_tail, figure.theirs if figure.peer else None, figure.their_tail)
            )
            table.add_row(
                figure.name, ours, our_tail, figure.peer, theirs, their_tail, _ratio(figure), _verdict(figure)
            )
        console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 180)
        console.print(table)
        print("\nA figure with a tail is a median, and its tail is the 99th percentile.")
        print(self.machine + "; " + ", ".join(f"{name} {version}" for name, version in self.versions.items()))
        for skipped in self.skipped:
            print(f"Skipped {skipped.name}: {skipped.remedy}")


def _ratio(figure: Figure) -> str:
    if not figure.ratio:
        return ""
    return f"{amount(figure.ratio, 'x')} better" if figure.ratio >= 1 else f"{amount(1 / figure.ratio, 'x')} worse"


def _verdict(figure: Figure) -> str:
    if figure.target is None:
        return ""
    if not figure.peer:
        bound = amount(figure.target, figure.unit)
    else:
        bound = amount(figure.target, "x") if figure.target >= 1 else f"within {amount(1 / figure.target, 'x')}"
    return f"{bound}: {'met' if figure.is_met else 'MISSED'}"


def plot_results(results: Results, path: Path) -> None:
    """A bar for each figure that has both a peer and a target."""
    import matplotlib
    from matplotlib.figure import Figure as Picture
    from matplotlib.patches import Patch

    shown = [figure for figure in results.all_figures if figure.ratio and figure.target]
    if not shown:
        raise UsageError(f"{path} was not drawn: none of these figures has both a peer and a target")
    ratios, targets = [figure.ratio or 1 for figure in shown], [figure.target or 1 for figure in shown]
    rows = range(len(shown))

    # Text stays text, and ids do not vary, so that an SVG is small and the same figures give the same drawing.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "reflexarc", "font.size": 9}):
        picture = Picture(figsize=(8.8, 1.1 + 0.25 * len(shown)), layout="constrained")
        axis = picture.subplots()
        colours = [_MET if figure.is_met else _MISSED for figure in shown]
        axis.barh(
            rows,
            [ratio - 1 for ratio in ratios],
            0.62,
            left=1,
            color=colours,
            edgecolor=colours,
            linewidth=2,
            zorder=2.5,
        )
        marks = axis.scatter(targets, rows, marker="|", s=130, color="black", label="target", zorder=3)
        for row, figure, ratio, target in zip(rows, shown, ratios, targets, strict=True):
            times = f"{amount(figure.ours, figure.unit)} vs {amount(figure.theirs, figure.unit)}"
            axis.text(1.15 * max(ratio, target, 1), row, f"{amount(ratio, 'x')}  ({times})", va="center")
        axis.axvline(1, color=_FAINT, linewidth=0.8)
        axis.set(xscale="log", xlim=(0.7 * min(*ratios, *targets, 1), 150 * max(*ratios, *targets)))
        axis.set_ylim(len(shown) - 0.4, -0.6)
        axis.set_yticks(rows, [f"{figure.name} vs {figure.peer}" for figure in shown])
        axis.xaxis.set_major_formatter(lambda ratio, _: amount(ratio, "x"))
        axis.set_xlabel(f"times faster than the peer, on {results.machine}", color=_FAINT)
        axis.minorticks_off()
        axis.tick_params(axis="y", length=0)
        axis.spines[["top", "right", "left"]].set_visible(False)
        verdicts = [Patch(color=_MET, label="met"), Patch(color=_MISSED, label="missed")]
        axis.legend(handles=[*verdicts, marks], loc="lower right", frameon=False)
        save_plot(picture, path)
