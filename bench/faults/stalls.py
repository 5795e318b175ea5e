"""Tells a stall of the machine from a delay of ours: on each core, a clock that ticks above a run's processes."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from reflexarc.drivers.kernel import LONE_DEVICE_PRIORITY, end_with_parent, enter_realtime, start_module

_TICK_SECONDS = 0.002
_LEAST_STALL_SECONDS = 0.003


@contextlib.contextmanager
def watching_for_stalls(log: Path) -> Iterator[None]:
    log.touch()
    clocks = [start_module("bench.faults.stalls", log, core) for core in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for clock in clocks:
            clock.kill()
            clock.wait()


def stalled_seconds(log: Path, start: float, end: float) -> float:
    """For how long, between two moments, some core ran nothing at all."""
    stalled = 0.0
    for began, ended in sorted(tuple(map(float, line.split())) for line in log.read_text().splitlines()):
        stalled += max(0.0, min(ended, end) - max(began, start))
        start = max(start, ended)
    return stalled


def _tick(log: Path, core: int) -> None:
    end_with_parent()
    if not enter_realtime(LONE_DEVICE_PRIORITY + 1, core):
        return  # our own processes could delay it, so no lateness is excused
    with log.open("a", buffering=1) as file:
        last = time.monotonic()
        while True:
            time.sleep(_TICK_SECONDS)
            due, last = last + _TICK_SECONDS, time.monotonic()
            if last - due > _LEAST_STALL_SECONDS:
                file.write(f"{due} {last}\n")


if __name__ == "__main__":
    _tick(Path(sys.argv[1]), int(sys.argv[2]))
