"""Stands for a device at the other end of a wire, and lets nothing into the run that a worker could not have sent."""

import math
from collections.abc import Callable

import numpy as np

from reflexarc.drivers import frames
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.frames import HEAD, VERSION, Kind, StateShape
from reflexarc.drivers.ports.port import LinkClosedError, Port, wait
from reflexarc.drivers.ports.wire import open_wire
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.slots import MAX_SENSES, SENSE_SLOTS, offsets, read_sense

_SENSE_BYTES = 8 * SENSE_SLOTS
_LARGEST_WHOLE = 2.0**63 - 1024  # the last float64 that an int64 holds


class StateJudge:
    """Holds states to their profile. A board checks none of its readings, and NaN makes a guard's comparison false."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._shape = profile, StateShape(profile)
        if images := [name for name, signal in profile.state.items() if signal.kind == "image"]:
            raise DeviceError(f"the image {images[0]!r} travels by shared memory, so the run must start this driver")
        if 8 * self._shape.senses > frames.MAX_FRAME_BYTES:
            raise DeviceError(f"its state is over a frame's limit of {frames.MAX_FRAME_BYTES:,} bytes")
        self._starts = offsets(profile.state, self._shape.signals)
        places, bounds = list[int](), list[float]()
        for name, signal in profile.state.items():
            if signal.kind != "text" and not (signal.kind == "float" and signal.nan):
                places += range(self._starts[name], self._starts[name] + signal.slots)
                bounds += [math.inf if signal.kind == "float" else _LARGEST_WHOLE] * signal.slots
        self._places, self._bounds = np.array(places, int), np.array(bounds)
        self._sound_senses = b""

    def check(self, state: bytes) -> None:
        size = 8 * self._shape.senses
        cells, rest = divmod(len(state) - size, _SENSE_BYTES)
        if rest or not 0 <= cells <= (MAX_SENSES if self._profile.senses else 0):
            raise DeviceError(f"its state has {len(state)} bytes, and its profile needs {size}")
        slots = np.frombuffer(state)
        is_sound = np.abs(slots.take(self._places)) <= self._bounds
        if self._places.size and not is_sound[worst := is_sound.argmin()]:  # `all` takes several times as long
            place = self._places[worst]
            name = [name for name, start in self._starts.items() if start <= place][-1]
            value = "NaN" if math.isnan(slots[place]) else slots[place]
            raise DeviceError(f"it gave {value} for the signal {name!r}, which its profile does not allow")
        if cells and state[size:] != self._sound_senses:
            self._check_senses(state[size:])

    def _check_senses(self, cells: bytes) -> None:
        try:
            for at in range(0, len(cells), _SENSE_BYTES):
                read_sense(cells[at : at + _SENSE_BYTES])
        except frames.MALFORMED:
            raise DeviceError("its state has a sense that cannot be read") from None
        self._sound_senses = cells


class Customs:
    """Follows what a device sends. `DeviceError` says that it has broken the protocol."""

    def __init__(self, on_profile: Callable[[Profile], None]) -> None:
        self._on_profile = on_profile
        self._judge: StateJudge | None = None
        self._connection = 0

    def admits(self, frame: bytes) -> bool:
        if not HEAD.size <= len(frame) <= frames.MAX_FRAME_BYTES:
            return False
        version, kind, connection, _ = HEAD.unpack_from(frame)
        if version != VERSION:
            raise DeviceError(f"it speaks protocol version {version}, and this run speaks {VERSION}")
        if kind == Kind.STATE:
            if not self._judge or connection != self._connection:
                return False
            self._judge.check(frame)
        elif kind == Kind.PROFILE:
            profile = frames.read_profile(frame)
            self._judge, self._connection = StateJudge(profile), connection
            self._on_profile(profile)
        return True


def relay(address: str, run: Port, on_profile: Callable[[Profile], None]) -> None:
    """Carry frames both ways until the run leaves. However it ends, the device is told to go safe."""
    device = open_wire(address, is_run=True)
    customs = Customs(on_profile)
    try:
        while True:
            ready = wait([run, device], 60)
            for frame in device.receive(ready):
                if customs.admits(frame):
                    run.send(frame)
            try:
                for frame in run.receive(ready):
                    device.send(frame)
            except LinkClosedError:
                return
    finally:
        device.send(frames.frame(Kind.BYE, 0))
        device.close()
