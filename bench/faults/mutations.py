"""Seeded ways to spoil bytes and plain data."""

import math
import struct
from random import Random
from typing import Any

EDGE_NUMBERS = (0.0, -0.0, 5e-324, -1.0, 0.5, 2.0**63, 1e308, -1e308, math.inf, -math.inf, math.nan)
_EDGE_VALUES: tuple[Any, ...] = (
    *EDGE_NUMBERS, None, True, False, -1, 0, 3, 2**31, 2**63 - 1, "", "x", "image", "text", "time", "\x1b[2J",
    [], {}, [0], [1, 2], [[1], [2, 3]], [2**31] * 3, [1] * 70, [None], {"x": {}},
)  # fmt: skip


def spoil_bytes(dice: Random, data: bytes) -> bytes:
    """One to three changes, of the kinds that wires and faulty peers make."""
    spoilt = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(spoilt) + 1)
        match dice.randrange(9):
            case 0 | 1 | 2 if at < len(spoilt):
                spoilt[at] ^= 1 << dice.randrange(8)
            case 3 | 4:
                spoilt[at : at + 1] = [dice.choice([0, 1, 0x7F, 0x80, 0xFD, 0xFF, dice.randrange(256)])]
            case 5:
                spoilt[at - at % 8 : at - at % 8 + 8] = struct.pack("<d", dice.choice(EDGE_NUMBERS))
            case 6:
                del spoilt[at : at + dice.choice([1, 8, len(spoilt)])]
            case 7:
                spoilt[at:at] = dice.randbytes(dice.choice([1, 4, 72, 300]))
            case _:
                spoilt[at:at] = spoilt[at : at + dice.randrange(16)]
    return bytes(spoilt)


def spoil_data(dice: Random, data: Any, also: tuple[Any, ...] = ()) -> Any:
    """A copy in which one value somewhere is replaced, left out or renamed."""
    if not (isinstance(data, dict | list | tuple) and data) or dice.random() < 0.1:
        return dice.choice(_EDGE_VALUES + also)
    copy: Any = dict(data) if isinstance(data, dict) else list(data)
    key = dice.choice(list(copy)) if isinstance(copy, dict) else dice.randrange(len(copy))
    roll = dice.random()
    if roll < 0.9:
        copy[key] = spoil_data(dice, copy[key], also)
    elif roll < 0.95 or isinstance(copy, list):
        del copy[key]
    else:
        copy[dice.choice(["", "time", "log", "shape", "kind"])] = copy.pop(key)
    return copy
