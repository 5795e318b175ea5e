"""Python's statements, and calls of Python functions, which are written out where they are called."""

import ast
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from reflexarc.reflex_engine.translator import containers, control, iteration, operators
from reflexarc.reflex_engine.translator.captured import Function
from reflexarc.reflex_engine.translator.captures import Captures
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.expressions import (
    SYMBOLS,
    assign,
    evaluate,
    get_attribute,
    iterable,
    set_attribute,
    test,
)
from reflexarc.reflex_engine.translator.frames import Frame
from reflexarc.reflex_engine.translator.rendering import Jump
from reflexarc.reflex_engine.translator.sources import FunctionNode, is_generator, local_names, parse
from reflexarc.reflex_engine.translator.values import NONE, Lost, Routine, Series, Value

Return = Callable[[Value], NoReturn]

_MAX_REENTRIES = 2  # one method may run for two objects at once; more is recursion
_NOT_COMPILED = {
    **{ast.Try: "try", ast.TryStar: "try", ast.With: "with", ast.Match: "match", ast.Delete: "del"},
    **{ast.Import: "import", ast.ImportFrom: "import", ast.ClassDef: "class", ast.Global: "global"},
}


@dataclass(frozen=True)
class _Exits:
    """Where `return`, `break` and `continue` go."""

    give_back: Return
    leave: Jump | None = None
    skip: Jump | None = None


class Functions:
    """Makes the values of Python functions. The first one that is called returns through `deliver`."""

    def __init__(self, deliver: Return) -> None:
        self._deliver: Return | None = deliver
        self._running: Counter[FunctionNode] = Counter()

    def from_description(self, captures: Captures, function: Function) -> Value:
        source = function.source
        if source.problem:
            is_root = (source.filename, source.line) == (captures.description.filename, captures.description.line)
            return Lost(source.problem if is_root else f"{source.name}() is not compiled: {source.problem}")
        defaults = {name: partial(captures.value, index) for name, index in function.defaults.items()}
        outside = Frame(captures, function, self._define)
        return Routine(f"{source.name}()", partial(self._call, outside, parse(source.text), defaults))

    def _define(self, frame: Frame, node: FunctionNode) -> Value:
        if getattr(node, "decorator_list", None):
            raise Untranslatable("a decorator inside the function is not compiled")
        signature = node.args
        with_defaults = zip(
            reversed(signature.posonlyargs + signature.args), reversed(signature.defaults), strict=False
        )
        pairs = [*reversed(list(with_defaults)), *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)]
        values = {parameter.arg: evaluate(frame, default) for parameter, default in pairs if default}
        defaults = {name: partial(values.__getitem__, name) for name in values}
        return Routine(f"{getattr(node, 'name', 'lambda')}()", partial(self._call, frame, node, defaults))

    def _call(
        self,
        outside: Frame,
        node: FunctionNode,
        defaults: dict[str, partial[Value]],
        arguments: list[Value],
        keywords: dict[str, Value],
    ) -> Value:
        if self._running[node] > _MAX_REENTRIES or is_generator(node):
            raise Untranslatable("a function that yields, or calls itself, is not compiled")
        parameters = _bind(node, defaults, arguments, keywords)
        deliver, self._deliver = self._deliver, None

        def body(leave: Jump) -> NoReturn:
            give_back: Return = deliver or partial(outside.context.jump, leave)
            with outside.child(local_names(node)) as frame:
                for name, value in parameters.items():
                    frame.bind(name, value)
                if isinstance(node, ast.Lambda):
                    give_back(evaluate(frame, node.body))
                _run(frame, node.body, _Exits(give_back))
                give_back(NONE)

        self._running[node] += 1
        try:
            return control.block(outside.context, body)
        finally:
            self._running[node] -= 1


