"""Branches, blocks and loops. Their parts are callables, which translate them when called."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from reflexarc.reflex_engine.translator.context import Context, Edge, usable
from reflexarc.reflex_engine.translator.errors import DeadEnd, TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.merging import Carrier, merge
from reflexarc.reflex_engine.translator.rendering import If, Jump, Loop
from reflexarc.reflex_engine.translator.values import FALSE, NONE, Box, Choice, Number, Text, Value

Part = Callable[[], Value | None]
_MAX_WIDENINGS = 24


def cases(context: Context, tested: Sequence[tuple[str, Part]], otherwise: Part) -> Value:
    """Run the first part whose test holds."""
    entry, since, target = context.state, len(context.edges), object()
    lines = context.code.lines
    for test, part in [*(case for case in tested if case[0] != FALSE.code), ("", otherwise)]:
        body = lines
        if test:
            lines.append(node := If(test))
            body, lines = node.body, node.orelse
        context.state = dict(entry)
        with context.code.into(body), suppress(DeadEnd):
            context.arrive(target, part() or NONE)
    return merge(context, context.take_edges(target, since))


def branch(context: Context, test: Number, then: Part, otherwise: Part) -> Value:
    if test.fixed:
        return (then if test.constant else otherwise)() or NONE
    if test.constant is not None:  # both branches stay, so that another setting gives the same shape
        if test.constant:
            otherwise = partial(_unless_refused, context, otherwise)
        else:
            then = partial(_unless_refused, context, then)
    return cases(context, [(test.flag, then)], otherwise)


def _unless_refused(context: Context, part: Part) -> Value | None:
    """Translate a part that is not expected to run. If it does not compile, it is left to the interpreter."""
    checkpoint = context.checkpoint()
    try:
        return part()
    except Untranslatable as refusal:
        context.roll_back(checkpoint)
        context.fail(refusal.reason)


def each(context: Context, value: Value, use: Callable[[Value], Value | None]) -> Value:
    """Use a value whose type may vary, once for each type."""
    choice = context.contents(value) if isinstance(value, Box) and value.kind == "list" else value
    if not isinstance(choice, Choice):
        return use(usable(value)) or NONE

    def use_option(option: Value) -> Value:
        if isinstance(option, Text) and not option.options:  # any sense may be text, and few are
            return _unless_refused(context, partial(use, option)) or NONE
        if choice is value:
            return each(context, option, use)
        context.state[value] = option
        return use(value) or NONE

    *tested, last = [
        (f"{choice.selector} == {family}", partial(use_option, option)) for family, option in choice.options.items()
    ]
    return cases(context, tested, last[1])


def each_of(context: Context, values: Sequence[Value], use: Callable[..., Value | None]) -> Value:
    """Like `each`, for every combination of the types of several values."""
    if not values:
        return use() or NONE
    return each(context, values[0], lambda first: each_of(context, values[1:], partial(use, first)))


def block(context: Context, body: Callable[[Jump], Value | None]) -> Value:
    """Run a body that is given the jump which leaves it."""
    node, since = Loop(), len(context.edges)
    context.code.add(node)
    leave = Jump(node, "break")
    with context.code.into(node.body), suppress(DeadEnd):
        context.jump(leave, body(leave) or NONE)
    return merge(context, context.take_edges((node, "break"), since))


def loop(
    context: Context,
    body: Callable[[Jump, Jump], object],
    orelse: Part | None = None,
    *,
    header: str = "while True",
    most_turns: float = math.inf,
    watched: bool = True,
    must_carry_all: bool = False,
) -> None:
    """Translate a body, which is given its `break` and `continue`, until the types at its head are steady.

    A loop with no `orelse` is left only by a jump.
    """
    carrier, since = Carrier(context), len(context.edges)
    entry = Edge(None, context.code.gap(), dict(context.state), NONE)
    checkpoint = context.checkpoint()
    for _ in range(_MAX_WIDENINGS):
        node = Loop(header)
        context.state = dict(carrier.head)
        with context.code.loop(node, most_turns, watched):
            with suppress(DeadEnd):
                body(Jump(node, "break"), Jump(node, "continue"))
                context.arrive((node, "continue"))
            returning = context.take_edges((node, "continue"), since)
            is_steady = sum(carrier.take_in(edge.state) for edge in returning) == 0
            for edge in returning if is_steady else []:
                carrier.assign(edge)
        if is_steady:
            break
        if must_carry_all and carrier.lost:
            raise Untranslatable(carrier.lost.reason)
        context.roll_back(checkpoint)
    else:
        raise TooLarge("the types of a loop's variables keep changing")
    carrier.assign(entry)
    context.check_aliases()
    if orelse:
        context.state = dict(carrier.head)
        with context.code.into(node.orelse), suppress(DeadEnd):
            orelse()
            context.arrive((node, "break"))
    merge(context, context.take_edges((node, "break"), since))
