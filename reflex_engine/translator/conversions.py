"""Between the ways in which a sequence is held: item by item, as a list in the heap, or as NumPy's array."""

import itertools
from typing import Any

from reflexarc.reflex_engine.translator.arrays import copied, from_list, list_like, part, stacked
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.control import each
from reflexarc.reflex_engine.translator.errors import TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.values import Array, Box, Choice, Marker, Number, Series, Text, Value

MAX_WRITTEN_OUT = 64  # the most items for which code is generated one by one
_MAX_TABLE = 20_000


def constant_table(context: Context, value: Value) -> Array | None:
    """A list or tuple of known numbers, or of rows of them, as a read-only table in the parameter block."""

    seen = itertools.count()

    def plain(item: Value, depth: int) -> Any:
        if next(seen) > _MAX_TABLE:
            raise TooLarge(f"a table holds more than {_MAX_TABLE:,} items")
        item = context.contents(item) if isinstance(item, Box) and item.kind == "list" else item
        if isinstance(item, Series) and item.kind != "set" and not item.fields and depth < 5:
            return (list if item.kind == "list" else tuple)(plain(inner, depth + 1) for inner in item.items)
        return item.constant if isinstance(item, Number) else None

    return list_like(context, plain(value, 0))


def numeric(context: Context, value: Value) -> Number | Array:
    """A number as it is, and anything else as NumPy would make an array of it."""
    context.step()
    if isinstance(value, Choice) and isinstance(
        value := each(context, value, lambda one: numeric(context, one)), Choice
    ):
        raise Untranslatable("a value that is sometimes an array and sometimes not is used in an array")
    match opened := context.open(value):
        case Number():
            return opened
        case Array():
            return from_list(context, opened) if opened.containers else opened
        case Series() if opened.kind != "set":
            if table := constant_table(context, opened):
                return from_list(context, table)
            return stacked(context, [numeric(context, item) for item in opened.items])
        case Marker() | Text():
            context.fail(f"{opened.label} is used where numbers are needed")
    raise Untranslatable(f"{opened.label} is used where numbers are needed")


def as_array(context: Context, value: Value) -> Array:
    if isinstance(array := numeric(context, value), Number):
        context.fail("a number is used where an array is needed")
    return array


def new_array(context: Context, value: Value) -> Array:
    """An array that shares no storage with the value that it is made from."""
    array = numeric(context, value)
    if isinstance(array, Number):
        raise Untranslatable("an array with no axes is not compiled")
    return array if array.writable and not isinstance(value, Array | Choice) else copied(context, array)


def as_number(context: Context, value: Value) -> Number:
    def check(option: Value) -> Value:
        if isinstance(option, Marker | Text):
            context.fail(f"{option.label} is used where a number is needed")
        return option

    if not isinstance(checked := each(context, value, check), Number):
        raise Untranslatable(f"{checked.label} is used where a number is needed")
    return checked


def as_series(context: Context, value: Value) -> Series | None:
    """The items of a list or a tuple, however it is held. `None` for anything else."""
    opened = context.open(value)
    if not (isinstance(opened, Array) and opened.containers):
        return opened if isinstance(opened, Series) and opened.kind != "set" else None
    if opened.length or opened.shape[0] > MAX_WRITTEN_OUT:
        raise Untranslatable(f"this is compiled only for a list of a fixed length up to {MAX_WRITTEN_OUT}")
    return Series(opened.containers[0], tuple(part(context, opened, [index]) for index in range(opened.shape[0])))


def like_series(context: Context, kind: str, items: tuple[Value, ...]) -> Value:
    """A new list or tuple."""
    return context.new_list(items) if kind == "list" else Series(kind, items)
