"""The variables of one call, or of one turn of a comprehension."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from reflexarc.reflex_engine.translator.captured import Function
from reflexarc.reflex_engine.translator.captures import VARIABLE_KEY, Captures
from reflexarc.reflex_engine.translator.containers import or_else, set_entry
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.errors import Untranslatable
from reflexarc.reflex_engine.translator.sources import FunctionNode
from reflexarc.reflex_engine.translator.values import UNBOUND, Box, Record, Value


@dataclass(eq=False)
class Frame:
    captures: Captures
    function: Function  # whose source this code is part of
    define: Callable[["Frame", FunctionNode], Value]  # makes the value of a `lambda` or a `def`
    names: frozenset[str] = frozenset()
    parent: "Frame | None" = None
    is_over: bool = False

    @property
    def context(self) -> Context:
        return self.captures.context

    @contextmanager
    def child(self, names: frozenset[str]) -> Iterator["Frame"]:
        frame = replace(self, names=names, parent=self, is_over=False)
        try:
            yield frame
        finally:
            frame.is_over = True
            self.context.forget([(frame, name) for name in names])

    def visit(self, node: ast.expr | ast.stmt) -> None:
        """Count a step, and note its line. A helper in another file keeps the line of its call."""
        self.context.step()
        source = self.function.source
        if source.filename == self.captures.description.filename:
            self.context.line = source.line + node.lineno - 2

    def read(self, name: str) -> Value:
        if owner := self._owner(name):
            value = self.context.state.get((owner, name), UNBOUND)
        else:
            contents = self.context.contents(self._variable(name))
            assert isinstance(contents, Record)
            value = contents.items[VARIABLE_KEY]
        return or_else(self.context, value, partial(self.context.fail, f"{name!r} is used before it is set"))

    def bind(self, name: str, value: Value) -> None:
        if owner := self._owner(name):
            self.context.state[owner, name] = value
        else:
            set_entry(self.context, self._variable(name), VARIABLE_KEY, value)

    def _owner(self, name: str) -> "Frame | None":
        frame: Frame | None = self
        while frame and name not in frame.names:
            frame = frame.parent
        if frame and frame.is_over:
            raise Untranslatable("a function that outlives the call that made it is not compiled")
        return frame

    def _variable(self, name: str) -> Box:
        index = self.function.variables.get(name)
        if index is None or not isinstance(box := self.captures.value(index), Box):
            raise Untranslatable(f"the name {name!r} is not compiled")
        return box
