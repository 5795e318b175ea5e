"""A user's functions of the view, packed by their caller for the interpreter and the translator."""

from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_VARARGS
from types import CodeType, FunctionType
from typing import Any, Literal

import msgspec

from reflexarc.drivers.errors import UsageError, with_place
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.translator.description import describe, shares_memory
from reflexarc.reflex_engine.translator.reads import Reads, find_reads
from reflexarc.reflex_engine.translator.sources import lacks_return

Role = Literal["condition", "controller"]


class Part(msgspec.Struct):
    role: Role
    filename: str
    line: int
    description: bytes
    reads: Reads
    has_memory: bool
    shares_memory: bool


class Parcel(msgspec.Struct):
    """A condition, or a controller with its `until`. They are pickled together, so that they share what they share."""

    pickled: bytes
    parts: list[Part]


def _takes_one(function: FunctionType) -> bool:
    code = function.__code__
    required = code.co_argcount - len(function.__defaults__ or ())
    return required <= 1 and bool(code.co_argcount or code.co_flags & CO_VARARGS)


def _check(what: str, role: Role, function: object) -> None:
    """Refuse what would fail only when it is first needed, or would give the same answer whatever the view."""
    if not callable(function):
        raise UsageError(f"{what} must be a function of the view, such as `lambda view: ...`, not {function!r:.80}")
    if isinstance(function, FunctionType) and not _takes_one(function):
        raise UsageError(f"{what} must take one argument, the view, as in `lambda view: ...`")
    if not isinstance(code := getattr(function, "__code__", None), CodeType):
        return
    if code.co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR):
        raise UsageError(f"{what} is called anew with each view, so it cannot be async or a generator")
    if role == "condition" and code.co_name != "<lambda>" and lacks_return(code, code.co_filename):
        raise UsageError(
            with_place(f"{what} has no `return`, so it could never hold", code.co_filename, code.co_firstlineno)
        )


def pack_condition(layout: Layout, what: str, condition: Callable[[Any], Any]) -> Parcel:
    """For one that belongs to no execution."""
    parcel = pack(layout, what, ("condition", condition))
    if parcel.parts[0].reads.needs_execution:
        raise UsageError(
            f'{what} reads view["elapsed"], which only an execution has: use view["time"], view["unchanged"] or the '
            '"seconds" in view["units"]'
        )
    return parcel


def pack(layout: Layout, what: str, *functions: tuple[Role, Callable[[Any], Any]]) -> Parcel:
    for place, (role, function) in enumerate(functions):
        _check(f"the until of {what}" if place else what, role, function)
    callables = [function for _, function in functions]
    is_shared = len(callables) > 1 and shares_memory(*callables)
    parts = []
    for role, function in functions:
        description = describe(function)
        encoded, reads = msgspec.msgpack.encode(description), find_reads(description, layout)
        has_memory = shares_memory(function, function)
        parts.append(Part(role, description.filename, description.line, encoded, reads, has_memory, is_shared))
    return Parcel(ship(callables, what), parts)
