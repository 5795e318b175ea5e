"""Gives one set of variables to a value that differs between the paths that meet at a point."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from reflexarc.reflex_engine.translator.arrays import allocate, copy_into
from reflexarc.reflex_engine.translator.context import Context, Edge, State
from reflexarc.reflex_engine.translator.errors import DeadEnd
from reflexarc.reflex_engine.translator.rendering import Let, Line
from reflexarc.reflex_engine.translator.values import (
    UNBOUND,
    Array,
    Box,
    Choice,
    Kinds,
    LibraryName,
    Lost,
    Marker,
    Number,
    Record,
    Series,
    Text,
    Value,
    ViewPart,
    leaves,
    options,
)

MAX_OPTIONS = 16
_V = TypeVar("_V", bound=Value)
_Move = tuple[Value, Value, tuple[str, ...]]  # a holder, its new value, and the tests under which it has one


class Merger:
    """Makes holders: values whose variables each arriving path assigns. An array's holder points at it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._holders: set[Value] = set()

    def widen(self, held: Value, value: Value, renew: bool = False) -> Value:
        """A value that can be either. It is `held` itself if that will do, unless asked to `renew` it."""
        if isinstance(held, Lost) or (held is value and not renew):
            return held
        if isinstance(value, Lost):
            return value
        self._context.step()
        known, incoming = self._by_family(held), self._by_family(value)
        merged = {
            family: self._widen_alike(known.get(family, option), option, renew or self._is_new(family in known))
            for family, option in incoming.items()
        }
        merged = known | merged
        if lost := [option for option in merged.values() if isinstance(option, Lost)]:
            return lost[0]
        if len(merged) > MAX_OPTIONS:
            return Lost(f"a value may be of more than {MAX_OPTIONS} types or objects")
        if len(merged) == 1:
            return next(iter(merged.values()))
        if held in self._holders and merged == known:
            return held
        return self._hold(Choice(self._context.code.variable(), merged))

    def _is_new(self, was_known: bool) -> bool:
        """Whether an option needs variables of its own although only one path has it."""
        return False

    def _by_family(self, value: Value) -> dict[int, Value]:
        return value.options if isinstance(value, Choice) else {self._context.family(value): value}

    def _hold(self, holder: _V) -> _V:
        self._holders.add(holder)
        return holder

    def _widen_alike(self, held: Value, value: Value, renew: bool) -> Value:
        if held is value and not renew:
            return held
        variable, is_holder = self._context.code.variable, held in self._holders
        match held, value:
            case Number() as held, Number() as value:
                if is_holder and value.kinds.possible <= held.kinds.possible:
                    return held
                return self._hold(Number(self._kinds(held.kinds, value.kinds), variable()))
            case Text() as held, Text() as value:
                texts = held.options and value.options and held.options | value.options
                return held if is_holder and texts == held.options else self._hold(Text(variable(), texts))
            case Array() as held, Array() as value:
                return self._widen_array(held, value)
            case Series() as held, Series() as value:
                items = tuple(self.widen(*pair, renew) for pair in zip(held.items, value.items, strict=True))
                return held if items == held.items else replace(held, items=items)
            case Record() as held, Record() as value:
                return self._widen_record(held, value, renew)
        return held

    def _widen_record(self, held: Record, value: Record, renew: bool) -> Record:
        entries = {
            key: self.widen(held.items.get(key, UNBOUND), value.items.get(key, UNBOUND), renew)
            for key in held.items | value.items
        }
        ordered = held.ordered and value.ordered and list(held.items) == list(value.items)
        return held if entries == held.items and ordered == held.ordered else Record(entries, ordered)

    def _kinds(self, first: Kinds, second: Kinds) -> Kinds:
        possible = first.possible | second.possible
        return Kinds.only(*possible) if len(possible) == 1 else Kinds(possible, self._context.code.variable())

    def _widen_array(self, held: Array, value: Array) -> Value:
        variable = self._context.code.variable
        pairs = zip(held.strides, value.strides, strict=True)
        return self._hold(
            replace(
                held,
                kinds=self._kinds(held.kinds, value.kinds),
                offset=variable(),
                strides=tuple(a if isinstance(a, int) and a == b else variable() for a, b in pairs),
                buffers=held.buffers | value.buffers,
                writable=held.writable and value.writable,
                length=held.length and variable(),
                kind_shift=held.kind_shift and variable(),
            )
        )

    def moves(self, held: Value, value: Value, tests: tuple[str, ...] = ()) -> Iterator[_Move]:
        """The holders within `held` that must be assigned for it to be `value`."""
        if held is value:
            return
        if held in self._holders:
            yield held, value, tests
        match held, value:
            case Choice() as held, _:
                for family, option in self._by_family(value).items():
                    chosen = [f"{value.selector} == {family}"] if isinstance(value, Choice) else []
                    yield from self.moves(held.options[family], option, (*tests, *chosen))
            case Series() as held, Series() as value:
                for pair in zip(held.items, value.items, strict=True):
                    yield from self.moves(*pair, tests)
            case Record() as held, Record() as value:
                for key, item in held.items.items():
                    yield from self.moves(item, value.items.get(key, UNBOUND), tests)

    def assignments(self, held: Value, value: Value) -> list[tuple[object, object]]:
        """The variables of one holder, each with the code to assign to it."""
        match held, value:
            case Choice() as held, _:
                return [(held.selector, value.selector if isinstance(value, Choice) else self._context.family(value))]
            case Text() as held, Text() as value:
                return [(held.code, value.code)]
            case Number() as held, Number() as value:
                return [
                    (held.code, value.code if held.kinds.is_flag else value.real),
                    (held.kinds.code, value.kinds.code),
                ]
            case Array() as held, Array() as value:
                places = [(a.kinds.code, a.offset, a.length, a.kind_shift, *a.strides) for a in (held, value)]
                return list(zip(*places, strict=True))
        return []


