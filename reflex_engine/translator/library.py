"""Names from `math`, NumPy and the built-ins, and the attributes and methods of values."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from reflexarc.reflex_engine.translator import (
    arrays,
    builtin_functions,
    containers,
    control,
    indexing,
    iteration,
    numpy_functions,
    reductions,
    scalars,
)
from reflexarc.reflex_engine.translator.context import Context, usable
from reflexarc.reflex_engine.translator.conversions import as_number, new_array
from reflexarc.reflex_engine.translator.description import LIBRARIES, library_names
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.values import (
    NONE,
    Array,
    Box,
    Indexed,
    LibraryName,
    Lost,
    Marker,
    Number,
    Record,
    Routine,
    Series,
    Value,
    ViewPart,
)

_FUNCTIONS = builtin_functions.FUNCTIONS | numpy_functions.FUNCTIONS
_signature = cache(inspect.signature)


def library_value(context: Context, name: str) -> Value:
    if name in LIBRARIES:
        return LibraryName(name)
    label = name.removeprefix("builtins.") + "()"
    if name not in _FUNCTIONS:
        return Lost(f"{label} is not compiled")
    return replace(_routine(context, label, _FUNCTIONS[name]), library_name=name)


def _routine(context: Context, label: str, function: Callable[..., Value | None], *leading: Value) -> Routine:
    def call(arguments: list[Value], keywords: dict[str, Value]) -> Value:
        positional = [*leading, *arguments]
        try:
            _signature(function).bind(context, *positional, **keywords)
        except TypeError:
            raise Untranslatable(f"{label} is not compiled with these arguments") from None

        def apply(*values: Value) -> Value | None:
            named = dict(zip(keywords, values[len(positional) :], strict=True))
            return function(context, *values[: len(positional)], **named)

        return control.each_of(context, [*positional, *keywords.values()], apply)

    return Routine(label, call, is_library=True)


def attribute(context: Context, owner: Value, name: str) -> Value:
    """An attribute of a value of one type."""
    match owner:
        case LibraryName(label=module):
            member = vars(LIBRARIES[module]).get(name, Lost)
            if member is None or type(member) is float:
                return context.constant(member)
            return library_value(context, library_names().get(id(member), f"{module}.{name}"))
        case Box(kind="object" | "frozen" | "enum" | "module"):
            return _object_attribute(context, owner, name)
        case Series() if name in owner.fields:
            return owner.items[owner.fields.index(name)]
        case Array(containers=()) if name in _ARRAY_ATTRIBUTES:
            return _ARRAY_ATTRIBUTES[name](context, owner)
        case Marker():
            context.fail(f"{owner.label} has no attribute {name!r}")
    if method := _methods(context, owner).get(name):
        return _routine(context, f".{name}()", method, owner)
    if isinstance(owner, Number):
        context.fail(f".{name} of a number is not compiled")
    raise Untranslatable(f".{name} of {owner.label} is not compiled")


def _object_attribute(context: Context, owner: Box, name: str) -> Value:
    record = usable(context.contents(owner))
    if not (isinstance(record, Record) and name in record.items):
        raise Untranslatable(f"{owner.label} has no plain attribute {name!r}")
    value = record.items[name]
    return value.call([], {}) if isinstance(value, Routine) and value.is_property else value


def set_attribute(context: Context, owner: Value, name: str, value: Value) -> None:
    record = context.contents(owner) if isinstance(owner, Box) and owner.kind == "object" else None
    if not (isinstance(owner, Box) and isinstance(record, Record)):
        raise Untranslatable(f"setting an attribute of {owner.label} is not compiled")
    if name not in record.items or isinstance(record.items[name], Routine):
        raise Untranslatable(f"{name!r} must be a plain attribute that {owner.label} has from the start")
    containers.set_entry(context, owner, name, value)


def _methods(context: Context, owner: Value) -> dict[str, Callable[..., Value | None]]:
    match context.open(owner):
        case Array(containers=()):
            return _ARRAY_METHODS
        case Number(kinds=kinds) if kinds.possible.isdisjoint(scalars.PYTHONS):
            return {"item": _item, "clip": _clip}
        case ViewPart():
            return {"get": _get}
        case Record():
            return _DICT_METHODS | ({"update": _update} if isinstance(owner, Box) else {})
        case Series() if isinstance(owner, Box):
            return _LIST_METHODS
    return {}


def _get(context: Context, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    mapping = context.open(owner)
    assert isinstance(mapping, ViewPart | Record)
    return containers.or_else(context, containers.look_up(context, mapping, key), lambda: default)


def _entries(pick: Callable[[Value, Value], Value], context: Context, owner: Value) -> Indexed:
    return replace(iteration.entries(context, owner, pick), one_shot=True)


def _update(context: Context, box: Box, source: Value | None = None, /, **named: Value) -> None:
    added = builtin_functions.make_dict(context, source, **named)
    for key, value in iteration.whole_record(context, added).items.items():
        containers.set_entry(context, box, key, value)


def _change_list(context: Context, box: Box, change: Callable[[list[Value]], Value | None]) -> Value | None:
    series = context.open(box)
    assert isinstance(series, Series)
    result = change(items := list(series.items))
    context.store(box, Series("list", tuple(items)))
    return result


def _append(context: Context, box: Box, item: Value, /) -> None:
    _change_list(context, box, lambda items: items.append(item))


def _extend(context: Context, box: Box, more: Value, /) -> None:
    added = containers.unpack(context, more)
    _change_list(context, box, lambda items: items.extend(added))


def _insert(context: Context, box: Box, index: Value, item: Value, /) -> None:
    _change_list(context, box, lambda items: items.insert(scalars.known_int(index, "the place to insert at"), item))


def _pop(context: Context, box: Box, index: Value | None = None, /) -> Value | None:
    def pop(items: list[Value]) -> Value:
        at = scalars.known_int(index, "the index to pop") if index else -1
        return items.pop(at) if -len(items) <= at < len(items) else context.fail("pop() is out of range")

    return _change_list(context, box, pop)


def _item(context: Context, owner: Number) -> Value:
    return scalars.as_python(context, owner)


def _clip(context: Context, owner: Value, min: Value = NONE, max: Value = NONE) -> Value:
    return numpy_functions.clip(context, owner, min, max)


def _to_list(context: Context, array: Array) -> Value:
    copy = arrays.copied(context, array)
    kinds = scalars.as_python(context, Number(copy.kinds, "")).kinds
    listed = replace(copy, kinds=kinds, containers=("list",) * len(copy.shape), writable=False)
    return listed if len(copy.shape) > 1 else iteration.collect(context, listed, "list")


def _fill(context: Context, array: Array, value: Value, /) -> None:
    indexing.overwrite(context, array, as_number(context, value))


_ARRAY_ATTRIBUTES: dict[str, Callable[[Context, Array], Value]] = {
    "T": lambda context, array: arrays.transposed(array),
    "ndim": lambda context, array: context.number(len(array.shape)),
    "shape": lambda context, array: Series("tuple", tuple(containers.extent_value(context, n) for n in array.extents)),
    "size": lambda context, array: containers.extent_value(context, array.length or array.size),
}
_ARRAY_METHODS: dict[str, Callable[..., Value | None]] = {
    "astype": numpy_functions.as_type,
    "clip": _clip,
    "copy": new_array,
    "dot": numpy_functions.dot,
    "fill": _fill,
    "flatten": lambda context, array: arrays.flattened(context, arrays.copied(context, array)),
    "ravel": lambda context, array: numpy_functions.reshape(context, array, context.number(-1)),
    "reshape": numpy_functions.reshape,
    "round": numpy_functions.round_all,
    "tolist": _to_list,
    "transpose": lambda context, array: arrays.transposed(array),
    **{name: partial(reductions.reduce, reduction) for name, reduction in reductions.REDUCTIONS.items()},
}
_DICT_METHODS: dict[str, Callable[..., Value | None]] = {
    "copy": lambda context, owner: builtin_functions.make_dict(context, owner),
    "get": _get,
    "items": partial(_entries, lambda key, value: Series("tuple", (key, value))),
    "keys": partial(_entries, lambda key, _: key),
    "values": partial(_entries, lambda _, value: value),
}
_LIST_METHODS: dict[str, Callable[..., Value | None]] = {
    "append": _append,
    "copy": lambda context, owner: iteration.collect(context, owner, "list"),
    "extend": _extend,
    "insert": _insert,
    "pop": _pop,
}
