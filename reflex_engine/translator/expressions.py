"""Python's expressions, and the targets of assignments."""

import ast
import math
from collections.abc import Callable, Sequence
from functools import partial

from reflexarc.reflex_engine.translator import containers, control, iteration, library, operators, scalars
from reflexarc.reflex_engine.translator.builtin_functions import record_of
from reflexarc.reflex_engine.translator.captures import call
from reflexarc.reflex_engine.translator.context import usable
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.frames import Frame
from reflexarc.reflex_engine.translator.indexing import Slice
from reflexarc.reflex_engine.translator.values import (
    NONE,
    Choice,
    Indexed,
    Number,
    Routine,
    Series,
    Stream,
    Text,
    Value,
    options,
)

SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"},
    **{ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"},
}
_ONE_SHOT = "a generator or an iterator is compiled only where a loop or a function such as sum() takes it at once"


def evaluate(frame: Frame, node: ast.expr) -> Value:
    return _lasting(iterable(frame, node))


def _lasting(value: Value) -> Value:
    if any(isinstance(one, Stream) or (isinstance(one, Indexed) and one.one_shot) for one in options(value)):
        raise Untranslatable(_ONE_SHOT)
    return value


def iterable(frame: Frame, node: ast.expr) -> Value:
    """Like `evaluate`, where the value is used up at once and so may be an iterator."""
    line = frame.context.line
    frame.visit(node)
    value = usable(_evaluate(frame, node))
    frame.context.line = line
    return value


def test(frame: Frame, node: ast.expr) -> Number:
    """The truth of an expression. That of `a and b` needs no value that may be of either one's type."""
    if isinstance(node, ast.BoolOp):
        return operators.truth(frame.context, _short_circuit(frame, node, node.values, test))
    return operators.truth(frame.context, evaluate(frame, node))


def _evaluate(frame: Frame, node: ast.expr) -> Value:
    context = frame.context
    match node:
        case ast.Constant(bool() as value):
            return scalars.literal_bool(context, value)
        case ast.Constant(value):
            return context.constant(value)
        case ast.Name(name):
            return frame.read(name)
        case ast.Attribute(owner, name):
            return get_attribute(frame, evaluate(frame, owner), name)
        case ast.Subscript(owner, key):
            return containers.get_item(context, evaluate(frame, owner), evaluate(frame, key))
        case ast.Slice(lower, upper, step):
            return Slice(*(evaluate(frame, bound) if bound else NONE for bound in (lower, upper, step)))
        case ast.BinOp(left, operator, right):
            return operators.binary(context, SYMBOLS[type(operator)], evaluate(frame, left), evaluate(frame, right))
        case ast.UnaryOp(ast.Not(), operand):
            return scalars.negated(context, test(frame, operand))
        case ast.UnaryOp(sign, operand):
            return operators.unary(context, SYMBOLS[type(sign)], evaluate(frame, operand))
        case ast.BoolOp():
            return _short_circuit(frame, node, node.values, evaluate)
        case ast.Compare():
            return _compare(frame, evaluate(frame, node.left), list(zip(node.ops, node.comparators, strict=True)))
        case ast.IfExp(condition, body, orelse):
            return control.branch(
                context, test(frame, condition), partial(evaluate, frame, body), partial(evaluate, frame, orelse)
            )
        case ast.Call():
            return _call(frame, node)
        case ast.NamedExpr(target, assigned):
            assign(frame, target, result := evaluate(frame, assigned))
            return result
        case ast.Lambda():
            return frame.define(frame, node)
    return _display(frame, node)


def _display(frame: Frame, node: ast.expr) -> Value:
    context = frame.context
    match node:
        case ast.Tuple(items) | ast.Set(items):
            return Series("tuple" if isinstance(node, ast.Tuple) else "set", tuple(_items(frame, items, evaluate)))
        case ast.List(items):
            return context.new_list(_items(frame, items, evaluate))
        case ast.Dict(keys, values):
            parts = [
                record_of([(evaluate(frame, key), evaluate(frame, value))])
                if key
                else context.open(evaluate(frame, value))
                for key, value in zip(keys, values, strict=True)
            ]
            return context.new_box(containers.merged_entries(context, *parts))
        case ast.GeneratorExp(item, clauses):
            return _generator(frame, item, clauses)
        case ast.ListComp(item, clauses):
            return iteration.collect(context, _generator(frame, item, clauses), "list")
        case ast.DictComp(key, value, clauses):
            pairs = containers.unpack(
                context, _generator(frame, ast.copy_location(ast.Tuple([key, value]), node), clauses)
            )
            return context.new_box(record_of([containers.unpack(context, pair) for pair in pairs]))
        case ast.JoinedStr(pieces):
            return context.constant("".join(_formatted(frame, piece) for piece in pieces))
    raise Untranslatable(f"this kind of expression ({type(node).__name__}) is not compiled")


def _formatted(frame: Frame, piece: ast.expr) -> str:
    if isinstance(piece, ast.FormattedValue) and piece.conversion == -1 and not piece.format_spec:
        piece = piece.value
    value = None if isinstance(piece, ast.FormattedValue) else evaluate(frame, piece)
    if not (isinstance(value, Number | Text) and value.constant is not None):
        raise Untranslatable("an f-string is compiled only if its parts are known before the function runs")
    return f"{value.constant}"


