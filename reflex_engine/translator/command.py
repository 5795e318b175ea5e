"""Writes what a controller returns: its command, as `view.write_command` does, and its log."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from reflexarc.drivers.errors import unknown_name
from reflexarc.reflex_engine.layout import LOG_SLOTS, Layout
from reflexarc.reflex_engine.translator import arrays, control
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.conversions import numeric
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.log import LogEntry
from reflexarc.reflex_engine.translator.values import NONE, UNBOUND, Array, Choice, Marker, Number, Record, Text, Value


class CommandWriter:
    def __init__(self, context: Context, layout: Layout) -> None:
        self.log: list[LogEntry] = []
        self._context, self._layout = context, layout
        self._at_start = context.code.gap()

    def write(self, command: Value) -> None:
        control.each(self._context, command, self._write_one)

    def _write_one(self, command: Value) -> None:
        if command is NONE:
            return
        record = self._context.open(command)
        if not isinstance(record, Record):
            raise Untranslatable(f"a command is a dict of inputs and their values, not {record.label}")
        for name, value in record.items.items():
            write = self._write_log if name == "log" else partial(self._write_input, name, isinstance(value, Choice))
            control.each(self._context, value, write)

    def _write_input(self, name: Hashable, varies: bool, value: Value) -> None:
        context, layout = self._context, self._layout
        if value is UNBOUND:
            return
        if not isinstance(name, str) or name not in layout.inputs:
            raise Untranslatable(unknown_name("input", name, layout.inputs))
        place = layout.inputs[name]
        shape = place.input.shape
        wrong = f"{name} takes {f'numbers of shape {shape}' if shape else 'a number'}"
        if isinstance(value, Marker | Text) and not varies:
            raise Untranslatable(f"{wrong}, not {value.label}")
        numbers = numeric(context, value)
        if isinstance(numbers, Array) and numbers.length and len(shape) == 1:
            arrays.require_equal(context, numbers.length, shape[0])
            numbers = replace(numbers, shape=shape, length=None)
        if _shape(numbers) != shape:
            raise Untranslatable(wrong)
        self._put(layout.output + place.offset, numbers)
        context.code.add(f"heap[{context.code.word(layout.driven + place.index)}] = 1.0")

    def _put(self, at: int, numbers: Number | Array) -> None:
        target = arrays.packed(numbers.kinds, self._context.code.word(at), _shape(numbers))
        arrays.copy_into(self._context, target, numbers)

    def _write_log(self, value: Value) -> None:
        logged = self._context.open(value)
        for name, item in logged.items.items() if isinstance(logged, Record) else [(None, logged)]:
            if not (isinstance(name, str) or (name is None and logged is item)):
                raise Untranslatable("the keys of a log must be texts")
            control.each(self._context, item, partial(self._write_logged, name, isinstance(item, Choice)))

    def _write_logged(self, name: str | None, varies: bool, value: Value) -> None:
        if value is UNBOUND or (value is NONE and name is None):
            return
        code = self._context.code
        numbers = None if isinstance(value, Marker | Text) and not varies else numeric(self._context, value)
        if numbers is None or (isinstance(numbers, Array) and numbers.length):
            raise Untranslatable("a log is compiled if it holds numbers, and arrays of a fixed shape")
        at = self._layout.log + self._log_entry(name, _shape(numbers)).offset
        code.add(f"heap[{code.word(at)}] = {numbers.kinds.code} + 1")
        self._put(at + 1, numbers)

    def _log_entry(self, name: str | None, shape: tuple[int, ...]) -> LogEntry:
        for entry in self.log:
            if (entry.name, entry.shape) == (name, shape):
                return entry
        offset = sum(1 + math.prod(entry.shape) for entry in self.log)
        if offset + 1 + math.prod(shape) > LOG_SLOTS:
            raise Untranslatable(f"a log is compiled up to {LOG_SLOTS} numbers, counting one more for each name")
        self.log.append(LogEntry(name, shape, offset))
        self._at_start.append(f"heap[{self._context.code.word(self._layout.log + offset)}] = 0.0")
        return self.log[-1]


def _shape(numbers: Number | Array) -> tuple[int, ...]:
    return numbers.shape if isinstance(numbers, Array) else ()
