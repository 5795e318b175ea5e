"""Checks the arguments that the public calls have in common, where the user's line is still at hand."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.reflex_engine.layout import Layout

View = Mapping[str, Any]
Command = Mapping[str, Any]
Condition = Callable[[View], object]
Controller = Callable[[View], Command | None]
Report = dict[str, Any]

MAX_NAME_LENGTH = 200
MAX_PRIORITY = 1_000_000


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


def channel_mask(layout: Layout, channels: str | Iterable[str]) -> int:
    mask = 0
    for channel in names("a channel", channels):
        if channel not in layout.channels:
            raise UsageError(unknown_name("channel", channel, layout.channels))
        mask |= layout.channels[channel]
    return mask
