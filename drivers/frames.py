"""The frames that a run and a device exchange on every port. `docs/protocol.md` describes them."""

import json
import struct
from enum import IntEnum
from typing import Any, Literal

import msgspec
import numpy as np

from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.slots import decode_array, encode_plain, total_slots

VERSION = 1
MAX_FRAME_BYTES = 160_000


class Kind(IntEnum):
    STATE = 1
    COMMAND = 2
    READ = 3  # number: for how many milliseconds to keep sending states; 0 asks for one
    HELLO = 4
    PROFILE = 5  # number: 1 if the emergency stop is latched
    BYE = 6
    HALT = 7  # the emergency stop, in either direction
    RESET = 8
    FAULT = 9  # number: 1 if the device was named or set up wrongly
    MESSAGE = 10


# What decoding raises for bad bytes. NumPy parses the name of an array's type as Python.
MALFORMED = (ArithmeticError, RecursionError, SyntaxError, TypeError, ValueError, msgspec.DecodeError)

CYCLE_KINDS = frozenset(map(int, (Kind.STATE, Kind.COMMAND, Kind.READ)))

_HEAD_FIELDS = [("version", "B"), ("kind", "B"), ("connection", "H"), ("number", "I")]
_STATE_FIELDS = [
    *_HEAD_FIELDS,
    ("stamp", "I"),  # the device's own milliseconds, which a command gives back to show its age
    ("received", "I"),  # the number of the last command that was carried out or refused
    ("lost", "I"),  # how many commands before it never came, or came too late
    ("refused_owner", "I"),
    ("refused_slot", "H"),
    ("trips", "H"),  # how often the device has gone safe by itself
    ("routine_owner", "I"),
    ("refused_value", "d"),
]
_COMMAND_FIELDS = [*_HEAD_FIELDS, ("stamp", "I"), ("trips", "H"), ("action", "H")]


def _as_struct(fields: list[tuple[str, str]]) -> struct.Struct:
    return struct.Struct("<" + "".join(code for _, code in fields))


HEAD, STATE_HEAD, COMMAND_HEAD = map(_as_struct, (_HEAD_FIELDS, _STATE_FIELDS, _COMMAND_FIELDS))
STATE_RECORD, COMMAND_RECORD = np.dtype(_STATE_FIELDS), np.dtype(_COMMAND_FIELDS)


class StateShape:
    """Where the parts of a device's state frame start, in slots from the start of the frame."""

    def __init__(self, profile: Profile) -> None:
        input_slots = total_slots(profile.inputs.values())
        self.applied = STATE_HEAD.size // 8
        self.proposal = self.applied + input_slots
        self.signals = self.proposal + (input_slots + len(profile.inputs) if profile.routines else 0)
        self.senses = self.signals + total_slots(profile.state.values())


class Message(msgspec.Struct, tag=True):
    """What travels in a MESSAGE frame. Firmware may ignore them all."""


class Pause(Message):
    by: str


class Resume(Message):
    pass


class RunRoutine(Message):
    """Start the routine that belongs to the execution `owner`, or go on with it."""

    owner: int
    name: str
    arguments: dict[str, Any]


class DropRoutine(Message):
    owner: int


class DefineSense(Message):
    ticket: int
    cell: int
    source: str | None
    pickled: bytes | None = None  # only ever sent to, and accepted by, a worker that the run started
    walls: Literal["none", "attempted", "required"] = "none"  # around the code, if a model wrote it


class DropSense(Message):
    cell: int


class Invoke(Message):
    """Call one of the driver's actions, and answer with what it returns."""

    ticket: int
    action: str
    arguments: dict[str, Any]


class Answer(Message):
    """The end of what `ticket` asked for. A routine's ticket is its owner."""

    ticket: int
    value: Any = None
    error: str | None = None


class Event(Message):
    name: str
    detail: dict[str, Any]


class RoutinePriority(Message):
    priority: int | None


class LateSenses(Message):
    """The cells whose values in the states are too old to go by, until the next of these."""

    cells: list[int]


_ToDevice = Pause | Resume | RunRoutine | DropRoutine | DefineSense | DropSense | Invoke
_FromDevice = Answer | Event | RoutinePriority | LateSenses
_decode_message = msgspec.msgpack.Decoder(_ToDevice | _FromDevice, ext_hook=decode_array).decode


def frame(kind: Kind, connection: int, number: int = 0, body: bytes = b"") -> bytes:
    if len(body) > MAX_FRAME_BYTES - HEAD.size:
        raise ValueError(f"{len(body):,} bytes are over a frame's limit of {MAX_FRAME_BYTES:,}")
    return HEAD.pack(VERSION, kind, connection, number) + body


def fault_frame(connection: int, reason: str, is_usage: bool = False) -> bytes:
    return frame(Kind.FAULT, connection, is_usage, reason[:2000].encode(errors="replace"))


def message_frame(connection: int, message: Message) -> bytes:
    return frame(Kind.MESSAGE, connection, body=encode_plain(message))


def read_message(data: bytes) -> Message | None:
    """The message in a frame, or `None` if there is no valid one."""
    try:
        message: Message = _decode_message(data[HEAD.size :])
    except MALFORMED:
        return None
    return message


def profile_frame(connection: int, profile: Profile, halted: bool) -> bytes:
    try:
        return frame(Kind.PROFILE, connection, halted, json.dumps(profile.describe()).encode())
    except ValueError as error:
        raise DeviceError(f"its profile is too long: {error}; put like signals into arrays") from None


def read_profile(data: bytes) -> Profile:
    try:
        return Profile.from_description(json.loads(data[HEAD.size :]))
    except (AttributeError, *MALFORMED) as error:
        raise DeviceError(f"its profile is not valid: {error}") from None
