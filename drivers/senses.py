"""A Python driver's senses. They run in a process of their own, so that a slow one cannot hold the device up."""

import ast
import ctypes
import math
import mmap
import os
import pickle
import select
import socket
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from subprocess import DEVNULL
from typing import Any

import numpy as np

from reflexarc.drivers.confinement import Walls, clean_environment, confine
from reflexarc.drivers.errors import UsageError, explain
from reflexarc.drivers.frames import DefineSense, DropSense
from reflexarc.drivers.kernel import end_with_parent, memory_file, name_process, start_module
from reflexarc.drivers.leash import Aborted, Leash
from reflexarc.drivers.slots import MAX_SENSES, SENSE_SLOTS, pack_sense, read_sense

LIMIT_SECONDS = 0.1
LATE_SECONDS = 0.15
_STUCK_SECONDS, _LOADING_SECONDS = 3.0, 30.0
_TOO_SLOW = f"it ran for more than {LIMIT_SECONDS * 1000:g} ms"
_EMPTY_CELL = bytes(8 * SENSE_SLOTS)

State = Mapping[str, Any]


def _failed(reason: str) -> bytes:
    return pack_sense(reason.encode()[:400].decode(errors="ignore"), failed=True)


class _Board(ctypes.Structure):
    """The memory that a process of senses shares with its worker, which believes none of it."""

    _fields_ = (("running", ctypes.c_int64), ("cells", (ctypes.c_uint8 * len(_EMPTY_CELL)) * MAX_SENSES))


class _SenseProcess:
    """It is handed a state when it is free, and answers with one byte when the cells are on the board.

    The state goes in a file in memory, so the worker never waits for a process that is slow to read a picture.
    """

    def __init__(self, walls: str, cells: dict[int, bytes], poller: select.epoll) -> None:
        self._walls, self._cells, self._poller = walls, cells, poller
        self.defined: dict[int, DefineSense] = {}
        self.owes_since = math.inf  # when values were first asked for that have not come
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        board = memory_file("senses", ctypes.sizeof(_Board))
        self._board = _Board.from_buffer(mmap.mmap(board, 0))
        self._board.running = -1
        self._handed = memory_file("state")
        handed = os.open(f"/proc/self/fd/{self._handed}", os.O_RDONLY)
        shared = [theirs.fileno(), board, handed]
        options: dict[str, Any] = {"fds": shared, "stdin": DEVNULL}
        if self._walls != "none":
            options |= {"stdout": DEVNULL, "stderr": DEVNULL, "env": clean_environment()}
        with theirs:
            self._process = start_module("drivers.senses", *shared, self._walls, **options)
        os.close(board)
        os.close(handed)
        ours.setblocking(False)
        self._pipe = Connection(ours.detach())
        self._poller.register(self._pipe, select.EPOLLIN)
        self.unsent: list[DefineSense | DropSense] = list(self.defined.values())
        self.busy = True  # until it says that it has started
        self._is_starting, self._give_up_at = True, time.monotonic() + _LOADING_SECONDS

    def begin(self, state: State) -> None:
        now = time.monotonic()
        self.owes_since = min(self.owes_since, now)
        if not self.busy and (self.defined or self.unsent):
            self.busy, unsent, self.unsent = True, self.unsent, []
            self._is_starting, self._give_up_at = False, now + (_LOADING_SECONDS if unsent else _STUCK_SECONDS)
            try:
                os.pwrite(self._handed, pickle.dumps((unsent, dict(state))), 0)
                os.write(self._pipe.fileno(), b".")
            except OSError:
                self._replace()

    def collect(self, patience: float | None) -> None:
        patience = max(0, self._give_up_at - time.monotonic()) if patience is None else patience
        if not self._pipe.poll(patience if self.busy else 0):
            if self.busy and time.monotonic() >= self._give_up_at:
                self._replace()
            return
        self.busy = False
        try:
            if not os.read(self._pipe.fileno(), 64):
                raise ConnectionError
            for cell in self.defined.keys() - {order.cell for order in self.unsent}:
                content = bytes(self._board.cells[cell])
                if self._walls != "none":
                    read_sense(content)  # whoever reads it later takes its form for granted
                self._cells[cell] = content
            self.owes_since = self.owes_since if self._is_starting else math.inf
        except (ArithmeticError, OSError, RecursionError, TypeError, ValueError):
            self._replace()

    def _replace(self) -> None:
        self.close()
        culprit = self._board.running
        # Confined code could blame nobody for ever.
        for cell in [culprit] if culprit in self.defined else [*self.defined] if self._walls != "none" else []:
            del self.defined[cell]
            self._cells[cell] = _failed(_TOO_SLOW if cell == culprit else "the process of senses has failed")
        self._start()

    def close(self) -> None:
        self._poller.unregister(self._pipe)
        self._pipe.close()
        os.close(self._handed)
        self._process.kill()
        self._process.wait()


