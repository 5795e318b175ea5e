"""Arrays in the heap: making them, looping over them, and broadcasting."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.emitter import Index
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.facts import holds_exactly
from reflexarc.reflex_engine.translator.forms import FLOAT, KINDS, NUMPY
from reflexarc.reflex_engine.translator.fusing import Pass
from reflexarc.reflex_engine.translator.rendering import Let, Store
from reflexarc.reflex_engine.translator.scalars import as_numpy, combined, number
from reflexarc.reflex_engine.translator.values import (
    Array,
    Buffer,
    Kinds,
    Lost,
    Number,
    Value,
    packed_strides,
)

MAX_AXES = 4


def packed(kinds: Kinds, offset: str, shape: tuple[int, ...]) -> Array:
    """A read-only array whose elements lie one after another."""
    return Array(kinds, offset, shape, packed_strides(shape))


def allocate(context: Context, kinds: Kinds, shape: tuple[int, ...], length: str | None = None) -> Array:
    if len(shape) > MAX_AXES or min(shape, default=-1) < 0:
        raise Untranslatable(f"an array of shape {shape} is not compiled")
    array = packed(kinds, "", shape)
    offset = context.code.scratch(array.size)
    return replace(array, offset=offset, buffers=frozenset([Buffer()]), writable=True, length=length)


def array_like(model: np.ndarray, offset: str) -> Array | Lost:
    """The array at `offset` that has the type and shape of this one."""
    if model.dtype.type not in KINDS:
        return Lost(f"arrays of {model.dtype} are not compiled; use float64, int64 or bool")
    if not (0 < model.ndim <= MAX_AXES and holds_exactly(model)):
        return Lost(f"an array is compiled if it has 1 to {MAX_AXES} axes, and no whole number from 2**53 up")
    return packed(Kinds.only(KINDS[model.dtype.type]), offset, model.shape)


def list_like(context: Context, model: Any, offset: str | None = None) -> Array | None:
    """The array for nested lists of numbers, if they are rectangular. With no offset it goes in the block."""
    level, shape, containers = [model], [], []
    while type(level[0]) in (list, tuple):
        first = level[0]
        if not first or any(type(row) is not type(first) or len(row) != len(first) for row in level):
            return None
        shape.append(len(first))
        containers.append(type(first).__name__)
        level = [item for row in level for item in row]
    if not 0 < len(shape) <= MAX_AXES or not all(type(item) in KINDS for item in level):
        return None
    kinds = [KINDS[type(item)] for item in level]
    offset = offset or context.code.table(level)
    array = replace(packed(Kinds(frozenset(kinds), str(kinds[0])), offset, tuple(shape)), containers=tuple(containers))
    if len(array.kinds.possible) == 1:
        return array
    return replace(array, kind_shift=f"({context.code.table(kinds)} - ({offset}))")


def address(array: Array, indices: Sequence[Index]) -> str:
    steps = zip(indices, array.strides, strict=False)
    terms = [
        str(index) if stride == 1 else f"{index} * {stride}" for index, stride in steps if 0 not in (index, stride)
    ]
    return " + ".join([array.offset, *terms])


def part(context: Context, array: Array, indices: Sequence[Index]) -> Value:
    """The element or the row at some leading indices, which are known to be in range."""
    at, rest = address(array, indices), slice(len(indices), None)
    if len(indices) == len(array.shape):
        return element(context, array, indices)
    shape, strides, containers = array.shape[rest], array.strides[rest], array.containers[rest]
    return replace(array, offset=context.code.let(at), shape=shape, strides=strides, containers=containers)


def element(context: Context, array: Array, indices: Sequence[Index]) -> Number:
    at, kinds = address(array, indices), array.kinds
    if array.kind_shift:
        kinds = Kinds(kinds.possible, context.code.let(f"int(heap[{at} + {array.kind_shift}])"))
    return number(context, kinds, f"heap[{at}]")


def put(context: Context, array: Array, indices: Sequence[Index], value: Number) -> None:
    context.code.add(f"heap[{address(array, indices)}] = {value.real}")


def pinned(context: Context, value: Any) -> Any:
    """The same value with its parameters read now: a loop that writes the heap would read them on every turn."""
    if isinstance(value, Array):
        return replace(value, offset=context.code.let(value.offset))
    return Number(value.kinds, context.code.let(value.code))


@contextmanager
def positions(context: Context, array: Array) -> Iterator[list[Index]]:
    """Loops over every element of an array, which give its indices."""
    with ExitStack() as loops:
        sizes = zip(array.extents, array.shape, strict=True)
        yield [loops.enter_context(context.code.turns(extent, most)) for extent, most in sizes]


def require_equal(context: Context, first: Index, second: Index) -> None:
    """Check two lengths, now or when the function runs."""
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise Untranslatable(f"the lengths of two arrays do not match: {first} and {second}")
    context.ask_if(first != second, f"{first} != {second}")


def broadcast(context: Context, array: Array, like: Array) -> Array:
    """A view of an array in which it has the shape of another."""
    missing = len(like.shape) - len(array.shape)
    if missing < 0:
        raise Untranslatable(f"an array of shape {array.shape} does not fit into one of shape {like.shape}")
    strides: list[Index] = [0] * missing
    for extent, stride, wanted in zip(array.extents, array.strides, like.extents[missing:], strict=True):
        if extent != 1:
            require_equal(context, extent, wanted)
        strides.append(0 if extent == 1 else stride)
    return replace(array, shape=like.shape, strides=tuple(strides), length=like.length)


def _common_shape(arrays: Sequence[Array]) -> tuple[tuple[int, ...], str | None]:
    varying = [array for array in arrays if array.length]
    if varying and any(len(array.shape) > 1 for array in arrays):
        raise Untranslatable("an array whose length varies is combined with one of several axes")
    shapes = [array.shape for array in arrays if not array.length]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise Untranslatable(f"arrays of shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    return (varying[0].shape, varying[0].length) if varying and shape in ((), (1,)) else (shape, None)


def elementwise(context: Context, operation: Callable[..., Number], *operands: Number | Array) -> Number | Array:
    """Apply an operation as NumPy applies a ufunc. Each result is a new array."""
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    if not arrays:
        return operation(*(as_numpy(context, x) for x in operands if isinstance(x, Number)))
    result = allocate(context, arrays[0].kinds, *_common_shape(arrays))
    ready = [pinned(context, broadcast(context, x, result) if isinstance(x, Array) else x) for x in operands]
    with positions(context, result) as indices:
        value = operation(*(element(context, x, indices) if isinstance(x, Array) else x for x in ready))
        if len(indices) > 1:
            put(context, result, indices, value)
        else:
            context.code.add(store := Store(result.offset, value.real, str(indices[0])))
    if len(indices) == 1:
        read = [(x, given) for x, given in zip(ready, operands, strict=True) if isinstance(given, Array)]
        sources = {f"heap[{address(x, indices)}]": replace(x, offset=given.offset) for x, given in read}
        context.code.note_pass(Pass(result, store, sources))
    return replace(result, kinds=combined(context, value.kinds, add=NUMPY))


def mapped(context: Context, operation: Callable[..., Number], array: Array, *others: Number | Array) -> Array:
    """Like `elementwise`, where the first operand is known to be an array."""
    result = elementwise(context, operation, array, *others)
    assert isinstance(result, Array)
    return result


def copy_into(context: Context, target: Array, source: Number | Array) -> None:
    """Fill an array from a number, or from an array that does not overlap it."""
    target = pinned(context, target)
    source = pinned(context, broadcast(context, source, target) if isinstance(source, Array) else source)
    with positions(context, target) as indices:
        put(context, target, indices, element(context, source, indices) if isinstance(source, Array) else source)


def copied(context: Context, array: Array) -> Array:
    result = allocate(context, array.kinds, array.shape, array.length)
    copy_into(context, result, array)
    return result


def flattened(context: Context, array: Array) -> Array:
    """The elements on one axis: a view if they are packed, or else a copy."""
    if len(array.shape) == 1:
        return array
    if array.strides != packed_strides(array.shape):
        array = copied(context, array)
    return replace(array, shape=(array.size,), strides=(1,))


def transposed(array: Array) -> Array:
    return replace(array, shape=array.shape[::-1], strides=array.strides[::-1])


def from_list(context: Context, array: Array) -> Array:
    """A read-only NumPy array with the numbers of a list that is in the heap."""
    if array.length:
        context.ask_if(array.kinds.possible != {FLOAT}, f"{array.length} == 0")  # NumPy makes floats of nothing
    kinds = array.kinds
    if array.kind_shift:
        context.code.add(Let(bits := context.code.variable(), "0"))
        with positions(context, array) as indices:
            context.code.add(Let(bits, f"{bits} | {element(context, array, indices).kinds.code}"))
        kinds = Kinds(kinds.possible | {functools.reduce(int.__or__, kinds.possible)}, bits)
    return replace(array, kinds=combined(context, kinds, add=NUMPY), containers=(), kind_shift=None)


def stacked(context: Context, rows: Sequence[Number | Array]) -> Array:
    """A new array with these along its first axis."""
    shapes = {row.extents if isinstance(row, Array) else () for row in rows}
    if len(shapes) > 1 or any(isinstance(row, Array) and row.length for row in rows):
        raise Untranslatable("the rows of an array must have one shape, known before the function runs")
    kinds = Kinds.only(NUMPY if rows else NUMPY | FLOAT)
    for row in rows:
        kinds = combined(context, kinds, row.kinds)
    inner = rows[0].shape if rows and isinstance(rows[0], Array) else ()
    result = allocate(context, kinds, (len(rows), *inner))
    for index, row in enumerate(rows):
        fill(context, result, [index], row)
    return result


def fill(context: Context, array: Array, indices: Sequence[Index], value: Number | Array) -> None:
    """Set the element or the row at some leading indices."""
    if isinstance(value, Number) and len(indices) == len(array.shape):
        put(context, array, indices, value)
    elif isinstance(row := part(context, array, indices), Array):
        copy_into(context, row, value)
    else:
        raise Untranslatable("an array is assigned to a single element")


def row_code(array: Array) -> str:
    """The arguments by which `runtime.py` takes an array of one axis."""
    return f"heap, {array.offset}, {array.strides[0]}, {array.extents[0]}"