def _is_variable(code: object) -> bool:
    return isinstance(code, str) and code.startswith("v")


def value_in(state: State, key: Hashable) -> Value | None:
    """What a key stands for on a path. A box that was not made on that path has no contents there."""
    return state.get(key, key.initial if isinstance(key, Box) else UNBOUND)


def merge(context: Context, edges: Sequence[Edge]) -> Value:
    """Go on from where these paths meet, and give the value that they bring."""
    if not edges:
        raise DeadEnd
    if len(edges) == 1:
        context.state = edges[0].state
        return edges[0].value
    merger = Merger(context)

    def meet(values: list[Value | None]) -> Value:
        held, *others = (value for value in values if value)
        if all(value is held for value in others):
            return held
        for value in others:
            held = merger.widen(held, value)
        for edge, arriving in zip(edges, values, strict=True):
            for holder, source, _ in merger.moves(held, arriving or held):
                pairs = merger.assignments(holder, source)
                edge.lines += [Let(str(name), str(code)) for name, code in pairs if _is_variable(name)]
        return held

    keys = dict.fromkeys(key for edge in edges for key in edge.state)
    context.state = {key: meet([value_in(edge.state, key) for edge in edges]) for key in keys}
    return meet([edge.value for edge in edges])


class Carrier(Merger):
    """Makes the holders for what a loop carries from one turn to the next.

    Each turn uses the same scratch again, so here an array's holder is a copy and not a pointer.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._entry = dict(context.state)
        self.head = dict(context.state)
        self.lost: Lost | None = None  # why something that had a value before the loop has none in it

    def take_in(self, state: State) -> bool:
        """Widen the head for a path that comes back to it, and tell whether it had to be."""
        before = dict(self.head)
        for key, value in state.items():
            held = value_in(self.head, key)
            if held is None or held is value:
                continue
            is_scalar = all(isinstance(option, Number | Text | Marker) for option in options(value))
            if held is UNBOUND and not is_scalar:
                self.head[key] = Lost("a variable that is first set in a loop is used outside that turn of it")
                continue
            self.head[key] = self.widen(held, value)
            if isinstance(key, Box) and isinstance(self.head[key], Choice):
                self.head[key] = Lost("a list that grows in a long loop is not compiled; use a comprehension")
            if value_in(self._entry, key) is not UNBOUND and self._losses(self.head[key]) - self._losses(held):
                self.lost = min(self._losses(self.head[key]) - self._losses(held), key=lambda lost: lost.reason)
        return self.head != before

    @staticmethod
    def _losses(value: Value) -> set[Lost]:
        return {leaf for leaf in leaves(value) if isinstance(leaf, Lost)}

    def _is_new(self, was_known: bool) -> bool:
        return not was_known

    def _widen_alike(self, held: Value, value: Value, renew: bool) -> Value:
        if isinstance(value, Box):
            lasts = value.index is not None or value in self._entry
        else:
            lasts = isinstance(value, Number | Text | Array | Series | Record | Marker | LibraryName | ViewPart)
        if renew and not lasts:
            return Lost(f"{value.label} that is made in a long loop is kept for its next turn")
        return super()._widen_alike(held, value, renew)

    def _widen_array(self, held: Array, value: Array) -> Value:
        if held.containers or held.length:
            return Lost("a list, or an array whose length varies, is kept for the next turn of a long loop")
        writable = held.writable and value.writable
        if held in self._holders and value.kinds.possible <= held.kinds.possible and writable == held.writable:
            return held
        holder = allocate(self._context, self._kinds(held.kinds, value.kinds), held.shape)
        return self._hold(replace(holder, writable=writable))

    def assign(self, edge: Edge) -> None:
        """Assign the head's holders on one edge. All are read before any is written, as they may swap."""
        context, code = self._context, self._context.code
        arriving = {key: value_in(edge.state, key) or held for key, held in self.head.items()}
        moves = [move for key, held in self.head.items() for move in self.moves(held, arriving[key])]
        alive = (value for key, value in arriving.items() if not isinstance(self.head[key], Lost))
        names = Counter(b for value in alive for a in leaves(value) if isinstance(a, Array) for b in a.buffers)
        reads = edge.lines
        writes: list[Line] = []
        for holder, source, tests in moves:
            pairs = self.assignments(holder, source)
            if isinstance(holder, Array) and isinstance(source, Array):
                pairs = pairs[:1]
                staged = allocate(context, source.kinds, source.shape)
                for lines, target, origin in ((reads, staged, source), (writes, holder, staged)):
                    with code.into(lines), code.when(*tests):
                        copy_into(context, target, origin)
                shared = any(buffer.index is not None or names[buffer] > 1 for buffer in source.buffers)
                context.note_copy(source.buffers, holder.buffers, shared)
            with code.into(reads):
                writes += [Let(str(name), code.let(str(new))) for name, new in pairs if _is_variable(name)]
        reads += writes
