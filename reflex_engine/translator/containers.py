"""Items of lists, tuples, dicts and the view."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from reflexarc.drivers.slots import text_code
from reflexarc.reflex_engine.translator import arrays, control, indexing, iteration, operators, scalars
from reflexarc.reflex_engine.translator.context import Context, usable
from reflexarc.reflex_engine.translator.conversions import MAX_WRITTEN_OUT, constant_table, like_series
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.forms import INT
from reflexarc.reflex_engine.translator.indexing import Slice
from reflexarc.reflex_engine.translator.values import (
    NONE,
    UNBOUND,
    Array,
    Box,
    Indexed,
    Marker,
    Number,
    Record,
    Series,
    Text,
    Value,
    ViewPart,
    options,
)


def known_key(value: Value) -> Hashable:
    """A dict's key as Python has it, or `UNBOUND` if that is not known now."""
    if isinstance(value, Number | Text) and value.constant is not None:
        return value.constant
    if isinstance(value, Box) and value.kind == "enum":
        return value
    return None if value is NONE else UNBOUND


def with_known_key(context: Context, key: Value, use: Callable[[Hashable], Value | None]) -> Value:
    """Use a key that is known now, or is one of a few known texts."""
    if (known := known_key(key)) is not UNBOUND:
        return use(known) or NONE
    if not (isinstance(key, Text) and key.options):
        raise Untranslatable("a key that is worked out while the function runs is not compiled here")
    tested = [
        (f"{key.code} == {context.code.number(text_code(text))}", partial(use, text)) for text in sorted(key.options)
    ]
    return control.cases(context, tested[:-1], tested[-1][1])


def look_up(context: Context, mapping: ViewPart | Record, key: Value) -> Value:
    """The entry for a key, which is `UNBOUND` where there is none."""
    if isinstance(mapping, ViewPart):
        return with_known_key(context, key, lambda name: mapping.read(name) if isinstance(name, str) else UNBOUND)
    if (known := known_key(key)) is not UNBOUND:
        return mapping.items.get(known, UNBOUND)
    if len(mapping.items) > MAX_WRITTEN_OUT or not isinstance(key, Number | Text):
        raise Untranslatable(
            f"a key that varies is compiled if it is a number or a text, among up to {MAX_WRITTEN_OUT}"
        )
    tested = [
        (operators.matches(context, key, iteration.key_value(context, name)).code, partial(_same, item))
        for name, item in mapping.items.items()
    ]
    return control.cases(context, tested, lambda: UNBOUND)


def _same(value: Value) -> Value:
    return value


def or_else(context: Context, entry: Value, otherwise: control.Part) -> Value:
    """An entry or a variable, or something else where it has no value."""
    if UNBOUND not in options(entry):
        return usable(entry)
    return control.each(context, entry, lambda option: otherwise() if option is UNBOUND else option)


def get_item(context: Context, owner: Value, key: Value) -> Value:
    return control.each_of(context, [owner, key], partial(_get_item, context))


def _get_item(context: Context, owner: Value, key: Value) -> Value:
    match opened := context.open(owner):
        case Array():
            return indexing.get_item(context, opened, key)
        case ViewPart() | Record():
            missing = f"{opened.label} has no key {known_key(key)!r}"
            return or_else(context, look_up(context, opened, key), partial(context.fail, missing))
        case Series() if opened.kind != "set":
            return _series_item(context, owner, opened, key)
        case Number() | Marker():
            context.fail(f"{opened.label} has no items")
    raise Untranslatable(f"a subscript of {opened.label} is not compiled")


def _series_item(context: Context, owner: Value, series: Series, key: Value) -> Value:
    if isinstance(key, Slice) and (known := key.known):
        return like_series(context, series.kind, series.items[known])
    is_known = isinstance(key, Number) and key.constant is not None
    is_captured = isinstance(owner, Box) and owner.index is not None and owner not in context.state
    table = None if is_known else constant_table(context, series)
    # A row of the table is a copy, so it will do only for a row that nothing can change.
    if table and (is_captured or "list" not in table.containers[1:]):
        return indexing.get_item(context, table, key)
    if isinstance(key, Slice):
        raise Untranslatable("a slice of a list needs bounds that are known before the function runs")
    return at_position(context, key, len(series.items), lambda index: series.items[index])


