"""Steps a second of a simulation that costs next to nothing itself, under a compiled controller."""

import time
from collections.abc import Iterator

from reflexarc.bench.devices import HZ
from reflexarc.bench.figures import Figure, alone
from reflexarc.control.run import start
from reflexarc.units.arguments import Command, View
from reflexarc.units.motion import prepare, run_controller


def _creep(view: View) -> Command:
    return {"speed": 1 / (1 + view["x"])}


def measure(effort: float) -> Iterator[Figure]:
    rates = []
    with start("reflexarc.bench.devices:SteppedCart", quiet=True):
        prepare(_creep)
        for _ in range(7):
            began = time.perf_counter()
            report = run_controller(_creep, max_seconds=15_000 * effort / HZ)
            rates.append(report["steps"] / (time.perf_counter() - began))
    yield alone("stepped simulation with a compiled controller", rates, "steps/s", 20_000, "higher")
