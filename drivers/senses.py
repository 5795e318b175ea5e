"""A Python driver's senses. They run in a process of their own, so that a slow one cannot hold the device up."""

import ast
import ctypes
import math
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from reflexarc.drivers.confines import Aborted, Confines
from reflexarc.drivers.errors import UsageError, explain
from reflexarc.drivers.frames import DefineSense, DropSense
from reflexarc.drivers.kernel import end_with_parent, name_process, start_module
from reflexarc.drivers.slots import SENSE_SLOTS, pack_sense

LIMIT_SECONDS = 0.1
_TOO_SLOW = f"it ran for more than {LIMIT_SECONDS * 1000:g} ms"
_EMPTY_CELL = bytes(8 * SENSE_SLOTS)

State = Mapping[str, Any]


def _failed(reason: str) -> bytes:
    return pack_sense(reason.encode()[:400].decode(errors="ignore"), failed=True)


class Senses:
    """The worker's side: it hands over a state when the process is free, and keeps the latest cells."""

    def __init__(self) -> None:
        self.cells: dict[int, bytes] = {}
        self._defined: dict[int, DefineSense] = {}
        self._unsent: list[DefineSense | DropSense] = []
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        marker = os.memfd_create("running-sense")
        os.truncate(marker, 8)
        self._running = ctypes.c_int64.from_buffer(mmap.mmap(marker, 8))
        self._running.value = -1
        self._process = start_module("drivers.senses", theirs.fileno(), marker, fds=[theirs.fileno(), marker])
        theirs.close()
        os.close(marker)
        self._unsent = list(self._defined.values())
        self.busy = True  # until it says that it has started

    def fileno(self) -> int:
        return self._pipe.fileno()

    def change(self, order: DefineSense | DropSense) -> None:
        self._unsent.append(order)
        self.cells.pop(order.cell, None)
        self._defined.pop(order.cell, None)
        if isinstance(order, DefineSense):
            self._defined[order.cell] = order

    @property
    def has_changes(self) -> bool:
        return bool(self._unsent)

    def compute(self, state: State, patience: float | None) -> None:
        """Start on `state`, unless an earlier one is still being worked on, and wait so long for the values."""
        if not self.busy and (self._defined or self._unsent):
            self.busy = True
            try:
                self._pipe.send((self._unsent, dict(state)))
            except OSError:
                return self._replace()
            self._unsent = []
        if self.busy and self._pipe.poll(patience):
            self.collect()
        return None

    def collect(self) -> None:
        try:
            cells = self._pipe.recv()
        except (EOFError, OSError):
            return self._replace()
        self.busy = False
        outdated = {order.cell for order in self._unsent}
        return self.cells.update({cell: content for cell, content in cells.items() if cell not in outdated})

    def _replace(self) -> None:
        self.close()
        if self._defined.pop(self._running.value, None):
            self.cells[self._running.value] = _failed(_TOO_SLOW)
        self._start()

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.wait()

    def packed(self) -> bytes:
        return b"".join(self.cells.get(cell, _EMPTY_CELL) for cell in range(max(self.cells, default=-1) + 1))


def _from_source(source: str) -> Callable[[State], Any]:
    """The function that the source ends with: a `def`, a lambda, or an expression of `state`."""
    names: dict[str, Any] = {"math": math, "np": np}
    module = ast.parse(source, "<sense>")
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<sense>", "exec"), names)
    if isinstance(last, ast.Expr):
        expression = compile(ast.Expression(last.value), "<sense>", "eval")
        if isinstance(last.value, ast.Lambda):
            return eval(expression, names)  # type: ignore[no-any-return]
        return lambda state: eval(expression, {**names, "state": state})
    if module.body and isinstance(module.body[-1], ast.FunctionDef):
        return names[module.body[-1].name]  # type: ignore[no-any-return]
    raise UsageError("a sense's source ends with a def, a lambda, or an expression of `state`")


def _serve(pipe: Connection, running: ctypes.c_int64) -> None:
    confines = Confines(LIMIT_SECONDS)
    functions: dict[int, Callable[[State], Any]] = {}
    cells: dict[int, bytes] = {}
    while True:
        pipe.send(cells)
        orders, state = pipe.recv()
        cells = {}
        for order in orders:
            functions.pop(order.cell, None)
            running.value = order.cell
            try:
                if isinstance(order, DefineSense) and order.pickled:
                    functions[order.cell] = pickle.loads(order.pickled)
                elif isinstance(order, DefineSense):
                    with confines:
                        functions[order.cell] = confines.call(_from_source, order.source)
            except (Aborted, Exception) as error:
                cells[order.cell] = _failed(_TOO_SLOW if isinstance(error, Aborted) else explain(error))
        for cell, function in list(functions.items()):
            running.value = cell
            try:
                with confines:
                    cells[cell] = pack_sense(confines.call(function, state))
            except Aborted:
                cells[cell] = _failed(_TOO_SLOW)
                del functions[cell]
            except Exception as error:
                cells[cell] = _failed(explain(error))
        running.value = -1


if __name__ == "__main__":
    end_with_parent()
    name_process("senses")
    _serve(Connection(int(sys.argv[1])), ctypes.c_int64.from_buffer(mmap.mmap(int(sys.argv[2]), 8)))
