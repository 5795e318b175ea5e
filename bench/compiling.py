"""How soon after `set_reflex` is called its condition runs compiled."""

import time
from collections.abc import Iterator, Sequence

from reflexarc.bench.figures import Figure, alone, scaled
from reflexarc.bench.launching import no_shapes_cached
from reflexarc.bench.stopwatch import DRIVER, await_compiling
from reflexarc.bench.workloads import SHAPES
from reflexarc.control.run import start
from reflexarc.units.arguments import Condition
from reflexarc.units.reflexes import set_reflex


def _milliseconds_each(conditions: Sequence[Condition]) -> list[float]:
    times = []
    for holds in conditions:
        time.sleep(0.01)
        began = time.perf_counter()
        set_reflex("new", holds)
        await_compiling(pause=0.001)
        times.append(1000 * (time.perf_counter() - began))
    return times


def measure(effort: float) -> Iterator[Figure]:
    shapes = SHAPES[: 1 + scaled(len(SHAPES), effort)]
    with no_shapes_cached():
        with start(DRIVER, quiet=True):
            first, *new = _milliseconds_each([shape(0.4, 0.6) for shape in shapes])
            seen = _milliseconds_each([shape(0.5, 0.5) for shape in shapes])
        with start(DRIVER, quiet=True):
            on_disk = _milliseconds_each([shape(0.6, 0.4) for shape in shapes])
    yield alone("a new shape runs compiled, with the compiler up", new, "ms", 200)
    yield Figure("the first, which starts the compiler", first, "ms")
    yield alone("a shape seen in this run", seen, "ms", 10)
    yield alone("a shape seen in an earlier run", on_disk, "ms", 10)
