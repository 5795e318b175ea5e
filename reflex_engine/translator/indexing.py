"""Subscripts of arrays: indices, slices, masks, and arrays of indices."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reflexarc.reflex_engine.translator import arrays
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.conversions import as_array, as_number, numeric
from reflexarc.reflex_engine.translator.emitter import Index
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.forms import FLOAT
from reflexarc.reflex_engine.translator.rendering import Let
from reflexarc.reflex_engine.translator.scalars import BOOLS, known_int, whole
from reflexarc.reflex_engine.translator.values import NONE, Array, Box, Kinds, Number, Series, Value


@dataclass(frozen=True, eq=False)
class Slice(Value):
    start: Value
    stop: Value
    step: Value
    label = "a slice"

    @property
    def known(self) -> slice | None:
        """Python's own slice, if the bounds are known now."""
        bounds = (self.start, self.stop, self.step)
        if not all(bound is NONE or (isinstance(bound, Number) and bound.constant is not None) for bound in bounds):
            return None
        start, stop, step = (None if bound is NONE else known_int(bound, "a slice's bound") for bound in bounds)
        if step == 0:
            raise Untranslatable("the step of a slice is zero")
        return slice(start, stop, step)


def position(context: Context, key: Value, extent: Index) -> str:
    """The code for an index from 0, checked against the length."""
    index = whole(context, as_number(context, key), "an index")
    if index.constant is not None and isinstance(extent, int):
        if not -extent <= index.constant < extent:
            context.fail(f"the index {index.constant} is out of range for a length of {extent}")
        return context.code.word(int(index.constant) % extent)
    context.ask_if(f"not -{extent} <= {index.real} < {extent}")
    # Not `< 0.0`: confined code can pass off -0.5 as a whole number, which would give the slot after the last.
    return context.code.let(f"int({index.real}) + {extent} * ({index.real} <= -1.0)")


def _span(context: Context, key: Slice, extent: Index, most: int) -> tuple[str, int, int, str | None]:
    """A slice's first index, its step, its greatest length, and the code for its length if that varies."""
    if isinstance(extent, int) and (known := key.known):
        indices = range(extent)[known]
        return context.code.word(indices.start if indices else 0), indices.step, len(indices), None
    step = 1 if key.step is NONE else known_int(key.step, "the step of a slice")
    if step == 0:
        context.fail("the step of a slice is zero")
    low, high = ("0", str(extent)) if step > 0 else ("-1", f"({extent} - 1)")

    def clamped(bound: Value, default: str) -> str:
        if bound is NONE:
            return default
        x = whole(context, as_number(context, bound), "a slice's bound").real
        context.ask_if(f"{x} != {x}")
        return context.code.let(f"int(min(max({x} + {extent} * ({x} < 0.0), {low} * 1.0), {high} * 1.0))")

    start, stop = clamped(key.start, low if step > 0 else high), clamped(key.stop, high if step > 0 else low)
    distance = f"{stop} - {start}" if step > 0 else f"{start} - {stop}"
    return start, step, most, context.code.let(f"max(0, ({distance} + {abs(step) - 1}) // {abs(step)})")


def _select(context: Context, array: Array, key: Value) -> Array:
    """The view that indices and slices pick. It has no axes if they pick one element."""
    keys = list(key.items) if isinstance(key, Series) and not array.containers else [key]
    if sum(one is not NONE for one in keys) > len(array.shape):
        context.fail("there are too many indices for the array")
    axes = list(zip(array.extents, array.shape, array.strides, strict=True))
    starts: list[Index] = []
    kept: list[tuple[Index, int, Index]] = []
    for one in keys:
        if one is NONE and not array.containers:
            kept.append((1, 1, 0))
            continue
        extent, most, stride = axes.pop(0)
        if isinstance(one, Slice):
            start, step, most, length = _span(context, one, extent, most)
            starts.append(start)
            kept.append((length or most, most, stride * step if isinstance(stride, int) else f"({stride} * {step})"))
            continue
        if not array.containers:
            one = as_number(context, one)
            context.refuse_if(one.kinds.among(BOOLS), "a single boolean as the index of an array is not compiled")
        starts.append(position(context, one, extent))
    kept += axes
    lengths = [extent for extent, _, _ in kept if isinstance(extent, str)]
    if lengths and len(kept) > 1:
        raise Untranslatable("a slice of several axes needs bounds that are known before the function runs")
    return replace(
        array,
        offset=context.code.let(arrays.address(array, starts)),
        shape=tuple(most for _, most, _ in kept),
        strides=tuple(stride for _, _, stride in kept),
        length=lengths[0] if lengths else None,
        containers=array.containers[len(array.shape) - len(kept) :],
    )


