"""The interpreter's process: it runs, for the cycle, the functions that are not compiled."""

import contextlib
import ctypes
import gc
import math
import mmap
import os
import pickle
import select
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.drivers.confinement import Walls, restrict_calls, restrict_files
from reflexarc.drivers.errors import UsageError, explain
from reflexarc.drivers.kernel import INTERPRETER_PRIORITY, enter_realtime, leave_realtime
from reflexarc.drivers.leash import Aborted, Leash
from reflexarc.drivers.slots import CommandError, Slots, encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.exchange import PACKED_LOG_SLOTS, REASON_SLOTS, Exchange, Question, map_exchange
from reflexarc.reflex_engine.layout import DT, ELAPSED, Layout, Outcome
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.reflex_engine.parcel import Role
from reflexarc.reflex_engine.pictures import Pictures
from reflexarc.reflex_engine.translator.memory import Memory, pack, unpack
from reflexarc.reflex_engine.view import Surroundings, View, write_command

BUDGETS_TO_ABORT = 4
_CONFINED_NICENESS = -5
_LOAD_WINDOW_NS = 50e6
_LOADING_PATIENCE_SECONDS = 0.002


@dataclass
class Defined:
    parcel: Future[list[Callable[[View], Any]]]
    place: int
    role: Role
    memory: Memory | None = None


