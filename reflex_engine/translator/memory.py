"""Moves what a function remembers between its live Python objects and the slots that compiled code uses."""

import math
from collections.abc import Callable
from types import MethodType
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from reflexarc.drivers.slots import Slots, text_code
from reflexarc.reflex_engine.translator.description import default_arguments
from reflexarc.reflex_engine.translator.facts import holds_exactly
from reflexarc.reflex_engine.translator.forms import (
    KINDS,
    TYPES,
    Form,
    Forms,
    Key,
    Path,
    item_starts,
    starts,
)

_ABSENT = object()


class Place(Struct, frozen=True):
    """One thing that a function writes, kept from slot `offset`.

    It is the `key` of the object that each of the `owners` leads to, or that object itself if it is an array
    that changes in place.
    """

    owners: tuple[Path, ...]
    kind: Literal["variable", "attribute", "item", "array"]
    key: Key
    forms: Forms
    offset: int


class Memory(Struct, frozen=True):
    slots: int
    places: tuple[Place, ...]


class _MisfitError(Exception):
    """A live value is not of a type that the compiled code takes."""


def pack(fn: Callable[..., object], memory: Memory) -> Slots | None:
    """The function's memory as slots, or `None` if it does not have the compiled types yet."""
    slots = np.zeros(memory.slots)
    try:
        for place in memory.places:
            first, *others = (_holder(fn, path, place) for path in place.owners)
            if any(other is not first for other in others):  # a copy may have parted what was one variable
                return None
            _pack(fn, _get(first, place), place.forms, slots, place.offset)
    except (_MisfitError, AttributeError, LookupError, ValueError, TypeError):
        return None
    return slots


def unpack(fn: Callable[..., object], memory: Memory, slots: Slots) -> None:
    """Give a function, of which `pack` has succeeded, the memory in these slots."""
    for place in memory.places:
        holder, value = _holder(fn, place.owners[0], place), _unpack(fn, place.forms, slots, place.offset)
        if place.kind == "array":
            holder[:] = value
        elif place.kind == "attribute":
            setattr(holder, str(place.key), value)
        elif not isinstance(holder, dict | list):
            holder.cell_contents = value
        elif value is _ABSENT and isinstance(holder, dict):
            holder.pop(place.key, None)
        else:
            holder[place.key] = value  # type: ignore[index]


def _scope(function: Any, name: Key) -> Any:
    """The cell or the dict of globals that holds one of a function's variables."""
    names = function.__code__.co_freevars
    return function.__closure__[names.index(name)] if name in names else function.__globals__


def _follow(value: Any, path: Path) -> Any:
    for how, key in path:
        match how:
            case "variable":
                scope = _scope(value, key)
                value = scope[key] if isinstance(scope, dict) else scope.cell_contents
            case "default":
                value = default_arguments(value)[str(key)]
            case "attribute":
                value = getattr(value, str(key))
            case "getter":
                value = MethodType(getattr(type(value), str(key)).fget, value)
            case "item":
                value = value[key]
            case "entry":
                value = list(value.values())[int(key or 0)]
            case "function":
                value = value.__func__ if isinstance(value, MethodType) else value.func
            case "argument":
                value = value.__self__ if isinstance(value, MethodType) else value.args[key]
            case "keyword":
                value = value.keywords[key]
    return value


def _holder(fn: object, path: Path, place: Place) -> Any:
    owner = _follow(fn, path)
    return _scope(owner, place.key) if place.kind == "variable" else owner


def _get(holder: Any, place: Place) -> Any:
    if place.kind == "array":
        return holder
    if place.kind == "attribute":
        return getattr(holder, str(place.key))
    if isinstance(holder, dict):
        return holder.get(place.key, _ABSENT)
    return holder[place.key] if place.kind == "item" else holder.cell_contents


def _fits(fn: object, value: Any, form: Form) -> bool:
    match form.type:
        case "absent" | "none":
            return value is (None if form.type == "none" else _ABSENT)
        case "text":
            return type(value) is str and value in form.texts
        case "enum":
            return value is _follow(fn, form.member)
        case "number" | "array":
            is_array = type(value) is np.ndarray
            if KINDS.get(value.dtype.type if is_array else type(value)) not in form.kinds:
                return False
            is_writable = not (is_array and form.writable) or value.flags.writeable
            return np.shape(value) == form.shape and is_writable and holds_exactly(np.asarray(value))
        case "dict":
            return type(value) is dict and tuple(value) == form.keys
    return type(value).__name__ == form.type and len(value) == len(form.items)


def _pack(fn: object, value: Any, forms: Forms, slots: Slots, at: int) -> None:
    position = next((position for position, form in enumerate(forms) if _fits(fn, value, form)), None)
    if position is None:
        raise _MisfitError
    form, start = forms[position], starts(forms, at)[position]
    slots[at] = position
    if form.type == "text":
        slots[start] = text_code(value)
    elif form.type in ("number", "array"):
        slots[start : start + form.slots - 1] = np.ravel(value)
        slots[start + form.slots - 1] = KINDS[value.dtype.type if type(value) is np.ndarray else type(value)]
    elif form.items:
        items = value.values() if form.type == "dict" else value
        for item, item_forms, item_at in zip(items, form.items, item_starts(form, start), strict=True):
            _pack(fn, item, item_forms, slots, item_at)


def _unpack(fn: object, forms: Forms, slots: Slots, at: int) -> Any:
    position = int(slots[at])
    form, start = forms[position], starts(forms, at)[position]
    match form.type:
        case "absent" | "none":
            return None if form.type == "none" else _ABSENT
        case "text":
            return next(text for text in form.texts if text_code(text) == slots[start])
        case "enum":
            return _follow(fn, form.member)
        case "number" | "array":
            end = start + math.prod(form.shape)
            kind = TYPES[int(slots[end])]
            return slots[start:end].astype(kind).reshape(form.shape) if form.shape else kind(slots[start])
    items = [_unpack(fn, one, slots, at) for one, at in zip(form.items, item_starts(form, start), strict=True)]
    if form.type == "dict":
        return dict(zip(form.keys, items, strict=True))
    return items if form.type == "list" else tuple(items)
