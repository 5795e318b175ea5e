"""What a guard that cannot be compiled adds to state-to-command time, beyond its own running time."""

import statistics
from collections.abc import Iterator
from functools import partial

from reflexarc.bench.devices import changing_state
from reflexarc.bench.figures import Figure, Samples, alone, microseconds, pooled, scaled
from reflexarc.bench.python_peers import time_ticks
from reflexarc.bench.stopwatch import DRIVER, set_guards, timed_laps
from reflexarc.control.run import start
from reflexarc.units.arguments import View
from reflexarc.units.reflexes import drop_reflex, reflexes, set_reflex

_TURN_SECONDS = 0.5


def _is_about_to_hit(view: View) -> bool:
    try:
        return bool(view["d"] / view["v"] < 0.1)
    except ZeroDivisionError:
        return False


def _latencies() -> Samples:
    return microseconds(timed_laps(_TURN_SECONDS).latencies_ns)


def _with_the_guard() -> Samples:
    set_reflex("interpreted", _is_about_to_hit, "stop", priority=1)
    try:
        return _latencies()
    finally:
        assert not reflexes()[0]["compiled"], "this guard is meant to stay interpreted"
        drop_reflex("interpreted")


def measure(effort: float) -> Iterator[Figure]:
    view = changing_state(0)
    by_itself = partial(time_ticks, partial(_is_about_to_hit, view), view, changing_state, 0.01)
    with start(DRIVER, quiet=True):
        set_guards()
        times = pooled({"with": _with_the_guard, "without": _latencies, "own": by_itself}, scaled(5, effort))
    usual = statistics.median(times["without"]) + statistics.median(times["own"])
    yield alone("an interpreted guard adds, beyond its own time", [taken - usual for taken in times["with"]], "µs", 100)
