"""The device of the benchmarks: a 7-joint arm that times, at the driver, what is done to it."""

import math
import time
from typing import Any

import numpy as np

from reflexarc.control.run import Run
from reflexarc.drivers.driver import Driver
from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.units import messages
from reflexarc.units.motion import sleep
from reflexarc.units.reflexes import reflexes

HZ = 1000
JOINTS = 7
_MOST_KEPT = 10_000


def changing_state(cycle: int) -> dict[str, Any]:
    """It differs in every cycle."""
    return {"d": 0.5 + 0.25 * math.sin(cycle * 0.05), "v": 0.25 + 0.2 * math.cos(cycle * 0.031)}


class Stopwatch(Driver):
    profile = Profile(
        max_hz=HZ,
        physical=False,
        watchdog_ms=1000,
        state={"d": Signal(), "v": Signal(), "q": Signal(shape=(JOINTS,)), "alarm": Signal(bool)},
        inputs={"speed": Input(-1, 1, safe=0.0), "tau": Input(-50, 50, safe=0.0, shape=(JOINTS,))},
    )

    def __init__(self) -> None:
        self._cycle, self._read_ns = 0, 0
        self._q = np.zeros(JOINTS)
        self._alarm_cycle: int | None = None
        self._is_alarm_due = False
        self._latencies: list[int] = []
        self._reactions: list[int] = []

    def read(self) -> dict[str, Any]:
        self._cycle += 1
        if self._is_alarm_due:
            self._alarm_cycle, self._is_alarm_due = self._cycle, False
        state = changing_state(self._cycle) | {"q": self._q, "alarm": self._alarm_cycle is not None}
        self._read_ns = time.perf_counter_ns()
        return state

    def write(self, command: dict[str, Any]) -> None:
        latency = time.perf_counter_ns() - self._read_ns
        if len(self._latencies) < _MOST_KEPT:
            self._latencies.append(latency)
        if command["speed"] < 0 and self._alarm_cycle is not None:  # backing away is what ends an alarm
            self._reactions.append(self._cycle - self._alarm_cycle)
            self._alarm_cycle = None
        self._q = self._q + command["tau"] / HZ

    def sound_alarm(self) -> None:
        self._is_alarm_due = True

    def take_latencies(self) -> list[int]:
        """Nanoseconds from each `read` returning to the `write` that answered it."""
        taken, self._latencies = self._latencies, []
        return taken

    def take_reactions(self) -> list[int]:
        """For each alarm, how many cycles later the first command against it came."""
        taken, self._reactions = self._reactions, []
        return taken


DRIVER = f"{__name__}:Stopwatch"


def ask(run: Run, action: str) -> Any:
    return run.operator.request(messages.Invoke(action, {}))


def await_compiling() -> None:
    """Wait until the top nodes are all compiled."""
    start = 0
    while page := reflexes(start=start):
        if slow := next((node for node in page if not node["compiled"]), None):
            if not slow["awaits_compiling"]:
                raise RuntimeError(f"{slow['name']} does not compile: {slow['reason']}")
            sleep(0.05)
        else:
            start += len(page)