class Interpreter:
    def __init__(self, setup: orders.Setup, exchange: Exchange, answer_bell: int, loading: ctypes.c_int64) -> None:
        self._loading = loading  # a serial, which outlasts this process if loading that function ends it
        self._setup, self._exchange, self._answer_bell = setup, exchange, answer_bell
        self._layout = Layout.from_description(setup.layout)
        self._units: dict[int, dict[str, Any]] = {}
        self._around = Surroundings(
            units=self._units.values(),
        )
        if not setup.tape:
            self._around.image = Pictures(self._layout, Path(setup.folder))
        self._heap, self._data = np.asarray(exchange.heap), np.asarray(exchange.data)
        self._view = View(self._layout, self._heap, self._around)
        self._functions: dict[int, Defined] = {}
        self._leash = Leash(BUDGETS_TO_ABORT * setup.budget_seconds)
        self._loader = ThreadPoolExecutor(1)  # unpickling may import for seconds, and other functions must go on
        self._loader.submit(int).result()
        self._load = 0.0  # the part of the time that recent answers took
        self._answered_ns = 0
        self._is_realtime = False
        self.is_spare = True

    def obey(self, order: orders.ToInterpreter) -> None:
        match order:
            case orders.Define():
                parcel = self._loader.submit(self._load_parcel, order)
                for place, (serial, role) in enumerate(zip(order.serials, order.roles, strict=True)):
                    memory = self._functions[serial].memory if serial in self._functions else None
                    self._functions[serial] = Defined(parcel, place, role, memory)
            case orders.Forget():
                self._functions.pop(order.serial, None)
            case orders.ShareMemory():
                self._functions[order.serial].memory = order.memory
            case orders.SetFact():
                self._around.facts[order.name] = order.value
            case orders.DropFact():
                self._around.facts.pop(order.name, None)
            case orders.SetSenses():
                self._around.senses = {name: cell for name, (cell, _) in order.senses.items()}
            case orders.SetUnit(described=None):
                self._units.pop(order.id, None)
            case orders.SetUnit(described=dict(described)):
                self._units[order.id] = described
            case orders.TakeOver():
                self._take_over(order.reason)

    def _load_parcel(self, order: orders.Define) -> Any:
        if order.is_fatal:
            raise UsageError("an interpreter ended while loading it")
        self._loading.value = order.serials[0]
        try:
            return pickle.loads(order.pickled)
        finally:
            self._loading.value = 0

    def _take_over(self, reason: str | None) -> None:
        self.is_spare = False
        self._share_the_processor(time.monotonic_ns())
        exchange = self._exchange
        if exchange.asked == exchange.answered:
            if exchange.asked:  # the last one may have died between answering and ringing
                os.eventfd_write(self._answer_bell, 1)
            return
        reached = exchange.reached
        if reason and reached < exchange.count and exchange.questions[reached].serial == exchange.interpreting:
            exchange.questions[reached].outcome = self._fail(Outcome.FAULTED, reason)
            exchange.reached = reached + 1
        self._ring()

    def answer(self) -> None:
        exchange = self._exchange
        if exchange.asked == exchange.answered:
            return
        began_ns = time.monotonic_ns()
        until_ns = min(exchange.until_ns, began_ns + int(self._setup.budget_seconds * 1e9))
        with self._leash:
            for index in range(exchange.count):
                question = exchange.questions[index]
                question.outcome = outcome = self._answer(question)
                exchange.reached = index + 1
                if outcome in (Outcome.FAULTED, Outcome.REFUSED) or time.monotonic_ns() > until_ns:
                    break
        self._ring()
        self._share_the_processor(began_ns)

    def _ring(self) -> None:
        self._exchange.interpreting, self._exchange.answered = 0, self._exchange.asked
        os.eventfd_write(self._answer_bell, 1)

    def _answer(self, question: Question) -> Outcome:
        defined = self._functions.get(question.serial)
        if defined is None:
            return Outcome.UNANSWERED
        try:
            function = defined.parcel.result(_LOADING_PATIENCE_SECONDS)[defined.place]
        except TimeoutError:
            return Outcome.UNANSWERED
        except BaseException as error:
            return self._fail(Outcome.FAULTED, f"it could not be loaded: {explain(error)}")
        self._exchange.interpreting = question.serial
        self._heap[ELAPSED], self._heap[DT] = question.elapsed, question.dt
        try:
            return self._run(defined, function, question)
        except Aborted:
            return Outcome.ABORTED
        except CommandError as error:
            return self._fail(Outcome.REFUSED, str(error))
        except BaseException as error:
            return self._fail(Outcome.FAULTED, explain(error))
        finally:
            question.processor_ns = int(self._leash.seconds * 1e9)

    def _run(self, defined: Defined, function: Callable[[View], Any], question: Question) -> Outcome:
        memory_end = question.data + question.memory_slots
        memory = defined.memory if question.memory_slots else None
        if memory and question.has_memory:
            unpack(function, memory, self._data[question.data : memory_end])
        if defined.role == "controller":
            output = self._data[memory_end : memory_end + self._layout.output_slots]
            log = self._leash.call(lambda view: self._control(function, view, output), self._view)
            question.log_slots = len(log) // 8
            self._data[memory_end + len(output) :][: len(log) // 8] = np.frombuffer(log)
            holds = True
        else:
            holds = self._leash.call(lambda view: bool(function(view)), self._view)
        packed = pack(function, memory) if memory else None
        question.has_memory = packed is not None
        if packed is not None:
            self._data[question.data : memory_end] = packed
        return Outcome.TRUE if holds else Outcome.FALSE

    def _control(self, function: Callable[[View], Any], view: View, output: Slots) -> bytes:
        """Write a controller's command. Returns what it logs as MessagePack, after its length and in whole slots."""
        command = function(view)
        write_command(self._layout, command, output)
        if not command or "log" not in command:
            return b""
        try:
            packed = encode_plain(command["log"])
        except (OverflowError, TypeError):
            packed = encode_plain(f"{command['log']!r:.200}")
        if len(packed) > 8 * (PACKED_LOG_SLOTS - 1):
            packed = encode_plain(f"{len(packed):,} bytes are too many to log")
        return len(packed).to_bytes(8, "little") + packed + bytes(-len(packed) % 8)

    def _fail(self, outcome: Outcome, reason: str) -> Outcome:
        encoded = reason.encode(errors="replace")
        if len(encoded) > 8 * REASON_SLOTS:  # the end names the line
            encoded = encoded[: 4 * REASON_SLOTS] + b"..." + encoded[3 - 4 * REASON_SLOTS :]
        np.asarray(self._exchange.reason)[:] = np.frombuffer(encoded.ljust(8 * REASON_SLOTS, b"\0"))
        return outcome

    def _share_the_processor(self, began_ns: int) -> None:
        """Run at real-time priority only while that leaves the core time for other things."""
        now_ns = time.monotonic_ns()
        kept = math.exp((self._answered_ns - now_ns) / _LOAD_WINDOW_NS)
        self._load = kept * self._load + (now_ns - began_ns) / _LOAD_WINDOW_NS
        self._answered_ns = now_ns
        is_light = self._setup.is_realtime and self._load < (0.3 if self._is_realtime else 0.15)
        if is_light and not self._is_realtime:
            enter_realtime(INTERPRETER_PRIORITY, self._setup.core)
        elif self._is_realtime and not is_light:
            leave_realtime()
        self._is_realtime = is_light


def serve(
    arbiter_socket: int,
    loading_file: int,
    exchange_file: int,
    question_bell: int,
    answer_bell: int,
    walls: Walls | None,
) -> None:
    np.seterr(all="ignore")  # compiled code gives inf and NaN without a word, and the two must agree
    sys.setswitchinterval(0.0002)
    exchange, loading = map_exchange(exchange_file), ctypes.c_int64.from_buffer(mmap.mmap(loading_file, 8))
    arbiter = MessageSocket(socket.socket(fileno=arbiter_socket), orders.ToInterpreter)
    if walls:
        with contextlib.suppress(PermissionError):  # before units, since commands wait for it
            os.nice(_CONFINED_NICENESS)
        restrict_files(walls)
    interpreter = None
    is_asked = False
    while not arbiter.is_closed:
        listens = interpreter is not None and not interpreter.is_spare
        ready = select.select(
            [arbiter_socket, question_bell] if listens else [arbiter_socket], [], [], 0 if is_asked else None
        )[0]
        if question_bell in ready:
            with contextlib.suppress(BlockingIOError):
                is_asked = os.eventfd_read(question_bell) > 0
        if arbiter_socket in ready:  # what a question rests on was sent before it, so the orders come first
            for order in arbiter.receive():
                if isinstance(order, orders.Setup):
                    interpreter = Interpreter(order, exchange, answer_bell, loading)
                    gc.freeze()
                    if walls:
                        restrict_calls()  # it has started its one other thread
                elif interpreter:
                    interpreter.obey(order)
        elif is_asked and interpreter:
            is_asked = False
            interpreter.answer()
