"""The processor time and the memory of all the processes of `reflexarc run`, idle and at 1 kHz."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from reflexarc.bench.figures import Figure, alone, scaled
from reflexarc.bench.launching import line_after, no_shapes_cached, program_run

_SETTLING_SECONDS = 0.5
_PROGRAM = """
from reflexarc import prepare, run_controller, sleep
from reflexarc.bench.stopwatch import set_guards
from reflexarc.bench.workloads import make_pid

print("idle")
sleep({seconds})
set_guards()
prepare(make_pid())
print("busy")
run_controller(make_pid(), max_seconds=60)
"""


class _Footprint(NamedTuple):
    idle_percent: float
    busy_percent: float
    megabytes: float


def _family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def _percent_of_a_core(pid: int, seconds: float) -> float:
    """From the scheduler's own count: that of `cpu_times` is in hundredths of a second, too coarse for an idle run."""
    time.sleep(_SETTLING_SECONDS)
    threads = [file for process in _family(pid) for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat")]

    def used_ns() -> int:
        return sum(int(file.read_text().split()[0]) for file in threads)

    before, began = used_ns(), time.monotonic_ns()
    time.sleep(seconds)
    return 100 * (used_ns() - before) / (time.monotonic_ns() - began)


def _footprint(seconds: float) -> _Footprint:
    with program_run(_PROGRAM.format(seconds=seconds + 2 * _SETTLING_SECONDS)) as (pid, output):
        line_after(output, "idle")
        idle = _percent_of_a_core(pid, seconds)
        line_after(output, "busy")
        busy = _percent_of_a_core(pid, seconds)
        return _Footprint(idle, busy, sum(process.memory_full_info().pss for process in _family(pid)) / 1e6)


def measure(effort: float) -> Iterator[Figure]:
    with no_shapes_cached():
        compiling = _footprint(0.1)
        idle, busy, megabytes = zip(*(_footprint(1.5) for _ in range(scaled(3, effort))), strict=True)
    yield alone("an idle run's use of a core", idle, "%", 1)
    yield alone("that of a PID under 100 guards at 1 kHz", busy, "%", 15)
    yield alone("memory of all its processes (PSS)", megabytes, "MB", 400)
    yield Figure("the same while the compiler is up", compiling.megabytes, "MB", target=400)
