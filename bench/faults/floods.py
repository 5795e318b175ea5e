"""Programs that ask too much of a run, for as long as they are let."""

import contextlib
import itertools
import resource

import numpy as np
import psutil

from reflexarc.drivers.errors import UsageError
from reflexarc.units.entries import spawn
from reflexarc.units.knowledge import facts
from reflexarc.units.motion import sleep
from reflexarc.units.reflexes import drop_reflex, set_reflex
from reflexarc.units.skills import ClosedLoop

_APPETITE_BYTES = 512 << 20
_LARGE_BYTES = 8 << 20
_CHATTERING_NODES = 20


def print_without_end() -> None:
    for number in itertools.count():
        print("line", number, "x" * (number % 1000))


def eat_memory() -> None:
    """It has a limit of its own, so that the bench never exhausts the computer."""
    most = psutil.Process().memory_info().vms + _APPETITE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    eaten: list[bytes] = []
    while True:
        try:
            eaten.append(b"x" * _LARGE_BYTES)
        except MemoryError:
            eaten.clear()


def chatter() -> None:
    names = [f"chatter {number}" for number in range(_CHATTERING_NODES)]
    try:
        for name in names:
            set_reflex(name, lambda view: view["count"] % 2 == 0, "CHATTER")
        sleep(3600)
    finally:
        drop_reflex(names)


def flood_facts() -> None:
    """Each has a new type, so the condition that reads them is translated again each time."""
    set_reflex("reads facts", lambda view: view["facts"].get("flood") is None)
    try:
        for number in itertools.count():
            facts.set("flood", np.zeros(100_000 + number % 1000))
            facts.set(f"flood {number}", number)
            facts.drop(f"flood {number}")
    finally:
        drop_reflex(["reads facts"])


class _Talkative(ClosedLoop):
    def do(self) -> None:
        pass

    def check(self) -> str:
        return "x" * 50_000


def flood_events() -> None:
    while True:
        _Talkative()


def flood_messages() -> None:
    deaf = spawn(lambda: sleep(3600))
    try:
        while True:
            with contextlib.suppress(UsageError):
                deaf.send(bytes(_LARGE_BYTES))
    finally:
        deaf.cancel()


def flood_results() -> None:
    while True:
        spawn(lambda: bytes(_LARGE_BYTES)).wait()
