"""`reflexarc trace plot`: signals, commands and their owners over time."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.control.commands.plot_file import check_plot, save_plot
from reflexarc.control.trace.reader import Trace
from reflexarc.drivers.errors import UsageError, unknown_name

_MOST_SIGNALS, _MOST_LINES = 10, 12

Series = defaultdict[str, list[tuple[float, Any]]]


def plot_trace(trace: Trace, output: Path, signals: list[str]) -> None:
    check_plot(output)
    from matplotlib.figure import Figure

    profile = trace.layout.profile
    drawable = [name for name, signal in profile.state.items() if signal.kind not in ("text", "image")]
    for name in signals:
        if name not in drawable:
            raise UsageError(unknown_name("signal with numbers", name, drawable))
    signals = signals or drawable[:_MOST_SIGNALS]
    states, commands, spans, end = _read(trace, signals)

    panels = [(name, profile.state[name].unit, states[name]) for name in signals]
    panels += [(f"command\n{name}", entry.unit, commands[name]) for name, entry in profile.inputs.items()][
        :_MOST_SIGNALS
    ]
    heights = [1.0] * len(panels) + [0.4 + 0.2 * len(spans)]
    figure = Figure(figsize=(12, 0.6 + 1.05 * sum(heights)), layout="constrained")
    *axes, bars = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axis, (label, unit, series) in zip(axes, panels, strict=True):
        _draw_series(axis, series)
        axis.set_ylabel(label + (f"\n({unit})" if unit else ""), rotation=0, ha="right", va="center", parse_math=False)
    _draw_spans(bars, spans, end)
    save_plot(figure, output)


def _read(trace: Trace, signals: list[str]) -> tuple[Series, Series, Series, float]:
    """The signals, the inputs as they were applied, and when each unit drove and each node held."""
    states: Series = defaultdict(list)
    commands: Series = defaultdict(list)
    spans: Series = defaultdict(list)
    driving: set[str] = set()
    end = 0.0
    for message in trace.messages(lambda topic: topic.startswith(("/state", "/command", "/edge"))):
        fields, end = message.fields, max(end, message.time)
        if message.topic == "/edge":
            spans[f"{fields['node']} holds"].append((message.time, fields["holds"]))
        elif message.topic == "/command":
            before, driving = driving, set(filter(None, fields["owners"].values()))
            for unit in before ^ driving:
                spans[f"{unit} drives"].append((message.time, unit in driving))
        else:
            for name in fields["signals"].keys() & signals:
                states[name].append((message.time, fields["signals"][name]))
            for name, value in fields["applied"].items():
                commands[name].append((message.time, value))
    return states, commands, spans, end


def _draw_series(axis: Any, series: list[tuple[float, Any]]) -> None:
    axis.grid(alpha=0.3)
    if not series:
        return
    times, values = zip(*series, strict=True)
    numbers = np.array(values, float).reshape(len(times), -1)
    if numbers.shape[1] > _MOST_LINES:  # such as a scan: its range says more than a tangle of lines
        axis.fill_between(times, numbers.min(axis=1), numbers.max(axis=1), alpha=0.4, linewidth=0, rasterized=True)
    else:
        axis.plot(times, numbers, linewidth=1, drawstyle="steps-post")


def _draw_spans(axis: Any, spans: Series, end: float) -> None:
    labels = sorted(spans, key=lambda label: label.endswith("holds"))[: 4 * _MOST_SIGNALS]
    for row, label in enumerate(labels):
        changes = itertools.pairwise([*spans[label], (end, False)])
        bars = [(start, stop - start) for (start, is_on), (stop, _) in changes if is_on]
        colour = "tab:orange" if label.endswith("holds") else "tab:green"
        axis.broken_barh(bars, (row - 0.35, 0.7), color=colour, linewidth=1)
    axis.set_yticks(range(len(labels)), labels, parse_math=False)
    axis.invert_yaxis()
    axis.set_xlabel("seconds")
    axis.grid(alpha=0.3)
