"""Whether a guarded PID keeps its rate while units hog every core, and up to which rate."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator

from reflexarc.bench.figures import Figure, alone, scaled
from reflexarc.bench.stopwatch import DRIVER, set_guards, timed_laps
from reflexarc.bench.workloads import make_following_pid
from reflexarc.control.run import start
from reflexarc.units.entries import spawn
from reflexarc.units.motion import prepare
from reflexarc.units.outcomes import Escalation

_TARGETS = {1000: 99, 5000: 97}
_HIGHER_RATES, _LOWER_RATES = (7500, 10_000, 12_500, 15_000, 20_000), (4000, 3000, 2000)
_HOLDS = 97
_LONGEST_HOG_SECONDS = 120


def _hog() -> None:
    end = time.monotonic() + _LONGEST_HOG_SECONDS
    while time.monotonic() < end:
        pass


@contextlib.contextmanager
def cores_hogged() -> Iterator[None]:
    hogs = [spawn(_hog) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.cancel()


def _percent_made(hz: int, seconds: float, rounds: int) -> list[float]:
    with start(DRIVER, quiet=True, hz=hz):
        set_guards()
        pid = make_following_pid()
        prepare(pid)
        with cores_hogged():
            return [100 * timed_laps(seconds, pid).made for _ in range(rounds)]


def _holds(hz: int, effort: float) -> bool:
    try:
        return statistics.median(_percent_made(hz, 0.7, scaled(3, effort))) >= _HOLDS
    except Escalation:  # half a period is too little for the guards and the PID
        return False


def measure(effort: float) -> Iterator[Figure]:
    highest = 0
    for hz, target in _TARGETS.items():
        made = _percent_made(hz, 1.5 if effort >= 1 else 0.5, scaled(5, effort))
        figure = alone(f"cycles made at {hz // 1000} kHz, every core hogged", made, "%", target, "higher")
        highest = hz if figure.ours >= _HOLDS else highest
        yield figure
    if effort < 1:
        return
    if highest == max(_TARGETS):
        for hz in _HIGHER_RATES:
            if not _holds(hz, effort):
                break
            highest = hz
    else:
        highest = next((hz for hz in _LOWER_RATES if _holds(hz, effort)), highest)
    yield Figure(f"the highest rate that holds {_HOLDS}%", highest, "Hz", better="higher")
