"""Image signals: a ring of pictures in shared memory. A state announces each by its serial number."""

import hashlib
import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reflexarc.drivers.errors import DeviceError

RING_LENGTH = 16
_HEAD_BYTES = 64  # it holds the serial number of the newest whole picture

Picture = NDArray[np.uint8]


def ring_path(folder: Path, device: str, name: str) -> Path:
    return folder / f"image-{hashlib.sha256(repr((device, name)).encode()).hexdigest()[:16]}"


def ring_paths(folder: Path) -> list[Path]:
    return list(folder.glob("image-*"))


class ImageWriter:
    """A worker that replaces another keeps its file, which readers have mapped, and counts on from its number."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        size = _HEAD_BYTES + RING_LENGTH * math.prod(shape)
        with path.open("ab") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, size)  # running out later would be a bus error
            except OSError as error:
                raise DeviceError(f"its pictures need {size / 1e6:.0f} MB in {path.parent}: {error.strerror}") from None
        self._newest = np.memmap(path, np.int64, "r+", shape=1)
        self._ring = np.memmap(path, np.uint8, "r+", _HEAD_BYTES, (RING_LENGTH, *shape))
        self._serial = int(self._newest[0])
        self._last: Picture | None = None

    def publish(self, picture: Picture) -> int:
        """Store a picture and give its serial number. The same read-only array again is no new picture."""
        if picture is not self._last or picture.flags.writeable:
            self._serial += 1
            self._ring[self._serial % RING_LENGTH] = picture
            self._newest[0], self._last = self._serial, picture
        return self._serial


class ImageReader:
    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._newest = np.memmap(path, np.int64, "r", shape=1)
        self._ring = np.memmap(path, np.uint8, "r", _HEAD_BYTES, (RING_LENGTH, *shape))
        self._copied: tuple[int, Picture] | None = None

    def picture(self, serial: int) -> Picture:
        """A read-only copy, made once for all who ask. If the ring has come round to it, the newest stands in."""
        copied = self._copied
        if copied is None or copied[0] != serial:
            copied = self._copied = (serial, self._whole_copy(serial))
        return copied[1]

    def _whole_copy(self, serial: int) -> Picture:
        while True:
            picture = np.array(self._ring[serial % RING_LENGTH])
            newest = int(self._newest[0])
            if newest - serial < RING_LENGTH - 2:  # the one after the newest may be half written
                picture.flags.writeable = False
                return picture
            serial = newest
