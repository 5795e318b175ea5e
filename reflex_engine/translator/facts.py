"""Facts as compiled code reads them: flat slots, and a tag that stands for their type and shape."""

import numpy as np

from reflexarc.drivers.slots import Slots, text_code

MAX_FACT_SLOTS = 8192
MAX_EXACT_INT = 2**53  # every slot is a float64, which holds whole numbers exactly up to here
UNREADABLE = 1.0  # the tag of a fact that compiled code cannot hold
_MAX_DEPTH = 16


class _UnreadableError(Exception):
    pass


def flatten_fact(value: object) -> tuple[float, Slots]:
    """A fact's tag and slots. Values of one type and shape have one tag."""
    slots: list[float] = []
    try:
        form = _flatten(value, slots, 0)
    except _UnreadableError:
        return UNREADABLE, np.empty(0)
    # Two forms with one hash can be searched for, so the tag holds the length too: reads and writes stay inside.
    tag = (1 + int(text_code(form)) % 2**38) * 2 * MAX_FACT_SLOTS + len(slots)
    return float(tag), np.array(slots, float)


def holds_exactly(array: np.ndarray) -> bool:
    """Whether an array's elements are floats, or whole numbers that a slot holds exactly."""
    if array.dtype.kind in "fb" or not array.size:
        return True
    return bool(int(array.min()) > -MAX_EXACT_INT and int(array.max()) < MAX_EXACT_INT)


def _flatten(value: object, slots: list[float], depth: int) -> str:
    """Append a value's slots, and return its form as text."""
    if depth > _MAX_DEPTH:
        raise _UnreadableError
    match value:
        case np.ndarray() if value.dtype.kind in "fiub" and value.size <= MAX_FACT_SLOTS and holds_exactly(value):
            slots.extend(value.ravel().tolist())
            form = f"{value.dtype.name}{value.shape}"  # the width matters: NumPy rounds and wraps at it
        case np.generic() if value.dtype.kind in "fiub" and value.itemsize <= 8:
            form = _flatten(value.item(), slots, depth)
        case None:
            slots.append(0.0)
            form = "None"
        case bool() | int() | float() if isinstance(value, float) or abs(value) < MAX_EXACT_INT:
            slots.append(float(value))
            form = type(value).__name__
        case str():
            slots.append(text_code(value))
            form = "text"
        case list() | tuple() if len(value) <= MAX_FACT_SLOTS:
            form = "[" + ",".join(_flatten(item, slots, depth + 1) for item in value) + "]"
        case dict() if len(value) <= MAX_FACT_SLOTS and all(isinstance(key, str | int) for key in value):
            items = (f"{key!r}:{_flatten(item, slots, depth + 1)}" for key, item in value.items())
            form = "{" + ",".join(items) + "}"
        case _:
            raise _UnreadableError
    if len(slots) > MAX_FACT_SLOTS:
        raise _UnreadableError
    return form
