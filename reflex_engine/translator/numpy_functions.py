"""NumPy's functions. Each takes the context, then the user's arguments under NumPy's own names for them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from reflexarc.reflex_engine.translator import arrays, containers, indexing, operators, reductions, scalars
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.conversions import as_array, as_number, new_array, numeric
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.forms import BOOL, FLOAT, INT, NUMPY
from reflexarc.reflex_engine.translator.indexing import Slice
from reflexarc.reflex_engine.translator.scalars import combined, known_int, number
from reflexarc.reflex_engine.translator.values import (
    NONE,
    Array,
    Kinds,
    Number,
    Routine,
    Series,
    Value,
    is_ndarray,
    packed_strides,
)

_DTYPES = {
    **dict.fromkeys(["builtins.float", "numpy.float64"], FLOAT),
    **dict.fromkeys(["builtins.int", "numpy.int64"], INT),
    **dict.fromkeys(["builtins.bool", "numpy.bool"], BOOL),
}
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "mod": "%"},
    **{"remainder": "%", "power": "**", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
_LOGICAL = {"logical_and": "{} & {}", "logical_or": "{} | {}", "logical_xor": "{} ^ {}"}


def _apply(context: Context, operation: Callable[..., Number], *values: Value) -> Number | Array:
    return arrays.elementwise(context, operation, *(numeric(context, value) for value in values))


def _dtype(dtype: Value) -> int:
    if not (isinstance(dtype, Routine) and dtype.library_name in _DTYPES):
        raise Untranslatable("the dtypes that are compiled are float, int and bool")
    return _DTYPES[dtype.library_name]


def _cast(context: Context, kind: int, x: Number) -> Number:
    converted = scalars.to_int(context, x) if kind == INT else x
    return number(context, NUMPY | kind, converted.real)


def as_type(context: Context, a: Value, dtype: Value) -> Value:
    return _apply(context, partial(_cast, context, _dtype(dtype)), a)


def _array(context: Context, object: Value, dtype: Value = NONE) -> Value:
    array = new_array(context, object)
    return array if dtype is NONE else as_type(context, array, dtype)


def _as_array(context: Context, a: Value, dtype: Value = NONE) -> Value:
    if not (isinstance(a, Array) and is_ndarray(a)):
        return _array(context, a, dtype)
    is_kept = dtype is NONE or a.kinds.among(frozenset([NUMPY | _dtype(dtype)]))
    if is_kept is True:
        return a
    context.ask_if(is_kept)  # NumPy would hand back the array itself
    return as_type(context, a, dtype)


def _lengths(context: Context, shape: Value) -> tuple[int, ...]:
    lengths = [shape] if isinstance(shape, Number) else containers.unpack(context, shape)
    return tuple(known_int(length, "the shape of an array") for length in lengths)


def _filled(context: Context, value: Number, dtype: Value, shape: tuple[int, ...], length: str | None = None) -> Array:
    value = scalars.as_numpy(context, value) if dtype is NONE else _cast(context, _dtype(dtype), value)
    array = arrays.allocate(context, value.kinds, shape, length)
    arrays.copy_into(context, array, value)
    return array


def _full(context: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Array:
    return _filled(context, as_number(context, fill_value), dtype, _lengths(context, shape))


def _uniform(level: float, context: Context, shape: Value, dtype: Value = NONE) -> Array:
    return _full(context, shape, context.number(level), dtype)


def _uniform_like(level: float, context: Context, a: Value, dtype: Value = NONE) -> Array:
    model = as_array(context, a)
    value = number(context, model.kinds, context.code.number(level))
    return _filled(context, value, dtype, model.shape, model.length)


def _from_indices(context: Context, shape: tuple[int, ...], element: Callable[..., Number]) -> Array:
    result = arrays.allocate(context, Kinds.only(NUMPY), shape)
    with arrays.positions(context, result) as indices:
        value = element(*indices)
        arrays.put(context, result, indices, value)
    return replace(result, kinds=value.kinds)


def _eye(context: Context, size: Value, /) -> Array:
    shape = (known_int(size, "the size of a matrix"),) * 2
    return _from_indices(context, shape, lambda i, j: number(context, NUMPY | FLOAT, f"({i} == {j}) * 1.0"))


def _fixed_row(context: Context, value: Value, name: str) -> Array:
    row = as_array(context, value)
    if len(row.shape) > 1 or row.length:
        raise Untranslatable(f"np.{name} is compiled for arrays of one axis and a fixed length")
    return row


def _diag(context: Context, v: Value) -> Array:
    row = _fixed_row(context, v, "diag")

    def element(i: str, j: str) -> Number:
        return number(context, row.kinds, f"{arrays.element(context, row, [i]).real} if {i} == {j} else 0.0")

    return _from_indices(context, row.shape * 2, element)


def _arange(context: Context, first: Value, /, *others: Value) -> Array:
    bounds = [known_int(bound, "a bound of np.arange") for bound in (first, *others)]
    if len(bounds) > 3 or bounds[2:] == [0]:
        raise Untranslatable("np.arange takes a start, a stop and a step that is not zero")
    steps = range(*bounds)
    start, step = context.code.number(steps.start), context.code.number(steps.step)
    return _from_indices(
        context, (len(steps),), lambda i: scalars.exact(context, NUMPY | INT, f"{start} + {i} * {step}")
    )


def _linspace(
    context: Context, start: Value, stop: Value, num: Value | None = None, endpoint: Value | None = None
) -> Array:
    count = known_int(num, "the length of np.linspace") if num else 50
    closed = known_int(endpoint, "endpoint") if endpoint else True
    low, high = as_number(context, start).real, as_number(context, stop).real
    if count < 2:
        raise Untranslatable("np.linspace is compiled for two points or more")
    step = context.code.let(f"({high} - {low}) / {count - closed}")
    last = count - 1 if closed else -1
    return _from_indices(
        context,
        (count,),
        lambda i: number(context, NUMPY | FLOAT, f"{high} if {i} == {last} else {i} * {step} + {low}"),
    )


def _bound(function: str, context: Context, a: Number, b: Number) -> Number:
    return number(context, combined(context, a.kinds, b.kinds), f"{function}({a.real}, {b.real})")


def _bounded(function: str, context: Context, a: Value, b: Value, /) -> Value:
    return _apply(context, partial(_bound, function, context), a, b)


def clip(context: Context, a: Value, a_min: Value, a_max: Value) -> Value:
    sides = [(name, limit) for name, limit in (("maximum", a_min), ("minimum", a_max)) if limit is not NONE]

    def limit_one(x: Number, *limits: Number) -> Number:
        for (function, _), limit in zip(sides, limits, strict=True):
            x = _bound(function, context, x, limit)
        return x

    return _apply(context, limit_one, a, *(limit for _, limit in sides))


def _where(context: Context, condition: Value, x: Value, y: Value, /) -> Value:
    def choose(test: Number, a: Number, b: Number) -> Number:
        return number(context, combined(context, a.kinds, b.kinds), f"{a.real} if {test.flag} else {b.real}")

    return _apply(context, choose, condition, x, y)


def _logical(template: str, context: Context, a: Value, b: Value, /) -> Value:
    return _apply(context, lambda x, y: scalars.flag(context, template.format(x.flag, y.flag), NUMPY | BOOL), a, b)


def _operator(symbol: str, context: Context, a: Value, b: Value, /) -> Value:
    return _apply(context, partial(scalars.binary, context, symbol), a, b)


def _function(name: str, context: Context, first: Value, /, *others: Value) -> Value:
    return _apply(context, partial(scalars.numpy_function, context, name), first, *others)


def _square(context: Context, x: Number) -> Number:
    context.refuse_if(x.kinds.among(scalars.BOOLS), "np.square of booleans is not compiled")
    return scalars.binary(context, "*", x, x)


def round_all(context: Context, a: Value, decimals: Value | None = None) -> Value:
    digits = known_int(decimals, "the number of decimals") if decimals else 0
    return _apply(context, lambda x: scalars.round_to_digits(context, x, digits), a)


def _is_close(context: Context, a: Value, b: Value, rtol: Value | None = None, atol: Value | None = None) -> Value:
    def close(x: Number, y: Number, relative: Number, absolute: Number) -> Number:
        is_near = f"abs({x.real} - {y.real}) <= {absolute.real} + {relative.real} * abs({y.real})"
        return scalars.flag(context, f"({is_near}) & np.isfinite({y.real}) | ({x.real} == {y.real})", NUMPY | BOOL)

    return _apply(context, close, a, b, rtol or context.number(1e-5), atol or context.number(1e-8))


def _all_close(context: Context, a: Value, b: Value, rtol: Value | None = None, atol: Value | None = None) -> Value:
    close = _is_close(context, a, b, rtol, atol)
    return operators.truth(context, reductions.reduce(reductions.REDUCTIONS["all"], context, close))


def _nan_to_num(
    context: Context, x: Value, *, nan: Value | None = None, posinf: Value | None = None, neginf: Value | None = None
) -> Value:
    largest = math.nextafter(math.inf, 0)
    stand_ins = ((nan, 0.0), (posinf, largest), (neginf, -largest))
    for_nan, high, low = (as_number(context, given or context.number(usual)).real for given, usual in stand_ins)

    def finite(one: Number) -> Number:
        v = one.real
        return number(
            context,
            one.kinds,
            f"{v} if np.isfinite({v}) else {for_nan} if {v} != {v} else {high} if {v} > 0.0 else {low}",
        )

    return _apply(context, finite, x)


def _between(context: Context, start: int | None, stop: int | None, step: int | None = None) -> Slice:
    return Slice(context.constant(start), context.constant(stop), context.constant(step))


def _concatenate(context: Context, parts: Value, /, *, allow_numbers: bool = False) -> Array:
    given = [numeric(context, part) for part in containers.unpack(context, parts)]
    pieces = [
        arrays.stacked(context, [p]) if allow_numbers and isinstance(p, Number) else as_array(context, p) for p in given
    ]
    if len({p.shape[1:] for p in pieces}) != 1 or (allow_numbers and len(pieces[0].shape) > 1):
        raise Untranslatable("arrays are joined along their first axis, and must match in the others")
    kinds = Kinds.only(NUMPY)
    for piece in pieces:
        kinds = combined(context, kinds, piece.kinds)
    result = arrays.allocate(context, kinds, (sum(piece.shape[0] for piece in pieces), *pieces[0].shape[1:]))
    filled = "0"
    for piece in pieces:
        place = replace(result, offset=arrays.address(result, [filled]), shape=piece.shape, length=piece.length)
        arrays.copy_into(context, place, piece)
        filled = context.code.let(f"{filled} + {piece.extents[0]}")
    return replace(result, length=filled if any(piece.length for piece in pieces) else None)


def _append(context: Context, arr: Value, values: Value) -> Array:
    return _concatenate(context, Series("tuple", (arr, values)), allow_numbers=True)


def _roll(context: Context, a: Value, shift: Value) -> Array:
    row = _fixed_row(context, a, "roll")
    by = context.code.word(-known_int(shift, "the shift of np.roll") % max(row.size, 1))
    return _from_indices(context, row.shape, lambda i: arrays.element(context, row, [f"(({i} + {by}) % {row.size})"]))


def _diff(context: Context, a: Value) -> Value:
    row = as_array(context, a)
    if len(row.shape) > 1:
        raise Untranslatable("np.diff is compiled for one axis")
    later, earlier = (indexing.get_item(context, row, _between(context, *ends)) for ends in ((1, None), (None, -1)))
    return _operator("-", context, later, earlier)


def _outer(context: Context, a: Value, b: Value) -> Value:
    column = indexing.get_item(
        context, _fixed_row(context, a, "outer"), Series("tuple", (_between(context, None, None), NONE))
    )
    return _operator("*", context, column, _fixed_row(context, b, "outer"))


def dot(context: Context, a: Value, b: Value) -> Value:
    x, y = numeric(context, a), numeric(context, b)
    if isinstance(x, Number) or isinstance(y, Number):
        raise Untranslatable("np.dot with a single number is not compiled; use *")
    return reductions.matrix_product(context, x, y)


def reshape(context: Context, a: Value, shape: Value, /, *more: Value) -> Array:
    array, lengths = as_array(context, a), _lengths(context, Series("tuple", (shape, *more)) if more else shape)
    given = math.prod(length for length in lengths if length != -1)
    lengths = tuple(
        array.size // given if length == -1 and given and lengths.count(-1) == 1 else length for length in lengths
    )
    if array.length or math.prod(lengths) != array.size or not 0 < len(lengths) <= arrays.MAX_AXES or min(lengths) < 0:
        raise Untranslatable(f"an array of shape {array.shape} cannot be given this shape in compiled code")
    if array.strides != packed_strides(array.shape):
        array = _unchangeable_copy(context, array)
    return replace(array, shape=lengths, strides=packed_strides(lengths))


def _unchangeable_copy(context: Context, array: Array) -> Array:
    """A packed copy, where NumPy might give a view: then neither may be changed in place."""
    copy = arrays.copied(context, array)
    context.note_copy(array.buffers, copy.buffers, shared=True)
    return copy


_ONE_OPERAND: dict[str, Callable[[Context, Number], Number]] = {
    **dict.fromkeys(["abs", "absolute"], scalars.absolute),
    "square": _square,
    "negative": lambda context, x: scalars.unary(context, "-", x),
    "logical_not": lambda context, x: scalars.flag(context, f"not {x.flag}", NUMPY | BOOL),
    "float64": lambda context, x: _cast(context, FLOAT, x),
    "int64": lambda context, x: _cast(context, INT, x),
    "bool": lambda context, x: _cast(context, BOOL, x),
}


def _one_operand(operation: Callable[[Context, Number], Number], context: Context, x: Value, /) -> Value:
    return _apply(context, partial(operation, context), x)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "allclose": _all_close,
    "append": _append,
    "arange": _arange,
    "array": _array,
    "asarray": _as_array,
    "clip": clip,
    "copy": lambda context, a: new_array(context, a),
    "cross": reductions.cross,
    "diag": _diag,
    "diff": _diff,
    "dot": dot,
    "eye": _eye,
    "full": _full,
    "hstack": lambda context, tup: _concatenate(context, tup, allow_numbers=True),
    "identity": _eye,
    "interp": reductions.interpolate,
    "isclose": _is_close,
    "linalg.norm": reductions.norm,
    "linspace": _linspace,
    "matmul": reductions.matrix_product,
    "nan_to_num": _nan_to_num,
    "ones": partial(_uniform, 1.0),
    "ones_like": partial(_uniform_like, 1.0),
    "outer": _outer,
    "reshape": lambda context, a, shape, /: reshape(context, a, shape),
    "roll": _roll,
    "sort": lambda context, a: reductions.sorted_copy(context, as_array(context, a)),
    "transpose": lambda context, a: arrays.transposed(as_array(context, a)),
    "where": _where,
    "zeros": partial(_uniform, 0.0),
    "zeros_like": partial(_uniform_like, 0.0),
    **dict.fromkeys(["concat", "concatenate"], lambda context, parts, /: _concatenate(context, parts)),
    **dict.fromkeys(["around", "round"], round_all),
    **{name: partial(_bounded, name) for name in ("minimum", "maximum")},
    **{name: partial(_bounded, f"np.{name}") for name in ("fmin", "fmax")},
    **{name: partial(_logical, template) for name, template in _LOGICAL.items()},
    **{name: partial(_operator, symbol) for name, symbol in _OPERATORS.items()},
    **{name: partial(_function, name) for name in scalars.NUMPY_FUNCTIONS},
    **{name: partial(_one_operand, operation) for name, operation in _ONE_OPERAND.items()},
    **{
        name: partial(reductions.reduce, reduction)
        for name, reduction in (reductions.REDUCTIONS | reductions.REDUCTIONS_THAT_ARE_NOT_METHODS).items()
    },
}
FUNCTIONS = {f"numpy.{name}": function for name, function in _FUNCTIONS.items()}
