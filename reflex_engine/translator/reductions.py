"""Reductions and linear algebra."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from reflexarc.reflex_engine.translator import arrays, scalars
from reflexarc.reflex_engine.translator.arrays import row_code
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.conversions import as_array, numeric
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.forms import BOOL, FLOAT, INT, KINDS, NUMPY
from reflexarc.reflex_engine.translator.rendering import Let
from reflexarc.reflex_engine.translator.scalars import BOOLS, LIMIT, WHOLE, binary, combined, number
from reflexarc.reflex_engine.translator.values import NONE, Array, Number, Value

Reduction = Callable[[Context, Array], Number]  # of an array of one axis

MAX_SORTED = 2048
_KIND_OF_A_COUNT = KINDS[type(np.count_nonzero([0]))]  # Python's int until NumPy 2.3


def _call(context: Context, function: str, row: Array, *more: object) -> str:
    context.code.work += row.size
    return f"{function}({', '.join([row_code(row), *map(str, more)])})"


def _require_exact_sum(context: Context, is_whole: bool | str, *rows: Array) -> None:
    """Check that no partial sum of the products of these rows can be too large to hold."""
    if is_whole is not False:
        bound = " * ".join(_call(context, "largest_magnitude", row) for row in rows)
        context.ask_if(is_whole, f"not {rows[0].extents[0]} * {bound} < {LIMIT}")


def _require_items(context: Context, row: Array) -> None:
    context.ask_if(f"{row.length} == 0" if row.length else row.size == 0)


def _sum(context: Context, row: Array) -> Number:
    _require_exact_sum(context, not row.kinds.is_flag and row.kinds.among(WHOLE), row)
    return number(context, combined(context, row.kinds, add=INT), _call(context, "total", row))


def _product(context: Context, row: Array) -> Number:
    kinds, result = combined(context, row.kinds, add=INT), context.code.let("1.0")
    with arrays.positions(context, row) as indices:
        step = binary(context, "*", Number(kinds, result), arrays.element(context, row, indices))
        context.code.add(Let(result, step.code))
    return Number(kinds, result)


def _mean(context: Context, row: Array) -> Number:
    return number(context, NUMPY | FLOAT, f"{_call(context, 'total', row)} / {row.extents[0]}")


def _variance(context: Context, row: Array) -> Number:
    deviations = arrays.mapped(context, partial(binary, context, "-"), row, _mean(context, row))
    return number(context, NUMPY | FLOAT, f"{_dot_code(context, deviations, deviations)} / {row.extents[0]}")


def _extreme(function: str, context: Context, row: Array) -> Number:
    _require_items(context, row)
    return number(context, row.kinds, _call(context, function, row))


def _extreme_ignoring_nan(function: str, context: Context, row: Array) -> Number:
    _require_items(context, row)
    result = context.code.let("math.nan")
    with arrays.positions(context, row) as indices:
        context.code.add(Let(result, f"np.{function}({result}, {arrays.element(context, row, indices).real})"))
    return number(context, row.kinds, result)


def _position_of(function: str, context: Context, row: Array) -> Number:
    return number(context, NUMPY | INT, _call(context, "first_extreme", row, _extreme(function, context, row).real))


def _count_true(context: Context, row: Array) -> Number:
    if not row.kinds.is_flag:
        row = arrays.mapped(context, lambda x: scalars.flag(context, x.flag), row)
    return _sum(context, row)


def _norm(context: Context, row: Array) -> Number:
    return number(context, NUMPY | FLOAT, f"np.sqrt({_dot_code(context, row, row)})")


def sorted_copy(context: Context, row: Array) -> Array:
    if len(row.shape) > 1 or row.size > MAX_SORTED:
        raise Untranslatable(f"sorting is compiled for one axis of up to {MAX_SORTED:,} numbers")
    result = arrays.copied(context, row)
    context.code.work += row.size * row.size.bit_length() * 2
    context.code.add(_call(context, "sort", result))
    return result


def _median(context: Context, row: Array) -> Number:
    _require_items(context, row)
    ordered, count = sorted_copy(context, row), row.extents[0]
    middle = (f"(({count} - 1) // 2)", f"({count} // 2)", f"({count} - 1)")
    low, high, last = (arrays.element(context, ordered, [index]).real for index in middle)
    mean = f"{low} if {count} % 2 == 1 else ({low} + {high}) / 2.0"
    return number(context, NUMPY | FLOAT, f"{last} if {last} != {last} else {mean}")


REDUCTIONS: dict[str, Reduction] = {
    "sum": _sum,
    "prod": _product,
    "mean": _mean,
    "var": _variance,
    "std": lambda context, row: number(context, NUMPY | FLOAT, f"np.sqrt({_variance(context, row).code})"),
    "min": partial(_extreme, "least"),
    "max": partial(_extreme, "greatest"),
    "argmin": partial(_position_of, "least"),
    "argmax": partial(_position_of, "greatest"),
    "any": lambda context, row: scalars.flag(context, f"{_count_true(context, row).code} > 0.0", NUMPY | BOOL),
    "all": lambda context, row: scalars.flag(
        context, f"{_count_true(context, row).code} == {row.extents[0]}", NUMPY | BOOL
    ),
}
REDUCTIONS_THAT_ARE_NOT_METHODS: dict[str, Reduction] = {
    "amin": REDUCTIONS["min"],
    "amax": REDUCTIONS["max"],
    "nanmin": partial(_extreme_ignoring_nan, "fmin"),
    "nanmax": partial(_extreme_ignoring_nan, "fmax"),
    "median": _median,
    "count_nonzero": lambda context, row: number(context, _KIND_OF_A_COUNT, _count_true(context, row).code),
}


def reduce(reduction: Reduction, context: Context, a: Value, axis: Value = NONE) -> Value:
    array = numeric(context, a)
    array = arrays.stacked(context, [array]) if isinstance(array, Number) else array
    if axis is NONE:
        return reduction(context, arrays.flattened(context, array))
    axes, chosen = len(array.shape), scalars.known_int(axis, "an axis")
    if not -axes <= chosen < axes or axes > 2:
        raise Untranslatable(f"axis {chosen} of an array of shape {array.shape} is not compiled")
    if axes == 1:
        return reduction(context, array)
    return _by_row(context, array if chosen % 2 else arrays.transposed(array), partial(reduction, context))


def _by_row(context: Context, matrix: Array, reduction: Callable[[Array], Number]) -> Array:
    result, matrix = arrays.allocate(context, matrix.kinds, matrix.shape[:1]), arrays.pinned(context, matrix)
    with context.code.turns(matrix.shape[0]) as index:
        value = reduction(_row(context, matrix, index))
        arrays.put(context, result, [index], value)
    return replace(result, kinds=combined(context, value.kinds, add=NUMPY))


def _row(context: Context, matrix: Array, index: str | int) -> Array:
    row = arrays.part(context, matrix, [index])
    assert isinstance(row, Array)
    return row


def norm(context: Context, x: Value, *, axis: Value = NONE) -> Value:
    return reduce(_norm, context, x, axis)


def _dot_code(context: Context, first: Array, second: Array) -> str:
    return _call(context, "dot", first, second.offset, second.strides[0])


def matrix_product(context: Context, a: Value, b: Value, /) -> Number | Array:
    left, right = as_array(context, a), as_array(context, b)
    if max(len(left.shape), len(right.shape)) > 2:
        raise Untranslatable("a matrix product is compiled for arrays of one or two axes")
    arrays.require_equal(context, left.extents[-1], right.extents[0])
    kinds = combined(context, left.kinds, right.kinds)
    context.refuse_if(kinds.among(BOOLS), "a matrix product of booleans is not compiled")
    left, right = arrays.pinned(context, left), arrays.pinned(context, arrays.transposed(right))

    def dot(first: Array, second: Array) -> Number:
        _require_exact_sum(context, kinds.among(WHOLE), first, second)
        return number(context, kinds, _dot_code(context, first, second))

    match len(left.shape), len(right.shape):
        case 1, 1:
            return dot(left, right)
        case 2, 1:
            return _by_row(context, left, partial(dot, right))
        case 1, 2:
            return _by_row(context, right, partial(dot, left))
    # Rows whose elements are next to each other are multiplied several at a time.
    left, right = (side if side.strides[1] == 1 else arrays.copied(context, side) for side in (left, right))
    result = arrays.allocate(context, kinds, (left.shape[0], right.shape[0]))
    with arrays.positions(context, result) as (i, j):
        arrays.put(context, result, [i, j], dot(_row(context, left, i), _row(context, right, j)))
    return result


def cross(context: Context, a: Value, b: Value) -> Value:
    vectors = as_array(context, a), as_array(context, b)
    if any(vector.extents != (3,) for vector in vectors):
        raise Untranslatable("np.cross is compiled for two vectors of three numbers")
    u, v = ([arrays.element(context, vector, [axis]) for axis in range(3)] for vector in vectors)
    times = partial(binary, context, "*")
    terms = [binary(context, "-", times(u[i], v[j]), times(u[j], v[i])) for i, j in ((1, 2), (2, 0), (0, 1))]
    return arrays.stacked(context, terms)


def interpolate(context: Context, x: Value, xp: Value, fp: Value) -> Value:
    knots, heights = (arrays.pinned(context, as_array(context, table)) for table in (xp, fp))
    if knots.length or knots.extents != heights.extents or len(knots.shape) > 1 or knots.size < 2:
        raise Untranslatable("np.interp is compiled for two tables of one fixed length")
    code, last = context.code, knots.size - 1

    def at(table: Array, index: str | int) -> str:
        return arrays.element(context, table, [index]).real

    with code.turns(last) as index:  # NumPy's answer for knots out of order depends on how it searches
        context.ask_if(f"not {at(knots, index)} < {at(knots, f'({index} + 1)')}")

    def height(point: Number) -> Number:
        below = code.let("0")
        with code.turns(last - 1) as index:
            code.add(Let(below, f"{below} + ({at(knots, f'({index} + 1)')} <= {point.real})"))
        x0, x1, y0, y1 = (at(table, index) for table in (knots, heights) for index in (below, f"({below} + 1)"))
        between = code.let(f"({y1} - {y0}) / ({x1} - {x0}) * ({point.real} - {x0}) + {y0}")
        result = code.let(f"{y0} if {point.real} <= {x0} else {y1} if {point.real} >= {x1} else {between}")
        context.ask_if(f"{result} != {result} and {point.real} == {point.real}")
        return number(context, NUMPY | FLOAT, result)

    return arrays.elementwise(context, height, numeric(context, x))
