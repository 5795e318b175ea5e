"""Python's operators and its truth test, on values of any type."""

import functools
from functools import partial

from reflexarc.drivers.slots import text_code
from reflexarc.reflex_engine.translator import arrays, scalars
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.control import each, each_of
from reflexarc.reflex_engine.translator.conversions import as_series, like_series, numeric
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.forms import BOOL
from reflexarc.reflex_engine.translator.indexing import overwrite
from reflexarc.reflex_engine.translator.reductions import matrix_product
from reflexarc.reflex_engine.translator.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    Array,
    Box,
    Marker,
    Number,
    Record,
    Routine,
    Series,
    Text,
    Value,
    fixed,
    is_ndarray,
    options,
)

_MAX_LIST_ITEMS = 1024


def truth(context: Context, value: Value) -> Number:
    """Python's `bool(value)`."""
    result = each(context, value, lambda option: _truth(context, context.open(option)))
    assert isinstance(result, Number)
    return result


def _truth(context: Context, value: Value) -> Number:
    match value:
        case Number() if value.kinds.possible == {BOOL}:
            return value
        case Number():
            return scalars.fold(context, bool, value) or scalars.flag(context, value.flag)
        case Text():
            return scalars.flag(context, f"{value.code} != {text_code('')}")
        case Array() if value.containers:
            return scalars.flag(context, f"{value.length} > 0") if value.length else fixed(value.size > 0)
        case Array():
            if not value.length and value.size != 1:
                context.fail("the truth of an array is ambiguous; use .any() or .all()")
            context.ask_if(value.length is not None, f"{value.length} != 1")
            return _truth(context, arrays.element(context, value, [0] * len(value.shape)))
        case Series():
            return fixed(bool(value.items))
        case Record():
            present = [is_present(context, item) for item in value.items.values()]
            if TRUE in present or not present:
                return fixed(bool(present))
            return scalars.flag(context, " | ".join(one.code for one in present))
        case Marker() | Routine():
            return fixed(isinstance(value, Routine))
    raise Untranslatable(f"the truth of {value.label} is not compiled")


def is_present(context: Context, item: Value) -> Number:
    """Whether a dict has this entry."""
    if UNBOUND not in options(item) or item is UNBOUND:
        return fixed(item is not UNBOUND)
    return truth(context, each(context, item, lambda option: fixed(option is not UNBOUND)))


def unary(context: Context, symbol: str, value: Value) -> Value:
    def apply(x: Value) -> Value:
        if isinstance(x, Number):
            return scalars.unary(context, symbol, x)
        if is_ndarray(x) or isinstance(x, Marker | Text):
            return arrays.elementwise(context, partial(scalars.unary, context, symbol), numeric(context, x))
        raise Untranslatable(f"{symbol} on {x.label} is not compiled")

    return each(context, value, apply)


def binary(context: Context, symbol: str, left: Value, right: Value) -> Value:
    """An arithmetic operator or a comparison."""
    return each_of(context, [left, right], partial(_binary, context, symbol))


def _binary(context: Context, symbol: str, a: Value, b: Value) -> Value:
    if symbol == "@" and (is_ndarray(a) or is_ndarray(b)):
        return matrix_product(context, a, b)
    if isinstance(a, Number) and isinstance(b, Number) and symbol != "@":
        return scalars.binary(context, symbol, a, b)
    if is_ndarray(a) or is_ndarray(b):
        return ufunc(context, symbol, a, b)
    if symbol in ("==", "!="):
        same = _equal(context, a, b)
        return same if symbol == "==" else scalars.negated(context, same)
    if isinstance(a, Text) and isinstance(b, Text) and symbol == "+" and None not in (a.constant, b.constant):
        return context.constant(f"{a.constant}{b.constant}")
    if NONE in (a, b) or (symbol not in "*%" and {type(a), type(b)} == {Text, Number}):
        context.fail(f"{symbol} does not apply to {a.label} and {b.label}")
    return _on_sequences(context, symbol, a, b)


def ufunc(context: Context, symbol: str, a: Value, b: Value) -> Number | Array:
    x, y = numeric(context, a), numeric(context, b)
    if symbol == "**" and isinstance(x, Array) and isinstance(y, Number):
        return arrays.elementwise(context, partial(scalars.array_power, context), x, y)
    return arrays.elementwise(context, partial(scalars.binary, context, symbol), x, y)


