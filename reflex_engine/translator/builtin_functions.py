"""Python's built-in functions and the `math` module. Each takes the context, then the user's arguments."""

import functools
from collections.abc import Callable
from functools import partial

from reflexarc.reflex_engine.translator import arrays, containers, control, iteration, operators, scalars
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.conversions import as_number
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.forms import FLOAT
from reflexarc.reflex_engine.translator.values import (
    FALSE,
    NONE,
    NOTHING_YET,
    UNBOUND,
    Array,
    Number,
    Record,
    Routine,
    Series,
    Text,
    Value,
    is_ndarray,
)


def _abs(context: Context, x: Value, /) -> Value:
    if isinstance(x, Array) and is_ndarray(x):
        return arrays.elementwise(context, partial(scalars.absolute, context), x)
    return scalars.absolute(context, as_number(context, x))


def _convertible(context: Context, x: Value) -> Number:
    if isinstance(x, Text):
        raise Untranslatable("reading a number from a text is not compiled")
    return as_number(context, x)


def _int(context: Context, x: Value, /) -> Value:
    value = _convertible(context, x)
    return scalars.fold(context, int, value) or scalars.to_int(context, value)


def _float(context: Context, x: Value, /) -> Value:
    if isinstance(x, Text) and x.constant and x.constant.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return context.number(float(x.constant))
    value = _convertible(context, x)
    return scalars.fold(context, float, value) or scalars.number(context, FLOAT, value.real)


def _round(context: Context, number: Value, ndigits: Value = NONE) -> Value:
    x = as_number(context, number)
    context.ask_if(x.kinds.among(scalars.NUMPY_BOOL))
    if ndigits is NONE:
        return scalars.fold(context, round, x) or scalars.to_int(context, x, "np.rint")
    return scalars.round_to_digits(context, x, scalars.known_int(ndigits, "the number of digits"))


def _better(context: Context, symbol: str, best: Value, item: Value) -> Value:
    if best is NOTHING_YET:
        return item
    if not (isinstance(best, Number) and isinstance(item, Number)):
        return _if_better(context, symbol, item, best, lambda: item, lambda: best)
    if folded := scalars.fold(context, min if symbol == "<" else max, best, item):
        return folded
    return scalars.select(context, context.code.let(f"{item.real} {symbol} {best.real}"), item, best)


def _if_better(context: Context, symbol: str, a: Value, b: Value, then: control.Part, otherwise: control.Part) -> Value:
    return control.branch(context, operators.truth(context, operators.binary(context, symbol, a, b)), then, otherwise)


def _extreme(
    symbol: str, context: Context, first: Value, /, *others: Value, key: Value = NONE, default: Value | None = None
) -> Value:
    """`min` or `max`. Of equal items, or with a NaN, the earlier one stays."""
    items = Series("tuple", (first, *others)) if others else first

    def keep_ranked(rank: Routine, best: Value, item: Value) -> Value:
        ranked = Series("tuple", (rank.call([item], {}), item))
        if not isinstance(best, Series):
            return ranked
        return _if_better(context, symbol, ranked.items[0], best.items[0], lambda: ranked, lambda: best)

    def keep(best: Value, item: Value) -> Value:
        choose = partial(keep_ranked, key) if isinstance(key, Routine) else partial(_better, context, symbol)
        return control.each_of(context, [best, item], choose)

    def finish(best: Value) -> Value:
        if best is NOTHING_YET:
            return default or context.fail("the sequence is empty")
        return best.items[1] if key is not NONE and isinstance(best, Series) else best

    if not (key is NONE or isinstance(key, Routine)) or (others and default):
        raise Untranslatable("these arguments of min() or max() are not compiled")
    if others:
        return finish(functools.reduce(keep, others, keep(NOTHING_YET, first)))
    return control.each(context, iteration.accumulate(context, items, NOTHING_YET, keep), finish)


def _sum(context: Context, items: Value, /, start: Value | None = None) -> Value:
    if isinstance(start, Text):
        context.fail("sum() does not take text")
    return iteration.accumulate(context, items, start or context.number(0), partial(operators.binary, context, "+"))


def _any(context: Context, items: Value, /) -> Value:
    return iteration.search(context, items, partial(operators.truth, context))


def _all(context: Context, items: Value, /) -> Value:
    fails = iteration.search(context, items, lambda item: scalars.negated(context, operators.truth(context, item)))
    return scalars.negated(context, fails)


def make_dict(context: Context, source: Value | None = None, /, **named: Value) -> Value:
    if source and not isinstance(context.open(source), Record):
        pairs = [containers.unpack(context, pair, 2) for pair in containers.unpack(context, source)]
        source = record_of(pairs)
    return context.new_box(
        containers.merged_entries(context, *([source] if source else []), Record(dict(named.items())))
    )


def record_of(pairs: list[tuple[Value, ...]]) -> Record:
    record = Record({containers.known_key(key): value for key, value in pairs})
    if UNBOUND in record.items:
        raise Untranslatable("the keys of a dict must be numbers or texts that are known before the function runs")
    return record


def _divmod(context: Context, a: Value, b: Value, /) -> Value:
    return Series("tuple", tuple(operators.binary(context, symbol, a, b) for symbol in ("//", "%")))


def _math(name: str, context: Context, first: Value, /, *others: Value) -> Value:
    return scalars.math_function(context, name, *(as_number(context, x) for x in (first, *others)))


def _distance(context: Context, p: Value, q: Value, /) -> Value:
    first = containers.unpack(context, p)
    pairs = zip(first, containers.unpack(context, q, len(first)), strict=True)
    gaps = [operators.binary(context, "-", _float(context, a), _float(context, b)) for a, b in pairs]
    return _math("hypot", context, context.number(0.0), context.number(0.0), *gaps)


def _is_close(
    context: Context, a: Value, b: Value, *, rel_tol: Value | None = None, abs_tol: Value | None = None
) -> Value:
    given = (a, b, rel_tol or context.number(1e-9), abs_tol or context.number(0.0))
    x, y, relative, absolute = (as_number(context, value).real for value in given)
    context.ask_if(f"not ({relative} >= 0.0 and {absolute} >= 0.0 and np.isfinite({relative} + {x} - {y}))")
    return scalars.flag(context, f"abs({x} - {y}) <= max({relative} * max(abs({x}), abs({y})), {absolute})")


def _collect(kind: str, context: Context, items: Value | None = None, /) -> Value:
    return iteration.collect(context, items or Series("tuple", ()), kind)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "builtins.abs": _abs,
    "builtins.all": _all,
    "builtins.any": _any,
    "builtins.bool": lambda context, x=FALSE, /: operators.truth(context, x),
    "builtins.dict": make_dict,
    "builtins.divmod": _divmod,
    "builtins.enumerate": iteration.make_enumerate,
    "builtins.float": _float,
    "builtins.int": _int,
    "builtins.len": containers.length,
    "builtins.list": partial(_collect, "list"),
    "builtins.max": partial(_extreme, ">"),
    "builtins.min": partial(_extreme, "<"),
    "builtins.pow": lambda context, base, exp: operators.binary(context, "**", base, exp),
    "builtins.range": iteration.make_range,
    "builtins.reversed": iteration.make_reversed,
    "builtins.round": _round,
    "builtins.sum": _sum,
    "builtins.tuple": partial(_collect, "tuple"),
    "builtins.zip": iteration.make_zip,
    "math.dist": _distance,
    "math.isclose": _is_close,
    **{f"math.{name}": partial(_math, name) for name in scalars.MATH_FUNCTIONS},
}
