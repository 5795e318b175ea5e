"""What a unit's calls cost while the cycle runs, beside a bare ZeroMQ request."""

import random
import statistics
import time
from collections.abc import Callable, Iterator

from reflexarc.bench.bare_pair import bare_pair
from reflexarc.bench.devices import HZ
from reflexarc.bench.figures import Figure, Samples, alone, compared, pooled, scaled
from reflexarc.bench.stopwatch import DRIVER, set_guards
from reflexarc.bench.workloads import SHAPES
from reflexarc.control.run import start
from reflexarc.units.body import claim, release
from reflexarc.units.entries import spawn
from reflexarc.units.knowledge import facts
from reflexarc.units.motion import act, get_state
from reflexarc.units.reflexes import drop_reflex, set_reflex

_TRIALS = 60
_PAUSE_SECONDS = 0.002  # before each call, and each bare request: programs make their calls with cold caches
_PEER = "a bare ZeroMQ request"


def _timed(call: Callable[[int], object], undo: Callable[[], object] = lambda: None) -> list[float]:
    times = []
    for trial in range(_TRIALS):
        time.sleep(_PAUSE_SECONDS + random.uniform(-0.5, 0.5) / HZ)  # at any moment of a cycle
        began = time.perf_counter_ns()
        call(trial)
        times.append((time.perf_counter_ns() - began) / 1000)
        undo()
    return times


def _timed_spawns() -> list[float]:
    times = []
    for _ in range(_TRIALS // 5):
        time.sleep(0.05)  # for the next process to have been forked ahead
        began = time.monotonic()
        times.append(1e6 * (spawn(lambda: time.monotonic()).wait() - began))
    return times


def _in_a_unit(timing: Callable[[], list[float]]) -> Callable[[], Samples]:
    return lambda: spawn(timing).wait()


def measure(effort: float) -> Iterator[Figure]:
    timings: dict[str, Callable[[], list[float]]] = {
        "get_state": lambda: _timed(lambda _: get_state()),
        "facts.set": lambda: _timed(lambda trial: facts.set("gain", trial)),
        "claim": lambda: _timed(lambda _: claim("arm"), release),
        "act": lambda: _timed(lambda _: act({"speed": 0.1})),
        "set_reflex": lambda: _timed(
            lambda trial: set_reflex("new", SHAPES[trial % len(SHAPES)](0.5, 0.5)), lambda: drop_reflex("new")
        ),
        "spawn": _timed_spawns,
    }
    with start(DRIVER, quiet=True), bare_pair("pyzmq", round(1 / _PAUSE_SECONDS)) as requests:
        set_guards()
        turns = {name: _in_a_unit(timing) for name, timing in timings.items()}
        times = pooled(turns | {_PEER: lambda: requests(2 * _TRIALS)}, scaled(7, effort))
    for name in ("get_state", "facts.set", "claim"):
        yield compared(name, times[name], _PEER, times[_PEER], 1 / 2)
    yield alone("act", times["act"], "µs", 2 * statistics.median(times[_PEER]) + 1e6 / HZ)
    yield alone("set_reflex", times["set_reflex"], "µs", 1000)
    yield alone("spawn, to the unit's first line", times["spawn"], "µs", 1000)
