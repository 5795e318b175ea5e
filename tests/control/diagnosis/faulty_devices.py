"""Drivers with one fault each. Run as a script, it serves a device whose own end of the protocol has faults."""

import math
import sys
import time
from dataclasses import replace
from pathlib import Path

from reflexarc import Driver, Input, Profile, Signal
from reflexarc.drivers import worker
from reflexarc.drivers.frames import COMMAND_HEAD
from reflexarc.drivers.ports.zeromq import ListeningPort
from reflexarc.drivers.safety import SafetyLayer


class Sound(Driver):
    profile = Profile(
        max_hz=40, watchdog_ms=5000, physical=False, state={"x": Signal()}, inputs={"speed": Input(-1, 1, safe=0.0)}
    )

    def read(self):
        return {"x": 0.0}

    def write(self, command):
        pass


class Unplugged(Sound):
    def open(self):
        raise OSError("no such port")


class Forgetful(Sound):
    def read(self):
        return {}


class Slow(Sound):
    profile = replace(Sound.profile, physical=True)

    def write(self, command):
        time.sleep(0.06)


class BreaksWhenDriven(Sound):
    def write(self, command):
        self.speed = command["speed"]

    def read(self):
        return {"x": math.nan if getattr(self, "speed", 0) else 0.0}


class ClosesBadly(Sound):
    profile = replace(Sound.profile, physical=True)

    def close(self):
        raise RuntimeError("the brake is stuck")


class Fickle(Sound):
    def __init__(self, marker):
        self.profile = replace(Sound.profile, inputs={}, max_hz=41 if Path(marker).exists() else 40)
        Path(marker).touch()


class Remote(Sound):
    profile = replace(Sound.profile, watchdog_ms=700)


def _ignore_lateness(on_command):
    def freshened(self, data):
        head = list(COMMAND_HEAD.unpack_from(data))
        head[4] = worker._milliseconds() % 2**32
        on_command(self, COMMAND_HEAD.pack(*head) + data[COMMAND_HEAD.size :])

    return freshened


def _ignore_repeats(on_command):
    def forgetting(self, data):
        self._receipts.received = min(self._receipts.received, COMMAND_HEAD.unpack_from(data)[3] - 1)
        on_command(self, data)

    return forgetting


FAULTS = {
    "limits": (SafetyLayer, "refusal", lambda _: lambda *_: None),
    "late commands": (worker.Worker, "_on_command", _ignore_lateness),
    "receipts": (worker.Worker, "_on_command", _ignore_repeats),
    "emergency stop": (worker.Worker, "_halt", lambda _: lambda self: self._go_safe()),
    "new connection": (worker.Worker, "_go_safe", lambda _: lambda self: None),
}

if __name__ == "__main__":
    address, *faults = sys.argv[1:]
    for kind, method, spoil in map(FAULTS.get, faults):
        setattr(kind, method, spoil(getattr(kind, method)))
    serving = worker.Worker(Remote(), worker.Mailbox(), ListeningPort(address), None, False)
    serving.begin()
    print("serving", flush=True)
    serving.serve()
