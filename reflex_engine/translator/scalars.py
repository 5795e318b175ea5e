"""Operators and functions on single numbers, with the results that Python and NumPy give.

Whole numbers are held in floats. Each operation that could leave the range where that is exact checks its
result, and leaves the call to the interpreter if so.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.facts import MAX_EXACT_INT
from reflexarc.reflex_engine.translator.forms import BOOL, FLOAT, INT, NUMPY
from reflexarc.reflex_engine.translator.values import Kinds, Number, Value

BOOLS = frozenset({BOOL, NUMPY | BOOL})
FLOATS = frozenset({FLOAT, NUMPY | FLOAT})
WHOLE = BOOLS | {INT, NUMPY | INT}
PYTHONS = frozenset({BOOL, INT, FLOAT})
NUMPY_BOOL = frozenset({NUMPY | BOOL})
LIMIT = f"{MAX_EXACT_INT}.0"

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"//": operator.floordiv, "%": operator.mod, "**": operator.pow},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne},
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MAX_SHIFT = 52
_BOOL_ARITHMETIC = "this arithmetic on NumPy booleans is not compiled; convert them with .astype(float)"


def combined(context: Context, *kinds: Kinds, add: int = 0, keep: int = NUMPY | FLOAT) -> Kinds:
    """The `|` of some kinds, with bits added or cleared."""
    combinations = itertools.product(*(one.possible for one in kinds))
    possible = frozenset(functools.reduce(operator.or_, chosen, add) & keep for chosen in combinations)
    if len(possible) == 1:
        return Kinds.only(*possible)
    return Kinds(possible, context.code.invariant(f"({' | '.join(one.code for one in kinds)} | {add}) & {keep}"))


def number(context: Context, kinds: Kinds | int, expression: str) -> Number:
    """A number from the code for a float."""
    kinds = Kinds.only(kinds) if isinstance(kinds, int) else kinds
    return Number(kinds, context.code.let(f"({expression}) != 0.0" if kinds.is_flag else expression))


def flag(context: Context, expression: str, kinds: Kinds | int = BOOL) -> Number:
    """A bool from the code for a test."""
    return Number(Kinds.only(kinds) if isinstance(kinds, int) else kinds, context.code.let(expression))


def exact(context: Context, kinds: Kinds | int, expression: str) -> Number:
    """Like `number`, for a result that may be a whole number too large to hold, or minus zero."""
    result = number(context, kinds, expression)
    is_whole = not result.kinds.is_flag and result.kinds.among(WHOLE)
    context.ask_if(is_whole, f"not abs({result.code}) < {LIMIT}")
    return _without_minus_zero(context, result)


def _without_minus_zero(context: Context, x: Number) -> Number:
    is_whole = not x.kinds.is_flag and x.kinds.among(WHOLE)
    if is_whole is False:
        return x
    return number(context, x.kinds, f"{x.code} + 0.0" + ("" if is_whole is True else f" if {is_whole} else {x.code}"))


def as_numpy(context: Context, x: Number) -> Number:
    return Number(combined(context, x.kinds, add=NUMPY), x.code)


def as_python(context: Context, x: Number) -> Number:
    return Number(combined(context, x.kinds, keep=FLOAT), x.code)


def fold(context: Context, function: Callable[..., Any], *operands: Number) -> Number | None:
    """The result, worked out now, if the operands are known. It is a parameter like them."""
    if any(x.constant is None for x in operands):
        return None
    try:
        with np.errstate(all="ignore"):
            result = context.constant(function(*(x.constant for x in operands)))
    except (ArithmeticError, ValueError, TypeError):
        return None
    return result if isinstance(result, Number) else None


def binary(context: Context, symbol: str, a: Number, b: Number) -> Number:
    is_huge = symbol in ("**", "<<") and isinstance(b.constant, int) and b.constant > 1100
    if not is_huge and (folded := fold(context, OPERATORS[symbol], a, b)):
        return folded
    if symbol in _COMPARISONS:
        return flag(context, f"{a.real} {symbol} {b.real}", combined(context, a.kinds, b.kinds, keep=NUMPY))
    both = combined(context, a.kinds, b.kinds)
    if symbol in ("&", "|", "^"):
        return _bitwise(context, symbol, a, b, both)
    if symbol == "/":
        context.ask_if(both.among(PYTHONS), f"{b.real} == 0.0")
        return number(context, combined(context, both, add=FLOAT), f"{a.real} / {b.real}")
    if symbol in ("+", "*") and both.possible == NUMPY_BOOL:
        return flag(context, f"{a.flag} {'|' if symbol == '+' else '&'} {b.flag}", both)
    context.refuse_if(both.among(NUMPY_BOOL), _BOOL_ARITHMETIC)
    kinds = combined(context, both, add=INT)
    match symbol:
        case "//" | "%":
            context.ask_if(f"{b.real} == 0.0")
            context.ask_if(kinds.among(WHOLE), f"max(abs({a.real}), abs({b.real})) >= {LIMIT} / 2")
        case "**":
            return _power(context, a, b, kinds)
        case "<<" | ">>":
            context.refuse_if(kinds.among(FLOATS), "a float cannot be shifted")
            context.ask_if(f"not 0.0 <= {b.real} <= {_MAX_SHIFT}.0")
            return exact(context, kinds, f"np.floor({a.real} {'*' if symbol == '<<' else '/'} 2.0 ** {b.real})")
    return exact(context, kinds, f"{a.real} {symbol} {b.real}")


def _bitwise(context: Context, symbol: str, a: Number, b: Number, kinds: Kinds) -> Number:
    if kinds.is_flag:
        return flag(context, f"{a.code} {symbol} {b.code}", kinds)
    context.refuse_if(kinds.among(FLOATS), f"{symbol} takes whole numbers or booleans")
    context.ask_if(f"not abs({a.real}) + abs({b.real}) < {LIMIT}")
    return number(context, kinds, f"float(int({a.real}) {symbol} int({b.real}))")


def _power(context: Context, a: Number, b: Number, kinds: Kinds) -> Number:
    context.ask_if(kinds.among(WHOLE), f"{b.real} < 0.0")
    result = exact(context, kinds, f"{a.real} ** {b.real}")
    context.ask_if(kinds.among(PYTHONS), f"is_math_error({result.code}, {a.real}, {b.real})")
    return result


def array_power(context: Context, a: Number, b: Number) -> Number:
    """An element of an array to one power for all, where NumPy takes squares and square roots directly."""
    if not a.kinds.possible <= FLOATS:
        context.refuse_if(a.kinds.among(BOOLS), _BOOL_ARITHMETIC)
        return binary(context, "**", a, b)
    x, y = a.code, b.real
    return number(context, a.kinds, f"{x} * {x} if {y} == 2.0 else np.sqrt({x}) if {y} == 0.5 else {x} ** {y}")


def unary(context: Context, symbol: str, x: Number) -> Number:
    functions: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
    if folded := fold(context, functions[symbol], x):
        return folded
    if symbol == "~" and x.kinds.possible == NUMPY_BOOL:
        return flag(context, f"not {x.code}", x.kinds)
    context.refuse_if(x.kinds.among(NUMPY_BOOL), _BOOL_ARITHMETIC)
    kinds = combined(context, x.kinds, add=INT)
    if symbol == "~":
        context.refuse_if(kinds.among(FLOATS), "~ takes a whole number or a boolean")
        return exact(context, kinds, f"-1.0 - {x.real}")
    return _without_minus_zero(context, number(context, kinds, f"{symbol}{x.real}"))


def absolute(context: Context, x: Number) -> Number:
    if x.kinds.possible == NUMPY_BOOL:
        return x
    context.ask_if(x.kinds.among(NUMPY_BOOL))
    return fold(context, abs, x) or number(context, combined(context, x.kinds, add=INT), f"abs({x.real})")


def select(context: Context, test: str, chosen: Number, other: Number) -> Number:
    """One of two numbers, with its own type."""
    possible = chosen.kinds.possible | other.kinds.possible
    if len(possible) == 1:
        kinds = chosen.kinds
    else:
        kinds = Kinds(possible, context.code.let(f"{chosen.kinds.code} if {test} else {other.kinds.code}"))
    codes = (chosen.code, other.code) if kinds.is_flag else (chosen.real, other.real)
    return Number(kinds, context.code.let(f"{codes[0]} if {test} else {codes[1]}"))


def to_int(context: Context, x: Number, rounding: str = "np.trunc") -> Number:
    return exact(context, INT, f"{rounding}({x.real})")


def round_to_digits(context: Context, x: Number, digits: int) -> Number:
    if not (x.kinds.possible <= FLOATS and 0 <= digits <= 15):
        raise Untranslatable("rounding to digits is compiled for a float and 0 to 15 digits")
    scale = context.code.number(10.0**digits)
    scaled = context.code.let(f"{x.code} * {scale}")
    nearest = context.code.let(f"np.rint({scaled})")
    # Python rounds the exact decimal value, which scaling can carry across a tie.
    is_clear = f"abs({scaled}) < 1e9 and abs({scaled} - {nearest}) < 0.499999"
    context.ask_if(x.kinds.among(PYTHONS), f"not ({is_clear})")
    return number(context, x.kinds, f"{nearest} / {scale}")


def known_int(value: Value, what: str) -> int:
    if not (isinstance(value, Number) and isinstance(value.constant, int | np.integer)):
        raise Untranslatable(f"{what} must be a whole number that is known before the function runs")
    return int(value.constant)


def whole(context: Context, value: Value, what: str) -> Number:
    """A value that Python accepts as an index or a count."""
    if not isinstance(value, Number):
        raise Untranslatable(f"{what} must be a whole number, not {value.label}")
    context.refuse_if(value.kinds.among(FLOATS | NUMPY_BOOL), f"{what} must be a whole number")
    return value


_FLOAT_FUNCTIONS = {
    **{name: f"np.{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "fabs")},
    **{name: f"np.{name}({{0}})" for name in ("exp", "expm1", "log", "log2", "log10", "log1p")},
    **{f"a{name}": f"np.arc{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"np.{name}({{0}}, {{1}})" for name in ("hypot", "copysign", "fmod")},
    "atan2": "np.arctan2({0}, {1})",
    "pow": "{0} ** {1}",
    "degrees": f"{{0}} * {180 / math.pi!r}",
    "radians": f"{{0}} * {math.pi / 180!r}",
}
_NEVER_FAIL = ("atan", "atan2", "tanh", "asinh", "fabs", "copysign", "degrees", "radians")
_TESTS = ("isnan", "isinf", "isfinite")
_ROUNDINGS = ("floor", "ceil", "trunc")
MATH_FUNCTIONS = frozenset({*_FLOAT_FUNCTIONS, *_TESTS, *_ROUNDINGS})
_NUMPY_SPELLINGS = {"deg2rad": "radians", "rad2deg": "degrees"} | {
    f"arc{name[1:]}": name for name in _FLOAT_FUNCTIONS if name.startswith("a")
}
NUMPY_FUNCTIONS = (MATH_FUNCTIONS - {"pow", "fmod"}) | {*_NUMPY_SPELLINGS, "rint", "sign"}
_NUMPY_ROUNDS_INTS_TO_INTS = np.floor(np.int64(1)).dtype.kind == "i"  # from NumPy 2.1


def _fill(name: str, template: str, operands: tuple[Number, ...]) -> str:
    if len(operands) != (2 if "{1}" in template else 1):
        raise Untranslatable(f"{name}() is not compiled with {len(operands)} arguments")
    return template.format(*(x.real for x in operands))


def math_function(context: Context, name: str, *operands: Number) -> Number:
    if folded := fold(context, getattr(math, name), *operands):
        return folded
    if name == "log" and len(operands) == 2:
        return binary(context, "/", *(math_function(context, name, x) for x in operands))
    if name == "hypot" and len(operands) > 2:
        return functools.reduce(functools.partial(math_function, context, name), operands)
    code = _fill(name, _FLOAT_FUNCTIONS.get(name, f"np.{name}({{0}})"), operands)
    if name in _TESTS:
        return flag(context, code)
    if name in _ROUNDINGS:
        context.ask_if(name == "trunc" and operands[0].kinds.among(WHOLE - PYTHONS))  # they lack __trunc__
        return exact(context, INT, code)
    result = number(context, FLOAT, code)
    context.ask_if(name not in _NEVER_FAIL, f"is_math_error({result.code}, {operands[0].real}, {operands[-1].real})")
    return result


def numpy_function(context: Context, name: str, *operands: Number) -> Number:
    name = _NUMPY_SPELLINGS.get(name, name)
    code = _fill(name, _FLOAT_FUNCTIONS.get(name, f"np.{name}({{0}})"), operands)
    if name in _TESTS:
        return flag(context, code, NUMPY | BOOL)
    kinds = combined(context, *(x.kinds for x in operands), add=NUMPY)
    context.refuse_if(kinds.among(BOOLS), _BOOL_ARITHMETIC)
    if name == "sign":
        return number(context, kinds, f"{code} + 0.0")
    return number(context, kinds if name in _ROUNDINGS and _NUMPY_ROUNDS_INTS_TO_INTS else NUMPY | FLOAT, code)


def negated(context: Context, test: Number) -> Number:
    """Python's `not`, of a bool."""
    if test.constant is not None:
        return replace(context.number(not test.constant), fixed=test.fixed)
    return flag(context, f"not {test.flag}")


def literal_bool(context: Context, value: bool) -> Number:
    """`True` or `False` as written. Branches may depend on it, which `while True` needs."""
    return replace(context.number(value), fixed=True)
