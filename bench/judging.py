"""The cost of judging many conditions, beside a Python loop, WPILib's scheduler and py_trees."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from reflexarc.bench import python_peers
from reflexarc.bench.devices import changing_state
from reflexarc.bench.figures import Figure, Samples, Skipped, compared, pooled, scaled
from reflexarc.bench.stopwatch import DRIVER, await_compiling
from reflexarc.bench.workloads import conditions
from reflexarc.control.run import start
from reflexarc.control.run_handle import Run
from reflexarc.drivers.extras import install_line
from reflexarc.units.arguments import Condition
from reflexarc.units.knowledge import facts
from reflexarc.units.reflexes import set_reflex

_SIZES = (10, 100, 1000, 10_000)
_COMPARED = 1000
_OURS, _LOOP = "reflexarc", "a loop over lambdas"
_FRAMEWORKS = (
    ("WPILib's scheduler", python_peers.wpilib_scheduler, 50),
    ("py_trees", python_peers.behaviour_tree, 1000),
)
_TURN_SECONDS = 0.2


def judging_times(run: Run, seconds: float) -> Samples:
    """The microseconds that each cycle spends on conditions, by the cycle's own clock."""
    before = run.timing()
    time.sleep(seconds)
    while not (timing := run.timing() - before).cycles:
        time.sleep(seconds)
    return [1e6 * timing.judging.percentile(rank) for rank in np.linspace(0, 100, timing.cycles).tolist()]


def _opens_at(size: int) -> Condition:
    return lambda view: view["facts"]["open"] >= size


def _plant(tree: list[Condition], sizes: list[int]) -> None:
    """A branch for each size, so that a fact sets how many conditions are open, and all sizes can take turns."""
    facts.set("open", 0)
    for first, size in zip([0, *sizes], sizes, strict=False):
        set_reflex(f"to {size}", _opens_at(size))
        for number in range(first, size):
            set_reflex(f"node {number}", tree[number], under=f"to {size}")
        await_compiling(f"to {size}")
    await_compiling()


def _our_turn(run: Run, size: int) -> Samples:
    facts.set("open", size)
    time.sleep(0.02)
    try:
        return judging_times(run, _TURN_SECONDS)
    finally:
        facts.set("open", 0)


def measure(effort: float) -> Iterator[Figure | Skipped]:
    sizes = [size for size in _SIZES if size <= max(_COMPARED, _SIZES[-1] * effort)]
    tree, view = conditions(sizes[-1]), changing_state(0)
    peers_turn = partial(python_peers.time_ticks, view=view, state_of=changing_state, seconds=_TURN_SECONDS)
    with start(DRIVER, quiet=True) as run:
        _plant(tree, sizes)
        turns: dict[tuple[str, int], Callable[[], Samples]] = {(_OURS, 0): partial(_our_turn, run, 0)}
        for size in sizes:
            turns[_OURS, size] = partial(_our_turn, run, size)
            turns[_LOOP, size] = partial(peers_turn, python_peers.lambda_loop(tree[:size], view))
        for peer, build, _ in _FRAMEWORKS:
            try:
                turns[peer, _COMPARED] = partial(peers_turn, build(tree[:_COMPARED], view))
            except ModuleNotFoundError:
                yield Skipped(peer, install_line("peers"))
        times = pooled(turns, scaled(7, effort))

    targets = {(_LOOP, _COMPARED): 10} | {(peer, _COMPARED): target for peer, _, target in _FRAMEWORKS}
    for peer, size in sorted((turn for turn in times if turn[0] != _OURS), key=lambda turn: turn[1]):
        name = f"judging {size:,} conditions"
        yield compared(name, times[_OURS, size], peer, times[peer, size], targets.get((peer, size)))
    most, cost = sizes[-1], {size: float(np.median(times[_OURS, size])) for size in (0, *sizes)}
    if most > _COMPARED:
        growth = cost[most] / most / (cost[_COMPARED] / _COMPARED)
        yield Figure(f"a condition's cost among {most:,}, to that among {_COMPARED:,}", growth, "x", target=1.5)
    yield Figure(f"{most:,} conditions in closed branches, to all open", 100 * cost[0] / cost[most], "%", target=1)
