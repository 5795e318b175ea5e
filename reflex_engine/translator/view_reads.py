"""The view, as reads of the heap. It mirrors `reflex_engine/view.py`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from reflexarc.drivers.slots import SenseTag
from reflexarc.reflex_engine.layout import DT, ELAPSED, TIME, Layout, SignalPlace
from reflexarc.reflex_engine.translator import arrays, control
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.facts import MAX_FACT_SLOTS, UNREADABLE, flatten_fact
from reflexarc.reflex_engine.translator.forms import BOOL, FLOAT, INT, KINDS, NUMPY
from reflexarc.reflex_engine.translator.scalars import number
from reflexarc.reflex_engine.translator.values import (
    NONE,
    UNBOUND,
    Kinds,
    Lost,
    Record,
    Series,
    Text,
    Value,
    ViewPart,
)

_CLOCKS = {"time": TIME, "dt": DT, "elapsed": ELAPSED}
_GROUPS = ("facts", "sensed", "command", "was", "unchanged", "age")
_SIGNAL_KINDS: dict[object, int] = {"float": FLOAT, "int": INT, "bool": BOOL}


class ViewReader:
    def __init__(
        self, context: Context, layout: Layout, facts: Mapping[str, Any], senses: Mapping[str, tuple[int, SenseTag]]
    ) -> None:
        self.fact_cells: dict[str, str] = {}  # for each fact, the parameter that holds the offset of its cell
        self.reads_senses = False
        self._context, self._code = context, context.code
        self._layout, self._facts, self._senses = layout, facts, senses

    def part(self, path: tuple[str, ...] = ()) -> ViewPart:
        return ViewPart(path, partial(self._read, path))

    def _slot(self, at: int) -> str:
        return f"heap[{self._code.word(at)}]"

    def _read(self, path: tuple[str, ...], key: str) -> Value:
        """One key of a part of the view, or `UNBOUND` if it has none such."""
        match path:
            case () if key in _CLOCKS:
                return number(self._context, FLOAT, self._slot(_CLOCKS[key]))
            case () if key in _GROUPS:
                return self.part((key,))
            case () if key == "units":
                return Lost('view["units"] is not compiled')
            case ("facts",):
                return self._fact(key)
            case ("command",):
                command = self._layout.inputs.get(key)
                return (
                    self._numbers(FLOAT, self._layout.command + command.offset, command.input.shape)
                    if command
                    else UNBOUND
                )
            case (*_, "sensed"):
                self.reads_senses = True
                return self._sense(path[0], key) if key in self._senses else UNBOUND
            case (_,) if key == "sensed":
                return self.part((*path, key))
        if (place := self._layout.signals.get(key)) is None:
            return UNBOUND
        if path in (("unchanged",), ("age",)):
            return self._seconds_since(path[0], place)
        at = place.was if path else place.now
        if place.signal.kind == "image":
            return Lost("images are not compiled")
        if place.signal.kind == "text":
            return Text(self._code.let(self._slot(at)))
        return self._numbers(_SIGNAL_KINDS[place.signal.kind], at, place.signal.shape)

    def _numbers(self, kind: int, at: int, shape: tuple[int, ...]) -> Value:
        if len(shape) > arrays.MAX_AXES:
            return Lost(f"an array of more than {arrays.MAX_AXES} axes is not compiled")
        if shape:
            return arrays.packed(Kinds.only(NUMPY | kind), self._code.word(at), shape)
        return number(self._context, kind, self._slot(at))

    def _seconds_since(self, group: str, place: SignalPlace) -> Value:
        since = place.read_at if group == "age" else place.changed_at
        return number(self._context, FLOAT, f"{self._slot(TIME)} - {self._slot(since)}")

    def _sense(self, group: str, name: str) -> Value:
        """A sense, of whichever simple type it has when it is read: senses often go from None to a number."""
        context, (cell, present_tag) = self._context, self._senses[name]
        place = self._layout.senses[cell]
        if group in ("unchanged", "age"):
            return self._seconds_since(group, place)
        if present_tag == SenseTag.OTHER:
            return Lost(f"the sense {name!r} is not a number, a bool, a text or None")
        at = place.was if group == "was" else place.now
        tag, value = self._code.let(self._slot(at)), self._code.let(self._slot(at + 1))
        kinds = {SenseTag.FLOAT: FLOAT, SenseTag.BOOL: BOOL, SenseTag.INT: INT}
        readers: dict[SenseTag, control.Part] = {
            one: partial(number, context, kind, value) for one, kind in kinds.items()
        }
        readers |= {SenseTag.NONE: lambda: NONE, SenseTag.TEXT: lambda: Text(value)}
        tested = [(f"{tag} == {one:d}.0", read) for one, read in readers.items()]
        return control.cases(context, tested, partial(context.fail, f"the sense {name!r} has failed"))

    def _fact(self, name: str) -> Value:
        code = self._code
        if name not in self.fact_cells:
            self.fact_cells[name] = code.word(0)
        cell = self.fact_cells[name]
        tag = flatten_fact(self._facts[name])[0] if name in self._facts else 0.0
        if tag == UNREADABLE:
            return Lost(f"the fact {name!r} is not plain data of up to {MAX_FACT_SLOTS:,} numbers")
        self._context.ask_if(f"heap[{cell}] != {code.number(tag)}")
        return self._fact_value(self._facts[name], code.let(f"words[{cell} + 1]"), 0)[0] if tag else UNBOUND

    def _fact_value(self, value: Any, start: str, at: int) -> tuple[Value, int]:
        """The value that lies `at` slots into a fact, and the slot after it."""
        context = self._context
        offset = f"{start} + {self._code.word(at)}"
        if isinstance(value, np.ndarray):
            return arrays.array_like(value, offset), at + value.size
        if isinstance(value, list | tuple) and (table := arrays.list_like(context, value, offset)):
            return replace(table, containers=("list",) * len(table.shape)), at + table.size
        if isinstance(value, list | tuple | dict):
            items = []
            for item in value.values() if isinstance(value, dict) else value:
                read, at = self._fact_value(item, start, at)
                items.append(read)
            return Record(dict(zip(value, items, strict=True))) if isinstance(value, dict) else Series(
                "list", tuple(items)
            ), at
        if value is None or isinstance(value, str):
            return NONE if value is None else Text(self._code.let(f"heap[{offset}]")), at + 1
        plain = value.item() if isinstance(value, np.generic) else value
        return number(context, KINDS[type(plain)], f"heap[{offset}]"), at + 1