def at_position(context: Context, key: Value, count: int, use: Callable[[int], Value | None]) -> Value:
    """Use an index into a list that is held item by item."""
    position = indexing.position(context, key, count)
    if isinstance(key, Number) and key.constant is not None:
        return use(int(key.constant) % count) or NONE
    if count > MAX_WRITTEN_OUT:
        raise Untranslatable(f"an index that varies is compiled for a list of up to {MAX_WRITTEN_OUT}; use an array")
    tested = [(f"{position} == {index}", partial(use, index)) for index in range(count)]
    return control.cases(context, tested[:-1], tested[-1][1] if tested else partial(context.fail, "the list is empty"))


def set_item(context: Context, owner: Value, key: Value, value: Value) -> None:
    control.each_of(context, [owner, key], lambda one, at: _set_item(context, one, at, value))


def _set_item(context: Context, owner: Value, key: Value, value: Value) -> None:
    match owner, context.open(owner):
        case Array() as array, _:
            control.each(context, value, partial(indexing.set_item, context, array, key))
        case Box() as box, Record():
            with_known_key(context, key, lambda name: set_entry(context, box, name, value))
        case Box() as box, Series() as series if isinstance(key, Slice):
            if not (known := key.known) or known.step is not None:
                raise Untranslatable("assigning to a slice of a list is compiled for known bounds and no step")
            changed = list(series.items)
            changed[known] = unpack(context, value)
            context.store(box, Series("list", tuple(changed)))
        case Box() as box, Series(items=items):

            def put(index: int) -> None:
                context.store(box, Series("list", (*items[:index], value, *items[index + 1 :])))

            at_position(context, key, len(items), put)
        case _:
            raise Untranslatable(f"{owner.label} that is read-only, or comes from a fact, is changed")


def set_entry(context: Context, box: Box, key: Hashable, value: Value) -> None:
    """Set a dict's entry, an object's attribute or a captured variable."""
    record = usable(context.contents(box))
    assert isinstance(record, Record)
    keeps_order = key not in record.items or UNBOUND not in options(record.items[key])
    if record.items.get(key) is not value:
        context.store(box, Record(record.items | {key: value}, record.ordered and keeps_order))


def contains(context: Context, owner: Value, item: Value) -> Number:
    def test(container: Value, wanted: Value) -> Value:
        match opened := context.open(container):
            case ViewPart() | Record():
                return operators.is_present(context, look_up(context, opened, wanted))
            case Text():
                raise Untranslatable("looking for part of a text is not compiled; compare whole texts")
            case Array() if not opened.containers:
                container = arrays.flattened(context, opened)
            case Series(kind="set"):
                container = replace(opened, kind="tuple")
        return iteration.search(context, container, partial(operators.matches, context, wanted))

    return operators.truth(context, control.each_of(context, [owner, item], test))


def length(context: Context, value: Value, /) -> Value:
    match opened := context.open(value):
        case Series() if opened.kind != "set":
            return context.number(len(opened.items))
        case Array():
            return extent_value(context, opened.extents[0])
        case Indexed(one_shot=False):
            return extent_value(context, opened.count)
        case Record():
            return context.number(len(iteration.whole_record(context, opened).items))
        case Number() | Marker():
            context.fail(f"{opened.label} has no length")
    raise Untranslatable(f"the length of {opened.label} is not compiled")


def extent_value(context: Context, extent: int | str) -> Number:
    return context.number(extent) if isinstance(extent, int) else scalars.number(context, INT, f"float({extent})")


def unpack(context: Context, value: Value, count: int | None = None) -> tuple[Value, ...]:
    """The items of a short sequence. With a `count`, it must have so many."""
    if isinstance(value, Array) and value.length and count is not None:
        context.ask_if(f"{value.length} != {count}")
        value = replace(value, shape=(count,), length=None)
    series = iteration.short_series(context, value)
    if count not in (None, len(series.items)):
        context.fail(f"{len(series.items)} values are unpacked into {count} names")
    return series.items


def merged_entries(context: Context, *sources: Value) -> Record:
    """What `{**a, **b}` holds."""
    items: dict[Hashable, Value] = {}
    for source in sources:
        items |= iteration.whole_record(context, source).items
    return Record(items)