class Senses:
    """The worker's side, which keeps the latest cells. A model's senses have a confined process of their own."""

    def __init__(self) -> None:
        self.cells: dict[int, bytes] = {}
        self._processes: dict[str, _SenseProcess] = {}
        self._poller = select.epoll()

    def fileno(self) -> int:
        return self._poller.fileno()

    @property
    def busy(self) -> bool:
        return any(process.busy for process in self._processes.values())

    @property
    def has_changes(self) -> bool:
        return any(process.unsent for process in self._processes.values())

    @property
    def late_cells(self) -> list[int]:
        since = time.monotonic() - LATE_SECONDS
        late = [process for process in self._processes.values() if process.owes_since < since]
        return [cell for process in late for cell in process.defined if cell in self.cells]

    def change(self, order: DefineSense | DropSense) -> None:
        self.cells.pop(order.cell, None)
        for process in self._processes.values():
            if process.defined.pop(order.cell, None):
                process.unsent.append(DropSense(order.cell))
        if isinstance(order, DefineSense):
            if order.walls not in self._processes:
                self._processes[order.walls] = _SenseProcess(order.walls, self.cells, self._poller)
            self._processes[order.walls].defined[order.cell] = order
            self._processes[order.walls].unsent.append(order)

    def compute(self, state: State, patience: float | None) -> None:
        """Start on `state`, unless an earlier one is still being worked on, and wait so long for the values."""
        for process in self._processes.values():
            process.begin(state)
        self.collect(patience)

    def collect(self, patience: float | None) -> None:
        began = time.monotonic()
        for process in self._processes.values():
            process.collect(None if patience is None else max(0, began + patience - time.monotonic()))

    def close(self) -> None:
        for process in self._processes.values():
            process.close()
        self._poller.close()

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


def _serve(pipe: int, board: _Board, handed: int, refusal: str) -> None:
    leash = Leash(LIMIT_SECONDS)
    functions: dict[int, Callable[[State], Any]] = {}

    def post(cell: int, content: bytes) -> None:
        ctypes.memmove(board.cells[cell], content, len(content))

    while True:
        os.write(pipe, b".")
        if not os.read(pipe, 1):
            return
        orders, state = pickle.loads(os.pread(handed, os.fstat(handed).st_size, 0))
        for order in orders:
            functions.pop(order.cell, None)
            board.running = order.cell
            try:
                if refusal:
                    raise UsageError(refusal)
                if isinstance(order, DefineSense) and order.pickled:
                    functions[order.cell] = pickle.loads(order.pickled)
                elif isinstance(order, DefineSense):
                    with leash:
                        functions[order.cell] = leash.call(_from_source, order.source)
            except (Aborted, Exception) as error:
                post(order.cell, _failed(_TOO_SLOW if isinstance(error, Aborted) else explain(error)))
        for cell, function in list(functions.items()):
            board.running = cell
            try:
                with leash:
                    post(cell, pack_sense(leash.call(function, state)))
            except Aborted:
                post(cell, _failed(_TOO_SLOW))
                del functions[cell]
            except Exception as error:
                post(cell, _failed(explain(error)))
        board.running = -1


def main() -> None:
    end_with_parent()
    name_process("senses")
    (pipe, board_file, handed), walls = map(int, sys.argv[1:4]), sys.argv[4]
    board = _Board.from_buffer(mmap.mmap(board_file, 0))
    refusal = ""
    try:
        if walls != "none":
            confine(Walls(are_required=walls == "required"))
    except UsageError as error:
        refusal = str(error)
    _serve(pipe, board, handed, refusal)


if __name__ == "__main__":
    main()
