"""Checks what a driver's `read()` gives against its profile, and puts it into a state frame."""

import math
import struct
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.frames import StateShape
from reflexarc.drivers.images import ImageWriter, ring_path
from reflexarc.drivers.profile import Profile, Signal
from reflexarc.drivers.slots import MAX_SENSES, SENSE_SLOTS, Slots, offsets, text_code

_NAN = "it is NaN, which only a Signal(nan=True) may be"


class StateWriter:
    """Holds the one buffer from which all of a device's state frames are sent."""

    def __init__(self, profile: Profile, images: tuple[Path, str] | None) -> None:
        self.shape = StateShape(profile)
        self.buffer = bytearray(8 * (self.shape.senses + MAX_SENSES * SENSE_SLOTS))
        self.slots: Slots = np.frombuffer(self.buffer)
        self._numbers = memoryview(self.buffer).cast("d")  # far quicker than NumPy for one value
        self._profile, self._images = profile, images
        starts = offsets(profile.state, self.shape.signals)
        self._writers = [(name, self._writer(name, starts[name])) for name in profile.state]

    def write(self, state: Mapping[str, Any]) -> None:
        if type(state) is not dict and not isinstance(state, Mapping):
            raise DeviceError(f"read() must return a dict of signals, not {state!r:.100}")
        for name, write in self._writers:
            if name not in state:
                raise DeviceError(f"read() gave no value for the signal {name!r}")
            try:
                write(state[name])
            except (OverflowError, TypeError, ValueError, struct.error) as error:
                raise DeviceError(f"read() gave {state[name]!r:.100} for the signal {name!r}: {error}") from None

    def _writer(self, name: str, at: int) -> Callable[[Any], None]:
        signal = self._profile.state[name]
        if signal.kind == "image":
            if self._images is None:
                raise DeviceError(f"the image {name!r} travels by shared memory, so the run must start this driver")
            ring = ImageWriter(ring_path(*self._images, name), signal.shape)
            return partial(self._write_image, signal, at, ring)
        if signal.kind == "text":
            return partial(self._write_text, signal, at)
        if signal.kind == "float" and not signal.shape:
            return partial(self._write_float, signal.nan, at)
        if signal.shape:
            return partial(_write_array, signal, self.slots[at : at + signal.slots])
        return partial(self._write_whole, bool if signal.kind == "bool" else int, at)

    def _write_float(self, may_be_nan: bool, at: int, value: Any) -> None:
        self._numbers[at] = value
        if value != value and not may_be_nan:
            raise ValueError(_NAN)

    def _write_whole(self, kind: Callable[[Any], float], at: int, value: Any) -> None:
        if math.isnan(value):
            raise ValueError(_NAN)
        self._numbers[at] = kind(value)

    def _write_text(self, signal: Signal, at: int, value: Any) -> None:
        if not isinstance(value, str):
            raise TypeError("it must be text")
        encoded = value.encode()
        if len(encoded) > signal.max_bytes:
            raise ValueError(f"it is longer than the signal's max_bytes of {signal.max_bytes}")
        struct.pack_into(f"<d{8 * (signal.slots - 1)}s", self.buffer, 8 * at, text_code(value), encoded)

    def _write_image(self, signal: Signal, at: int, ring: ImageWriter, value: Any) -> None:
        if not isinstance(value, np.ndarray) or value.dtype != np.uint8 or value.shape != signal.shape:
            raise TypeError(f"it must be a uint8 array of shape {signal.shape}")
        self._numbers[at] = ring.publish(value)


def _write_array(signal: Signal, slots: Slots, value: Any) -> None:
    numbers = np.asarray(value)
    if numbers.shape != signal.shape or numbers.dtype.kind not in "fiub":
        raise TypeError(f"it must be numbers of shape {signal.shape}")
    slots[:] = numbers.ravel()
    if not (signal.nan and signal.kind == "float") and math.isnan(slots[slots.argmax()]):  # argmax finds NaN
        raise ValueError(_NAN)
    if signal.kind != "float":
        slots[:] = slots != 0 if signal.kind == "bool" else np.trunc(slots)
