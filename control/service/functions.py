"""The functions of the view that are in force: each is interpreted at once, and compiled as soon as it can be."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from reflexarc.control.service.engine import Heard
from reflexarc.control.service.reactor import Callback
from reflexarc.drivers.errors import UsageError, with_place
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.layout import Outcome
from reflexarc.reflex_engine.parcel import Parcel, Part
from reflexarc.reflex_engine.plan import CONFINED, FACTS_BIT, MAX_FUNCTIONS, PROTECTED, READS_EVERYTHING, SENSES_BIT
from reflexarc.reflex_engine.plan_writer import Rows, signal_bits
from reflexarc.reflex_engine.translator.memory import Memory

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

MAX_CODE_BYTES = 256 << 20
_ALWAYS_FITTING_BYTES = 16 << 10  # so that no hoard keeps a reflex's program from moving
_KEPT_FAULTS = 20
_AWAITED = "it has not been compiled yet"


@dataclass(eq=False)
class Function:
    serial: int
    row: int
    part: Part
    definition: orders.Define
    lane: int
    output: int = 0
    block: int = 0
    memory: Memory | None = None
    memory_at: int = 0
    attempt: int = 0
    is_compiled: bool = False
    is_awaited: bool = False
    line: int = 0
    reason: str = _AWAITED  # why it is not compiled
    facts: list[str] = field(default_factory=list)  # those whose cells its compiled code reads
    waiters: list[Callback] = field(default_factory=list)
    on_fault: Callable[["Function"], None] | None = None
    fault: str = ""
    is_refusal: bool = False  # its fault is that it returned what is no command

    @property
    def origin(self) -> tuple[str, int]:
        return self.part.filename, self.part.line

    @property
    def place(self) -> dict[str, Any]:
        return {"file": self.part.filename, "line": self.part.line}

    @property
    def tier(self) -> dict[str, Any]:
        if self.is_compiled:
            return {"compiled": True}
        return {"compiled": False, "line": self.line, "reason": self.reason, "awaits_compiling": self.is_awaited}


def tier_of(functions: list[Function]) -> dict[str, Any]:
    """Whether all are compiled, and if not, where and why the first is not."""
    return next((function.tier for function in functions if not function.is_compiled), {"compiled": True})


def check_room(size: int, taken: int, what: str) -> None:
    if size > _ALWAYS_FITTING_BYTES and size + taken > MAX_CODE_BYTES:
        raise UsageError(f"the run is at its limit of {MAX_CODE_BYTES >> 20} MB for {what}, with what they capture")


def _size(definition: orders.Define, part: Part) -> int:
    return len(definition.pickled) // len(definition.serials) + len(part.description)


class Functions:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self._serials = itertools.count(1)
        self._rows = Rows()
        self._bits = signal_bits(run.layout)
        self.by_serial: dict[int, Function] = {}
        self.faults: deque[str] = deque(maxlen=_KEPT_FAULTS)  # the latest, whoever was told of them
        self.prepared: set[tuple[str, int]] = set()  # where the functions are that `prepare` has compiled
        self._fact_readers: set[Function] = set()
        self._bytes = 0

    @property
    def row_count(self) -> int:
        return self._rows.count

    def define(self, parcel: Parcel, lane: int) -> list[Function]:
        if len(self.by_serial) + len(parcel.parts) > MAX_FUNCTIONS:
            raise UsageError(f"the run is at its limit of {MAX_FUNCTIONS:,} conditions and controllers")
        serials = [next(self._serials) for _ in parcel.parts]
        definition = orders.Define(serials, [part.role for part in parcel.parts], parcel.pickled)
        size = sum(_size(definition, part) for part in parcel.parts)
        check_room(size, self._bytes, "conditions and controllers")
        self._bytes += size
        if lane == CONFINED:
            self._run.quarantine.start_interpreters()
        elif lane == PROTECTED:
            self._run.recovery.start_interpreters(self._run.forks, lane)
        self._tell_interpreter(lane, definition)
        self._run.trace.step("define", parcel)
        if self._run.player:
            self._run.player.refuse_pictures(parcel)
        parts = zip(serials, parcel.parts, strict=True)
        return [self._add(serial, part, definition, lane) for serial, part in parts]

    def _tell_interpreter(self, lane: int, order: orders.Order) -> None:
        self._run.engine.interpreters[lane].tell(encode_plain(order))

    def _add(self, serial: int, part: Part, definition: orders.Define, lane: int) -> Function:
        plan = self._run.plan
        output = plan.allocate(self._run.layout.output_slots) if part.role == "controller" else 0
        function = self.by_serial[serial] = Function(
            serial, self._rows.take(), part, definition, lane, output, line=part.line
        )
        reads, devices = self._masks(part)
        plan.fill(
            "functions",
            function.row,
            serial=serial,
            lane=lane,
            reads=reads,
            devices=devices,
            output=output,
            has_memory=part.has_memory or part.shares_memory,
            has_faulted=self._is_blind(function),
        )
        self._run.trace.on_function(part)
        if part.shares_memory:
            function.reason = "a controller and its until share a variable that one of them changes"
        else:
            self._translate(function)
        if part.reads.facts or part.reads.everything:
            self._fact_readers.add(function)
        return function

    def _masks(self, part: Part) -> tuple[int, int]:
        layout, reads = self._run.layout, part.reads
        if reads.everything:
            return READS_EVERYTHING, (1 << len(layout.devices)) - 1
        bits = {self._bits[name] for name in reads.signals}
        devices = {layout.signals[name].device for name in reads.signals}
        if reads.facts:
            bits.add(FACTS_BIT)
        if reads.senses:
            bits.add(SENSES_BIT)
            devices.add(layout.sensing_device or 0)
        changes_by_itself = reads.always or part.has_memory or part.shares_memory
        return READS_EVERYTHING if changes_by_itself else sum(1 << bit for bit in bits), sum(1 << d for d in devices)

    def _translate(self, function: Function) -> None:
        """Interpret it until it has been translated for what is known now."""
        function.attempt += 1
        function.is_compiled, function.is_awaited, function.reason = False, True, _AWAITED
        self._write(function, address=0, awaits_compiling=True)
        self._run.facts.share_with_translator()
        part = function.part
        self._run.engine.reactive.post(orders.Translate(function.serial, function.attempt, part.role, part.description))

    def _write(self, function: Function, **values: float) -> None:
        self._run.plan.set("functions", function.row, **values)
        self._run.plan.set("plan", tree_changed=True)

    def forget(self, function: Function) -> None:
        if self.by_serial.pop(function.serial, None):
            run = self._run
            self._bytes -= _size(function.definition, function.part)
            run.trace.step("forget", function.serial)
            for meaning in ("controller", "log") if function.output else ():
                run.trace.retire(meaning, function.serial)
            run.plan.fill("functions", function.row)
            self._rows.give_back(function.row)
            for offset in (function.output, function.block, function.memory_at):
                run.plan.free(offset)
            run.facts.release_cells(function.facts)
            self._fact_readers.discard(function)
            self._tell_interpreter(function.lane, orders.Forget(function.serial))
            if function.is_awaited:
                run.engine.reactive.post(orders.Forget(function.serial))

    def start_afresh(self, functions: list[Function]) -> None:
        """Give the functions of one parcel the memory that they were first given."""
        self._run.trace.step("afresh", [function.serial for function in functions])
        if any(function.part.has_memory or function.part.shares_memory for function in functions):
            self._tell_interpreter(functions[0].lane, functions[0].definition)
        for function in functions:
            function.fault = ""
            self._run.plan.set(
                "functions",
                function.row,
                memory_is_native=False,
                is_unread=False,
                is_asked=False,
                overruns=0,
                has_faulted=self._is_blind(function),
            )

    def _is_blind(self, function: Function) -> bool:
        reads = function.part.reads
        return (reads.senses or reads.everything) and self._run.senses.are_late_for(function.lane == CONFINED)

    def follow_senses(self) -> None:
        """While they are late, the cycle takes those that read them for faulted: a stop node holds."""
        for function in self.by_serial.values():
            if (function.part.reads.senses or function.part.reads.everything) and not function.fault:
                self._write(function, has_faulted=self._is_blind(function))

    def when_translated(self, functions: list[Function], callback: Callback) -> None:
        """Call back once each is compiled, or is known not to compile."""
        if awaited := next((function for function in functions if function.is_awaited), None):
            awaited.waiters.append(lambda: self.when_translated(functions, callback))
        else:
            callback()

    def on_answer(self, answer: orders.Compiled | orders.NotCompiled) -> None:
        function = self.by_serial.get(answer.serial)
        if not function or answer.attempt != function.attempt:
            return
        if isinstance(answer, orders.NotCompiled):
            function.line, function.reason = answer.line, answer.reason
        elif function.memory and answer.memory != function.memory:
            function.reason = "the types of the variables that it changes are no longer those that were compiled"
        else:
            try:
                self._install(function, answer)
            except UsageError as error:
                function.reason = str(error)
        function.is_awaited = False
        self._write(function, awaits_compiling=False)
        waiters, function.waiters = function.waiters, []
        for waiter in waiters:
            waiter()

    def _install(self, function: Function, compiled: orders.Compiled) -> None:
        run, words = self._run, np.frombuffer(compiled.block, np.int64).copy()
        if compiled.memory and not function.memory:
            function.memory_at, function.memory = run.plan.allocate(compiled.memory.slots), compiled.memory
            self._tell_interpreter(function.lane, orders.ShareMemory(function.serial, compiled.memory))
        words[0] = function.memory_at
        for name, word in compiled.fact_cells.items():
            words[word] = run.facts.take_cell(name)
        run.facts.release_cells(function.facts)
        old_block, function.block = function.block, run.plan.allocate(len(words))
        run.plan.free(old_block)
        run.plan.write_heap(function.block, words.tobytes())
        if compiled.log:
            run.trace.explain("log", function.serial, compiled.log)
        function.facts, function.is_compiled = list(compiled.fact_cells), True
        self._write(
            function,
            address=compiled.address,
            block=function.block,
            is_bounded=compiled.is_bounded,
            log_slots=max((entry.offset + 1 + math.prod(entry.shape) for entry in compiled.log), default=0),
            memory=function.memory_at,
            memory_slots=function.memory.slots if function.memory else 0,
        )

    def on_fact_retyped(self, name: str) -> None:
        for function in self._fact_readers:
            if (name in function.facts or not function.is_compiled) and not function.part.shares_memory:
                self._translate(function)

    def translate_again(self, is_affected: Callable[[Part], bool]) -> None:
        for function in self.by_serial.values():
            if is_affected(function.part) and not function.part.shares_memory:
                self._translate(function)

    def on_fault(self, report: Heard) -> None:
        if function := self.by_serial.get(report.subject):
            reason = report.payload.rstrip(b"\0").decode(errors="replace")
            self.fault(
                function, reason or "it ran over its budget three times in a row", report.code == Outcome.REFUSED
            )

    def fault(self, function: Function, reason: str, is_refusal: bool = False) -> None:
        function.fault = with_place(reason, function.part.filename, function.part.line)
        function.is_refusal = is_refusal
        self.faults.append(function.fault)
        self._write(function, has_faulted=True)
        if function.on_fault:
            function.on_fault(function)

    def orders_for_interpreter(self, lane: int) -> Iterator[orders.Order]:
        for function in self.by_serial.values():
            if function.lane != lane:
                continue
            if function.serial == function.definition.serials[0]:
                yield function.definition
            if function.memory:
                yield orders.ShareMemory(function.serial, function.memory)
