"""The `"log"` of a compiled controller."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from reflexarc.drivers.slots import Slots
from reflexarc.reflex_engine.translator.forms import FLOAT, TYPES


class LogEntry(Struct, frozen=True):
    """One logged value, with no `name` if the log is not a dict.

    The slot at `offset` is 0 in a step that does not log it, and otherwise 1 more than its kind. Its numbers follow.
    """

    name: str | None
    shape: tuple[int, ...]
    offset: int


def read_log(entries: Sequence[LogEntry], slots: Slots) -> Any:
    """What one step logged, as plain data, from the slots that start at `Layout.log`. `None` if nothing."""
    logged = {}
    for entry in entries:
        if marker := int(slots[entry.offset]):
            numbers = slots[entry.offset + 1 :][: math.prod(entry.shape)].reshape(entry.shape)
            logged[entry.name] = numbers.astype(TYPES[(marker - 1) & FLOAT]).tolist() if numbers.size else []
    return logged.get(None, logged or None)
