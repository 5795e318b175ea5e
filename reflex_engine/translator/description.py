"""Takes a snapshot of a callable, in the caller's process, without running any of its code."""

import builtins
import enum
import functools
import inspect
import math
import sys
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from reflexarc.drivers.errors import is_users_file
from reflexarc.reflex_engine.translator.captured import (
    Bound,
    Captured,
    Constant,
    Description,
    Function,
    Instance,
    Items,
    Library,
    Numbers,
    Opaque,
    Pairs,
    Variable,
)
from reflexarc.reflex_engine.translator.flow import Flow
from reflexarc.reflex_engine.translator.sources import printable, summarise

__all__ = ["Description", "describe", "shares_memory"]

MAX_VALUES = 20_000
MAX_ARRAY_BYTES = 1 << 20
MAX_TEXT_CHARACTERS = 1000
_MAX_DEPTH = 60
LIBRARIES = {"builtins": builtins, "math": math, "numpy": np, "numpy.linalg": np.linalg}
_ITEM_KINDS: dict[type, Literal["list", "tuple", "set"]] = {
    list: "list",
    tuple: "tuple",
    set: "set",
    frozenset: "set",
}
_ABSENT = object()


def describe(fn: Callable[..., object]) -> Description:
    """The source of a callable and of the functions that it reaches, with what they capture now."""
    values = _Snapshot([fn]).values
    entry = values[0]
    for _ in range(_MAX_DEPTH):
        if isinstance(entry, Bound):
            entry = values[entry.function]
        elif isinstance(entry, Instance) and "__call__" in entry.attributes:
            entry = values[entry.attributes["__call__"]]
        else:
            break
    if not isinstance(entry, Function):
        return Description(type(fn).__name__, "<unknown>", 0, values)
    name = type(fn).__name__ if entry.source.name == "__call__" else entry.source.name
    return Description(name, entry.source.filename, entry.source.line, values)


def shares_memory(fn: Callable[..., object], until: Callable[..., object]) -> bool:
    """Whether either function may write something captured that the other one reads."""
    snapshot = _Snapshot([fn, until])
    if not any(isinstance(e, Function) and (e.source.assigns or e.source.mutates) for e in snapshot.values):
        return False
    first, second = (Flow(snapshot.values, root) for root in snapshot.roots)
    return first.writes_what_is_read_by(second) or second.writes_what_is_read_by(first)


@functools.cache
def library_names() -> dict[int, str]:
    """The name of each module and function that the translator may know, by its id."""
    names = {id(module): name for name, module in LIBRARIES.items()}
    for prefix, module in LIBRARIES.items():
        for name, member in vars(module).items():
            if callable(member) and not name.startswith("_"):
                own = getattr(member, "__name__", name)  # np.double is np.float64
                names.setdefault(id(member), f"{prefix}.{own if vars(module).get(own) is member else name}")
    return names


def _is_foreign(module_name: object) -> bool:
    """Whether a module is NumPy's or Python's own, whose insides are of no use to follow."""
    package = str(module_name).partition(".")[0]
    if package != "numpy" and package not in sys.stdlib_module_names:
        return False
    filename = getattr(sys.modules.get(package), "__file__", None)
    return not (filename and is_users_file(filename))


