"""The devices of the bench. They import nothing but `drivers`, so their workers are as light as a user's."""

import fcntl
import gc
import math
import os
import struct
import time
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.drivers.driver import Driver, routine
from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.drivers.worker import Worker

HZ = 1000
JOINTS, LEG_JOINTS, BEAMS = 7, 12, 360
FOLLOWING = 0.5  # a controller that is being timed commands a speed of this times `d`, which names the state it answers
_MOST_KEPT = 10_000
_UNLOCK_PTY, _PTY_NUMBER = 0x40045431, 0x80045430  # TIOCSPTLCK and TIOCGPTN


def changing_state(cycle: int) -> dict[str, Any]:
    """It differs in every cycle: `d` is within 0.25 to 0.75, and `v` within 0.05 to 0.45."""
    return {"d": 0.5 + 0.25 * math.sin(cycle * 0.05), "v": 0.25 + 0.2 * math.cos(cycle * 0.031), "alarm": False}


class Stopwatch(Driver):
    """A 7-joint arm on a base, which times what is done to it."""

    profile = Profile(
        max_hz=HZ,
        physical=False,
        watchdog_ms=1000,
        state={"d": Signal(), "v": Signal(), "q": Signal(shape=(JOINTS,)), "alarm": Signal(bool)},
        inputs={
            "speed": Input(-1, 1, safe=0.0, channel="base"),
            "tau": Input(-50, 50, safe=0.0, shape=(JOINTS,), channel="arm"),
        },
    )

    def __init__(self, hz: float = HZ) -> None:
        self.profile = replace(self.profile, max_hz=hz)
        self._cycle, self._due = 0, 0.0
        self._q = np.zeros(JOINTS)
        self._unanswered: dict[float, int] = {}  # when each state was read, by the speed that would answer it
        self._alarm_cycle: int | None = None
        self._is_alarm_due = False
        self._start_laps()

    def _start_laps(self) -> None:
        self._latencies: list[int] = []
        self._lateness: list[int] = []
        self._reactions: list[int] = []
        self._answered = self._first_read_ns = self._last_read_ns = self._first_command_ns = 0

    @cached_property
    def _worker(self) -> Worker:
        """It alone knows when a read is due. Taking the earliest read for that would hide a constant lateness."""
        return next(found for found in gc.get_objects() if type(found) is Worker)

    def read(self) -> dict[str, Any]:
        now = time.monotonic()
        if self._answered and self._due < math.inf and len(self._lateness) < _MOST_KEPT:
            self._lateness.append(int((now - self._due) * 1e9))
        self._due = self._worker._read_due
        self._cycle += 1
        if self._is_alarm_due:
            self._alarm_cycle, self._is_alarm_due = self._cycle, False
        state = changing_state(self._cycle)
        state["q"], state["alarm"] = self._q, self._alarm_cycle is not None
        if len(self._unanswered) > _MOST_KEPT:
            self._unanswered.clear()
        self._unanswered[FOLLOWING * state["d"]] = time.monotonic_ns()
        return state

    def write(self, command: dict[str, Any]) -> None:
        now_ns, speed = time.monotonic_ns(), command["speed"]
        if read_ns := self._unanswered.pop(speed, 0):
            self._answered += 1
            self._first_read_ns, self._last_read_ns = self._first_read_ns or read_ns, read_ns
            if self._answered < _MOST_KEPT:
                self._latencies.append(now_ns - read_ns)
        if speed and not self._first_command_ns:
            self._first_command_ns = now_ns
        if speed < 0 and self._alarm_cycle is not None:  # backing away is what ends an alarm
            self._reactions.append(self._cycle - self._alarm_cycle)
            self._alarm_cycle = None
        self._q = self._q + command["tau"] / HZ

    def sound_alarm(self) -> None:
        self._is_alarm_due = True

    @routine
    def take_laps(self) -> Generator[dict[str, Any], Any, dict[str, Any]]:
        """What was timed since the last call: the fields of `Laps`."""
        periods = (self._last_read_ns - self._first_read_ns) / 1e9 / self.profile.period + 1
        laps = {
            "latencies_ns": self._latencies,
            "lateness_ns": self._lateness[: self._answered],
            "reactions": self._reactions,
            "made": min(1.0, self._answered / periods),
            "first_command_ns": self._first_command_ns,
        }
        self._start_laps()
        yield {"speed": 0.0}
        return laps


class StopwatchOnPty(Stopwatch):
    """For a worker that listens on `/dev/ptmx`: it prints the path of that pty's other end.

    Two ptys joined by a third process would add that process's time to both sides, and flatter the ratio.
    """

    def open(self) -> None:
        master = next(int(link.name) for link in Path("/proc/self/fd").iterdir() if link.resolve().name == "ptmx")
        fcntl.ioctl(master, _UNLOCK_PTY, bytes(4))
        path = "/dev/pts/{}".format(*struct.unpack("I", fcntl.ioctl(master, _PTY_NUMBER, bytes(4))))
        self._other_end = os.open(path, os.O_RDWR | os.O_NOCTTY)  # while none is open, the master cannot be read
        print(path, flush=True)


_ANGLES = np.linspace(-math.pi, math.pi, BEAMS, endpoint=False)


def changing_arrays(cycle: int) -> dict[str, Any]:
    phase = 0.05 * cycle
    return {
        "scan": 2.0 + np.sin(3 * _ANGLES + phase) + 0.3 * np.sin(41 * _ANGLES - phase),
        "q": np.sin(_ANGLES[:JOINTS] + phase),
        "legs": np.sin(_ANGLES[:LEG_JOINTS] - phase),
        "legs_speed": np.cos(_ANGLES[:LEG_JOINTS] - phase),
    }


class Quadruped(Driver):
    """Twelve leg joints, a 7-joint arm and a 360-beam scanner."""

    profile = Profile(
        max_hz=HZ,
        physical=False,
        watchdog_ms=1000,
        state={name: Signal(shape=array.shape) for name, array in changing_arrays(0).items()},
        inputs={
            "tau": Input(-50, 50, safe=0.0, shape=(JOINTS,)),
            "legs_tau": Input(-50, 50, safe=0.0, shape=(LEG_JOINTS,)),
        },
    )
    _cycle = 0

    def read(self) -> dict[str, Any]:
        self._cycle += 1
        return changing_arrays(self._cycle)

    def write(self, command: dict[str, Any]) -> None:
        pass


class SteppedCart(Driver):
    """A simulation whose own step costs next to nothing."""

    profile = Profile(
        step_seconds=1 / HZ, physical=False, state={"x": Signal()}, inputs={"speed": Input(-1, 1, safe=0.0)}
    )
    _x = 0.0

    def read(self) -> dict[str, Any]:
        return {"x": self._x}

    def write(self, command: dict[str, Any]) -> None:
        self._x += command["speed"] / HZ
