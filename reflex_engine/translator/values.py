"""What the translator knows about a Python value: its type and shape, and the code that holds it."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from reflexarc.reflex_engine.translator.emitter import Index
from reflexarc.reflex_engine.translator.errors import TooLarge
from reflexarc.reflex_engine.translator.forms import BOOL, NUMPY

_MAX_NESTED_ITEMS = 20_000


class Value:
    """Its `label` names it in messages."""

    label: str


@dataclass(frozen=True)
class Kinds:
    """The types that a number may have, and the code for the one that it has. See `forms.py` for the bits."""

    possible: frozenset[int]
    code: str

    @classmethod
    def only(cls, kind: int) -> "Kinds":
        return cls(frozenset([kind]), str(kind))

    @property
    def is_flag(self) -> bool:
        return self.possible <= {BOOL, NUMPY | BOOL}

    def among(self, wanted: frozenset[int]) -> bool | str:
        """Whether it is one of these, or the code that tells."""
        if self.possible <= wanted or self.possible.isdisjoint(wanted):
            return self.possible <= wanted
        return f"(({sum(1 << kind for kind in wanted)} >> {self.code}) & 1 != 0)"


@dataclass(frozen=True, eq=False)
class Number(Value):
    """A bool, int or float. Its code is a float, or a boolean if it can only be a bool.

    A `constant` is known now, yet is a parameter that no branch may depend on, unless it is `fixed`: then it
    follows from types alone, as `x is None` does.
    """

    kinds: Kinds
    code: str
    constant: Any = None
    fixed: bool = False
    label = "a number"

    @property
    def real(self) -> str:
        return f"({self.code} * 1.0)" if self.kinds.is_flag else self.code

    @property
    def flag(self) -> str:
        return self.code if self.kinds.is_flag else f"({self.code} != 0.0)"


@dataclass(frozen=True, eq=False)
class Text(Value):
    """A text, held as its `text_code`. `options` are the texts that it may be, if those are known."""

    code: str
    options: frozenset[str] | None = None
    label = "text"

    @property
    def constant(self) -> str | None:
        return next(iter(self.options)) if self.options and len(self.options) == 1 else None


@dataclass(frozen=True)
class Marker(Value):
    label: str


@dataclass(frozen=True)
class Lost(Value):
    """What compiled code cannot hold. It is an error only if it is used."""

    reason: str


@dataclass(eq=False)
class Buffer:
    """The identity of an array's storage. `index` is its place in the description, if it was captured."""

    index: int | None = None


@dataclass(frozen=True, eq=False)
class Array(Value):
    """Numbers in the heap.

    With a `length` it has one axis, and `shape` is the most that it can hold. With `containers` it is not
    NumPy's but a read-only list or tuple, of the type given for each axis. If such a list mixes types,
    each element's kind lies `kind_shift` slots from it.
    """

    kinds: Kinds
    offset: str
    shape: tuple[int, ...]
    strides: tuple[Index, ...]
    buffers: frozenset[Buffer] = frozenset()
    writable: bool = False
    length: str | None = None
    containers: tuple[str, ...] = ()
    kind_shift: str | None = None
    label = "an array"

    @property
    def extents(self) -> tuple[Index, ...]:
        return (self.length,) if self.length else self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Series(Value):
    """A tuple or a set, or the items that a list has at one moment."""

    kind: str
    items: tuple[Value, ...]
    fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.weight > _MAX_NESTED_ITEMS:  # `pair = (pair, pair)` doubles it with each line
            raise TooLarge(f"a {self.kind} holds more than {_MAX_NESTED_ITEMS:,} items, counting those within them")

    @cached_property
    def weight(self) -> int:
        return sum(item.weight + 1 if isinstance(item, Series) else 1 for item in self.items)

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"a {self.kind}"


@dataclass(frozen=True, eq=False)
class Record(Value):
    """The items of a dict or the attributes of an object at one moment. One that is absent may be `UNBOUND`."""

    items: dict[Hashable, Value]
    ordered: bool = True
    label = "a dict"


@dataclass(eq=False)
class Box(Value):
    """Something with an identity, whose contents are in the state once they have changed.

    One that was captured has its `index` in the description, and can `build` the contents that it came with.
    """

    kind: Literal["list", "dict", "variable", "object", "frozen", "enum", "module"]
    label: str
    index: int | None = None
    build: Callable[[], Value] | None = None

    @cached_property
    def initial(self) -> Value | None:
        return self.build() if self.build else None


@dataclass(frozen=True, eq=False)
class Routine(Value):
    """Anything that can be called. Calling it translates it in place."""

    label: str
    call: Callable[[list[Value], dict[str, Value]], Value]
    is_property: bool = False
    is_library: bool = False  # and so able to take an iterator
    library_name: str = ""


@dataclass(frozen=True)
class LibraryName(Value):
    label: str


@dataclass(frozen=True)
class ViewPart(Value):
    path: tuple[str, ...]
    read: Callable[[str], Value] = field(compare=False)
    label = "the view"


@dataclass(frozen=True, eq=False)
class Indexed(Value):
    """What a loop goes through: `count` items, at most `most`.

    Unless it is `uniform`, items can be had only by an index that is known now. With `is_range`, the count
    is one of the user's values.
    """

    count: Index
    most: float
    item: Callable[[Index], Value]
    uniform: bool = True
    is_range: bool = False
    one_shot: bool = False
    holds: tuple[Value, ...] = ()
    label = "an iterator"


@dataclass(frozen=True, eq=False)
class Stream(Value):
    """A generator of at most `most` items, or if `is_exact` of just so many.

    `run` translates its loops around a consumer of the items, written out turn by turn if it is told to.
    """

    run: Callable[[Callable[[Value], object], bool], None]
    most: float
    is_exact: bool
    label = "a generator"


@dataclass(frozen=True, eq=False)
class Choice(Value):
    """One of several types of value. The `selector` holds the number of the option that it is."""

    selector: str
    options: dict[int, Value] = field(default_factory=dict)
    label = "a value whose type varies"


NONE = Marker("None")
UNBOUND = Marker("a name with no value")
NOTHING_YET = Marker("an empty sequence")
TRUE = Number(Kinds.only(BOOL), "True", True, fixed=True)
FALSE = Number(Kinds.only(BOOL), "False", False, fixed=True)


def fixed(holds: bool) -> Number:
    return TRUE if holds else FALSE


def options(value: Value) -> list[Value]:
    return list(value.options.values()) if isinstance(value, Choice) else [value]


def leaves(value: Value) -> Iterator[Value]:
    """What a value is made of, down to but not into boxes."""
    match value:
        case Choice():
            parts = options(value)
        case Series():
            parts = list(value.items)
        case Record():
            parts = list(value.items.values())
        case Indexed() if value.holds:
            parts = list(value.holds)
        case _:
            yield value
            return
    for part in parts:
        yield from leaves(part)


def packed_strides(shape: tuple[int, ...]) -> tuple[Index, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_ndarray(value: Value) -> bool:
    return isinstance(value, Array) and not value.containers
