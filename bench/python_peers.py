"""The peers that run in Python. Each is given the same functions, and a plain dict as their view.

They are timed at their best: back to back, so that their caches stay warm, and with the state already in the dict.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from reflexarc.units.arguments import Condition

Tick = Callable[[], object]
_LONG_MICROSECONDS = 200


def lambda_loop(conditions: Sequence[Condition], view: dict[str, Any]) -> Tick:
    def tick() -> None:
        for holds in conditions:
            holds(view)

    return tick


def wpilib_scheduler(conditions: Sequence[Condition], view: dict[str, Any]) -> Tick:
    """A `Trigger` for each condition, bound to a command once, and polled by the scheduler's `run`."""
    import commands2

    commands2.CommandScheduler.resetInstance()
    scheduler = commands2.CommandScheduler.getInstance()
    scheduler.setPeriod(60)  # so that it spends no time warning of overruns
    for holds in conditions:
        condition: Callable[[], Any] = partial(holds, view)
        commands2.button.Trigger(condition).onTrue(commands2.InstantCommand())
    return scheduler.run


def behaviour_tree(conditions: Sequence[Condition], view: dict[str, Any]) -> Tick:
    """One behaviour for each condition, under a selector without memory: py_trees' own way to rank responses.

    It is spared the blackboard, the visitors and the branch under each condition that a real tree would have.
    """
    import py_trees

    success, failure = py_trees.common.Status.SUCCESS, py_trees.common.Status.FAILURE

    class Check(py_trees.behaviour.Behaviour):
        def __init__(self, name: str, holds: Condition) -> None:
            super().__init__(name)
            self.holds = holds

        def update(self) -> py_trees.common.Status:
            return success if self.holds(view) else failure

    checks = [Check(f"node {number}", holds) for number, holds in enumerate(conditions)]
    return py_trees.composites.Selector("reflexes", memory=False, children=checks).tick_once


def time_ticks(
    tick: Tick, view: dict[str, Any], state_of: Callable[[int], Mapping[str, Any]], seconds: float
) -> list[float]:
    """Microseconds for each tick, on a new state each time."""
    laps: list[float] = []
    end = time.monotonic() + seconds
    while len(laps) < 2 or time.monotonic() < end:
        view.update(state_of(len(laps)))
        # A long tick is not charged for the time that other processes took. That clock is too slow for a short one.
        clock = time.thread_time_ns if laps and laps[-1] > _LONG_MICROSECONDS else time.perf_counter_ns
        began = clock()
        tick()
        laps.append((clock() - began) / 1000)
    return laps[1:]  # the first warms the caches
