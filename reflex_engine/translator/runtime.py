"""What generated code calls. Each function takes a row of numbers as `heap, at, step, count`.

`cache.py` hashes this file into every shape's key, so it must import nothing else of ours.
"""

import math
import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cfunc, types
from numba.extending import intrinsic, register_jitable

__all__ = [
    *("dot", "entry_point", "first_extreme", "greatest", "is_math_error", "largest_magnitude", "least"),
    *("math", "maximum", "minimum", "monotonic_ns", "np", "sort", "total"),
]

Heap = Any  # a pointer to float64

_SIGNATURE = types.int64(types.CPointer(types.float64), types.CPointer(types.int64), types.int64)
entry_point = cfunc(_SIGNATURE, cache=True, error_model="numpy")


def _generate_clock_reading(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
    word, clock = ir.IntType(64), ir.IntType(32)
    signature = ir.FunctionType(clock, [clock, word.as_pointer()])
    read = builder.module.globals.get("clock_gettime") or ir.Function(builder.module, signature, "clock_gettime")
    with builder.goto_entry_block():  # a stack slot made inside a loop would be made on every turn
        timespec = builder.alloca(word, size=2)
    builder.call(read, [clock(time.CLOCK_MONOTONIC), timespec])
    seconds, nanoseconds = (builder.load(builder.gep(timespec, [word(field)])) for field in range(2))
    return builder.add(builder.mul(seconds, word(1_000_000_000)), nanoseconds)


def monotonic_ns(_typing_context: Any) -> Any:
    return types.int64(), _generate_clock_reading


def is_math_error(result: float, a: float, b: float) -> bool:
    """Whether the `math` module would raise, rather than return this result for these arguments."""
    if math.isnan(result):
        return not (math.isnan(a) or math.isnan(b))
    return math.isinf(result) and math.isfinite(a) and math.isfinite(b)


def minimum(a: float, b: float) -> float:
    """NumPy's, in which a NaN wins."""
    return a if (a < b) | (a != a) else b


def maximum(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


def total(heap: Heap, at: int, step: int, count: int) -> float:
    result = 0.0
    for index in range(count):
        result += heap[at + index * step]
    return result


def dot(heap: Heap, at: int, step: int, count: int, other_at: int, other_step: int) -> float:
    result = 0.0
    for index in range(count):
        result += heap[at + index * step] * heap[other_at + index * other_step]
    return result


def largest_magnitude(heap: Heap, at: int, step: int, count: int) -> float:
    result = 0.0
    for index in range(count):
        result = max(result, abs(heap[at + index * step]))
    return result


def least(heap: Heap, at: int, step: int, count: int) -> float:
    """The least number, or NaN if there is one. The row is not empty."""
    return _extreme(heap, at, step, count, 1)


def greatest(heap: Heap, at: int, step: int, count: int) -> float:
    return _extreme(heap, at, step, count, -1)


def _extreme(heap: Heap, at: int, step: int, count: int, sign: int) -> float:
    # Compared as integers, which the compiler may vectorise, and not as floats, which it may not.
    lowest, widest = _SIGNLESS, 0
    for index in range(count):
        bits = int(np.float64(heap[at + index * step] * sign).view(np.int64))
        lowest = min(lowest, bits ^ ((bits >> 63) & _SIGNLESS))
        widest = max(widest, bits & _SIGNLESS)
    found = float(np.int64(lowest ^ ((lowest >> 63) & _SIGNLESS)).view(np.float64))
    return math.nan if widest > _INFINITY else found * sign


def first_extreme(heap: Heap, at: int, step: int, count: int, extreme: float) -> float:
    """The index of the row's `extreme`, which is its first NaN if it has one."""
    for index in range(count):
        value = heap[at + index * step]
        if (value == extreme) | (value != value):
            return float(index)
    return 0.0


def sort(heap: Heap, at: int, step: int, count: int) -> None:
    """A Shell sort in place, with NaN last."""
    gap = count
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for start in range(gap, count):
            value, index = heap[at + start * step], start
            while index >= gap:
                before = heap[at + (index - gap) * step]
                if not (value < before or (before != before and value == value)):
                    break
                heap[at + index * step] = before
                index -= gap
            heap[at + index * step] = value


_SIGNLESS = (1 << 63) - 1
_INFINITY = 0x7FF << 52

monotonic_ns = intrinsic(monotonic_ns)
for _sum in (total, dot):
    register_jitable(error_model="numpy", fastmath={"reassoc"})(_sum)  # any order, so that it is vectorised
for _helper in (is_math_error, minimum, maximum, largest_magnitude, least, greatest, _extreme, first_extreme, sort):
    register_jitable(error_model="numpy")(_helper)
