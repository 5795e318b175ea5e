"""Where each part of the view lies in the heap, the one array that the cycle and compiled code share.

The heap is read as float64 (`heap`) and, for offsets and clock readings, as int64 (`words`).
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal, Self

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.drivers.slots import MAX_SENSES, SENSE_SLOTS, offsets, total_slots

TIME = 0
DT = 1
ELAPSED = 2
DEADLINE = 3  # a word: the CLOCK_MONOTONIC nanosecond at which compiled loops give up
_HEAD_SLOTS = 4

MAX_DEVICES = 16
MAX_CHANNELS = 60
MAX_STATE_SLOTS = 16_384
LOG_SLOTS = 64
SCRATCH_SLOTS = 1 << 18
WHOLE_BODY = 1  # the channel mask of a body without channels


class Outcome(IntEnum):
    """What came of calling a function of the view. Compiled code returns one of the first four."""

    FALSE = 0
    TRUE = 1  # also: a controller has written its output
    ABORTED = 2  # a loop ran past the deadline
    ASK_PYTHON = 3  # compiled code met what only the interpreter gets right: an error, an overflow, a new type
    FAULTED = 4
    UNANSWERED = 5
    REFUSED = 6  # a controller returned what is no command


@dataclass(frozen=True)
class Device:
    """One device of a robot. Programs see its signals, inputs and channels with `prefix` before them."""

    name: str
    profile: Profile
    prefix: str = ""


@dataclass(frozen=True)
class SignalPlace:
    signal: Signal
    device: int
    now: int
    was: int
    changed_at: int  # view["unchanged"] is the time less this slot
    read_at: int  # view["age"] is the time less this slot


@dataclass(frozen=True)
class InputPlace:
    input: Input
    device: int
    index: int
    offset: int  # from the start of a command's values
    channel: int  # its bit in a channel mask


class Layout:
    """The places of a robot's signals and inputs. It follows from the devices' profiles alone.

    Slots up to `view_slots` are all that the interpreter needs for a view. A controller's output is a value
    for each input slot from `output`, then a flag for each input from `driven`, 1.0 if it drives that input.
    """

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = list(devices)
        self.profile = _merged_profile(self.devices)
        self.channels = {name: 1 << bit for bit, name in enumerate(self.profile.channels)}
        self.all_channels = sum(self.channels.values()) or WHOLE_BODY
        self.sensing_device = next((i for i, device in enumerate(devices) if device.profile.senses), None)
        self.shortest_period = min((device.profile.period for device in devices if device.profile.period), default=0.0)
        self.input_slots = total_slots(self.profile.inputs.values())
        self.output_slots = self.input_slots + len(self.profile.inputs)

        signal_slots = total_slots(self.profile.state.values())
        if max(signal_slots, self.input_slots) > MAX_STATE_SLOTS:
            raise UsageError(f"a state or a command may have at most {MAX_STATE_SLOTS:,} numbers")
        senses = MAX_SENSES if self.profile.senses else 0
        self.state_slots = signal_slots + senses * SENSE_SLOTS
        keys = len(self.profile.state) + senses
        view = [self.state_slots, self.state_slots, keys, len(devices), self.input_slots]
        self.now, self.was, self.changed_at, self.read_at, self.command, self.view_slots = itertools.accumulate(
            view, initial=_HEAD_SLOTS
        )
        self.output = self.view_slots
        self.driven = self.output + self.input_slots
        self.log = self.output + self.output_slots
        self.scratch = self.log + LOG_SLOTS
        self.fixed_slots = self.scratch + SCRATCH_SLOTS

        self.signals = self._place_signals()
        self.inputs = self._place_inputs()
        self.senses = [
            self._place(Signal(), self.sensing_device or 0, signal_slots + cell * SENSE_SLOTS, key)
            for cell, key in enumerate(range(len(self.signals), keys))
        ]

    def _place(self, signal: Signal, device: int, offset: int, key: int) -> SignalPlace:
        return SignalPlace(
            signal, device, self.now + offset, self.was + offset, self.changed_at + key, self.read_at + device
        )

    def _place_signals(self) -> dict[str, SignalPlace]:
        owners = [index for index, device in enumerate(self.devices) for _ in device.profile.state]
        return {
            name: self._place(self.profile.state[name], owners[key], offset, key)
            for key, (name, offset) in enumerate(offsets(self.profile.state).items())
        }

    def _place_inputs(self) -> dict[str, InputPlace]:
        owners = [index for index, device in enumerate(self.devices) for _ in device.profile.inputs]
        places = {}
        for index, (name, offset) in enumerate(offsets(self.profile.inputs).items()):
            entry = self.profile.inputs[name]
            channel = self.channels[entry.channel] if entry.channel else WHOLE_BODY
            places[name] = InputPlace(entry, owners[index], index, offset, channel)
        return places

    def find(self, part: Literal["actions", "routines"], name: str) -> tuple[int, str]:
        """The number of the device that has this action or routine, and its own name for it."""
        for number, device in enumerate(self.devices):
            for own_name in getattr(device.profile, part):
                if device.prefix + own_name == name:
                    return number, own_name
        raise UsageError(unknown_name(part.removesuffix("s"), name, getattr(self.profile, part)))

    def describe(self) -> list[dict[str, Any]]:
        """The layout as plain data, to build it again in another process."""
        return [{"name": d.name, "prefix": d.prefix, "profile": d.profile.describe()} for d in self.devices]

    @classmethod
    def from_description(cls, devices: Sequence[dict[str, Any]]) -> Self:
        return cls([Device(d["name"], Profile.from_description(d["profile"]), d["prefix"]) for d in devices])


def _merged_profile(devices: Sequence[Device]) -> Profile:
    """The profile of the whole robot, as programs see it."""
    profiles = [device.profile for device in devices]
    if len(devices) > MAX_DEVICES:
        raise UsageError(f"{len(devices)} devices are over the limit of {MAX_DEVICES}")
    if len(devices) > 1 and any(profile.step_seconds for profile in profiles):
        raise UsageError("a stepped device keeps its own time, so it must be the robot's only device")
    if sum(len(profile.channels) or 1 for profile in profiles) > MAX_CHANNELS:
        raise UsageError(f"a robot may have at most {MAX_CHANNELS} channels")
    for part in ("state", "inputs", "actions", "routines"):
        _refuse_clashes(devices, part)

    has_channels = any(profile.channels for profile in profiles)

    def renamed(device: Device, entry: Input) -> Input:
        channel = device.prefix + entry.channel if entry.channel else device.name if has_channels else None
        safe = device.prefix + entry.safe if isinstance(entry.safe, str) else entry.safe
        return replace(entry, channel=channel, safe=safe)

    driven = [profile for profile in profiles if profile.inputs] or profiles
    return replace(
        min(driven, key=lambda profile: profile.period),
        state={d.prefix + name: signal for d in devices for name, signal in d.profile.state.items()},
        inputs={d.prefix + name: renamed(d, entry) for d in devices for name, entry in d.profile.inputs.items()},
        actions=tuple(d.prefix + name for d in devices for name in d.profile.actions),
        routines=tuple(d.prefix + name for d in devices for name in d.profile.routines),
        physical=any(profile.physical for profile in profiles),
        pauses=all(profile.pauses for profile in driven),
        senses=any(profile.senses for profile in profiles),
    )


def _refuse_clashes(devices: Sequence[Device], part: str) -> None:
    owners: dict[str, Device] = {}
    for device in devices:
        for name in getattr(device.profile, part):
            first = owners.setdefault(device.prefix + name, device)
            if first is not device:
                raise UsageError(
                    f"the devices {first.name!r} and {device.name!r} both have {device.prefix + name!r} "
                    f"in their {part}; give one of them a prefix"
                )