def _items(frame: Frame, nodes: Sequence[ast.expr], evaluate_one: Callable[[Frame, ast.expr], Value]) -> list[Value]:
    items: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += containers.unpack(frame.context, iterable(frame, node.value))
        else:
            items.append(evaluate_one(frame, node))
    return items


def get_attribute(frame: Frame, owner: Value, name: str) -> Value:
    return control.each(frame.context, owner, lambda one: library.attribute(frame.context, one, name))


def _call(frame: Frame, node: ast.Call) -> Value:
    def call_with_arguments(callee: Value) -> Value:
        arguments = _items(frame, node.args, iterable)
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise Untranslatable("** in a call is not compiled")
            keywords[keyword.arg] = evaluate(frame, keyword.value)
        if not (isinstance(callee, Routine) and callee.is_library):
            arguments = [_lasting(argument) for argument in arguments]
        return call(frame.context, callee, arguments, keywords)

    return control.each(frame.context, evaluate(frame, node.func), call_with_arguments)


def _short_circuit(
    frame: Frame, node: ast.BoolOp, operands: list[ast.expr], value_of: Callable[[Frame, ast.expr], Value]
) -> Value:
    first = value_of(frame, operands[0])
    if len(operands) == 1:
        return first
    holds, rest = operators.truth(frame.context, first), partial(_short_circuit, frame, node, operands[1:], value_of)
    if isinstance(node.op, ast.And):
        return control.branch(frame.context, holds, rest, lambda: first)
    return control.branch(frame.context, holds, partial(_without_none, first), rest)


def _without_none(value: Value) -> Value:
    if not isinstance(value, Choice):
        return value
    kept = {family: option for family, option in value.options.items() if option is not NONE}
    return Choice(value.selector, kept) if len(kept) > 1 else next(iter(kept.values()))


def _compare(frame: Frame, left: Value, links: list[tuple[ast.cmpop, ast.expr]]) -> Value:
    context, (operator, operand) = frame.context, links[0]
    right = evaluate(frame, operand)
    result: Value
    if type(operator) in SYMBOLS:
        result = operators.binary(context, SYMBOLS[type(operator)], left, right)
    else:
        is_identity = isinstance(operator, ast.Is | ast.IsNot)
        holds = operators.identical(context, left, right) if is_identity else containers.contains(context, right, left)
        result = scalars.negated(context, holds) if isinstance(operator, ast.IsNot | ast.NotIn) else holds
    if len(links) == 1:
        return result
    return control.branch(
        context, operators.truth(context, result), partial(_compare, frame, right, links[1:]), lambda: result
    )


def _generator(frame: Frame, item: ast.expr, clauses: list[ast.comprehension]) -> Stream:
    context = frame.context
    first = iteration.indexed(context, iterable(frame, clauses[0].iter))

    def run_clause(outer: Frame, number: int, consume: Callable[[Value], object], write_out: bool) -> None:
        clause = clauses[number]
        source = iteration.indexed(context, iterable(outer, clause.iter)) if number else first
        names = frozenset(name.id for name in ast.walk(clause.target) if isinstance(name, ast.Name))

        def go_on(inner: Frame, conditions: list[ast.expr]) -> None:
            if conditions:
                control.branch(context, test(inner, conditions[0]), partial(go_on, inner, conditions[1:]), lambda: None)
            elif number + 1 < len(clauses):
                run_clause(inner, number + 1, consume, write_out)
            else:
                consume(evaluate(inner, item))

        def turn(value: Value, *_: object) -> None:
            with outer.child(names) as inner:
                assign(inner, clause.target, value)
                go_on(inner, clause.ifs)

        iteration.for_each(context, iteration.written_out(source, write_out), turn)

    is_single = len(clauses) == 1
    is_exact = is_single and not clauses[0].ifs and isinstance(first.count, int)
    return Stream(partial(run_clause, frame, 0), first.most if is_single else math.inf, is_exact)


def assign(frame: Frame, target: ast.expr, value: Value) -> None:
    context = frame.context
    match target:
        case ast.Name(name):
            frame.bind(name, value)
        case ast.Tuple(targets) | ast.List(targets) if not any(isinstance(one, ast.Starred) for one in targets):
            items = control.each(
                context, value, lambda one: Series("tuple", containers.unpack(context, one, len(targets)))
            )
            for one, item in zip(targets, containers.unpack(context, items), strict=True):
                assign(frame, one, item)
        case ast.Subscript(owner, key):
            containers.set_item(context, evaluate(frame, owner), evaluate(frame, key), value)
        case ast.Attribute(owner, name):
            set_attribute(frame, evaluate(frame, owner), name, value)
        case _:
            raise Untranslatable("* in the target of an assignment is not compiled")


def set_attribute(frame: Frame, owner: Value, name: str, value: Value) -> None:
    control.each(frame.context, owner, lambda one: library.set_attribute(frame.context, one, name, value))