def _is_array_key(array: Array, key: Value) -> bool:
    is_list = isinstance(key, Box) or (isinstance(key, Series) and key.kind == "list")
    if isinstance(key, Array) and key.containers[:1] == ("tuple",):
        raise Untranslatable("a tuple taken from a table is not compiled as an index")
    return not array.containers and (is_list or isinstance(key, Array))


def _visit_picked(context: Context, array: Array, key: Array, visit: Callable[[list[Index]], None]) -> None:
    """Loop over the elements that a mask or an array of indices picks."""
    if not key.kinds.is_flag:
        if len(array.shape) > 1 or len(key.shape) > 1:
            raise Untranslatable("an array of indices is compiled for one axis")
        with arrays.positions(context, key) as indices:
            index = arrays.element(context, key, indices)
            context.ask_if(index.kinds.among(BOOLS))
            visit([position(context, index, array.extents[0])])
        return
    if len(key.shape) != len(array.shape):
        raise Untranslatable("a mask is compiled if it has the shape of the array")
    for pair in zip(key.extents, array.extents, strict=True):
        arrays.require_equal(context, *pair)
    with arrays.positions(context, key) as indices, context.code.when(arrays.element(context, key, indices).code):
        visit(indices)


def get_item(context: Context, array: Array, key: Value) -> Value:
    if not _is_array_key(array, key):
        view = _select(context, array, key)
        return view if view.shape else arrays.element(context, view, [])
    picks, array = as_array(context, key), arrays.pinned(context, array)
    count = context.code.variable()
    result = arrays.allocate(context, array.kinds, (picks.size,), count if picks.kinds.is_flag else picks.length)
    context.code.add(Let(count, "0"))

    def take(indices: list[Index]) -> None:
        arrays.put(context, result, [count], arrays.element(context, array, indices))
        context.code.add(Let(count, f"{count} + 1"))

    _visit_picked(context, array, picks, take)
    return result


def set_item(context: Context, array: Array, key: Value, value: Value) -> None:
    if not _is_array_key(array, key):
        overwrite(context, _select(context, array, key), numeric(context, value))
        return
    picks, source = as_array(context, key), numeric(context, value)
    if isinstance(source, Array):
        raise Untranslatable("only a single number is compiled as the value assigned through a mask; use np.where")
    _prepare_write(context, array, source.kinds)
    picks = arrays.copied(context, picks) if picks.buffers & array.buffers else picks
    _visit_picked(context, array, picks, lambda indices: arrays.put(context, array, indices, source))


def overwrite(context: Context, target: Array, source: Number | Array) -> None:
    """Change an array in place."""
    _prepare_write(context, target, source.kinds)
    if isinstance(source, Array) and source.buffers & target.buffers:
        source = arrays.copied(context, source)
    arrays.copy_into(context, target, source)


def _prepare_write(context: Context, target: Array, kinds: Kinds) -> None:
    if target.containers:
        raise Untranslatable("a long list, or one from a fact or a table, is changed in place; use an array")
    if not target.writable:
        raise Untranslatable("it changes an array that may be read-only, as those of the view are; use .copy()")
    fits = [(held | new) & FLOAT == held & FLOAT for held in target.kinds.possible for new in kinds.possible]
    if not all(fits):
        narrows = f"({target.kinds.code} | {kinds.code}) & {FLOAT} != {target.kinds.code} & {FLOAT}"
        context.refuse_if(narrows if any(fits) else True, "it puts floats in an array of whole numbers or booleans")
    context.note_write(target.buffers)
