"""Running a controller on the bench's timing device, and reading what the device saw."""

import time
from dataclasses import dataclass

from reflexarc.bench.workloads import GUARDS, conditions, follow
from reflexarc.units.arguments import Controller
from reflexarc.units.motion import call, prepare, run_controller
from reflexarc.units.reflexes import drop_reflex, reflexes, set_reflex

DRIVER = "reflexarc.bench.devices:Stopwatch"


@dataclass(frozen=True)
class Laps:
    latencies_ns: list[int]  # from each `read` returning to the `write` that answered that same state
    lateness_ns: list[int]  # from when each `read` was due to its being called
    reactions: list[int]  # for each alarm, how many cycles later the first command against it came
    made: float  # the part of the periods whose state was answered
    first_command_ns: int  # on the monotonic clock


def take_laps() -> Laps:
    return Laps(**call("take_laps")["returned"])


def await_compiling(under: str | None = None, pause: float = 0.05) -> None:
    """Wait until the top nodes, or those under one, are all compiled."""
    start = 0
    while page := reflexes(under, start):
        if slow := next((node for node in page if not node["compiled"]), None):
            if not slow["awaits_compiling"]:
                raise RuntimeError(f"{slow['name']} does not compile: {slow['reason']}")
            time.sleep(pause)
        else:
            start += len(page)


def set_guards() -> None:
    for number, holds in enumerate(conditions(GUARDS)):
        set_reflex(f"guard {number}", holds, "stop")
    await_compiling()


def timed_laps(seconds: float, fn: Controller = follow) -> Laps:
    """Run a compiled controller under the nodes that are set."""
    prepare(fn)
    take_laps()
    report = run_controller(fn, max_seconds=seconds)
    if not report["compiled"]:
        raise RuntimeError(f"the controller did not run compiled: {report['reason']}")
    return take_laps()


def guarded_laps(seconds: float, fn: Controller = follow) -> Laps:
    """The same under 100 guards, which are then dropped, so that our cycle is idle during a peer's turn."""
    set_guards()
    try:
        return timed_laps(seconds, fn)
    finally:
        drop_reflex()
