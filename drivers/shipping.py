"""Sends the user's functions and objects to another process, with copies of what they capture."""

import contextlib
import functools
import inspect
import io
import linecache
import marshal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from reflexarc.drivers.errors import UsageError, is_users_file

MAX_SHIPPED_BYTES = 64 << 20
_REBUILDERS = (__name__, "cloudpickle.cloudpickle")  # whose functions every pickle of a function names
_registry_lock = threading.RLock()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the user's modules by value: importing them again would run them, and lose their present values."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._stand_ins: dict[int, types.CellType] = {}

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.FunctionType) and value.__module__ in _REBUILDERS:
            return NotImplemented  # by name; finding that out for each would take half of the time
        if isinstance(value, types.CodeType):  # cloudpickle drops the file's name, which errors and compiling need
            return marshal.loads, (marshal.dumps(value),)
        reduced = self._reduce(value)
        if not isinstance(value, types.FunctionType) or reduced is NotImplemented:
            return reduced
        # cloudpickle gives each function cells of its own, which would part two that share a `nonlocal`.
        cells = tuple(self._stand_ins.setdefault(id(cell), types.CellType()) for cell in value.__closure__ or ())
        make, (*arguments, _), *rest = reduced
        source = linecache.cache.get(value.__code__.co_filename, ())
        in_memory = source if len(source) == 4 and source[1] is None else None
        return _make_function, (make, (*arguments, cells), in_memory), *rest

    def _reduce(self, value: object) -> Any:
        module = value if isinstance(value, types.ModuleType) else None
        if isinstance(value, types.FunctionType | type):
            module = sys.modules.get(value.__module__)
        filename = getattr(module, "__file__", None)
        if not (filename and filename.endswith(".py") and is_users_file(filename)):
            return super().reducer_override(value)
        cloudpickle.register_pickle_by_value(module)
        try:
            if value is module:  # cloudpickle's own way recurses for ever on modules that import each other
                members = {name: member for name, member in vars(module).items() if not name.startswith("__")}
                return _empty_module, (vars(module)["__name__"],), members
            return super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def _make_function(make: Callable[..., Any], arguments: tuple[Any, ...], source: Any) -> Any:
    """A notebook's cells are in no file, so their source goes along: what a unit compiles needs it."""
    function = make(*arguments)
    if source:
        linecache.cache[function.__code__.co_filename] = source
    return function


def _empty_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def _pickled(value: object) -> bytes:
    with _registry_lock, io.BytesIO() as file:
        Pickler(file).dump(value)
        return file.getvalue()


def ship(value: object, what: str) -> bytes:
    """Pickle `value`, or say which variable of `what` cannot go."""
    try:
        pickled = _pickled(value)
    except Exception as error:
        path = ".".join(_path_to_culprit(value, set()))
        culprit = f"it captures {path!r}, which cannot be copied" if path else "it cannot be copied"
        raise UsageError(f"{what} runs in another process, but {culprit}: {error}") from None
    if len(pickled) > MAX_SHIPPED_BYTES:
        raise UsageError(f"{what} takes {len(pickled):,} bytes, over the limit of {MAX_SHIPPED_BYTES:,}")
    return pickled


def _path_to_culprit(value: object, seen: set[int]) -> list[str]:
    seen.add(id(value))
    for name, part in _parts(value):
        if id(part) in seen:
            continue
        try:
            _pickled(part)
        except Exception:
            return [*filter(None, [name]), *_path_to_culprit(part, seen)]
    return []


def _parts(value: object) -> Iterator[tuple[str, object]]:
    match value:
        case types.FunctionType():
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # not assigned yet
                    yield name, cell.cell_contents
            yield from ((name, value.__globals__[name]) for name in _names(value.__code__) & value.__globals__.keys())
            yield from ((name, entry.default) for name, entry in inspect.signature(value).parameters.items())
        case types.MethodType():
            yield from (("self", value.__self__), ("", value.__func__))
        case functools.partial():
            yield from (("", value.func), ("args", value.args), *value.keywords.items())
        case dict():
            yield from ((str(key), item) for key, item in value.items())
        case list() | tuple():
            yield from (("", item) for item in value)
        case _:
            yield from getattr(value, "__dict__", {}).items()


def _names(code: types.CodeType) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*inner)