class _Snapshot:
    """Builds the table of values that some callables reach."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.values: list[Captured] = []
        self._indices: dict[Hashable, int] = {}
        self._alive: list[object] = []  # so that no id is used twice
        self._mentioned = {"__call__"}
        self._instances: list[tuple[object, Instance, set[str]]] = []
        self._array_bytes = self._depth = 0
        self.roots = [self._add(root) for root in roots]
        self._add_attributes()

    def _add(self, value: object) -> int:
        kind = type(value)
        if value is None or kind is float or kind is bool or kind is int or kind is str:
            self.values.append(_constant(value))
            return len(self.values) - 1
        self._alive.append(value)
        return self._enter(id(value), lambda: self._entry(value))

    def _enter(self, identity: Hashable, build: Callable[[], Captured]) -> int:
        if identity not in self._indices:
            index = self._indices[identity] = len(self.values)
            self.values.append(Opaque("more data than can be compiled"))
            if index < MAX_VALUES and self._depth < _MAX_DEPTH:
                self._depth += 1
                try:
                    self.values[index] = build()
                except Exception:  # an object can break any protocol, and then it is for the interpreter
                    self.values[index] = Opaque("an object that cannot be inspected")
                self._depth -= 1
        return self._indices[identity]

    def _add_all(self, values: Iterable[object]) -> tuple[int, ...]:
        return tuple(map(self._add, values))

    def _entry(self, value: Any) -> Captured:
        kind = type(value)
        if name := library_names().get(id(value)):
            return Library(name)
        if kind is FunctionType:
            return Opaque(f"{value.__name__}()") if _is_foreign(value.__module__) else self._function(value)
        if kind is MethodType:
            return Bound("method", self._add(value.__func__), (self._add(value.__self__),), {})
        if kind is functools.partial:
            keywords = {name: self._add(item) for name, item in value.keywords.items()}
            return Bound("partial", self._add(value.func), self._add_all(value.args), keywords)
        if kind is np.ndarray or issubclass(kind, np.generic):
            return self._numbers(value)
        if kind in _ITEM_KINDS or kind is dict or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            return self._collection(value)
        return self._instance(value)

    def _collection(self, value: Any) -> Captured:
        if len(self.values) + len(value) > MAX_VALUES:
            return Opaque(f"a {type(value).__name__} of {len(value):,} items")
        if isinstance(value, dict):
            return Pairs(self._add_all(value), self._add_all(value.values()))
        return Items(_ITEM_KINDS.get(type(value), "tuple"), self._add_all(value), getattr(value, "_fields", ()))

    def _numbers(self, value: np.ndarray | np.generic) -> Captured:
        if value.dtype.kind not in "fiub":
            return Opaque(f"an array of {value.dtype}")
        if self._array_bytes + value.nbytes > MAX_ARRAY_BYTES:
            return Opaque(f"an array of {value.size:,} numbers")
        self._array_bytes += value.nbytes
        is_scalar = isinstance(value, np.generic)
        return Numbers(value.dtype.str, value.shape, value.tobytes(), is_scalar, value.flags.writeable)

    def _function(self, function: FunctionType) -> Function:
        code = function.__code__
        summary = summarise(code, code.co_filename)
        self._mentioned |= summary.attribute_names
        variables = {}
        for name in summary.global_names:
            value = function.__globals__.get(name, vars(builtins).get(name, _ABSENT))
            variables[name] = self._variable((id(function.__globals__), name), name, value)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:
                value = _ABSENT
            variables[name] = self._variable(id(cell), name, value)
        defaults = {name: self._add(value) for name, value in default_arguments(function).items()}
        return Function(summary.source, variables, defaults)

    def _variable(self, identity: Hashable, name: str, value: object) -> int:
        if value is _ABSENT:
            undefined = Opaque(f"the undefined name {name!r}")
            return self._enter(identity, lambda: Variable(self._enter((identity,), lambda: undefined)))
        return self._enter(identity, lambda: Variable(self._add(value)))

    def _instance(self, value: object) -> Captured:
        kind = type(value)
        if isinstance(value, ModuleType | type):
            label = value.__name__
            plain = not _is_foreign(label if isinstance(value, ModuleType) else value.__module__)
        else:
            label = f"a {kind.__name__}"
            plain = kind is SimpleNamespace or _has_plain_attributes(kind)
        if not plain:
            return Opaque(printable(getattr(value, "__name__", label) if _is_foreign(kind.__module__) else label))
        if isinstance(value, enum.Enum):
            simple = not isinstance(value, enum.Flag | int | str | float) and kind.__eq__ is object.__eq__
            entry = Instance("enum" if simple else "frozen", f"{kind.__name__}.{value.name}", {})
        elif isinstance(value, ModuleType):
            entry = Instance("module", label, {})
        else:
            settable = kind is SimpleNamespace or kind.__setattr__ is object.__setattr__
            entry = Instance("object" if settable else "frozen", label, {})
        self._instances.append((value, entry, set()))
        return entry

    def _add_attributes(self) -> None:
        """Add the attributes that the code mentions. A method mentions more, so go on until none is new."""
        while pending := [item for item in self._instances if len(item[2]) < len(self._mentioned)]:
            for owner, entry, done in pending:
                for name in sorted(self._mentioned - done):
                    done.add(name)
                    with suppress(Exception):  # one that cannot be inspected is left out, and so to the interpreter
                        if (index := self._attribute(owner, name)) is not None:
                            entry.attributes[name] = index

    def _attribute(self, owner: Any, name: str) -> int | None:
        if isinstance(owner, enum.Enum) and name in ("name", "value"):
            return self._add(getattr(owner, name))
        if isinstance(owner, enum.EnumType) and name in owner.__members__:
            return self._add(owner.__members__[name])
        found: Any = inspect.getattr_static(owner, name, _ABSENT)
        is_class = isinstance(owner, type)
        if found is _ABSENT or (is_class and name == "__call__"):
            return None
        if isinstance(found, staticmethod):
            return self._add(found.__func__)
        if isinstance(found, classmethod):
            return self._add(MethodType(found.__func__, owner if is_class else type(owner)))
        if is_class or found is not inspect.getattr_static(type(owner), name, _ABSENT):
            return self._add(found)
        if isinstance(found, MemberDescriptorType):
            return self._add(found.__get__(owner))
        if isinstance(found, FunctionType):
            return self._add(MethodType(found, owner))
        if type(found) is property:
            return self._enter(
                (id(owner), name), lambda: Bound("property", self._add(found.fget), (self._add(owner),), {})
            )
        return None if hasattr(type(found), "__get__") else self._add(found)


def default_arguments(function: FunctionType) -> dict[str, Any]:
    """A function's default values, by the names of their parameters."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def _has_plain_attributes(kind: type) -> bool:
    """Whether a class is written in Python, and leaves the reading of attributes as it is."""
    if issubclass(kind, enum.Enum):
        return True
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    return bool(bases) and not any(_is_foreign(base.__module__) or "__getattribute__" in vars(base) for base in bases)


def _constant(value: Any) -> Captured:
    if isinstance(value, int) and abs(value) >= 2**63:
        return Opaque("a whole number of more than 63 bits")
    if isinstance(value, str) and (len(value) > MAX_TEXT_CHARACTERS or printable(value) != value):
        return Opaque("a long or malformed text")
    return Constant(value)
