"""Runs the parts of the bench."""

import importlib
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from reflexarc.bench.figures import Figure, Skipped
from reflexarc.bench.suite_report import Results, plot_results
from reflexarc.control.commands.plot_file import check_plot
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.extras import install_line


def run_suite(
    parts: Sequence[str], known: Sequence[str], effort: float, as_json: bool | Path, plot: Path | None = None
) -> int:
    """Returns the exit status. If `as_json` is a file, the figures go there, and the table is printed too."""
    for part in parts:
        if part not in known:
            raise UsageError(unknown_name("part", part, known))
    if plot:
        check_plot(plot)
    if isinstance(as_json, Path) and not as_json.parent.is_dir():
        raise UsageError(f"cannot write {as_json}: there is no folder {as_json.parent}")

    results = _measure(parts, effort)
    if as_json is True:
        print(results.as_json())
    else:
        results.print()
    if isinstance(as_json, Path):
        try:
            as_json.write_text(results.as_json() + "\n", encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {as_json}: {error.strerror}") from None
    if plot:
        plot_results(results, plot)
    return int(any(figure.is_met is False for figure in results.all_figures))


def _measure(parts: Sequence[str], effort: float) -> Results:
    results = Results()
    # Every run is recorded, but not where its trace would push out the user's own.
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_STATE_HOME=folder):
        for part in dict.fromkeys(parts):
            print(f"Measuring {part}...", file=sys.stderr)  # a spinner would take processor time from what is timed
            try:
                found = list(importlib.import_module(f"reflexarc.bench.{part}").measure(effort))
            except ModuleNotFoundError as error:
                remedy = install_line("peers" if error.name == "psutil" else "dev")
                found = [Skipped(f"{part}, which needs {error.name}", remedy)]
            results.figures[part] = [item for item in found if isinstance(item, Figure)]
            results.skipped += [item for item in found if isinstance(item, Skipped)]
    return results