def _on_sequences(context: Context, symbol: str, a: Value, b: Value) -> Value:
    if symbol == "*" and isinstance(a, Number):
        a, b = b, a
    first, items = as_series(context, a), None
    if first and symbol == "*" and isinstance(b, Number) and b.kinds.possible <= scalars.PYTHONS:
        items = first.items * min(scalars.known_int(b, "the number of repeats"), _MAX_LIST_ITEMS + 1)
    elif first and symbol == "+" and (second := as_series(context, b)) and second.kind == first.kind:
        items = first.items + second.items
    if first is None or items is None:
        raise Untranslatable(f"{symbol} on {a.label} and {b.label} is not compiled")
    if len(items) > _MAX_LIST_ITEMS:
        raise Untranslatable(f"a list is built up to {_MAX_LIST_ITEMS:,} items; use an array")
    return like_series(context, first.kind, items)


def in_place(context: Context, symbol: str, left: Value, right: Value) -> Value:
    """An augmented assignment, which changes an array or a list itself."""

    def apply(a: Value, b: Value) -> Value:
        result = _binary(context, symbol, a, b)
        if isinstance(a, Array) and a.containers[:1] != ("tuple",):
            if not (isinstance(result, Array) and len(result.shape) == len(a.shape)):
                raise Untranslatable(f"the result of {symbol}= does not fit the array or list that it changes")
            overwrite(context, a, result)
        elif isinstance(a, Box) and isinstance(result, Box):
            context.store(a, context.open(result))
        elif isinstance(a, Box) or (isinstance(a, Series) and a.kind == "list"):
            raise Untranslatable(f"{symbol}= on this list is not compiled")
        else:
            return result
        return a

    return each_of(context, [left, right], apply)


def _equal(context: Context, a: Value, b: Value) -> Number:
    """`==` where neither is an array, and not both are numbers."""
    if isinstance(a, Text) and isinstance(b, Text):
        if None not in (a.constant, b.constant):
            return context.number(a.constant == b.constant)
        return scalars.flag(context, f"{a.code} == {b.code}")
    if _is_atom(a) and _is_atom(b):
        return fixed(a is b)
    first, second = as_series(context, a), as_series(context, b)
    if not (first and second):
        if (first or second) and any(x is NONE or isinstance(x, Text) for x in (a, b)):
            return FALSE
        raise Untranslatable(f"comparing {a.label} with {b.label} is not compiled")
    if first.kind != second.kind or len(first.items) != len(second.items):
        return FALSE
    matching = [matches(context, *pair) for pair in zip(first.items, second.items, strict=True)]
    return functools.reduce(partial(scalars.binary, context, "&"), matching, TRUE)


def _is_atom(value: Value) -> bool:
    return isinstance(value, Number | Text | Marker) or (isinstance(value, Box) and value.kind == "enum")


def matches(context: Context, left: Value, right: Value) -> Number:
    """Whether two items are equal as containers see it, which is also when they are one NaN object."""

    def compare(a: Value, b: Value) -> Value:
        if isinstance(a, Number) and isinstance(b, Number):
            may_be_nan = not any(x.kinds.possible <= scalars.WHOLE for x in (a, b))
            context.ask_if(may_be_nan, f"{a.real} != {a.real}", f"{b.real} != {b.real}")
        elif is_ndarray(a) or is_ndarray(b):
            raise Untranslatable("an array as an item to compare is not compiled")
        return truth(context, _binary(context, "==", a, b))

    return truth(context, each_of(context, [left, right], compare))


def identical(context: Context, left: Value, right: Value) -> Number:
    """Python's `is`."""

    def compare(a: Value, b: Value) -> Value:
        if NONE in (a, b) or (isinstance(a, Box) and isinstance(b, Box)):
            return fixed(a is b)
        if _is_bool(a) or (isinstance(a, Box) and a.kind == "enum"):
            a, b = b, a
        if isinstance(b, Box) and b.kind == "enum":
            return FALSE
        if not (isinstance(b, Number) and _is_bool(b)):
            raise Untranslatable("`is` is compiled for None, True, False and members of an enum")
        if not isinstance(a, Number) or (is_bool := a.kinds.among(frozenset([BOOL]))) is False:
            return FALSE
        return scalars.flag(context, f"{a.flag} == {b.code}" + ("" if is_bool is True else f" and {is_bool}"))

    return truth(context, each_of(context, [left, right], compare))


def _is_bool(value: Value) -> bool:
    return isinstance(value, Number) and value.kinds.possible == {BOOL}
