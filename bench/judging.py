"""The cost of judging many conditions, beside a Python loop over the same lambdas."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

from reflexarc.bench.figures import Figure, interleaved
from reflexarc.bench.stopwatch import DRIVER, await_compiling, changing_state
from reflexarc.control.run import Run, start
from reflexarc.units.arguments import Condition
from reflexarc.units.motion import sleep
from reflexarc.units.reflexes import set_reflex


def condition(number: int) -> Condition:
    """Its first half is true now and then, and the whole never is."""
    near, fast = 0.2 + number % 97 / 200, 0.5 + number % 13 / 100
    return lambda view: view["d"] < near and view["v"] > fast


def _ours(run: Run, seconds: float) -> float:
    before = run.timing()
    sleep(seconds)
    return (run.timing() - before).judging.percentile(50) * 1e6


def _python_loop(conditions: list[Condition], seconds: float) -> float:
    """Back to back, with no pause in which its caches could cool: the loop at its best."""
    laps: list[int] = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        view = changing_state(len(laps))
        began = time.perf_counter_ns()
        for holds in conditions:
            holds(view)
        laps.append(time.perf_counter_ns() - began)
    return statistics.median(laps) / 1000


def measure(effort: float) -> Iterator[Figure]:
    conditions: list[Condition] = []
    with start(DRIVER, quiet=True) as run:
        for count, target in ((10, None), (100, None), (1000, 10), (10_000, None)):
            while len(conditions) < count:
                conditions.append(condition(len(conditions)))
                set_reflex(f"node {len(conditions)}", conditions[-1])
            await_compiling()
            contenders = {
                "ours": partial(_ours, run, 0.3 * effort),
                "loop": partial(_python_loop, conditions, 0.1 * effort),
            }
            cost = interleaved(contenders, rounds=5)
            yield Figure(f"judging {count:,} conditions", cost["ours"], "µs", "Python loop", cost["loop"], target)
