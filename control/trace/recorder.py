"""The recorder's process: it turns the cycle's tape and the arbiter's notes into a trace."""

import os
import select
import socket
import sys
import time
from collections import defaultdict, deque
from typing import Any

import msgspec
import numpy as np

from reflexarc.control.trace import notes
from reflexarc.control.trace.writer import TraceWriter
from reflexarc.drivers.frames import STATE_HEAD, StateShape
from reflexarc.drivers.kernel import name_process, wake_with_parent
from reflexarc.drivers.slots import SENSE_SLOTS, decode_plain, encode_plain, offsets, read_sense, read_signal
from reflexarc.reflex_engine.layout import Device, Layout
from reflexarc.reflex_engine.message_socket import ByteStream, MessageSocket
from reflexarc.reflex_engine.tape import MARK, SENT, Marks, marks_in
from reflexarc.reflex_engine.translator.log import LogEntry, read_log

_FLUSH_SECONDS, _FLUSH_BYTES = 0.5, 1 << 20
_KEPT_RETIRED = 5_000
_RECEIPT_FIELDS = ("received", "lost", "refused_owner", "refused_slot", "trips")
_LONGEST_EDGE_VALUE = 16

Place = tuple[str, int, int]  # a name, where its slots start, and for an array where they end


def _places(declared: dict[str, Any], prefix: str, start: int) -> list[Place]:
    starts = offsets(declared, start)
    return [
        (prefix + name, at, at + declared[name].slots if declared[name].shape else 0) for name, at in starts.items()
    ]


def _values(places: list[Place], numbers: list[float]) -> dict[str, Any]:
    """Arrays are flat, as plotting tools want them."""
    return {name: numbers[at:end] if end else numbers[at] for name, at, end in places}


class _StateReader:
    def __init__(self, device: Device, topic: str) -> None:
        profile, self.topic = device.profile, topic
        shape = StateShape(profile)
        self._senses_at = shape.senses
        self._applied = _places(dict(profile.inputs), device.prefix, shape.applied)
        self._signals = _places(dict(profile.state), device.prefix, shape.signals)
        self._not_numbers = [
            (place, signal)
            for place, signal in zip(self._signals, profile.state.values(), strict=True)
            if signal.kind in ("text", "image") or (signal.kind != "float" and not signal.shape)
        ]

    def read(self, frame: bytes, senses: dict[str, int]) -> dict[str, Any]:
        slots = np.frombuffer(frame)
        numbers = slots.tolist()
        signals = _values(self._signals, numbers)
        for (name, at, _), signal in self._not_numbers:
            signals[name] = read_signal(signal, slots, at)
        receipt = dict(zip(_RECEIPT_FIELDS, STATE_HEAD.unpack_from(frame)[5:], strict=False))
        state = {"signals": signals, "applied": _values(self._applied, numbers), "receipt": receipt}
        if len(slots) > self._senses_at:
            cells = {name: frame[8 * (self._senses_at + cell * SENSE_SLOTS) :] for name, cell in senses.items()}
            state["sensed"] = {name: read_sense(cell)[0] for name, cell in cells.items() if cell}
        return state


