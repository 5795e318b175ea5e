"""How late a driver's `read` is called at 1 kHz, beside `cyclictest`, which shows what the computer allows."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from reflexarc.bench.devices import HZ
from reflexarc.bench.figures import Figure, Samples, Skipped, compared, microseconds, p99, pooled, scaled
from reflexarc.bench.load import cores_hogged
from reflexarc.bench.stopwatch import DRIVER, guarded_laps
from reflexarc.control.run import start
from reflexarc.drivers.kernel import LONE_DEVICE_PRIORITY

_PEER = "cyclictest"
_TURN_SECONDS = 0.5
_HISTOGRAM_MICROSECONDS = 20_000


def _cyclictest() -> Samples:
    """With a worker's priority and core. Like a worker, it leaves the computer's power saving as it is."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        options = {
            "interval": 1_000_000 // HZ,
            "loops": int(_TURN_SECONDS * HZ),
            "duration": 5,
            "priority": LONE_DEVICE_PRIORITY,
            "affinity": max(os.sched_getaffinity(0)),
            "histogram": _HISTOGRAM_MICROSECONDS,
            "json": results,
        }
        named = [f"--{name}={value}" for name, value in options.items()]
        subprocess.run([_PEER, "--quiet", "--mlockall", "--default-system", *named], capture_output=True, check=True)
        thread = json.loads(results.read_text())["thread"]["0"]
    # It rounds down to whole microseconds.
    times = [int(late) + 0.5 for late, count in thread["histogram"].items() for _ in range(count)]
    return times + [float(thread["max"])] * (thread["cycles"] - len(times))


def measure(effort: float) -> Iterator[Figure | Skipped]:
    turns: dict[str, Callable[[], Samples]] = {"ours": lambda: microseconds(guarded_laps(_TURN_SECONDS).lateness_ns)}
    with start(DRIVER, quiet=True) as run:
        if not shutil.which(_PEER):
            yield Skipped(_PEER, "apt install rt-tests")
        elif not run.timing().is_realtime:
            yield Skipped(_PEER, "it needs real-time rights, and `reflexarc doctor` says how to grant them")
        else:
            turns[_PEER] = _cyclictest
        for name, load in (("lateness, idle", contextlib.nullcontext()), ("lateness, loaded", cores_hogged())):
            with load:
                times = pooled(turns, scaled(12, effort))
            if _PEER in times:
                yield compared(name, times["ours"], _PEER, times[_PEER])
                yield Figure(f"{name}, p99", p99(times["ours"]), "µs", _PEER, p99(times[_PEER]), 1 / 1.5)
            else:
                yield Figure(f"{name}, p99", p99(times["ours"]), "µs")
