"""States and commands as flat 8-byte slots: the one form that the wire and compiled code both use."""

import hashlib
import itertools
import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.profile import Input, Signal

Slots = NDArray[np.float64]

MAX_SENSES = 32
SENSE_SLOTS = 64
_SENSE_HEAD = struct.Struct("<ddd")  # tag, the value as a number, length of the MessagePack that follows
MAX_SENSE_BYTES = SENSE_SLOTS * 8 - _SENSE_HEAD.size
_ARRAY_EXTENSION = 1
_PLAIN_TYPES = {np.dtype(order + code).str for order in "<>" for code in "?bBhHiIqQefdg"}


class SenseTag(IntEnum):
    """What a sense's cell holds. Compiled code reads the number after the tag for the first five."""

    NONE = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    TEXT = 5
    OTHER = 6
    FAILED = 7


class CommandError(UsageError):
    """A command that no device may be given."""


@lru_cache(maxsize=4096)
def text_code(text: str) -> float:
    """The number that stands for a text in compiled code: a 48-bit hash, so that no table is shared."""
    return float(int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()))


def offsets(declared: Mapping[str, Signal] | Mapping[str, Input], start: int = 0) -> dict[str, int]:
    """The first slot of each signal or input, laid end to end from `start`."""
    starts = itertools.accumulate((entry.slots for entry in declared.values()), initial=start)
    return dict(zip(declared, starts, strict=False))


def total_slots(declared: Iterable[Signal | Input]) -> int:
    return sum(entry.slots for entry in declared)


def read_signal(signal: Signal, slots: Slots, at: int) -> Any:
    """A signal's value in Python's own types; arrays are read-only copies. An image gives its serial number."""
    if signal.kind == "text":
        return slots[at + 1 : at + signal.slots].tobytes().rstrip(b"\0").decode(errors="replace")
    kind = float if signal.kind == "float" else bool if signal.kind == "bool" else int
    if not signal.shape or signal.kind == "image":
        return kind(slots[at])
    values = slots[at : at + signal.slots].astype(kind).reshape(signal.shape)
    values.flags.writeable = False
    return values


def command_numbers(inputs: Mapping[str, Input], name: str, value: Any) -> Slots:
    """One input's commanded value as flat slots. Its limits are for the safety layer to judge."""
    if name not in inputs:
        raise CommandError(unknown_name("input", name, inputs))
    shape = inputs[name].shape
    try:
        numbers = np.asarray(value)
    except ValueError:
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "fiub" or numbers.shape != shape:
        wanted = f"numbers of shape {shape}" if shape else "a number"
        raise CommandError(f"{name} takes {wanted}, not {value!r:.200}")
    return numbers.astype(float).ravel()


def pack_sense(value: object, failed: bool = False) -> bytes:
    """A sense's cell, for its value or, if it `failed`, for the reason."""
    if isinstance(value, np.generic):
        value = value.item()
    body = encode_plain(value)
    if len(body) > MAX_SENSE_BYTES:
        raise UsageError(f"its value takes {len(body)} bytes, over the limit of {MAX_SENSE_BYTES}")
    tag, number = (SenseTag.FAILED, 0.0) if failed else sense_tag(value)
    return (_SENSE_HEAD.pack(tag, number, len(body)) + body).ljust(SENSE_SLOTS * 8, b"\0")


def sense_tag(value: object) -> tuple[SenseTag, float]:
    match value:
        case None:
            return SenseTag.NONE, 0.0
        case bool():
            return SenseTag.BOOL, float(value)
        case int() if abs(value) <= 2**53:
            return SenseTag.INT, float(value)
        case float():
            return SenseTag.FLOAT, value
        case str():
            return SenseTag.TEXT, text_code(value)
    return SenseTag.OTHER, 0.0


def read_sense(cell: bytes) -> tuple[Any, str | None]:
    """A sense's value and its error, of which one is `None`."""
    tag, _, length = _SENSE_HEAD.unpack_from(cell)
    if not tag:
        return None, "it has not been computed"
    content = decode_plain(cell[_SENSE_HEAD.size : _SENSE_HEAD.size + int(length)])
    return (None, str(content)) if tag == SenseTag.FAILED else (content, None)


def encode_array(value: object) -> object:
    """msgspec's hook for what NumPy adds to plain data."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        body = msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes()))
        return msgspec.msgpack.Ext(_ARRAY_EXTENSION, body)
    raise TypeError(f"a {type(value).__name__} is not plain data (numbers, text, lists, dicts, arrays)")


def decode_array(_code: int, body: memoryview) -> object:
    """Only what `encode_array` makes: any other array could not be passed on."""
    dtype, shape, data = msgspec.msgpack.decode(body, type=tuple[str, tuple[int, ...], bytes])
    if dtype not in _PLAIN_TYPES:
        raise ValueError(f"an array of {dtype!r:.40} is not plain data")
    return np.frombuffer(data, dtype).reshape(shape).copy()


encode_plain = msgspec.msgpack.Encoder(enc_hook=encode_array).encode
decode_plain = msgspec.msgpack.Decoder(ext_hook=decode_array).decode
