"""The types of numbers, and of the values that a function keeps from one step to the next."""

import math
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

# The kind of a number is made of bits, so that the kind of a sum is the `|` of its operands' kinds.
BOOL, INT, FLOAT, NUMPY = 0, 1, 3, 4
TYPES: dict[int, Any] = {
    BOOL: bool,
    INT: int,
    FLOAT: float,
    NUMPY | BOOL: np.bool_,
    NUMPY | INT: np.int64,
    NUMPY | FLOAT: np.float64,
}
KINDS: dict[type, int] = {python_type: kind for kind, python_type in TYPES.items()}

Key = str | int | None
Step = tuple[
    Literal["variable", "default", "attribute", "getter", "item", "entry", "function", "argument", "keyword"], Key
]
Path = tuple[Step, ...]  # how to get from the callable to something that it captures


class Form(Struct, frozen=True, omit_defaults=True):
    """One type of value. A number or an array has the kind that it has now in a slot after its numbers."""

    type: Literal["absent", "none", "number", "text", "enum", "array", "tuple", "list", "dict"]
    kinds: tuple[int, ...] = ()
    texts: tuple[str, ...] = ()  # that a text may be
    shape: tuple[int, ...] = ()
    writable: bool = True
    keys: tuple[Key, ...] = ()
    items: "tuple[tuple[Form, ...], ...]" = ()
    member: Path = ()  # of an enum

    @property
    def family(self) -> tuple[object, ...]:
        """Forms of one family can be joined into one."""
        return self.type, self.shape, len(self.items), self.keys, self.member

    @property
    def slots(self) -> int:
        if self.type in ("number", "array"):
            return math.prod(self.shape) + 1
        return 1 if self.type == "text" else sum(map(total_slots, self.items))


Forms = tuple[Form, ...]  # alternatives: a slot for the position of the one that applies, then the slots of each


def total_slots(forms: Forms) -> int:
    return 1 + sum(form.slots for form in forms)


def starts(forms: Forms, at: int) -> list[int]:
    """The first slot of each alternative, if the position is in slot `at`."""
    return [at + total_slots(forms[:position]) for position in range(len(forms))]


def item_starts(form: Form, at: int) -> list[int]:
    found = []
    for item in form.items:
        found.append(at)
        at += total_slots(item)
    return found


def join(*alternatives: Forms) -> Forms:
    """The fewest forms that cover all of these."""
    joined: dict[tuple[object, ...], Form] = {}
    for form in (form for forms in alternatives for form in forms):
        known = joined.get(form.family, form)
        joined[form.family] = replace(
            form,
            kinds=tuple(sorted({*known.kinds, *form.kinds})),
            texts=tuple(sorted({*known.texts, *form.texts})),
            writable=known.writable and form.writable,
            items=form.items if known is form else tuple(map(join, known.items, form.items)),
        )
    return tuple(sorted(joined.values(), key=lambda form: repr(form.family)))