def _bind(
    node: FunctionNode, defaults: dict[str, partial[Value]], arguments: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    signature = node.args
    positional = [parameter.arg for parameter in signature.posonlyargs + signature.args]
    named = [parameter.arg for parameter in signature.args + signature.kwonlyargs]
    if signature.kwarg:
        raise Untranslatable("a function with ** in its parameters is not compiled")
    bound = dict(zip(positional, arguments, strict=False))
    fits = all(name in named and name not in bound for name in keywords)
    bound |= keywords
    missing = [name for name in positional + named if name not in bound]
    if not (fits and defaults.keys() >= set(missing) and (signature.vararg or len(arguments) <= len(positional))):
        raise Untranslatable(f"the arguments do not fit the parameters of {getattr(node, 'name', 'the lambda')}")
    if signature.vararg:
        bound[signature.vararg.arg] = Series("tuple", tuple(arguments[len(positional) :]))
    return bound | {name: defaults[name]() for name in missing}


def _run(frame: Frame, statements: list[ast.stmt], exits: _Exits) -> None:
    for statement in statements:
        frame.visit(statement)
        _run_one(frame, statement, exits)


def _run_one(frame: Frame, node: ast.stmt, exits: _Exits) -> None:
    context = frame.context
    match node:
        case ast.Return(value):
            exits.give_back(evaluate(frame, value) if value else NONE)
        case ast.Assign(targets, value):
            result = evaluate(frame, value)
            for target in targets:
                assign(frame, target, result)
        case ast.AnnAssign(target, _, ast.expr() as value):
            assign(frame, target, evaluate(frame, value))
        case ast.AugAssign():
            _augment(frame, node)
        case ast.If(condition, body, orelse):
            control.branch(
                context, test(frame, condition), *(partial(_run, frame, part, exits) for part in (body, orelse))
            )
        case ast.For():
            _for(frame, node, exits)
        case ast.While():
            _while(frame, node, exits)
        case ast.Break() if exits.leave:
            context.jump(exits.leave)
        case ast.Continue() if exits.skip:
            context.jump(exits.skip)
        case ast.Raise():
            context.fail("it raises an error")
        case ast.Assert(condition):
            control.branch(context, test(frame, condition), lambda: None, partial(context.fail, "an assertion fails"))
        case ast.FunctionDef(name):
            frame.bind(name, frame.define(frame, node))
        case ast.Global() if frame.parent and not frame.parent.parent:
            pass
        case ast.Pass() | ast.Nonlocal() | ast.AnnAssign() | ast.Expr(ast.Constant()):
            pass
        case ast.Expr(value):
            evaluate(frame, value)
        case _:
            raise Untranslatable(f"`{_NOT_COMPILED.get(type(node), type(node).__name__)}` is not compiled here")


def _augment(frame: Frame, node: ast.AugAssign) -> None:
    context = frame.context

    def updated(old: Value) -> Value:
        return operators.in_place(context, SYMBOLS[type(node.op)], old, evaluate(frame, node.value))

    match node.target:
        case ast.Name(name):
            frame.bind(name, updated(frame.read(name)))
        case ast.Attribute(owner_node, name):
            owner = evaluate(frame, owner_node)
            set_attribute(frame, owner, name, updated(get_attribute(frame, owner, name)))
        case ast.Subscript(owner_node, key_node):
            owner, key = evaluate(frame, owner_node), evaluate(frame, key_node)
            containers.set_item(context, owner, key, updated(containers.get_item(context, owner, key)))


def _for(frame: Frame, node: ast.For, exits: _Exits) -> None:
    def turn(item: Value, leave: Jump, skip: Jump) -> None:
        assign(frame, node.target, item)
        _run(frame, node.body, replace(exits, leave=leave, skip=skip))

    def go_through(sequence: Value) -> None:
        source = iteration.indexed(frame.context, sequence)
        iteration.for_each(frame.context, source, turn, partial(_run, frame, node.orelse, exits))

    control.each(frame.context, iterable(frame, node.iter), go_through)


def _while(frame: Frame, node: ast.While, exits: _Exits) -> None:
    def turn(leave: Jump, skip: Jump) -> None:
        def finish() -> None:
            _run(frame, node.orelse, exits)
            frame.context.jump(leave)

        control.branch(frame.context, test(frame, node.test), lambda: None, finish)
        _run(frame, node.body, replace(exits, leave=leave, skip=skip))

    control.loop(frame.context, turn)
