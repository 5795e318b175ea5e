"""Image signals: a ring of pictures in shared memory. A state announces each by its serial number."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

RING_LENGTH = 16

Picture = NDArray[np.uint8]


def ring_path(folder: Path, device: str, name: str) -> Path:
    return folder / f"image-{hashlib.sha256(repr((device, name)).encode()).hexdigest()[:16]}"


class ImageWriter:
    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        path.touch()  # a replaced worker keeps the file, which readers have mapped
        self._ring = np.memmap(path, np.uint8, "r+", shape=(RING_LENGTH, *shape))
        self._serial = 0
        self._last: Picture | None = None

    def publish(self, picture: Picture) -> int:
        """Store a picture and give its serial number. The same read-only array again is no new picture."""
        if picture is not self._last or picture.flags.writeable:
            self._serial += 1
            self._ring[self._serial % RING_LENGTH] = picture
            self._last = picture
        return self._serial


class ImageReader:
    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._ring = np.memmap(path, np.uint8, "r", shape=(RING_LENGTH, *shape))

    def picture(self, serial: int) -> Picture:
        """A read-only copy, which later pictures do not overwrite."""
        picture = np.array(self._ring[serial % RING_LENGTH])
        picture.flags.writeable = False
        return picture
