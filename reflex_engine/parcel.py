"""A user's functions of the view, packed by their caller for the interpreter and the translator."""

from collections.abc import Callable
from inspect import CO_VARARGS
from types import FunctionType
from typing import Any, Literal

import msgspec

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.translator.description import describe, shares_memory
from reflexarc.reflex_engine.translator.reads import Reads, find_reads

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


def pack(layout: Layout, what: str, *functions: tuple[Role, Callable[[Any], Any]]) -> Parcel:
    callables = [function for _, function in functions]
    for function in callables:
        if not callable(function):
            raise UsageError(f"{what} must be a function of the view, such as `lambda view: ...`, not {function!r:.80}")
        if isinstance(function, FunctionType) and not _takes_one(function):  # or it would fail when it is first needed
            raise UsageError(f"{what} must take one argument, the view, as in `lambda view: ...`")
    is_shared = len(callables) > 1 and shares_memory(*callables)
    parts = []
    for role, function in functions:
        description = describe(function)
        encoded, reads = msgspec.msgpack.encode(description), find_reads(description, layout)
        has_memory = shares_memory(function, function)
        parts.append(Part(role, description.filename, description.line, encoded, reads, has_memory, is_shared))
    return Parcel(ship(callables, what), parts)
