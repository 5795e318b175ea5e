"""Finds what a function writes of all that it captures, and the types that those settle into.

A first pass takes everything captured as constant, and shows what is written. Each later pass starts from
the types that the one before it left, until they stay the same.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from reflexarc.reflex_engine.translator import captured
from reflexarc.reflex_engine.translator.captures import VARIABLE_KEY, Captures
from reflexarc.reflex_engine.translator.context import Edge, Identity, usable
from reflexarc.reflex_engine.translator.errors import TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.flow import Flow
from reflexarc.reflex_engine.translator.forms import Forms, Path, Step, join, total_slots
from reflexarc.reflex_engine.translator.memory import Memory, Place
from reflexarc.reflex_engine.translator.storing import Storer
from reflexarc.reflex_engine.translator.values import UNBOUND, Array, Box, Buffer, Record, Series, Value

Spot = tuple[int, Hashable]  # a captured entry and one of its keys, or None for the entry as a whole

MAX_MEMORY_SLOTS = 32_768
_FIRST_STEPS = 2  # the types of so many steps are left to the interpreter if they do not come back


@dataclass
class Plan:
    """What the passes so far have found. A spot has no forms until the next pass has read its first value."""

    spots: dict[Spot, Forms] = field(default_factory=dict)
    steps: int = 0
    # Two names that an early step gives to one object last into the steps that are compiled.
    shared_spots: set[Spot] = field(default_factory=set)
    shared_entries: set[int] = field(default_factory=set)


class Remembering:
    """The memory during one pass."""

    def __init__(self, captures: Captures, plan: Plan) -> None:
        self._captures, self._context, self._plan = captures, captures.context, plan
        self._entries = captures.description.values
        self._offsets: dict[Spot, int] = {}
        self._homes: dict[Spot, list[Identity]] = {}
        self._entered: dict[Box, Value] = {}
        self._paths = _paths(self._entries, plan.spots) if plan.spots else {}
        if plan.spots:
            self._storer = Storer(self._context, self._enum_members())
            self._load()

    def _enum_members(self) -> dict[Path, Box]:
        members = {
            paths[0]: self._captures.value(index)
            for index, paths in self._paths.items()
            if isinstance(entry := self._entries[index], captured.Instance) and entry.kind == "enum"
        }
        return {path: member for path, member in members.items() if isinstance(member, Box)}

    def _load(self) -> None:
        spots, offset = self._plan.spots, 0
        # What is reached only through a name that the function rebinds is part of that name's value.
        live = sorted((spot for spot in spots if spot[0] in self._paths), key=lambda spot: not self._is_array(spot))
        originals: dict[Spot, list[Identity]] = {}
        for spot in live:
            original = self._value(spot, initial=True)
            spots[spot] = spots[spot] or self._storer.forms(original)
            loaded = self._storer.load(spots[spot], offset)
            self._offsets[spot], offset = offset, offset + total_slots(spots[spot])
            self._homes[spot] = list(self._storer.identities(loaded))
            if self._is_array(spot):
                self._captures.made[spot[0]] = loaded
                for buffer in self._homes[spot]:
                    buffer.index = spot[0]
            else:
                originals[spot] = list(self._storer.identities(original))
                self._enter(spot, loaded)
        if offset > MAX_MEMORY_SLOTS:
            raise TooLarge(f"it keeps more than {MAX_MEMORY_SLOTS:,} numbers between steps")
        self._note_copies(originals)

    def _is_array(self, spot: Spot) -> bool:
        return isinstance(self._entries[spot[0]], captured.Numbers)

    def _box(self, spot: Spot) -> Box:
        box = self._captures.value(spot[0])
        assert isinstance(box, Box)
        return box

    def _value(self, spot: Spot, initial: bool = False) -> Value:
        if self._is_array(spot):
            return self._captures.value(spot[0])
        box, key = self._box(spot), spot[1]
        contents = usable(box.initial if initial and box.initial else self._context.contents(box))
        if isinstance(contents, Record):
            return contents.items.get(key, UNBOUND)
        return contents.items[key] if isinstance(contents, Series) and isinstance(key, int) else contents

    def _enter(self, spot: Spot, value: Value) -> None:
        box, key = self._box(spot), spot[1]
        contents = self._context.contents(box)
        if isinstance(contents, Record):
            value = Record(contents.items | {key: value}, ordered=key in contents.items and contents.ordered)
        elif isinstance(contents, Series) and isinstance(key, int):
            value = Series("list", (*contents.items[:key], value, *contents.items[key + 1 :]))
        self._context.state[box] = self._entered[box] = value

    def _note_copies(self, held: dict[Spot, list[Identity]]) -> None:
        """Memory holds copies, so note which of them Python would have shared."""
        plan, twins = self._plan, self._context.twins()
        names = Counter(identity for identities in held.values() for identity in identities)
        for spot, identities in held.items():
            shared = [one for one in identities if names[one] > 1 or one.index in self._paths or one in twins]
            if shared:
                plan.shared_spots.add(spot)
                plan.shared_entries.update(one.index for one in shared if one.index is not None)
            homes = self._homes[spot]
            self._context.note_copy(identities, homes, shared=False)
            self._context.note_copy(homes, homes, shared=spot in plan.shared_spots)

    def _written(self, exits: Sequence[Edge]) -> Iterator[Spot]:
        for identity, _ in self._context.writes:
            if isinstance(identity, Buffer) and identity.index is not None:
                yield identity.index, None
        for edge in exits:
            for box, after in edge.state.items():
                if isinstance(box, Box) and box.index is not None:
                    yield from ((box.index, key) for key in _changed_keys(self._entered.get(box) or box.initial, after))

    def _may_be_written(self) -> Iterator[Spot]:
        """Also what is written on paths that only the interpreter takes, such as those for another fact."""
        for index, key in Flow(self._entries).written:
            value = self._captures.value(index)
            if isinstance(value, Array) and value.writable:
                yield index, None
            elif isinstance(value, Box) and value.kind == "variable":
                yield index, VARIABLE_KEY
            elif isinstance(value, Box) and key is not None and value.kind in ("object", "dict"):
                yield index, key
            elif isinstance(value, Box) and value.kind in ("list", "dict"):
                contents = usable(value.initial or value)
                keys = contents.items if isinstance(contents, Record) else range(len(getattr(contents, "items", ())))
                yield from ((index, one) for one in keys)

    def settle(self, exits: Sequence[Edge], has_hidden_paths: bool) -> bool:
        """Improve the plan from the paths that return. If it needed nothing, make them store the memory."""
        spots = self._plan.spots
        written = [*self._written(exits), *(self._may_be_written() if has_hidden_paths else ())]
        if new := {spot: () for spot in written if spot not in spots}:
            spots |= new
            return False
        after: dict[Spot, Forms] = dict.fromkeys(self._offsets, ())
        for edge in exits:
            self._context.state = edge.state
            values = {spot: self._value(spot) for spot in after}
            after = {spot: join(after[spot], self._storer.forms(value)) for spot, value in values.items()}
            rebound = (spot for spot in values if not self._is_array(spot))
            self._note_copies({spot: list(self._storer.identities(values[spot])) for spot in rebound})
        joined = {spot: join(spots[spot], forms) for spot, forms in after.items()}
        if any(joined[spot] != spots[spot] for spot in joined):
            self._plan.steps += 1
            spots |= after if self._plan.steps <= _FIRST_STEPS else joined
            return False
        self._context.check_aliases(self._plan.shared_entries)
        for edge in exits:
            self._context.state = edge.state
            with self._context.code.into(edge.lines):
                for spot, offset in self._offsets.items():
                    self._storer.store(spots[spot], self._value(spot), offset)
        return True

    def memory(self) -> Memory | None:
        places = tuple(self._place(spot, offset) for spot, offset in self._offsets.items())
        return Memory(sum(total_slots(place.forms) for place in places), places) if places else None

    def _place(self, spot: Spot, offset: int) -> Place:
        (index, key), forms = spot, self._plan.spots[spot]
        entry, paths = self._entries[index], self._paths[index]
        if isinstance(entry, captured.Variable):
            name = paths[0][-1][1]
            if any(
                isinstance(e, captured.Instance) and e.kind == "module" and name in e.attributes for e in self._entries
            ):
                raise Untranslatable(f"the global {name!r} is written, and also read as an attribute of a module")
            return Place(tuple(path[:-1] for path in paths), "variable", name, forms, offset)
        if not (isinstance(key, str | int) or self._is_array(spot)):
            raise Untranslatable("a dict that is kept between steps needs texts or whole numbers as its keys")
        kind: Any = "array" if key is None else "attribute" if isinstance(entry, captured.Instance) else "item"
        return Place((paths[0],), kind, key if isinstance(key, str | int) else None, forms, offset)


def _changed_keys(before: Value | None, after: Value) -> list[Hashable]:
    match before, usable(after):
        case Record(items=old), Record(items=new):
            return [key for key, value in new.items() if value is not old.get(key, UNBOUND)]
        case Series(items=was), Series(items=now) if len(was) == len(now):
            return [index for index, value in enumerate(now) if value is not was[index]]
    raise Untranslatable("a captured list changes its length from step to step; use a list of a fixed length")


def _paths(entries: Sequence[captured.Captured], rebound: dict[Spot, Forms]) -> dict[int, list[Path]]:
    """The ways to each entry from the callable, shortest first, that pass nothing which the function rebinds."""
    paths: dict[int, list[Path]] = defaultdict(list, {0: [()]})
    pending = [0]
    for index in pending:
        for key, step, child in _children(entries, entries[index]):
            if (index, key) not in rebound:
                if child not in paths:
                    pending.append(child)
                paths[child].append((*paths[index][0], *step))
    return dict(paths)


def _children(
    entries: Sequence[captured.Captured], entry: captured.Captured
) -> Iterator[tuple[Hashable, tuple[Step, ...], int]]:
    """The entries that one refers to, each with its key there and the step that leads to it."""
    match entry:
        case captured.Variable():
            yield VARIABLE_KEY, (), entry.value
        case captured.Function():
            yield from ((None, (("variable", name),), index) for name, index in entry.variables.items())
            yield from ((None, (("default", name),), index) for name, index in entry.defaults.items())
        case captured.Bound():
            yield None, (("function", None),), entry.function
            yield from ((None, (("argument", at),), index) for at, index in enumerate(entry.arguments))
            yield from ((None, (("keyword", name),), index) for name, index in entry.keywords.items())
        case captured.Instance():
            for name, index in entry.attributes.items():
                is_property = isinstance(child := entries[index], captured.Bound) and child.kind == "property"
                yield name, (("getter" if is_property else "attribute", name),), index
        case captured.Items() if entry.kind != "set":
            yield from ((at, (("item", at),), index) for at, index in enumerate(entry.items))
        case captured.Pairs():
            for at, (key_index, index) in enumerate(zip(entry.keys, entry.items, strict=True)):
                key = entries[key_index]
                yield key.value if isinstance(key, captured.Constant) else None, (("entry", at),), index
