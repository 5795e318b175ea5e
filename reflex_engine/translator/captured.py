"""A function and all that it captures, as plain data.

The values form a table and refer to each other by index, so two names for one object stay one object.
"""

from typing import Literal

from msgspec import Struct


class Source(Struct, frozen=True, array_like=True):
    """The text of one function, or the `problem` that keeps it from being known."""

    name: str
    filename: str
    line: int
    text: str
    problem: str
    assigns: tuple[str, ...]  # its nonlocal and global variables
    mutates: bool  # whether it might change an object in place


class _Entry(Struct, frozen=True, array_like=True, tag=True):
    pass


class Constant(_Entry, frozen=True):
    value: bool | int | float | str | None


class Numbers(_Entry, frozen=True):
    """A NumPy array, or with `is_scalar` one of NumPy's own numbers."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes
    is_scalar: bool
    writable: bool


class Items(_Entry, frozen=True):
    kind: Literal["list", "tuple", "set"]
    items: tuple[int, ...]
    fields: tuple[str, ...] = ()  # of a named tuple


class Pairs(_Entry, frozen=True):
    """A dict."""

    keys: tuple[int, ...]
    items: tuple[int, ...]


class Instance(_Entry, frozen=True):
    """An object, a class or a module, with those of its attributes that the code mentions."""

    kind: Literal["object", "frozen", "enum", "module"]
    label: str
    attributes: dict[str, int]


class Library(_Entry, frozen=True):
    """A module or a function of `math`, NumPy or Python's built-ins, such as "numpy.linalg.norm"."""

    name: str


class Variable(_Entry, frozen=True):
    """A closure's cell or a global, which several functions may share."""

    value: int


class Function(_Entry, frozen=True):
    source: Source
    variables: dict[str, int]
    defaults: dict[str, int]


class Bound(_Entry, frozen=True):
    """A method with its object, or a `functools.partial`. A property is called when it is read."""

    kind: Literal["method", "partial", "property"]
    function: int
    arguments: tuple[int, ...]
    keywords: dict[str, int]


class Opaque(_Entry, frozen=True):
    """Something that compiled code cannot use."""

    label: str


Captured = Constant | Numbers | Items | Pairs | Instance | Library | Variable | Function | Bound | Opaque


class Description(Struct, frozen=True):
    """A callable, which is `values[0]`, and where it was written."""

    name: str
    filename: str
    line: int
    values: list[Captured]


def parts(entry: Captured) -> tuple[int, ...]:
    """The entries that this one refers to."""
    match entry:
        case Items() | Pairs():
            return entry.items
        case Instance():
            return tuple(entry.attributes.values())
        case Variable():
            return (entry.value,)
        case Function():
            return (*entry.variables.values(), *entry.defaults.values())
        case Bound():
            return (entry.function, *entry.arguments, *entry.keywords.values())
    return ()
