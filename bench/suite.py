"""Runs the parts of the bench, and shows their figures."""

import importlib
import json
import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console
from rich.table import Table

from reflexarc.bench.figures import Figure
from reflexarc.drivers.errors import UsageError, unknown_name


def run_suite(parts: Sequence[str], known: Sequence[str], effort: float, as_json: bool) -> int:
    """Returns the exit status."""
    for part in parts:
        if part not in known:
            raise UsageError(unknown_name("part", part, known))
    figures: list[Figure] = []
    progress = Console(stderr=True, markup=False)
    for part in parts:
        progress.print(f"Measuring {part}...")  # a spinner would take processor time from what is being timed
        try:
            figures += importlib.import_module(f"reflexarc.bench.{part}").measure(effort)
        except ModuleNotFoundError as error:
            progress.print(f'  skipped: it needs {error.name}, which `pip install ".[dev]"` brings')
    if as_json:
        print(
            json.dumps([{**asdict(f), "ratio": f.ratio, "is_met": f.is_met} for f in figures], indent=2, default=bool)
        )
    else:
        Console(markup=False, width=None if sys.stdout.isatty() else 160).print(_table(figures))
    return int(any(figure.is_met is not None and not figure.is_met for figure in figures))


def _table(figures: list[Figure]) -> Table:
    machine = f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"
    table = Table("", "reflexarc", "peer", "its figure", "ratio", "target", title=machine, box=None)
    for figure in figures:
        beside = [figure.peer, _amount(figure.theirs, figure.unit), f"{figure.ratio:.2f}x"] if figure.peer else [""] * 3
        target = ""
        if figure.target is not None:
            bound = f"{figure.target:g}x" if figure.peer else _amount(figure.target, figure.unit)
            target = f"{bound}: {'met' if figure.is_met else 'MISSED'}"
        table.add_row(figure.name, _amount(figure.ours, figure.unit), *beside, target)
    return table


def _amount(number: float, unit: str) -> str:
    return (
        f"{number:,.0f} {unit}" if number >= 1000 else f"{number:.4g} {unit}" if unit == "%" else f"{number:.3g} {unit}"
    )
