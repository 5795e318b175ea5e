"""The arbiter's pen for the plan: it gathers edits into batches, and hands out rows and heap slots."""

import heapq
import struct
from collections import defaultdict
from typing import Any, Literal, NamedTuple

import numpy as np

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.frames import StateShape
from reflexarc.drivers.slots import SENSE_SLOTS, offsets, total_slots
from reflexarc.reflex_engine.layout import Layout, SignalPlace
from reflexarc.reflex_engine.plan import HEAP_SLOTS, INBOX_WORDS, LEASE_SECONDS, SENSES_BIT, SIGNAL_BITS, Plan

Table = Literal["plan", "devices", "inputs", "keys", "nodes", "functions", "executions"]

_FOREVER_NS = 1 << 60
_DUE_FRACTION = 0.8  # of a period: when the command is due, and compiled code is aborted
_SIMULATION_SILENCE_SECONDS = 90
_EDIT_HEAD, _WORD, _NUMBER = struct.Struct("<qq"), struct.Struct("<q"), struct.Struct("<d")
_LONGEST_BATCH = 8 * INBOX_WORDS // 2


def _fields(record: np.dtype[np.void]) -> dict[str, tuple[int, struct.Struct]]:
    assert record.fields
    return {name: (at // 8, _NUMBER if kind.kind == "f" else _WORD) for name, (kind, at, *_) in record.fields.items()}


_PLAN_FIELDS = _fields(Plan.dtype)
_TABLES = {"plan": (0, 0, _PLAN_FIELDS)} | {
    name: (_PLAN_FIELDS[name][0], Plan.dtype[name].base.itemsize // 8, _fields(Plan.dtype[name].base))
    for name in ("devices", "inputs", "keys", "nodes", "functions", "executions")
}


class Change(NamedTuple):
    table: str  # or "heap", or a verb of the trace's
    row: int
    values: Any
    is_whole: bool = False


class Rows:
    """Hands out the lowest free row, so that the cycle's loops stay short."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._used: set[int] = set()
        self.count = 1  # one more than the highest row in use

    def take(self) -> int:
        row = heapq.heappop(self._free) if self._free else len(self._used) + 1
        self._used.add(row)
        self.count = max(self.count, row + 1)
        return row

    def give_back(self, row: int) -> None:
        self._used.remove(row)
        heapq.heappush(self._free, row)
        while self.count > 1 and self.count - 1 not in self._used:
            self.count -= 1


class PlanWriter:
    def __init__(self, layout: Layout) -> None:
        self._edits: list[bytes] = []
        self._history: dict[tuple[int, int], bytes] = {}  # the latest edit of each place, oldest first
        self._heap_end = layout.fixed_slots
        self._free_slots: defaultdict[int, list[int]] = defaultdict(list)
        self._sizes: dict[int, int] = {}
        self.journal: list[Change] | None = None  # the same edits by name, for the trace

    def set(self, table: Table, row: int = 0, **values: float) -> None:
        start, size, fields = _TABLES[table]
        for name, value in values.items():
            offset, form = fields[name]
            self._write(start + row * size + offset, form.pack(value))
        self._note(Change(table, row, values))

    def fill(self, table: Table, row: int, **values: float) -> None:
        """Write a whole row: the fields that are not given become 0."""
        start, size, fields = _TABLES[table]
        words = bytearray(8 * size)
        for name, value in values.items():
            offset, form = fields[name]
            form.pack_into(words, 8 * offset, value)
        self._write(start + row * size, bytes(words))
        self._note(Change(table, row, values, is_whole=True))

    def write_heap(self, offset: int, slots: bytes) -> None:
        self._write(_PLAN_FIELDS["heap"][0] + offset, slots)
        self._note(Change("heap", offset, slots))

    def _note(self, change: Change) -> None:
        if self.journal is not None:
            self.journal.append(change)

    def _write(self, word: int, words: bytes) -> None:
        edit = _EDIT_HEAD.pack(word, len(words) // 8) + words
        self._edits.append(edit)
        place = (word, len(words).bit_length())
        self._history.pop(place, None)
        self._history[place] = edit

    def allocate(self, slots: int) -> int:
        size = 1 << max(slots - 1, 1).bit_length()
        if self._free_slots[size]:
            offset = self._free_slots[size].pop()
        elif self._heap_end + size <= HEAP_SLOTS:
            offset, self._heap_end = self._heap_end, self._heap_end + size
        else:
            raise UsageError(f"the run's functions, facts and commands are over the limit of {HEAP_SLOTS >> 17} MB")
        self._sizes[offset] = size
        return offset

    def free(self, offset: int) -> None:
        if offset:
            self._free_slots[self._sizes.pop(offset)].append(offset)

    def write_all_again(self) -> None:
        """For a reactive process that starts with an empty plan."""
        self._edits = list(self._history.values())

    @property
    def has_edits(self) -> bool:
        return bool(self._edits)

    def take_batch(self) -> bytes:
        """The edits so far, to be applied all at once. Only a batch of many megabytes is split."""
        batches, batch = bytearray(), bytearray()
        for edit in self._edits:
            batch += edit
            if len(batch) > _LONGEST_BATCH:
                batches += _WORD.pack(len(batch) // 8) + batch
                batch.clear()
        self._edits.clear()
        return bytes(batches + _WORD.pack(len(batch) // 8) + batch)


def budget_seconds(layout: Layout, reactive_budget: float) -> float:
    """The budget of the code that runs inside the cycle."""
    is_paced = layout.shortest_period and not layout.profile.step_seconds
    return min(reactive_budget, layout.shortest_period / 2) if is_paced else reactive_budget


def write_robot(plan: PlanWriter, layout: Layout, sockets: list[int], reactive_budget: float, origin_ns: int) -> None:
    """Write the part of the plan that stays as it is for the whole run."""
    profile = layout.profile
    period = 0 if profile.step_seconds else layout.shortest_period
    resting = plan.allocate(layout.input_slots)
    plan.set(
        "plan",
        origin_ns=origin_ns,
        is_stepped=bool(profile.step_seconds),
        budget_ns=_ns(budget_seconds(layout, reactive_budget)),
        abort_ns=_ns(min(4 * reactive_budget, _DUE_FRACTION * period or 4 * reactive_budget)),
        interpreter_budget_ns=_ns(reactive_budget),
        patience_ns=_FOREVER_NS if profile.step_seconds else _ns(max(profile.watchdog_seconds, 5 * reactive_budget)),
        lease_ns=0 if profile.is_stepped_simulation else _ns(LEASE_SECONDS),
        now=layout.now,
        state_slots=layout.state_slots,
        read_at=layout.read_at,
        view_slots=layout.view_slots,
        command=layout.command,
        output=layout.output,
        input_slots=layout.input_slots,
        output_slots=layout.output_slots,
        resting=resting,
        log=layout.log,
        candidate=plan.allocate(layout.output_slots),
        proposal=plan.allocate(layout.output_slots),
        device_count=len(layout.devices),
        delayed=sum(1 << number for number, device in enumerate(layout.devices) if device.profile.delay_cycles),
        input_count=len(layout.inputs),
        node_count=1,
        down=(1 << len(layout.devices)) - 1,
    )
    for place in layout.inputs.values():
        entry = place.input
        plan.fill(
            "inputs",
            place.index,
            offset=place.offset,
            slots=entry.slots,
            device=place.device,
            channel=place.channel,
            has_constant_safe=entry.has_constant_safe,
        )
        if entry.has_constant_safe:
            for start in (resting, layout.command):
                plan.write_heap(start + place.offset, np.array(entry.flat("safe")).tobytes())
    _write_devices(plan, layout, sockets)


def _write_devices(plan: PlanWriter, layout: Layout, sockets: list[int]) -> None:
    counted = plan.allocate(layout.state_slots) - layout.now
    bits = signal_bits(layout)
    key = first_input = first_slot = 0
    for number, device in enumerate(layout.devices):
        profile, shape = device.profile, StateShape(device.profile)
        sources: list[tuple[SignalPlace, int, int, int]] = [
            (layout.signals[device.prefix + name], start, profile.state[name].slots, bits[device.prefix + name])
            for name, start in offsets(profile.state, shape.signals).items()
        ]
        for cell, place in enumerate(layout.senses if number == layout.sensing_device else ()):
            sources.append((place, shape.senses + cell * SENSE_SLOTS, SENSE_SLOTS, SENSES_BIT))
        slot_count = total_slots(profile.inputs.values())
        plan.fill(
            "devices",
            number,
            socket=sockets[number],
            period_ns=_ns(profile.period),
            watchdog_ns=_ns(_SIMULATION_SILENCE_SECONDS if profile.is_stepped_simulation else profile.watchdog_seconds),
            step_seconds=profile.step_seconds or 0,
            delay=profile.delay_cycles,
            first_key=key,
            key_count=len(sources),
            first_input=first_input,
            input_count=len(profile.inputs),
            first_slot=first_slot,
            slot_count=slot_count,
            proposal=shape.proposal - shape.applied,
            frame_slots=shape.senses - shape.applied,
        )
        for place, source, slots, bit in sources:
            plan.fill(
                "keys",
                key,
                source=source - shape.applied,
                slots=slots,
                now=place.now,
                was=place.was,
                counted=counted + place.now,
                changed_at=place.changed_at,
                noise=place.signal.noise if place.signal.kind in ("float", "int") else 0,
                bit=bit,
            )
            key += 1
        first_input, first_slot = first_input + len(profile.inputs), first_slot + slot_count


def signal_bits(layout: Layout) -> dict[str, int]:
    return {name: index % SIGNAL_BITS for index, name in enumerate(layout.signals)}


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)
