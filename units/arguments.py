"""Checks the arguments that the public calls have in common, where the user's line is still at hand."""

import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.reflex_engine.layout import Layout

View = Mapping[str, Any]
Command = Mapping[str, Any]
Condition = Callable[[View], object]
Controller = Callable[[View], Command | None]

MAX_NAME_LENGTH = 200
MAX_PRIORITY = 1_000_000
_COLLECTING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def seconds(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or math.isnan(value) or float(value) < 0:
        raise UsageError(f"{name} is a number of seconds, 0 or more, not {value!r:.80}")
    return float(value)


def optional_seconds(name: str, value: object) -> float | None:
    return None if value is None or value == math.inf else seconds(name, value)


def priority(value: object) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= MAX_PRIORITY:
        raise UsageError(f"a priority is a whole number from 0 to {MAX_PRIORITY:,}, not {value!r:.80}")
    return int(value)


def name(what: str, value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()):
        raise UsageError(
            f"the name of {what} is printable text of 1 to {MAX_NAME_LENGTH} characters, not {value!r:.80}"
        )
    return str(value)


def names(what: str, values: str | Iterable[str]) -> list[str]:
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return [name(what, value) for value in ([values] if is_one else values)]


def check_program(what: str, program: Callable[..., Any], gets_event: bool = False) -> None:
    """Refuse one that would fail for want of an argument, perhaps long after this call."""
    if isinstance(program, FunctionType) and not (program.__code__.co_argcount or program.__code__.co_kwonlyargcount):
        return  # the usual case, which `inspect` is slow to see
    try:
        parameters = inspect.signature(program).parameters.values()
    except ValueError:  # a built-in that does not say
        return
    required = [one.name for one in parameters if one.default is one.empty and one.kind not in _COLLECTING]
    if missing := required[gets_event:]:
        hint = "a function of the view goes in controller(...) or run_controller(...)"
        raise UsageError(
            f"{what} needs {missing[0]!r}, but a program takes no argument other than an event that it answers: "
            + (hint if missing[0] == "view" else "wrap it in a lambda")
        )


def channel_mask(layout: Layout, channels: str | Iterable[str]) -> int:
    mask = 0
    for channel in names("a channel", channels):
        if channel not in layout.channels:
            raise UsageError(unknown_name("channel", channel, layout.channels))
        mask |= layout.channels[channel]
    return mask