class Recorder:
    def __init__(self, begin: notes.Begin) -> None:
        self._writer, self._is_brief = TraceWriter(begin), begin.is_brief
        self._layout = layout = Layout.from_description(begin.layout)
        is_lone = len(layout.devices) == 1
        self._states = [_StateReader(d, "/state" if is_lone else f"/state/{d.name}") for d in layout.devices]
        self._inputs = _places(dict(layout.profile.inputs), "", 0)
        self._meanings: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        self._retired: deque[notes.Retired] = deque()
        self._latest: dict[str, Any] = {}
        self._tape, self._edits = bytearray(), list[notes.Edit]()
        self._owners: tuple[list[float], dict[str, str]] = ([], {})
        self._flushed_at = time.monotonic()

    def take_note(self, note: notes.AnyNote) -> None:
        match note:
            case notes.Record():
                self._writer.write(note.topic, note.time, note.fields)
            case notes.Edit():
                self._edits.append(note)
            case notes.Meaning():
                self._meanings[note.of][note.serial] = note.meaning
            case notes.Retired():
                self._retired.append(note)
                if len(self._retired) > _KEPT_RETIRED:
                    oldest = self._retired.popleft()
                    self._meanings[oldest.of].pop(oldest.serial, None)

    def take_tape(self, tape: bytearray) -> None:
        """Use up the whole marks at the start of `tape`."""
        end = 0
        for kind, subject, code, seconds, start, end in marks_in(tape):
            if kind == Marks.FRAME:
                reader = self._states[subject]
                state = reader.read(bytes(tape[start:end]), self._meanings["senses"].get(0, {}))
                self._latest |= state["signals"]
                self._writer.write(reader.topic, seconds, state)
            elif kind == Marks.CYCLE and code & SENT and not self._is_brief:
                self._write_command(seconds, np.frombuffer(tape[start:end]).tolist())
            elif kind == Marks.EDGE:
                self._write_edge(seconds, subject, bool(code & 1))
            elif kind == Marks.LOG and not self._is_brief:
                self._write_log(seconds, subject, bool(code), bytes(tape[start:end]))
            elif kind == Marks.DROPPED:
                self._writer.write("/dropped", seconds, {"records": subject})
        self._tape += tape[:end]
        del tape[:end]

    def note_gap(self) -> None:
        self._tape += MARK.pack(Marks.DROPPED, 0, 0, 0, 0.0)

    def _write_command(self, seconds: float, numbers: list[float]) -> None:
        serials = numbers[self._layout.input_slots :]
        was_driven = any(self._owners[0])
        if serials != self._owners[0]:
            units = [self._meanings["execution"].get(int(serial), "") for serial in serials]
            self._owners = (serials, dict(zip(self._layout.inputs, units, strict=True)))
        if was_driven or any(serials):
            self._writer.write(
                "/command", seconds, {"values": _values(self._inputs, numbers), "owners": self._owners[1]}
            )

    def _write_edge(self, seconds: float, serial: int, holds: bool) -> None:
        name, reads = self._meanings["node"].get(serial, (f"node {serial}", []))
        values = {signal: self._latest[signal] for signal in reads if signal in self._latest}
        short = {key: v for key, v in values.items() if not isinstance(v, list) or len(v) <= _LONGEST_EDGE_VALUE}
        self._writer.write("/edge", seconds, {"node": name, "holds": holds, "values": short})

    def _write_log(self, seconds: float, serial: int, is_compiled: bool, payload: bytes) -> None:
        if is_compiled:
            entries = msgspec.convert(self._meanings["log"].get(serial, []), list[LogEntry])
            logged = read_log(entries, np.frombuffer(payload))
        else:
            try:
                logged = decode_plain(payload[8 : 8 + int.from_bytes(payload[:8], "little")])
            except (RecursionError, TypeError, ValueError):
                logged = "what it logged cannot be read"
        if logged is not None:
            self._writer.write(f"/log/{self._meanings['controller'].get(serial, serial)}", seconds, {"log": logged})

    def flush(self, is_due: bool = False) -> None:
        if is_due or len(self._tape) > _FLUSH_BYTES or time.monotonic() - self._flushed_at >= _FLUSH_SECONDS:
            self._writer.attach(notes.EDITS_ATTACHMENT, encode_plain(self._edits) if self._edits else b"")
            self._writer.attach(notes.TAPE_ATTACHMENT, bytes(self._tape))
            self._tape, self._edits, self._flushed_at = bytearray(), [], time.monotonic()
            self._writer.flush()

    def close(self) -> None:
        self.flush(is_due=True)
        self._writer.close()


def _record(arbiter: MessageSocket, door: socket.socket) -> None:
    """Each reactive process comes in by the `door`. It ends when the last of them and the arbiter have gone."""
    recorder: Recorder | None = None
    cycle: ByteStream | None = None
    while not arbiter.is_closed or (recorder and cycle and not cycle.is_closed):
        streams = [stream for stream in (arbiter, cycle if recorder else None) if stream and not stream.is_closed]
        awaits_cycle = cycle is None or cycle.is_closed
        watched = [stream.fileno() for stream in streams] + [door.fileno()] * awaits_cycle
        ready = select.select(watched, [], [], _FLUSH_SECONDS / 2)[0]
        if door.fileno() in ready:
            if recorder and cycle:
                recorder.note_gap()
            cycle = ByteStream(door.accept()[0])
        elif arbiter.fileno() in ready:  # first, since it says what the tape's serials mean
            for note in arbiter.receive():
                if isinstance(note, notes.Begin):
                    recorder = Recorder(note)
                elif recorder:
                    recorder.take_note(note)
        elif ready and recorder and cycle:
            cycle.fill()
            recorder.take_tape(cycle.incoming)
        if recorder:
            recorder.flush()
    if recorder:
        recorder.close()


def main() -> None:
    name_process("recorder")
    wake_with_parent()
    os.nice(5)
    arbiter = MessageSocket(socket.socket(fileno=int(sys.argv[1])), notes.AnyNote)
    try:
        _record(arbiter, socket.socket(fileno=int(sys.argv[2])))
    except OSError as error:
        arbiter.send(error.strerror or str(error))
        os._exit(1)  # what is still buffered cannot be written either


if __name__ == "__main__":
    main()
