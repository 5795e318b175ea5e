"""The entries of a description, as values."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from reflexarc.reflex_engine.translator import arrays, captured, library
from reflexarc.reflex_engine.translator.containers import known_key
from reflexarc.reflex_engine.translator.context import Context, usable
from reflexarc.reflex_engine.translator.control import each
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.values import NONE, UNBOUND, Box, Buffer, Lost, Record, Routine, Series, Value

VARIABLE_KEY = "value"  # a captured variable is a box with this one entry

Define = Callable[["Captures", captured.Function], Value]


class Captures:
    """Makes each value once, so that one object has one identity."""

    def __init__(self, context: Context, description: captured.Description, define: Define) -> None:
        self.context, self.description = context, description
        self.made: dict[int, Value] = {}
        self._define = define

    def value(self, index: int) -> Value:
        if index not in self.made:
            self.made[index] = Lost("a value that contains itself is not compiled")
            self.made[index] = self._make(index, self.description.values[index])
        return self.made[index]

    def _make(self, index: int, entry: captured.Captured) -> Value:
        match entry:
            case captured.Constant():
                return self.context.constant(entry.value)
            case captured.Numbers():
                return self._numbers(index, entry)
            case captured.Items(kind="list"):
                return Box("list", "a list", index, partial(self._series, entry))
            case captured.Items():
                return self._series(entry)
            case captured.Pairs():
                return Box("dict", "a dict", index, partial(self._pairs, entry))
            case captured.Instance():
                return Box(entry.kind, entry.label, index, partial(self._record, entry.attributes))
            case captured.Variable():
                return Box("variable", "a variable", index, partial(self._record, {VARIABLE_KEY: entry.value}))
            case captured.Library():
                return library.library_value(self.context, entry.name)
            case captured.Function():
                return self._define(self, entry)
            case captured.Bound():
                return Routine("a method", partial(self._call_bound, entry), entry.kind == "property")
        return Lost(f"{entry.label} is not compiled")

    def _numbers(self, index: int, entry: captured.Numbers) -> Value:
        numbers = np.frombuffer(entry.data, entry.dtype).reshape(entry.shape)
        if entry.is_scalar:
            return self.context.constant(numbers[()])
        array = arrays.array_like(numbers, self.context.code.table(numbers))
        if isinstance(array, Lost):
            return array
        return replace(array, buffers=frozenset([Buffer(index)]), writable=entry.writable)

    def _series(self, entry: captured.Items) -> Series:
        return Series(entry.kind, tuple(map(self.value, entry.items)), entry.fields)

    def _record(self, indices: dict[str, int]) -> Record:
        return Record({name: self.value(index) for name, index in indices.items()})

    def _pairs(self, entry: captured.Pairs) -> Value:
        keys: list[Hashable] = [known_key(self.value(index)) for index in entry.keys]
        if UNBOUND in keys:
            return Lost("a dict is compiled if its keys are numbers, texts or members of an enum")
        return Record(dict(zip(keys, map(self.value, entry.items), strict=True)))

    def _call_bound(self, entry: captured.Bound, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        bound = {name: self.value(index) for name, index in entry.keywords.items()}
        leading = [self.value(index) for index in entry.arguments]
        return call(self.context, self.value(entry.function), leading + arguments, bound | keywords)


def call(context: Context, callee: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    def call_one(option: Value) -> Value:
        if isinstance(option, Box) and option.kind in ("object", "frozen"):
            attributes = context.contents(option)
            if isinstance(attributes, Record) and "__call__" in attributes.items:
                option = usable(attributes.items["__call__"])
        if option is NONE:
            context.fail("None is called")
        if not isinstance(option, Routine):
            raise Untranslatable(f"calling {option.label} is not compiled")
        return option.call(arguments, keywords)

    return each(context, callee, call_one)
