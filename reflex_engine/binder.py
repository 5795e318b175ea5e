"""Turns functions into native code inside the reactive process, by way of the cache and the compiler."""

import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any

import msgspec

from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.slots import SenseTag
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.reflex_engine.translator.cache import is_compiled
from reflexarc.reflex_engine.translator.description import Description
from reflexarc.reflex_engine.translator.loader import load, why_not_loaded
from reflexarc.reflex_engine.translator.translate import Translation, Untranslatable, translate

# numba never gives back what a shape took, in the process that loads it or in the one that compiles it.
MAX_SHAPES = 2_000
_SHAPES_A_COMPILER = 50
COMPILER_IDLE_SECONDS, _COMPILING_SECONDS = 30.0, 300.0

_decode_description = msgspec.msgpack.Decoder(Description).decode


class Binder:
    """Compiling is slow, so it is left to another process, which is started when it is first needed."""

    def __init__(self, layout: Layout, answer: Callable[[orders.FromReactive], None]) -> None:
        self._layout, self._answer = layout, answer
        self._facts: dict[str, Any] = {}
        self._senses: dict[str, tuple[int, SenseTag]] = {}
        self._untranslated: dict[int, orders.Translate] = {}
        self._uncompiled: dict[str, list[tuple[orders.Translate, Translation, int]]] = {}  # the first is under way
        self._addresses: dict[str, int] = {}
        self.compiler: MessageSocket | None = None
        self._compiler_process: subprocess.Popen[bytes] | None = None
        self._compiler_jobs, self._asked_at = 0, 0.0

    @property
    def has_work(self) -> bool:
        return bool(self._untranslated)

    def obey(self, order: orders.ToReactive) -> None:
        match order:
            case orders.Translate():
                self._untranslated[order.serial] = order
            case orders.Forget():
                self._untranslated.pop(order.serial, None)
            case orders.SetFact():
                self._facts[order.name] = order.value
            case orders.DropFact():
                self._facts.pop(order.name, None)
            case orders.SetSenses():
                self._senses = order.senses

    def translate_one(self) -> None:
        _, order = self._untranslated.popitem()  # the newest: a controller must not wait behind a whole tree
        description = _decode_description(order.description)
        try:
            translation = translate(description, order.role, self._layout, self._facts, self._senses)
        except Untranslatable as refusal:
            self._answer(orders.NotCompiled(order.serial, order.attempt, refusal.line, refusal.reason))
            return
        source = translation.source
        is_new = source not in self._addresses and source not in self._uncompiled
        if is_new and len(self._addresses) + len(self._uncompiled) >= MAX_SHAPES:
            reason = f"the run is at its limit of {MAX_SHAPES:,} different pieces of compiled code"
            self._answer(orders.NotCompiled(order.serial, order.attempt, description.line, reason))
            return
        if source not in self._uncompiled and (source in self._addresses or is_compiled(source)):
            self._bind(order, translation, description.line)
            return
        is_idle = not self._uncompiled
        self._uncompiled.setdefault(source, []).append((order, translation, description.line))
        if is_idle:
            self._compile_next()

    def _bind(self, order: orders.Translate, made: Translation, line: int) -> None:
        if made.source not in self._addresses:
            try:
                self._addresses[made.source] = load(made.source)
            except Exception as error:  # whatever has befallen the cache, the cycle in this process must go on
                self._answer(orders.NotCompiled(order.serial, order.attempt, line, why_not_loaded(error)))
                return
        address = self._addresses[made.source]
        self._answer(
            orders.Compiled(
                order.serial, order.attempt, address, made.block, made.fact_cells, made.memory, made.bounded, made.log
            )
        )

    def _compile_next(self) -> None:
        if self._compiler_jobs >= _SHAPES_A_COMPILER:
            self._end_compiler()
        if not self.compiler:
            ours, theirs = socket.socketpair()
            with theirs:
                self._compiler_process = start_module("reflex_engine.compiler", theirs.fileno(), fds=[theirs.fileno()])
            self.compiler = MessageSocket(ours, str)
        self._compiler_jobs, self._asked_at = self._compiler_jobs + 1, time.monotonic()
        self.compiler.send(next(iter(self._uncompiled)))

    def hear_compiler(self) -> None:
        assert self.compiler
        errors = self.compiler.receive()
        if self.compiler.is_closed:
            self._end_compiler()
            errors = ["the compiler's process ended while compiling it"] if self._uncompiled else []
        for error in errors:
            for order, translation, line in self._uncompiled.pop(next(iter(self._uncompiled))):
                if error:
                    self._answer(orders.NotCompiled(order.serial, order.attempt, line, error))
                else:
                    self._bind(order, translation, line)
            if self._uncompiled:
                self._compile_next()

    def rest(self) -> None:
        """Give back the memory of a compiler that has long had nothing to do, and kill one that is stuck."""
        waited = time.monotonic() - self._asked_at
        if not self._uncompiled and waited > COMPILER_IDLE_SECONDS:
            self._end_compiler()
        elif self._compiler_process and waited > _COMPILING_SECONDS:
            self._compiler_process.kill()  # its socket closes, and the shape is answered for then

    def _end_compiler(self) -> None:
        if self.compiler and self._compiler_process:
            self.compiler.close()
            self._compiler_process.kill()
            self._compiler_process.wait()
        self.compiler, self._compiler_process, self._compiler_jobs = None, None, 0
