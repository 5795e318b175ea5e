"""A long run at 1 kHz in which nodes, facts and units come and go. What its processes hold must stay flat."""

import contextlib
import itertools
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from reflexarc.bench.faults.bed import descendants
from reflexarc.bench.faults.programs import set_new_shape
from reflexarc.bench.faults.scratch import scratch_folder
from reflexarc.bench.stopwatch import DRIVER
from reflexarc.control.run import start
from reflexarc.units.entries import spawn
from reflexarc.units.knowledge import facts
from reflexarc.units.motion import act, hold, run_controller, sleep
from reflexarc.units.outcomes import Escalation
from reflexarc.units.reflexes import controller, drop_reflex, set_reflex

_SAMPLES = 120
_SECONDS_A_SHAPE = 3.0
_ALLOWED = {"memory": 2 * 1024, "descriptors": 4, "loaded code": 0}
UNITS = {"memory": " KB", "descriptors": "", "loaded code": " KB"}

Sample = dict[tuple[str, str], float]


class Trend(NamedTuple):
    """What all processes of one role held. New shapes come in the run's first half, and none in its second."""

    role: str
    what: str
    at_first: float
    halfway: float
    at_last: float

    @property
    def is_flat(self) -> bool:
        return self.at_last - self.halfway <= _ALLOWED[self.what]


class Soaked(NamedTuple):
    trends: list[Trend]
    rounds: int
    shapes: int
    cycles: int


def _churn(number: int, chance: random.Random) -> None:
    """All that it makes has a new name and new constants, and is gone again at its end."""
    limit, speed, name = chance.uniform(0.3, 0.7), chance.uniform(0.1, 0.9), f"round {number}"
    facts.set(name, limit)
    set_reflex(name, lambda view: view["d"] > -limit)
    set_reflex(f"{name} guard", lambda view: view["command"]["speed"] > 1 + view["facts"][name], "stop", name)
    set_reflex(f"{name} interpreted", lambda view: sorted([view["d"], limit])[0] > 1, "stop", name)
    set_reflex(f"{name} event", lambda view: view["v"] > limit - 0.3, "FAST", name)
    set_reflex(f"{name} raises", lambda view: view["q"][int(view["d"] + 7)] > limit, None, name)
    # Compiled code fails here in every cycle, in a way that Python does not: the number is too large for it.
    set_reflex(f"{name} falls back", lambda view: int(view["d"] * 1e18) < limit, None, name)
    units = [
        spawn(lambda: run_controller(lambda view: {"tau": speed * (limit - view["q"])}, max_seconds=0.02)),
        spawn(lambda: print(name, 1 / 0)),
        spawn(lambda: (hold({"speed": speed}), sleep(10))),  # type: ignore[func-returns-value]
    ]
    sleep(0.04)
    set_reflex(f"{name} response", lambda view: view["d"] > limit, controller(lambda view: {"speed": -speed}))
    set_reflex(f"{name} program", lambda view: view["d"] < limit, lambda: act({"speed": speed}, 0.01))
    sleep(0.04)
    drop_reflex([name, f"{name} response", f"{name} program"])
    facts.drop(name)
    for unit in units:
        unit.cancel()


def _sample() -> Sample:
    held: Counter[tuple[str, str]] = Counter()
    for process, role in (descendants() | {psutil.Process(): "script"}).items():
        # Units come and go, and what one holds ends with it. A process that is starting has no role yet.
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            if role != "unit" and not role.startswith("python"):
                memory = process.memory_info()
                held[role, "memory"] += (memory.rss - memory.shared) // 1024
                held[role, "descriptors"] += process.num_fds()
                held[role, "loaded code"] += sum(_executable_bytes(process.pid)) // 1024
    return dict(held)


def _executable_bytes(pid: int) -> Iterator[int]:
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, *_ = line.split()
        if "x" in permissions:
            low, high = span.split("-")
            yield int(high, 16) - int(low, 16)


def trends(samples: list[Sample]) -> list[Trend]:
    """The median of a tenth of the samples stands for each moment. Halfway is taken late, when compiling is over."""
    tenth = max(1, len(samples) // 10)
    spans = samples[:tenth], samples[len(samples) * 11 // 20 :][:tenth], samples[-tenth:]
    keys = sorted({key for sample in samples for key in sample})
    return [Trend(*key, *(statistics.median(one.get(key, 0) for one in span) for span in spans)) for key in keys]


def soak(seconds: float, seed: int, on_sample: Callable[[], object] = int) -> Soaked:
    chance, shapes = random.Random(seed), 0
    samples: list[Sample] = []
    with scratch_folder() as folder, start(DRIVER, quiet=True, trace=folder / "trace.mcap") as run:
        set_reflex("keeps the cycle running", lambda view: view["d"] > 1, "stop")
        began = time.monotonic()
        for rounds in itertools.count(1):
            with contextlib.suppress(Escalation):
                _churn(rounds, chance)
            elapsed = time.monotonic() - began
            if shapes * _SECONDS_A_SHAPE < elapsed < seconds / 2:
                shapes += 1
                set_new_shape(1024 + shapes)
            if len(samples) < _SAMPLES * elapsed / seconds:
                samples.append(_sample())
                on_sample()
            if elapsed > seconds:
                break
        return Soaked(trends(samples), rounds, shapes, run.timing().cycles)
