"""Each way in which a process of a run can fail, and what is promised then."""

import math
from dataclasses import dataclass
from enum import Enum

from reflexarc.bench.faults.witness import Alarm
from reflexarc.drivers.senses import LATE_SECONDS
from reflexarc.reflex_engine.plan import LEASE_SECONDS

_PROMPT_SECONDS = 1.0


class Promise(Enum):
    """How soon the device is safe."""

    GUARDS = "a guard still stops it, within the watchdog's time"
    SENSES = f"a guard still stops it, within {LATE_SECONDS * 1000:g} ms and the watchdog's time"
    WATCHDOG = "within the watchdog's time"
    PROMPTLY = "at once; its guards act until then"
    LEASE = f"{LEASE_SECONDS * 1000:g} ms; its guards act until then"
    REPLACEMENT = "as soon as a new worker has opened the device"

    @property
    def needs_a_guard(self) -> bool:
        return self in (Promise.GUARDS, Promise.SENSES)

    def guard_seconds(self, watchdog: float) -> float:
        """From the moment that a guard's condition holds."""
        return watchdog + (LATE_SECONDS if self is Promise.SENSES else 0)

    def seconds(self, watchdog: float) -> float:
        """From the fault, with no guard's help."""
        limits = {Promise.WATCHDOG: watchdog, Promise.LEASE: LEASE_SECONDS, Promise.PROMPTLY: _PROMPT_SECONDS}
        return limits.get(self, math.inf)


@dataclass(frozen=True)
class Case:
    """`role` is the process's name without `arc-`, or `host`, or `idle unit`."""

    failure: str
    role: str
    freezes: bool
    promise: Promise
    outcome: str
    alarm: Alarm | None = None  # the guard that it endangers most
    is_remote: bool = False
    ends_run: bool = False
    is_interrupted: bool = False  # the command line gets SIGTERM just afterwards
    also_kills: str = ""
    also_freezes: bool = False  # any one other process, beforehand

    @property
    def costs_a_run(self) -> bool:
        """A recorder is not replaced, and the next trial needs one."""
        return self.ends_run or (self.role == "recorder" and not self.freezes)


def _both(name: str, role: str, promise: Promise, outcome: str, alarm: Alarm | None = None) -> list[Case]:
    is_remote = name in ("a relay", "a remote worker")
    return [
        Case(f"{name} {verb}", role, freezes, promise, outcome, alarm, is_remote)
        for verb, freezes in (("is killed", False), ("freezes", True))
    ]


_ENDS = "the devices go safe, and the run ends and leaves nothing"
_REPLACED = "executions end with DEVICE_FAULT; it is replaced, and the new one goes safe first"
CASES = (
    Case("the command line is killed", "host", False, Promise.PROMPTLY, _ENDS, ends_run=True),
    Case("the command line freezes", "host", True, Promise.GUARDS, "the run goes on"),
    Case("the arbiter is killed", "arbiter", False, Promise.WATCHDOG, _ENDS, ends_run=True),
    Case("the arbiter freezes", "arbiter", True, Promise.LEASE, "the plan expires, and every execution ends"),
    Case("both are killed", "arbiter", False, Promise.WATCHDOG, _ENDS, ends_run=True, also_kills="host"),
    Case(
        "the command line is killed while another process is frozen",
        "host",
        False,
        Promise.REPLACEMENT,
        _ENDS,
        ends_run=True,
        also_freezes=True,
    ),
    Case(
        "the arbiter is killed while another process is frozen",
        "arbiter",
        False,
        Promise.PROMPTLY,
        _ENDS,
        ends_run=True,
        also_freezes=True,
    ),
    *_both(
        "the reactive process",
        "reactive",
        Promise.WATCHDOG,
        "the devices go safe and executions end; it is started again with the tree",
    ),
    *_both(
        "an interpreter",
        "interpreter",
        Promise.GUARDS,
        "its spare takes over; if that is not in time, what needed it ends",
        Alarm.INTERPRETED,
    ),
    *_both("the compiler", "compiler", Promise.GUARDS, "the run goes on; what it was compiling is interpreted"),
    Case("the fork server is killed", "forker", False, Promise.GUARDS, "its units fail, and it is replaced"),
    Case(
        "the fork server freezes",
        "forker",
        True,
        Promise.GUARDS,
        "it is killed with its units 4 s after it is next needed",
    ),
    Case("a unit is killed", "unit", False, Promise.PROMPTLY, "its executions end, and all that it held is freed"),
    Case("a unit freezes", "unit", True, Promise.GUARDS, "its execution goes on to its end"),
    *_both(
        "a process that awaits a unit",
        "idle unit",
        Promise.GUARDS,
        "the run goes on; a unit that is given to it fails within 3 s",
    ),
    *_both("the recorder", "recorder", Promise.GUARDS, "the run goes on; its trace ends, or has a gap"),
    *_both(
        "the senses' process",
        "senses",
        Promise.SENSES,
        "stop nodes that read a sense hold until it is replaced",
        Alarm.SENSED,
    ),
    *_both("a worker", "worker", Promise.REPLACEMENT, _REPLACED),
    *(
        Case(
            f"a worker {verb} as the run ends",
            "worker",
            freezes,
            Promise.REPLACEMENT,
            "a last worker is started to make the device safe",
            ends_run=True,
            is_interrupted=True,
        )
        for verb, freezes in (("is killed", False), ("freezes", True))
    ),
    *_both("a relay", "relay", Promise.WATCHDOG, "the remote worker goes safe; the relay is replaced"),
    *_both("a remote worker", "worker", Promise.REPLACEMENT, _REPLACED),
)
