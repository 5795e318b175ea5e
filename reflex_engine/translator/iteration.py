"""Going through a sequence: as a loop where its items are alike, and written out turn by turn where not."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from reflexarc.reflex_engine.translator import arrays, control, scalars
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.conversions import MAX_WRITTEN_OUT, as_number, constant_table
from reflexarc.reflex_engine.translator.emitter import Index
from reflexarc.reflex_engine.translator.errors import TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.forms import FLOAT, INT
from reflexarc.reflex_engine.translator.operators import truth
from reflexarc.reflex_engine.translator.rendering import Jump, Let
from reflexarc.reflex_engine.translator.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    Array,
    Box,
    Choice,
    Indexed,
    Kinds,
    Marker,
    Number,
    Record,
    Series,
    Stream,
    Value,
    options,
)

_SHORT = 12  # up to here a list is built item by item, so that it can be changed and hold anything


def indexed(context: Context, value: Value) -> Indexed:
    """How to go through a value."""
    if isinstance(value, Choice):
        value = control.each(context, value, partial(_unless_scalar, context))
    match opened := context.open(value):
        case Indexed():
            return opened
        case Array():
            row = arrays.pinned(context, opened)
            return Indexed(row.extents[0], row.shape[0], lambda at: arrays.part(context, row, [at]), holds=(row,))
        case Series() if opened.kind != "set":
            return _indexed_series(context, value, opened)
        case Record():
            return entries(context, value, lambda key, _: key)
    raise Untranslatable(f"going through {_unless_scalar(context, opened).label} is not compiled")


def _unless_scalar(context: Context, value: Value) -> Value:
    if isinstance(value, Number | Marker):
        context.fail(f"{value.label} is not a sequence")
    return value


def _indexed_series(context: Context, value: Value, series: Series) -> Indexed:
    count = len(series.items)
    is_unchanging = not isinstance(value, Box) or (value.index is not None and value not in context.state)
    table = constant_table(context, series) if is_unchanging and count > _SHORT else None

    def item(at: Index) -> Value:
        if table and isinstance(at, str):
            return arrays.part(context, table, [at])
        now = context.open(value)
        if not (isinstance(now, Series) and len(now.items) == count):
            raise Untranslatable("a list changes its length while a loop goes through it")
        return now.items[int(at)]

    return Indexed(count, count, item, uniform=table is not None)


def whole_record(context: Context, value: Value) -> Record:
    """The contents of a dict, of which every entry is certain."""
    record = context.open(value)
    if not (isinstance(record, Record) and record.ordered):
        raise Untranslatable(f"{record.label} whose keys vary is used whole, which is not compiled")
    items = {key: item for key, item in record.items.items() if item is not UNBOUND}
    if any(UNBOUND in options(item) for item in items.values()):
        raise Untranslatable("a dict whose keys vary is used whole, which is not compiled")
    return Record(items)


def key_value(context: Context, key: object) -> Value:
    return key if isinstance(key, Box) else context.constant(key)


def entries(context: Context, value: Value, pick: Callable[[Value, Value], Value]) -> Indexed:
    """Go through a dict, making an item of each key and its value."""
    keys = list(whole_record(context, value).items)

    def item(at: Index) -> Value:
        items = whole_record(context, value).items
        if list(items) != keys:
            raise Untranslatable("a dict changes its keys while a loop goes through it")
        return pick(key_value(context, keys[int(at)]), items[keys[int(at)]])

    return Indexed(len(keys), len(keys), item, uniform=False)


def count_from(context: Context, start: Number, step: Number, at: Index) -> Number:
    if isinstance(at, int) and start.constant is not None and step.constant is not None:
        return context.number(int(start.constant) + at * int(step.constant))
    return scalars.number(context, INT, f"{start.real} + {at} * {step.real}")


def _small_whole(context: Context, value: Value) -> Number:
    bound = scalars.whole(context, as_number(context, value), "the bound of a range")
    is_small = bound.constant is not None and abs(int(bound.constant)) < 2**50
    context.ask_if(not is_small, f"not abs({bound.real}) < {2.0**50}")
    return bound


def make_range(context: Context, first: Value, stop: Value | None = None, step: Value | None = None, /) -> Indexed:
    given = (first, stop) if stop else (context.number(0), first)
    start, end, stride = (_small_whole(context, bound) for bound in (*given, step or context.number(1)))
    item = partial(count_from, context, start, stride)
    if stride.constant and start.constant is not None and end.constant is not None:
        count = len(range(int(start.constant), int(end.constant), int(stride.constant)))
        return Indexed(count, count, item, is_range=True)
    context.ask_if(not stride.constant, f"{stride.real} == 0.0")
    turns = context.code.let(f"max(0, int(np.ceil(({end.real} - {start.real}) / {stride.real})))")
    return Indexed(turns, math.inf, item, is_range=True)


def make_enumerate(context: Context, iterable: Value, start: Value | None = None) -> Indexed:
    source, first, one = (
        indexed(context, iterable),
        _small_whole(context, start or context.number(0)),
        context.number(1),
    )

    def item(at: Index) -> Value:
        return Series("tuple", (count_from(context, first, one, at), source.item(at)))

    return replace(source, item=item, one_shot=True)


def make_zip(context: Context, first: Value, /, *others: Value, strict: Value = FALSE) -> Indexed:
    sources = [indexed(context, iterable) for iterable in (first, *others)]
    counts = [source.count for source in sources]
    known = [count for count in counts if isinstance(count, int)]
    codes = [count_code(context, source) for source in sources]
    if len(set(counts)) > 1:
        context.ask_if(
            truth(context, strict).code, " or ".join(f"{codes[0]} != {code}" for code in codes[1:]).join("()")
        )
    return Indexed(
        min(known) if known == counts else context.code.let(f"min({', '.join(codes)}, {codes[0]})"),
        min(source.most for source in sources),
        lambda at: Series("tuple", tuple(source.item(at) for source in sources)),
        uniform=all(source.uniform for source in sources),
        is_range=any(source.is_range for source in sources),
        one_shot=True,
        holds=tuple(held for source in sources for held in source.holds),
    )


def make_reversed(context: Context, sequence: Value, /) -> Indexed:
    source = indexed(context, sequence)
    if source.one_shot:
        raise Untranslatable("an iterator cannot be reversed")

    def item(at: Index) -> Value:
        if isinstance(at, int) and isinstance(source.count, int):
            return source.item(source.count - 1 - at)
        return source.item(f"({count_code(context, source)} - 1 - {at})")

    return replace(source, item=item, one_shot=True)


def count_code(context: Context, source: Indexed) -> str:
    return context.code.word(source.count) if source.is_range and isinstance(source.count, int) else str(source.count)


def for_each(
    context: Context, source: Indexed, body: Callable[[Value, Jump, Jump], object], orelse: control.Part = lambda: None
) -> None:
    """Translate a `for` loop. Its body is given the item, its `break` and its `continue`."""
    can_write_out = isinstance(source.count, int) and source.count <= MAX_WRITTEN_OUT
    if source.uniform:
        checkpoint = context.checkpoint()
        try:
            return _as_loop(context, source, body, orelse, can_write_out)
        except Untranslatable as error:
            if isinstance(error, TooLarge) or not can_write_out:
                raise
            context.roll_back(checkpoint)
    if not can_write_out:
        raise Untranslatable(f"a loop over a list or a dict is compiled for a fixed length up to {MAX_WRITTEN_OUT}")

    def turn(at: int, leave: Jump, skip: Jump) -> None:
        context.step()
        body(source.item(at), leave, skip)

    def all_turns(leave: Jump) -> None:
        for at in range(int(source.count)):
            control.block(context, partial(turn, at, leave))
        if source.count and not source.uniform:
            source.item(0)  # which refuses a sequence that the last turn has made longer
        orelse()

    control.block(context, all_turns)
    return None


def _as_loop(
    context: Context,
    source: Indexed,
    body: Callable[[Value, Jump, Jump], object],
    orelse: control.Part,
    can_write_out: bool,
) -> None:
    index = context.code.variable()
    with context.temporary(Series("tuple", source.holds)):  # the loop is one more name for its arrays
        control.loop(
            context,
            lambda leave, skip: body(source.item(index), leave, skip),
            orelse,
            header=f"for {index} in range({count_code(context, source)})",
            most_turns=source.most,
            watched=source.is_range,
            must_carry_all=can_write_out,
        )


def stream(context: Context, value: Value) -> Stream:
    if isinstance(value, Stream):
        return value
    source = indexed(context, value)

    def run(consume: Callable[[Value], object], write_out: bool) -> None:
        for_each(context, written_out(source, write_out), lambda item, *_: consume(item))

    return Stream(run, source.most, is_exact=isinstance(source.count, int))


def written_out(source: Indexed, wanted: bool) -> Indexed:
    return replace(source, uniform=False) if wanted else source


def accumulate(
    context: Context, items: Value, start: Value, combine: Callable[[Value, Value], Value], write_out: bool = False
) -> Value:
    """Combine the items one by one, from the left."""
    with context.temporary(start) as key:

        def consume(item: Value) -> None:
            combined = combine(context.state[key], item)
            context.state[key] = combined

        stream(context, items).run(consume, write_out)
        return context.state[key]


def search(context: Context, items: Value, test: Callable[[Value], Number]) -> Number:
    """Whether some item passes the test. It stops at the first that does."""

    def scan(leave: Jump) -> Value:
        def consume(item: Value) -> None:
            control.branch(context, test(item), lambda: context.jump(leave, TRUE), lambda: NONE)

        stream(context, items).run(consume, False)
        return FALSE

    return truth(context, control.block(context, scan))


def collect(context: Context, value: Value, kind: str) -> Value:
    """A new list or tuple of the items."""
    opened = value if isinstance(value, Choice) else context.open(value)
    if isinstance(opened, Series) and opened.kind != "set":
        series = Series(kind, opened.items)
    else:
        items = stream(context, value)
        if not items.is_exact or items.most > MAX_WRITTEN_OUT:
            return _collect_in_heap(context, items, kind)
        checkpoint = context.checkpoint()
        if items.most > _SHORT:
            try:
                return _collect_in_heap(context, items, kind)
            except Untranslatable:
                context.roll_back(checkpoint)
        series = _collect_one_by_one(context, items, kind)
    return context.new_box(series) if kind == "list" else series


def short_series(context: Context, value: Value) -> Series:
    """The items of a sequence, one by one."""
    if isinstance(value, Series) and value.kind != "set":
        return value
    items = stream(context, value)
    if not items.is_exact:
        raise Untranslatable("the length of this sequence must be known before the function runs")
    return _collect_one_by_one(context, items, "tuple")


def _collect_one_by_one(context: Context, items: Stream, kind: str) -> Series:
    def append(series: Value, item: Value) -> Value:
        assert isinstance(series, Series)
        return Series(kind, (*series.items, item))

    collected = accumulate(context, items, Series(kind, ()), append, write_out=True)
    assert isinstance(collected, Series)
    return collected


def _collect_in_heap(context: Context, items: Stream, kind: str) -> Array:
    if not math.isfinite(items.most):
        raise Untranslatable("a list whose greatest length is not known before the function runs is not compiled")
    capacity, code = int(items.most), context.code
    offset, count = code.scratch(2 * capacity), code.let("0")
    possible: set[int] = set()

    def append(item: Value) -> None:
        x = as_number(context, item)
        possible.update(x.kinds.possible)
        context.ask_if(f"{count} >= {capacity}")
        code.add(f"heap[{offset} + {count}] = {x.real}")
        code.add(f"heap[{offset} + {capacity} + {count}] = {x.kinds.code}")
        code.add(Let(count, f"{count} + 1"))

    items.run(append, False)
    kinds = Kinds(frozenset(possible or {FLOAT}), str(min(possible, default=FLOAT)))
    return replace(
        arrays.packed(kinds, offset, (capacity,)),
        length=None if items.is_exact else count,
        containers=(kind,),
        kind_shift=str(capacity) if len(possible) > 1 else None,
    )
