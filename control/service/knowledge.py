"""The run's facts and senses."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reflexarc.control.service.calls import Call
from reflexarc.control.service.pace import Pace
from reflexarc.control.service.units import Unit
from reflexarc.drivers import frames
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.slots import MAX_SENSES, SenseTag, decode_plain, sense_tag
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.translator.facts import flatten_fact
from reflexarc.units import messages

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

MAX_FACTS = 10_000
MAX_FACTS_BYTES = 64 << 20
FACT_BYTES_A_SECOND = 32 << 20
_LARGEST_UNPACED_BYTES = 4096
_CELL = struct.Struct("<dq")  # the tag of the fact's type, and where its slots are


def _check_unprotected(what: str, name: str, protected: set[str], unit: Unit) -> None:
    if unit.holder.is_protected:
        protected.add(name)
    elif name in protected:
        raise UsageError(f"the {what} {name!r} is the operator's: it cannot be changed or dropped")


@dataclass
class _Cell:
    at: int
    tag: float = 0.0
    slots_at: int = 0


class Facts:
    """A fact has a cell in the heap only while compiled code reads it."""

    def __init__(self, run: "Service") -> None:
        self._run = run
        self._encoded: dict[str, bytes] = {}
        self._bytes = 0
        self._tags: dict[str, float] = {}
        self._cells: dict[str, _Cell] = {}
        self._readers: Counter[str] = Counter()
        self._protected: set[str] = set()
        self._unshared: set[str] = set()  # changed since the translator last heard of them
        self._pace = Pace(FACT_BYTES_A_SECOND)

    def set(self, call: Call, unit: Unit, request: messages.SetFact) -> None:
        name = request.name
        size = self._bytes + len(request.value) - len(self._encoded.get(name, b""))
        if size > MAX_FACTS_BYTES or (name not in self._encoded and len(self._encoded) >= MAX_FACTS):
            raise UsageError(f"the facts are at their limit of {MAX_FACTS:,} names or {MAX_FACTS_BYTES >> 20} MB")
        _check_unprotected("fact", name, self._protected, unit)
        self.store(name, request.value)
        is_paced = len(request.value) > _LARGEST_UNPACED_BYTES and not self._run.turnstile.is_locked
        if is_paced and (wait := self._pace.take(len(request.value))):  # each is copied to several processes
            call.timer = self._run.reactor.timers.after(wait, call.reply)
        else:
            call.reply()

    def drop(self, call: Call, unit: Unit, request: messages.DropFact) -> None:
        _check_unprotected("fact", request.name, self._protected, unit)
        self.store(request.name, None)
        call.reply()

    def get(self, call: Call, _unit: Unit, request: messages.GetFact) -> None:
        call.reply(self._encoded.get(request.name))

    def list_all(self, call: Call, _unit: Unit, _request: messages.ListFacts) -> None:
        call.reply(self._encoded)

    def _order(self, name: str) -> orders.SetFact | orders.DropFact:
        is_set = name in self._encoded
        return orders.SetFact(name, decode_plain(self._encoded[name])) if is_set else orders.DropFact(name)

    def store(self, name: str, encoded: bytes | None) -> None:
        self._bytes += len(encoded or b"") - len(self._encoded.pop(name, b""))
        if encoded is not None:
            self._encoded[name] = encoded
        order = self._order(name)
        self._run.engine.tell_interpreters(order)
        self._run.plan.set("plan", facts_changed=True)
        self._unshared.add(name)
        if len(self._unshared) > MAX_FACTS:  # names that come and go
            self.share_with_translator()
        tag = self._write_cell(order)
        if self._tags.pop(name, 0.0) != tag:
            self._run.functions.on_fact_retyped(name)
        if tag:
            self._tags[name] = tag

    def _write_cell(self, order: orders.SetFact | orders.DropFact) -> float:
        tag, slots = flatten_fact(order.value) if isinstance(order, orders.SetFact) else (0.0, None)
        if cell := self._cells.get(order.name):
            plan = self._run.plan
            if tag != cell.tag:
                old, cell.slots_at = cell.slots_at, 0 if slots is None else plan.allocate(len(slots))
                plan.free(old)
                cell.tag = tag
                plan.write_heap(cell.at, _CELL.pack(tag, cell.slots_at))
            if slots is not None:
                plan.write_heap(cell.slots_at, slots.tobytes())
        return tag

    def take_cell(self, name: str) -> int:
        if name not in self._cells:
            self._cells[name] = _Cell(self._run.plan.allocate(2), tag=-1.0)
            self._write_cell(self._order(name))
        self._readers[name] += 1
        return self._cells[name].at

    def release_cells(self, names: list[str]) -> None:
        for name in names:
            self._readers[name] -= 1
            if not self._readers[name]:
                del self._readers[name]
                cell = self._cells.pop(name)
                self._run.plan.free(cell.at)
                self._run.plan.free(cell.slots_at)

    def share_with_translator(self, everything: bool = False) -> None:
        for name in self._encoded if everything else self._unshared:
            self._run.engine.reactive.post(self._order(name))
        self._unshared.clear()

    def orders_for_interpreter(self) -> Iterator[orders.Order]:
        return map(self._order, self._encoded)


@dataclass
class _Sense:
    cell: int
    code: str
    definition: frames.DefineSense
    tag: SenseTag = SenseTag.OTHER


class Senses:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self._senses: dict[str, _Sense] = {}
        self._protected: set[str] = set()
        self._late_cells: set[int] = set()
        self._unanswered: set[int] = set()  # the tickets of those that a new connection has yet to compute

    @property
    def cells(self) -> dict[str, int]:
        return {name: sense.cell for name, sense in self._senses.items()}

    @property
    def order(self) -> orders.SetSenses:
        return orders.SetSenses({name: (sense.cell, sense.tag) for name, sense in self._senses.items()})

    def define(self, call: Call, unit: Unit, request: messages.DefineSense) -> None:
        run, name = self._run, request.name
        if run.layout.sensing_device is None:
            raise UsageError("this robot has no senses: they need `senses=True`, and a remote worker `--allow-senses`")
        link = run.devices.links[run.layout.sensing_device]
        if link.attachment.is_remote and request.pickled and not request.code.startswith(("def ", "lambda", "(lambda")):
            raise UsageError("a remote worker takes a sense as its source text, or as a function written in a file")
        free = next((cell for cell in range(MAX_SENSES) if cell not in self.cells.values()), None)
        cell = self.cells.get(name, free)
        if cell is None:
            raise UsageError(f"the run is at its limit of {MAX_SENSES} senses")
        _check_unprotected("sense", name, self._protected, unit)

        def on_answer(answer: frames.Answer) -> None:
            sense.tag = sense_tag(answer.value)[0]
            self.publish(self.order)
            call.reply({"value": answer.value, "error": answer.error})

        pickled = None if link.attachment.is_remote else request.pickled
        order = frames.DefineSense(run.devices.next_ticket(), cell, request.code, pickled)
        if unit.is_confined:
            order.walls = "required" if run.quarantine.are_walls_required else "attempted"
        sense = _Sense(cell, request.code, order)
        run.devices.ask(link, call, sense.definition, on_answer)
        self._senses[name] = sense

    def drop(self, call: Call, unit: Unit, request: messages.DropSense) -> None:
        run = self._run
        if request.name not in self._senses:
            raise UsageError(unknown_name("sense", request.name, self._senses))
        _check_unprotected("sense", request.name, self._protected, unit)
        run.devices.links[run.layout.sensing_device or 0].tell(frames.DropSense(self._senses.pop(request.name).cell))
        self.publish(self.order)
        call.reply()

    def list_all(self, call: Call, _unit: Unit, _request: messages.ListSenses) -> None:
        call.reply({name: sense.code for name, sense in self._senses.items()})

    def publish(self, order: orders.SetSenses) -> None:
        run = self._run
        run.engine.tell_interpreters(order)
        run.engine.reactive.post(order)
        run.functions.translate_again(lambda part: part.reads.senses or part.reads.everything)
        if self._late_cells or self._unanswered:  # it may be the late one that has gone
            run.functions.follow_senses()
        for function in run.functions.by_serial.values():
            if function.part.reads.senses:  # no state says that a sense has gone, and a guard must not outlive it
                run.plan.set("functions", function.row, judged_version=0)

    def are_late_for(self, is_confined: bool) -> bool:
        """A model's senses cannot blind the code that is trusted."""
        late = [
            s for s in self._senses.values() if s.cell in self._late_cells or s.definition.ticket in self._unanswered
        ]
        return any(is_confined or sense.definition.walls == "none" for sense in late)

    def on_late(self, cells: list[int]) -> None:
        self._late_cells = set(cells)
        self._run.functions.follow_senses()

    def on_device_down(self) -> None:
        if self._senses:
            self._unanswered = {sense.definition.ticket for sense in self._senses.values()}
            self.on_late([])

    def on_computed_again(self, ticket: int) -> None:
        if ticket in self._unanswered:
            self._unanswered.remove(ticket)
            self._run.functions.follow_senses()

    def definitions(self) -> list[frames.DefineSense]:
        """For a worker that has been replaced."""
        return [sense.definition for sense in self._senses.values()]
