"""Whether what a rehearsal measured fits a rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reflexarc.bench.rehearsal import Rehearsal, Samples
from reflexarc.control.printing import describe_seconds

LATENESS_PERCENTILES = (50, 90, 99, 99.9)
_HIGH_PERCENTILE = 95  # of a few hundred samples; those above it are mostly the machine's stalls
_LEAST_MADE = 0.99


@dataclass(frozen=True)
class Cost:
    name: str
    depth: int
    tier: str  # compiled, interpreted or faulted
    reason: str  # why it is interpreted
    median_seconds: float
    high_seconds: float


@dataclass(frozen=True)
class Fit:
    """The fields are the keys of `--json`."""

    fits: bool
    problems: list[str]
    notes: list[str]
    hz: float | None
    highest_safe_hz: float
    budget_seconds: float
    worst_case_seconds: float
    headroom_seconds: float
    nodes_seconds: float
    controllers_seconds: float
    deciding_seconds: float
    lateness_seconds: dict[str, float]
    cycles: int
    missed: int
    is_realtime: bool
    nodes: list[Cost]
    controllers: list[Cost]


def judge(rehearsal: Rehearsal, hz: float | None) -> Fit:
    """Against `hz`, or else the device's own rate."""
    timing, most = rehearsal.timing, rehearsal.reactive_budget_seconds
    hz = hz or (1 / rehearsal.period_seconds if rehearsal.period_seconds else None)
    budget = min(most, 0.5 / hz) if hz else most
    nodes = [_cost(samples, "name", rehearsal.faults) for samples in rehearsal.nodes]
    controllers = [_cost(samples, "unit", []) for samples in rehearsal.controllers]

    # The cycle's own figure for judging includes the walk through the tree, but not the interpreter's work.
    interpreted = sum(node.high_seconds for node in nodes if node.tier != "compiled")
    compiled = sum(node.high_seconds for node in nodes if node.tier == "compiled")
    nodes_seconds = max(compiled, timing.judging.percentile(99)) + interpreted
    controllers_seconds = sum(controller.high_seconds for controller in controllers)
    deciding, lateness = timing.deciding.percentile(99), timing.jitter.percentile(99)
    worst = max(nodes_seconds + controllers_seconds, deciding)
    is_usable = 0 < worst <= most and not rehearsal.faults

    problems = list(rehearsal.faults)
    if rehearsal.program and rehearsal.program["ended"] == "error":
        problems.append(f"the program failed: {rehearsal.program['error']}")
    if not (nodes or controllers or problems):
        problems.append("the program set no reflex and ran no controller, so there was nothing to measure")
    if worst > budget:
        problems.append(f"the worst case is {describe_seconds(worst - budget)} over the budget")
    elif hz and worst + lateness > 1 / hz:
        problems.append(f"states come too late for this rate: {describe_seconds(lateness)} at p99")
    if timing.made < _LEAST_MADE and timing.missed:
        problems.append(f"{1 - timing.made:.1%} of the device's cycles were missed")
    return Fit(
        fits=not problems,
        problems=problems,
        notes=_notes(rehearsal),
        hz=hz,
        highest_safe_hz=1 / max(2 * worst, worst + lateness) if is_usable else 0.0,
        budget_seconds=budget,
        worst_case_seconds=worst,
        headroom_seconds=budget - worst,
        nodes_seconds=nodes_seconds,
        controllers_seconds=controllers_seconds,
        deciding_seconds=deciding,
        lateness_seconds={f"p{p}": timing.jitter.percentile(p) for p in LATENESS_PERCENTILES if lateness},
        cycles=timing.cycles,
        missed=timing.missed,
        is_realtime=timing.is_realtime,
        nodes=nodes,
        controllers=controllers,
    )


def _cost(samples: Samples, name_key: str, faults: list[str]) -> Cost:
    name = samples.latest[name_key]
    median, high = np.percentile(samples.seconds or [0.0], (50, _HIGH_PERCENTILE)).tolist()
    # A node that faults is taken off the tree, so its last description is from before that.
    has_faulted = "fault" in samples.latest or any(f"condition of {name!r} failed" in fault for fault in faults)
    tier, reason = ("faulted", "") if has_faulted else _tier(samples.latest)
    return Cost(name, samples.latest.get("depth", 0), tier, reason, median, high)


def _tier(described: dict[str, Any]) -> tuple[str, str]:
    if described["compiled"]:
        return "compiled", ""
    return "interpreted", f"line {described['line']}: {described['reason']}"


def _notes(rehearsal: Rehearsal) -> list[str]:
    """What the figures leave out."""
    notes = []
    program = rehearsal.program
    if program and program["error"] and program["ended"] != "error":
        notes.append(f"As nothing moves, the program ended early, and the rest of it was not run: {program['error']}")
    nodes = [samples.latest for samples in rehearsal.nodes]
    if idle := [node["name"] for node in nodes if not node["starts"] and _is_unmeasured(node)]:
        names = ", ".join(idle[:10]) + (f" and {len(idle) - 10:,} more" if len(idle) > 10 else "")
        notes.append(f"These nodes never responded, so their controllers are not counted: {names}")
    return notes


def _is_unmeasured(node: dict[str, Any]) -> bool:
    """Whether it is so until it responds. A `controller(...)` is called meanwhile, unless that makes it fail."""
    if response := node.get("response"):
        return bool(response["faults"]) or not response["cost_seconds"]
    return bool(node["does"] == "program")
