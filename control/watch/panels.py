"""What each part of the screen says about a snapshot, as lines of a given width."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from reflexarc.control.printing import describe_seconds, printable
from reflexarc.control.timing import Durations
from reflexarc.control.watch.feed import Snapshot

GREEN, AMBER, RED, BLUE, GREY = "#7fd88f", "#f5c15c", "#ff6b6b", "#6cb6ff", "#7d8590"
_BARS = "▁▂▃▄▅▆▇█"
_MOST_ELEMENTS = 12  # a longer array is plotted by its least element
_MOST_PLOTS = 60
_WIDE = 68


def cell(text: object, width: int, style: str = "", is_right: bool = False) -> Text:
    """Anybody's text, on one line, exactly so wide. Nothing in it is read as markup or by the terminal."""
    shown = Text(printable(str(text)).replace("\n", " "), style)
    shown.truncate(max(1, width), overflow="ellipsis")
    shown.align("right" if is_right else "left", max(1, width))
    return shown


def shortened(name: str, most: int) -> str:
    """Without its middle, since its end is often what tells it from the next."""
    kept = max(1, (most - 1) // 2)
    return name if len(name) <= most else f"{name[: most - 1 - kept]}…{name[-kept:]}"


def tree_lines(snapshot: Snapshot, width: int, _height: int) -> Iterator[Text]:
    nodes = snapshot.overview["nodes"]
    for node in nodes:
        mark, status, style = _status(node)
        yield Text.assemble(
            _row(
                f"{'  ' * node['depth']}{mark} {node['name']}",
                status,
                style,
                (node["does"], f"acted {node['starts']}"),
                width,
            ),
            _tier_and_cost(node),
        )
        if why := node.get("fault") or (not node.get("awaits_compiling") and node.get("reason")):
            yield cell(f"{'  ' * node['depth']}  {why}", width, RED if "fault" in node else GREY)
    if unlisted := snapshot.overview["node_count"] - len(nodes):
        yield cell(f"and {unlisted:,} more", width, GREY)
    if not nodes:
        yield cell("no reflex is set", width, GREY)


def _row(name: str, status: str, style: str, details: tuple[str, str], width: int) -> Text:
    """The left of a line that ends with a tier and a cost. A narrow screen does without the details."""
    shown = [cell(detail, 11, GREY) for detail in details] if width >= _WIDE else []
    status = f" {status} " if status else " "
    return Text.assemble(cell(name, width - 20 - 11 * len(shown) - len(status), style), (status, style), *shown)


def _status(node: dict[str, Any]) -> tuple[str, str, str]:
    if "fault" in node:
        return "✗", "broken", f"bold {RED}"
    if node["running"]:
        return "▶", "responding", f"bold {GREEN}"
    if node["holds"]:
        return "●", "holding", RED if node["does"] == "stop" else AMBER
    return "○", "", ""


def _tier_and_cost(measured: dict[str, Any]) -> Text:
    tier = "compiled" if measured["compiled"] else "compiling" if measured.get("awaits_compiling") else "interpreted"
    cost = describe_seconds(measured["cost_seconds"]) if measured["cost_seconds"] else ""
    return cell(tier, 11, BLUE if measured["compiled"] else AMBER) + cell(cost, 9, is_right=True)


def unit_lines(snapshot: Snapshot, width: int, _height: int) -> Iterator[Text]:
    """Who has each channel, then each unit with the last line that it printed."""
    overview = snapshot.overview
    names = {unit["id"]: unit["name"] for unit in overview["units"]}
    executions = {execution["unit"]: execution for execution in overview["executions"]}
    owners = {
        channel: f"{names.get(owner['entry'], 'a unit')} ({owner['how']})" if owner else ""
        for channel, owner in overview["channels"].items()
    } or {"body": ", ".join(name for name, execution in executions.items() if _is_driving(execution))}
    for channel, owner in owners.items():
        yield cell(f"{channel} ← {owner or 'nobody'}", width, f"bold {GREEN}" if owner else GREY)
    for unit in overview["units"]:
        execution = executions.get(unit["name"])
        doing = "running" if not execution else "driving" if _is_driving(execution) else "waiting"
        doing = "paused" if execution and execution["is_paused"] else doing
        details = f"prio {unit['priority']}", f"{unit['seconds']:.1f} s"
        yield Text.assemble(
            _row(unit["name"], doing, {"driving": GREEN, "paused": AMBER}.get(doing, ""), details, width),
            _tier_and_cost(execution) if execution and execution["cost_seconds"] else "",
        )
        if said := unit["output"].rstrip().rpartition("\n")[2].strip():
            yield cell(f"  {said}", width, GREY)


def _is_driving(execution: dict[str, Any]) -> bool:
    return bool(execution["has_body"] and not execution["is_paused"])


def timing_lines(snapshot: Snapshot, width: int, _height: int) -> Iterator[Text]:
    recent, budget = snapshot.recent, snapshot.overview["budget_seconds"]
    jitter = describe_seconds(recent.jitter.percentile(99)) if recent.jitter.counts.any() else "-"
    rate = f"{snapshot.hz:,.0f} Hz, {snapshot.timing.missed:,} missed"
    for label, durations, beside in (
        ("judging", recent.judging, cell(rate, 24, AMBER if recent.made < 0.99 else "", is_right=True)),
        ("deciding", recent.deciding, cell(f"jitter p99 {jitter}", 24, is_right=True)),
    ):
        yield Text.assemble(cell(f"{label} p99", 13, GREY), _gauge(durations, budget, width - 37), beside)


def _gauge(durations: Durations, budget: float, width: int) -> Text:
    seconds, length = durations.percentile(99), max(1, width - 20)
    filled = min(length, math.ceil(length * seconds / budget))
    colour = GREEN if seconds < budget / 2 else AMBER if seconds < budget else RED
    figures = f" {describe_seconds(seconds) if seconds else '-'} of {describe_seconds(budget)}"
    return Text.assemble(("━" * filled, colour), ("━" * (length - filled), "#30363d"), cell(figures, 20))


def signal_lines(snapshot: Snapshot, width: int, _height: int) -> Iterator[Text]:
    """Each signal's latest value, and a plot of the last few seconds, scaled to its own range."""
    series = list(itertools.islice(_series(snapshot, max(1, width - 20)), _MOST_PLOTS))
    name_width = min(width // 3, max((cell_len(name) for name, *_ in series), default=0)) + 1
    for name, latest, plot in series:
        label, plot_width = cell(shortened(name, name_width - 1), name_width), width - name_width - 11
        if not plot:
            yield label + cell(latest, width - name_width, GREY, is_right=True)
        else:
            recent = cell(plot[-plot_width:], plot_width, BLUE, is_right=True)
            yield Text.assemble(label, recent, cell(latest, 11, is_right=True))


def _series(snapshot: Snapshot, length: int) -> Iterator[tuple[str, str, str]]:
    """For each line: its name, its latest value in words, and a plot of its history if it has numbers."""
    states = snapshot.states[-length:]
    for name, signal in snapshot.profile.state.items():
        history = [state[name] for state in states if name in state]
        if not states or name not in states[-1]:
            yield name, "no reading", ""
        elif signal.kind in ("text", "image"):
            yield name, history[-1] if signal.kind == "text" else "image", ""
        elif signal.kind == "bool" and not signal.shape:
            yield name, str(history[-1]).lower(), "".join(_BARS[-2 if is_true else 0] for is_true in history)
        else:
            numbers = np.array(history, float).reshape(len(history), -1)
            if numbers.shape[1] > _MOST_ELEMENTS:
                columns = {f"min {name}": numbers.min(axis=1)}
            else:
                columns = {f"{name}[{at}]" if signal.shape else name: column for at, column in enumerate(numbers.T)}
            for label, column in columns.items():
                yield label, f"{round(column[-1], 4) + 0.0:.3g} {signal.unit}".rstrip(), _sparkline(column)
    for name, value in states[-1].get("sensed", {}).items() if states else ():
        yield name, f"{value!r:.100}", ""


def _sparkline(values: np.ndarray) -> str:
    finite = values[np.isfinite(values)]
    low, span = (float(finite.min()), float(finite.max()) - float(finite.min())) if finite.size else (0.0, 0.0)
    scale = (len(_BARS) - 2) / span if 1e-6 < span < math.inf else 0.0  # the top eighth parts one plot from the next
    return "".join(
        " " if not math.isfinite(value) else _BARS[round((value - low) * scale) if scale else 0]
        for value in values.tolist()
    )
