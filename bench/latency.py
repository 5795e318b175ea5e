"""State-to-command time at the driver, beside a bare pyzmq round trip."""

from collections.abc import Callable, Iterator

import numpy as np

from reflexarc.bench.bare_zeromq import bare_pair
from reflexarc.bench.figures import Figure
from reflexarc.bench.judging import condition
from reflexarc.bench.stopwatch import DRIVER, HZ, ask, await_compiling
from reflexarc.control.run import Run, start
from reflexarc.units.arguments import Command, View
from reflexarc.units.motion import prepare, run_controller
from reflexarc.units.reflexes import drop_reflex, set_reflex

GUARDS = 100
_ROUNDS = 5


def set_guards() -> None:
    for number in range(GUARDS):
        set_reflex(f"guard {number}", condition(number), "stop")
    await_compiling()


def _follow(view: View) -> Command:
    return {"speed": 0.5 * view["d"]}


def latencies(run: Run, cycles: int) -> list[int]:
    set_guards()
    prepare(_follow)
    ask(run, "take_latencies")
    run_controller(_follow, max_seconds=cycles / HZ)
    drop_reflex()  # so that our cycle is idle while the peer is timed
    taken: list[int] = ask(run, "take_latencies")
    return taken


def measure(effort: float) -> Iterator[Figure]:
    with start(DRIVER, quiet=True) as run, bare_pair(HZ, False) as plain, bare_pair(HZ, True) as tuned:
        contenders: list[Callable[[int], list[int]]] = [lambda cycles: latencies(run, cycles), plain, tuned]
        rounds = [[contender(int(1000 * effort)) for contender in contenders] for _ in range(_ROUNDS)]
    ours, bare, pinned = (
        np.percentile(np.concatenate(samples), [50, 99]) / 1000 for samples in zip(*rounds, strict=True)
    )
    name = f"state to command, {GUARDS} guards"
    yield Figure(f"{name}, p50", ours[0], "µs", "bare pyzmq", bare[0], 2)
    yield Figure(f"{name}, p99", ours[1], "µs", "bare pyzmq", bare[1])
    yield Figure(f"{name}, p50", ours[0], "µs", "pyzmq, real-time on one core", pinned[0])
