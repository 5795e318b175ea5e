"""Functions of arrays, compiled and timed inside the cycle, beside the same functions in NumPy."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from reflexarc.bench import workloads
from reflexarc.bench.devices import HZ, changing_arrays
from reflexarc.bench.figures import Figure, Samples, compared, pooled, scaled
from reflexarc.bench.judging import judging_times
from reflexarc.bench.python_peers import time_ticks
from reflexarc.bench.stopwatch import await_compiling
from reflexarc.control.run import start
from reflexarc.control.run_handle import Run
from reflexarc.units.arguments import Condition, View
from reflexarc.units.entries import spawn
from reflexarc.units.motion import prepare, run_controller
from reflexarc.units.reflexes import drop_reflex, set_reflex

_TURN_SECONDS = 0.3


def _condition_times(run: Run, holds: Condition) -> Samples:
    set_reflex("scan", holds)
    await_compiling()
    try:
        return judging_times(run, _TURN_SECONDS)
    finally:
        drop_reflex()


def _controller_times(run: Run, fn: Callable[[View], Any]) -> Samples:
    """The cycle times each step, and an overview gives the latest."""
    prepare(fn)
    unit, times = spawn(lambda: run_controller(fn)), list[float]()
    while len(times) < _TURN_SECONDS / 0.005:
        time.sleep(0.005)
        running = [e for e in run.overview()["executions"] if e["compiled"] and e["cost_seconds"]]
        times += [1e6 * execution["cost_seconds"] for execution in running]
        if not running and unit.status != "running":
            raise RuntimeError(f"the controller ended: {unit.error}")
    unit.cancel()
    return times


def measure(effort: float) -> Iterator[Figure]:
    states = [changing_arrays(cycle) for cycle in range(126)]
    view = states[0] | {"dt": 1 / HZ}
    with start("reflexarc.bench.devices:Quadruped", quiet=True) as run:
        for name, fn, our_turn in (
            ("the nearest of 360 beams", workloads.nearest_beam, _condition_times),
            ("360 beams in a corridor", workloads.corridor_is_blocked, _condition_times),
            ("a 7-joint PID", workloads.make_pid(), _controller_times),
            ("a 12-joint impedance controller", workloads.make_impedance_controller(), _controller_times),
        ):
            numpys_turn = partial(time_ticks, partial(fn, view), view, lambda cycle: states[cycle % len(states)], 0.1)
            times = pooled({"ours": partial(our_turn, run, fn), "NumPy": numpys_turn}, scaled(5, effort))
            yield compared(name, times["ours"], "NumPy", times["NumPy"], 5)
