"""Everything that is known at one point of a translation."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from reflexarc.drivers.slots import text_code
from reflexarc.reflex_engine.translator.emitter import Emitter
from reflexarc.reflex_engine.translator.errors import DeadEnd, TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.facts import MAX_EXACT_INT
from reflexarc.reflex_engine.translator.forms import KINDS
from reflexarc.reflex_engine.translator.rendering import ASK, If, Jump, Line
from reflexarc.reflex_engine.translator.values import (
    NONE,
    Array,
    Box,
    Buffer,
    Choice,
    Kinds,
    Lost,
    Number,
    Record,
    Series,
    Text,
    Value,
)

State = dict[Hashable, Value]  # the local variables, and the contents of boxes
Identity = Buffer | Box

_MAX_STEPS = 60_000
_MAX_TEXT = 10_000


@dataclass
class Edge:
    """A path that arrives somewhere, with room for the assignments that merge it with the others."""

    target: object
    lines: list[Line]
    state: State
    value: Value


@dataclass(frozen=True)
class Copy:
    """Compiled code copies where Python would bind a name. If `shared`, the source has another name too."""

    source: Identity
    copy: Identity
    shared: bool


class Context:
    def __init__(self, scratch: int, line: int, steps: int = 0) -> None:
        self.code = Emitter(scratch)
        self.state: State = {}
        self.line = line
        self.steps = steps
        self.edges: list[Edge] = []
        self.writes: list[tuple[Identity, int]] = []
        self.copies: list[Copy] = []
        self.failure: Untranslatable | None = None
        self._families: dict[Hashable, int] = {}

    def step(self) -> None:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise TooLarge("it is too long to compile, with its helpers and short loops written out")

    def constant(self, value: Any) -> Value:
        """A number, a text or `None` that is known now, as a parameter."""
        if value is None:
            return NONE
        if isinstance(value, str) and len(value) <= _MAX_TEXT:
            return Text(self.code.number(text_code(value)), frozenset([value]))
        if type(value) not in KINDS:
            return Lost(f"this {type(value).__name__} is not compiled")
        if not isinstance(value, float) and abs(int(value)) >= MAX_EXACT_INT:
            return Lost("whole numbers from 2**53 up are not compiled")
        return self.number(value)

    def number(self, value: Any) -> Number:
        kinds, code = Kinds.only(KINDS[type(value)]), self.code.number(value)
        return Number(kinds, f"({code} != 0.0)" if kinds.is_flag else code, value)

    def family(self, value: Value) -> int:
        """A number for the type of a value. Values of one family can share variables."""
        key: Hashable
        match value:
            case Number() | Text() | Record():
                key = type(value).__name__
            case Array():
                key = (value.shape, value.length is None, value.containers, value.kind_shift is None)
            case Series():
                key = (value.kind, len(value.items), value.fields)
            case _:
                key = value
        return self._families.setdefault(key, len(self._families))

    def ask_if(self, *tests: bool | str) -> None:
        """Leave this call to the interpreter if all the tests hold."""
        if False in tests:
            return
        if not (codes := [test for test in tests if isinstance(test, str)]):
            self.fail("it would raise an error here")
        self.code.add(If(" and ".join(codes), [ASK]))

    def refuse_if(self, test: bool | str, reason: str) -> None:
        """Refuse what is certain not to compile, and leave to the interpreter what only may not."""
        if test is True:
            raise Untranslatable(reason)
        self.ask_if(test)

    def fail(self, reason: str) -> NoReturn:
        """End a path on which Python raises an error. The reason counts if no other path returns."""
        self.failure = self.failure or Untranslatable(reason, self.line)
        self.code.add(ASK)
        raise DeadEnd

    def arrive(self, target: object, value: Value = NONE) -> None:
        self.edges.append(Edge(target, self.code.gap(), self.state, value))

    def jump(self, jump: Jump, value: Value = NONE) -> NoReturn:
        self.arrive((jump.target, jump.word), value)
        self.code.add(jump)
        raise DeadEnd

    def take_edges(self, target: object, since: int) -> list[Edge]:
        recent = self.edges[since:]
        self.edges[since:] = [edge for edge in recent if edge.target != target]
        return [edge for edge in recent if edge.target == target]

    def checkpoint(self) -> tuple[int, int, int, int, float, State]:
        return (
            len(self.code.lines),
            len(self.edges),
            len(self.writes),
            len(self.copies),
            self.code.work,
            dict(self.state),
        )

    def roll_back(self, checkpoint: tuple[int, int, int, int, float, State]) -> None:
        lines, edges, writes, copies, self.code.work, state = checkpoint
        del self.code.lines[lines:], self.edges[edges:], self.writes[writes:], self.copies[copies:]
        self.state = dict(state)

    def forget(self, keys: Collection[Hashable]) -> None:
        """Drop what has gone out of scope, also from the paths that have jumped ahead."""
        for state in [self.state, *(edge.state for edge in self.edges)]:
            for key in keys:
                state.pop(key, None)

    @contextmanager
    def temporary(self, value: Value) -> Iterator[Hashable]:
        """The key of a variable of our own, which is merged and carried as the user's are."""
        self.state[key := object()] = value
        try:
            yield key
        finally:
            self.forget([key])

    def new_box(self, contents: Series | Record) -> Box:
        box = Box("list" if isinstance(contents, Series) else "dict", contents.label)
        self.state[box] = contents
        return box

    def new_list(self, items: Iterable[Value]) -> Box:
        return self.new_box(Series("list", tuple(items)))

    def contents(self, box: Box) -> Value:
        return self.state.get(box) or box.initial or Lost(f"{box.label} that was made in a loop is used after it")

    def open(self, value: Value) -> Value:
        """The present contents of a list or a dict. Anything else is itself."""
        if not (isinstance(value, Box) and value.kind in ("list", "dict")):
            return usable(value)
        if isinstance(contents := self.contents(value), Choice):
            raise Untranslatable("a list whose length varies cannot be used here")
        return usable(contents)

    def store(self, box: Box, contents: Value) -> None:
        self.note_write([box])
        self.state[box] = contents

    def note_write(self, identities: Iterable[Identity]) -> None:
        self.writes += [(identity, self.line) for identity in identities]

    def note_copy(self, sources: Iterable[Identity], copies: Collection[Identity], shared: bool) -> None:
        self.copies += [Copy(source, copy, shared) for source in sources for copy in copies]

    def twins(self) -> set[Identity]:
        """The arrays and lists that may be one object in Python, and are several in compiled code."""
        twins = {identity for copy in self.copies if copy.shared for identity in (copy.source, copy.copy)}
        while more := {copy.copy for copy in self.copies if copy.source in twins} - twins:
            twins |= more
        return twins

    def check_aliases(self, captured_twins: Collection[int] = ()) -> None:
        """Refuse a change in place that Python would show under two names, and compiled code under one."""
        twins = self.twins()
        for identity, line in self.writes:
            if identity in twins or identity.index in captured_twins:
                raise Untranslatable("it changes in place an array or list that has two names; use .copy()", line)


def usable(value: Value) -> Value:
    if isinstance(value, Lost):
        raise Untranslatable(value.reason)
    return value
