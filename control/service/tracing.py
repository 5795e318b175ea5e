"""The arbiter's side of the trace: it starts the recorder, and tells it what the tape does not say."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from typing import TYPE_CHECKING, Any

import msgspec

from reflexarc.control.arbiter import effects
from reflexarc.control.arbiter.effects import Event
from reflexarc.control.trace import notes
from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.reflex_engine.parcel import Part
from reflexarc.reflex_engine.plan_writer import Change
from reflexarc.reflex_engine.translator.captured import Description, Function
from reflexarc.reflex_engine.tree import Node
from reflexarc.units.messages import Program

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

_MOST_UNSENT_BYTES = 1 << 26
_FINISHING_SECONDS = 10
_SHARED_FIELDS = {
    "plan": {"node_count", "execution_count", "has_nodes", "tree_changed"},
    "functions": {"node", "has_faulted"},
}
_POINTERS = {"decided", "rows"}


class RecorderProcess:
    def __init__(self, folder: Path) -> None:
        self._door = str(folder / "tape-door")
        ours, theirs = socket.socketpair()
        with theirs, socket.socket(socket.AF_UNIX) as door:
            door.bind(self._door)
            door.listen()
            descriptors = [theirs.fileno(), door.fileno()]
            self._process = start_module("control.trace.recorder", *descriptors, fds=descriptors, stdin=DEVNULL)
        self.link = MessageSocket(ours, str)

    def connect(self) -> socket.socket | None:
        """A socket for a new cycle's tape."""
        tape = socket.socket(socket.AF_UNIX)
        if tape.connect_ex(self._door):
            tape.close()
            return None
        return tape

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.link.link.settimeout(_FINISHING_SECONDS)
            self.link.link.sendall(self.link.outgoing)
        self.link.close()
        try:
            self._process.wait(_FINISHING_SECONDS)
        except TimeoutExpired:
            self._process.kill()


class Tracing:
    """With no recorder, all of this does nothing."""

    def __init__(self, run: "Service", recorder: RecorderProcess | None, begin: notes.Begin) -> None:
        self._run, self._link = run, recorder.link if recorder else None
        self._edits = self._dropped = 0
        self._sources: set[tuple[str, int]] = set()
        if self._link:
            run.plan.journal = []
            run.reactor.watch_stream(self._link, self._hear_recorder)
            self._link.post(begin)

    def _hear_recorder(self) -> None:
        assert self._link
        said = self._link.receive()
        if said or self._link.is_closed:
            self._run.reactor.close_stream(self._link)
            self._link = self._run.plan.journal = None
            self._run.plan.set("plan", recorder_socket=0, recording_bytes=0, recording_sent=0)
            cause = said[0] if said else "its recorder has ended"
            self._run.news.tell(Event("TRACE_FAILED", {"reason": f"the run goes on without its trace: {cause}"}))

    def _post(self, note: notes.Note) -> None:
        if not self._link:
            return
        if len(self._link.outgoing) > _MOST_UNSENT_BYTES:
            self._dropped += 1
            return
        if self._dropped:
            self._link.post(notes.Record("/dropped", self._run.timers.now(), {"records": self._dropped}))
            self._dropped = 0
        self._link.post(note)

    def record(self, topic: str, /, **fields: Any) -> None:
        if self._link:
            self._post(notes.Record(f"/{topic}", self._run.timers.now(), fields))

    def explain(self, of: str, serial: int, meaning: Any) -> None:
        self._post(notes.Meaning(of, serial, meaning))

    def retire(self, of: str, serial: int) -> None:
        self._post(notes.Retired(of, serial))

    def step(self, verb: str, *arguments: Any) -> None:
        """Something other than a write to the plan that a replay has to do too."""
        if self._run.plan.journal is not None:
            self._run.plan.journal.append(Change(verb, 0, arguments))

    def on_order(self, order: orders.Order) -> None:
        if self._link and isinstance(order, orders.SetFact | orders.DropFact | orders.SetSenses | orders.SetUnit):
            self.step("order", encode_plain(order))
            if isinstance(order, orders.SetSenses):
                self.explain("senses", 0, {name: cell for name, (cell, _) in order.senses.items()})
            elif not isinstance(order, orders.SetUnit):
                self.record(f"facts/{order.name}", **msgspec.structs.asdict(order))

    def on_effect(self, effect: effects.Effect) -> None:
        match effect:
            case effects.Grant(use) if self._link:
                execution, unit = self._run.executions.by_serial[use.id], use.holder.name
                self.explain("execution", use.id, unit)
                for function in execution.functions[:1]:
                    self.explain("controller", function.serial, unit)
                if use.channels:
                    channels = [name for name, bit in self._run.layout.channels.items() if bit & use.channels]
                    self.record(
                        "call_resumed" if execution.interrupted_by else "call_granted", unit=unit, channels=channels
                    )
            case effects.Suspend(use, by) if use.is_paused:
                self.record("call_paused", unit=use.holder.name, by=by)
            case effects.Removed(node):
                self.record("node_dropped", node=node.name)
                self.retire("node", node.serial)

    def on_node(self, node: Node, condition: Part | None) -> None:
        self.step("name", node.serial, node.name)
        self.explain("node", node.serial, (node.name, sorted(condition.reads.signals) if condition else []))
        reflex = node.reflex
        self.record("node_set", node=node.name, under=reflex.under, does=reflex.does.value, priority=reflex.priority)

    def on_program(self, program: Program) -> None:
        if self._link and program.path:
            with contextlib.suppress(OSError):  # its unit will say what is wrong
                self.record("program", file=program.path, source=Path(program.path).read_text(errors="replace"))

    def on_function(self, part: Part) -> None:
        if self._link and (part.filename, part.line) not in self._sources:
            self._sources.add((part.filename, part.line))
            for value in msgspec.msgpack.decode(part.description, type=Description).values:
                if isinstance(value, Function):
                    source = value.source
                    self.record(
                        "function", name=source.name, file=source.filename, line=source.line, source=source.text
                    )

    def end_batch(self) -> None:
        """Number the edits that are about to be sent, so that the tape can say in which cycle they came into force."""
        plan = self._run.plan
        if plan.journal and (steps := list(self._steps(plan.journal))):
            self._edits += 1
            self._post(notes.Edit(self._edits, steps))
            plan.set("plan", edit=self._edits)
        if plan.journal:
            plan.journal.clear()

    def _steps(self, journal: list[Change]) -> Iterator[tuple[Any, ...]]:
        """The edits by name and with no address in them, so that they mean the same in another process."""
        written = {change.row: change.values for change in journal if change.table == "heap"}
        for table, row, values, is_whole in journal:
            if table in ("nodes", "executions"):
                yield "fill" if is_whole else "set", table, row, {n: v for n, v in values.items() if n not in _POINTERS}
            elif table in _SHARED_FIELDS:
                if shared := {name: values[name] for name in _SHARED_FIELDS[table] & values.keys()}:
                    yield "set", table, row, shared
            elif isinstance(values, tuple):
                yield table, *values
        for execution in self._run.executions.by_serial.values() if written else ():
            for pointer in _POINTERS:
                if getattr(execution, pointer) in written:
                    yield "point", execution.row, pointer, written[getattr(execution, pointer)]
