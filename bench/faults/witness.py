"""The device of the fault bench. It writes down what is done to it, and when; nothing else is believed."""

import os
import struct
import time
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from reflexarc.drivers.driver import Driver, routine
from reflexarc.drivers.profile import Input, Profile, Signal

HZ = 200
SPEED = 0.5
DRIVER = f"{__name__}:Witness"
_ENTRY = struct.Struct("<ddq")


class Alarm(IntEnum):
    """Each is watched by a guard of its own kind."""

    COMPILED = 1
    INTERPRETED = 2
    SENSED = 3


class Entry(NamedTuple):
    at: float
    speed: float
    is_opening: bool = False


class Witness(Driver):
    """Like a motor with no timeout of its own, it keeps its last speed until another is written."""

    def __init__(self, folder: str, watchdog_ms: float) -> None:
        self._folder = Path(folder)
        self.profile = Profile(
            max_hz=HZ,
            watchdog_ms=watchdog_ms,
            senses=True,
            state={"alarm": Signal(int), "count": Signal(int)},
            inputs={"speed": Input(-1, 1, safe=0.0)},
        )
        self._count = 0

    def open(self) -> None:
        self._log = os.open(self._folder / "log", os.O_WRONLY | os.O_APPEND)
        self._alarm = os.open(self._folder / "alarm", os.O_RDONLY)
        os.write(self._log, _ENTRY.pack(time.monotonic(), 0.0, True))

    def read(self) -> dict[str, Any]:
        self._count += 1
        return {"alarm": os.pread(self._alarm, 1, 0)[0], "count": self._count}

    def write(self, command: dict[str, Any]) -> None:
        os.write(self._log, _ENTRY.pack(time.monotonic(), command["speed"], False))

    @routine
    def cruise(self) -> Iterator[dict[str, float]]:
        while True:
            yield {"speed": SPEED}


class Testimony:
    """The bench's side of a `Witness`."""

    def __init__(self, folder: Path) -> None:
        self._alarm, self._log = folder / "alarm", folder / "log"
        self._alarm.write_bytes(b"\0")
        self._log.write_bytes(b"")
        self._entries: list[Entry] = []

    def sound(self, alarm: Alarm | None) -> float:
        """Returns when."""
        now = time.monotonic()
        with self._alarm.open("r+b") as file:
            file.write(bytes([alarm or 0]))
        return now

    @property
    def entries(self) -> list[Entry]:
        with self._log.open("rb") as file:
            file.seek(len(self._entries) * _ENTRY.size)
            data = file.read()
        self._entries += map(Entry._make, _ENTRY.iter_unpack(data[: len(data) - len(data) % _ENTRY.size]))
        return self._entries

    @property
    def is_moving(self) -> bool:
        return next((entry.speed != 0 for entry in reversed(self.entries) if not entry.is_opening), False)
