"""Collects the generated statements, their parameters and the scratch that they need."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from reflexarc.reflex_engine.layout import DEADLINE, SCRATCH_SLOTS, Outcome
from reflexarc.reflex_engine.translator.errors import DeadEnd, TooLarge
from reflexarc.reflex_engine.translator.fusing import Pass
from reflexarc.reflex_engine.translator.rendering import ASK, If, Let, Line, Loop, flat

Index = int | str  # a whole number that is known now, or the code for one

OPERATIONS_PER_CLOCK_READING = 1024
_UNWATCHED_OPERATIONS = 16_384  # a loop over an array that does no more is not worth slowing with a check
# An operation may be a division or a call such as `sin`. Four sums, products or comparisons take no longer than one.
_DEAR, _CHEAP_PER_OPERATION = re.compile(r"\w\(|\*\*|[/%]"), 4


class Emitter:
    def __init__(self, scratch: int) -> None:
        self.parameters: list[int | float] = []
        self.tables: list[np.ndarray] = []
        self.root: list[Line] = [Let("scratch", self.word(scratch)), Let("fuel", str(OPERATIONS_PER_CLOCK_READING))]
        self.lines = self.root
        self.passes: dict[Loop, Pass] = {}
        self.work = 0.0  # the most operations that the code so far can take
        self._before_array_loops: list[Line] | None = None
        self._names = itertools.count()
        self._scratch_used = 0

    def variable(self) -> str:
        return f"v{next(self._names)}"

    def number(self, value: float) -> str:
        """The code for a float that goes in the parameter block."""
        self.parameters.append(float(value))
        return f"${len(self.parameters) - 1}"

    def word(self, value: int) -> str:
        """The code for an integer that goes in the parameter block."""
        self.parameters.append(int(value))
        return f"${len(self.parameters) - 1}"

    def table(self, values: ArrayLike) -> str:
        """The code for the heap offset of numbers that go in the parameter block."""
        self.tables.append(np.asarray(values, float))
        return f"@{len(self.tables) - 1}"

    def scratch(self, slots: int) -> str:
        """The code for the heap offset of slots that nothing else in this function uses."""
        start, self._scratch_used = self._scratch_used, self._scratch_used + slots
        if self._scratch_used > SCRATCH_SLOTS:
            raise TooLarge(f"its temporary arrays take more than {SCRATCH_SLOTS:,} numbers")
        return f"scratch + {start}"

    def add(self, line: Line) -> None:
        self.work += 1
        self.lines.append(line)

    def let(self, expression: str) -> str:
        name = self.variable()
        self.add(Let(name, expression))
        return name

    def invariant(self, expression: str) -> str:
        """Like `let`, but before the array loops that are open: it holds even if they make no turn."""
        name = self.variable()
        (self.lines if self._before_array_loops is None else self._before_array_loops).append(Let(name, expression))
        return name

    def note_pass(self, made: Pass) -> None:
        """Say what the elementwise loop that has just ended does, so that it can be joined with its neighbours."""
        loop = self.lines[-1]
        assert isinstance(loop, Loop)
        self.passes[loop] = made
        body = list(flat(loop.body))
        if all(isinstance(line, Let) and not _DEAR.search(line.expression) for line in body):
            self.work -= made.result.size * (1 + len(body)) * (1 - 1 / _CHEAP_PER_OPERATION)

    def gap(self) -> list[Line]:
        """A place for lines that are not known yet."""
        lines: list[Line] = []
        self.lines.append(lines)
        return lines

    @contextmanager
    def into(self, lines: list[Line]) -> Iterator[None]:
        outer, self.lines = self.lines, lines
        try:
            yield
        finally:
            self.lines = outer

    @contextmanager
    def when(self, *tests: str) -> Iterator[None]:
        """Lines that run only if all the tests hold. They may assign variables, but not bind Python's names."""
        node = If(" and ".join(tests))
        self.add(node if tests else node.body)
        with self.into(node.body):
            yield

    @contextmanager
    def loop(self, node: Loop, most_turns: float, watched: bool) -> Iterator[None]:
        """The body of a loop. It looks at the deadline if it is `watched`, or may be long."""
        self.add(node)
        before, self.work = self.work, 1
        try:
            with self.into(node.body):
                check = self.gap()
                yield
        finally:
            turn, whole = self.work, self.work * most_turns if most_turns else 0
            self.work = before + whole
        if watched or whole > _UNWATCHED_OPERATIONS:
            cost = int(min(turn, OPERATIONS_PER_CLOCK_READING))
            late = If(f"monotonic_ns() >= words[{DEADLINE}]", [f"return {Outcome.ABORTED:d}"])
            check += [f"fuel -= {self.word(cost)}", If("fuel <= 0", [late, f"fuel = {OPERATIONS_PER_CLOCK_READING}"])]

    @contextmanager
    def turns(self, count: Index, most: int = 0) -> Iterator[str]:
        """A loop over an array, which gives its index. `most` bounds a count that is not known now."""
        outermost = self._before_array_loops is None
        if outermost:
            self._before_array_loops = self.gap()
        index = self.variable()
        try:
            with self.loop(Loop(f"for {index} in range({count})"), count if isinstance(count, int) else most, False):
                yield index
        except DeadEnd:
            self.add(ASK)  # for when the loop makes no turn
            raise
        finally:
            if outermost:
                self._before_array_loops = None
