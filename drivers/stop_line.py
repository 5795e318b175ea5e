"""The emergency stop's own way to each device's process, a named pipe, so that a stuck arbiter cannot delay it."""

import contextlib
import io
import os
import secrets
import struct
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

from reflexarc.drivers.frames import HEAD, Kind, frame

_TIME = struct.Struct("<d")
PRESS_BYTES = HEAD.size + _TIME.size


class Press(NamedTuple):
    unit: int
    host_time: float


def make_line(run_folder: Path) -> Path:
    path = run_folder / f"stop-{secrets.token_hex(8)}"
    os.mkfifo(path, 0o600)
    return path


def listen_on(line: Path) -> BinaryIO:
    """Opened for writing too, it waits for no writer, and never reads as ended."""
    return line.open("r+b", buffering=0)


def press_all(run_folder: Path, unit: int) -> None:
    """A press is a HALT frame with its time. A line with no process on it is left to the arbiter."""
    press = frame(Kind.HALT, 0, unit, _TIME.pack(time.monotonic()))
    for path in run_folder.glob("stop-*"):
        with contextlib.suppress(OSError), io.FileIO(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w") as line:
            line.write(press)


def read_press(halt: bytes) -> Press | None:
    """None if it is the device's own stop."""
    return Press(HEAD.unpack_from(halt)[3], *_TIME.unpack_from(halt, HEAD.size)) if len(halt) == PRESS_BYTES else None
