"""In a replay, stands in for the devices, and does to the plan what the recorded run did."""

from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from reflexarc.control.launch import Replay
from reflexarc.control.service.calls import Call
from reflexarc.control.service.device_link import DeviceLink
from reflexarc.control.service.engine import Heard
from reflexarc.control.service.functions import Function
from reflexarc.control.service.trace_vetting import decode_order
from reflexarc.control.trace.notes import Edit
from reflexarc.drivers import frames
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import decode_array, encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.parcel import Parcel
from reflexarc.reflex_engine.plan import CONFINED
from reflexarc.units import messages

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service


class AbsentDevice(DeviceLink):
    """A link to nothing. It is never started, so all that is sent to it is dropped."""

    player: "Player"

    def tell(self, message: frames.Message) -> None:
        if isinstance(message, frames.DefineSense):
            self.player.answer_sense(self, message)


class Player:
    """The edits have been vetted. It takes no address from them, and no length that it can work out itself."""

    def __init__(self, run: "Service", replay: Replay) -> None:
        self._run = run
        edits = msgspec.msgpack.decode(Path(replay.edits).read_bytes(), type=list[Edit], ext_hook=decode_array)
        self._edits = deque(edits)
        self._allocated: dict[tuple[int, str], int] = {}  # by an execution's row and its field
        self._pictures = {name for name, signal in run.layout.profile.state.items() if signal.kind == "image"}
        self._listener: Call | None = None
        self._has_ended = False
        self._trouble = ""
        self.is_playing = False

    def play(self, call: Call, _operator: object, _request: messages.PlayTape) -> None:
        """The reply comes at the tape's end, and says what went wrong, if anything did."""
        self._listener, self.is_playing = call, True
        self._reply_if_ended()

    def on_stopped(self, report: Heard) -> None:
        run, edit = self._run, report.subject
        if (
            self._has_ended or edit < 0 or not (self._edits and self._edits[-1].number >= edit)
        ):  # the edits may end a moment sooner
            return self._end()
        defined: list[Any] = []
        run.plan.set("plan", tree_changed=True)  # or the agendas could keep code whose block has been freed
        try:
            while self._edits and self._edits[0].number <= edit:
                for verb, *arguments in self._edits.popleft().steps:
                    defined += getattr(self, f"_{verb}")(*arguments) or ()
        except UsageError as error:
            run.plan.set("plan", execution_count=0)  # one of them may be half made
            return self.give_up(f"the replay cannot go on: {error}")
        alive = [function for function in defined if function.serial in run.functions.by_serial]
        return run.functions.when_translated(alive, lambda: run.plan.set("plan", replayed_edit=edit))

    def refuse_pictures(self, parcel: Parcel) -> None:
        for part in parcel.parts:
            if pictures := part.reads.signals & self._pictures:
                self.give_up(
                    f"a trace holds no pictures, so the function that reads {min(pictures)!r} cannot be replayed"
                )

    def give_up(self, trouble: str) -> None:
        self._trouble = self._trouble or trouble
        self._end()

    def _end(self) -> None:
        self._has_ended = True
        self._reply_if_ended()

    def _reply_if_ended(self) -> None:
        if self._listener and self._has_ended:
            self._listener.reply(self._trouble)

    def answer_sense(self, link: DeviceLink, order: frames.DefineSense) -> None:
        """A new program's sense gives its recorded values, if it has the name and the place that it had then."""

        def answer() -> None:
            told = [decode_order(step[1]) for edit in self._edits for step in edit.steps if step[0] == "order"]
            recorded = {(n, cell) for o in told if isinstance(o, orders.SetSenses) for n, (cell, _) in o.senses.items()}
            is_known = any(entry in recorded and entry[1] == order.cell for entry in self._run.senses.cells.items())
            error = None if is_known else "a replay cannot compute a sense that the recording does not have"
            self._run.devices.on_message(link, frames.Answer(order.ticket, error=error))

        self._run.reactor.timers.after(0, answer)

    # The verbs of an edit's steps.

    def _define(self, parcel: Any) -> list[Any]:
        return self._run.functions.define(msgspec.convert(parcel, Parcel), CONFINED)

    def _function(self, serial: int) -> Function:
        if serial not in self._run.functions.by_serial:
            raise UsageError("the trace is damaged: an edit names a function that is not defined")
        return self._run.functions.by_serial[serial]

    def _forget(self, serial: int) -> None:
        self._run.functions.forget(self._function(serial))

    def _afresh(self, serials: list[int]) -> None:
        self._run.functions.start_afresh([self._function(serial) for serial in serials])

    def _name(self, _serial: int, _name: str) -> None:
        """A node's name is only for the comparison."""

    def _order(self, encoded: bytes) -> None:
        run = self._run
        match order := decode_order(encoded):
            case orders.SetFact():
                run.facts.store(order.name, encode_plain(order.value))
            case orders.DropFact():
                run.facts.store(order.name, None)
            case orders.SetSenses():
                run.senses.publish(order)
            case orders.SetUnit():  # and no other: a definition would reach the trusted interpreter
                run.engine.tell_interpreters(order)

    def _set(self, table: Any, row: int, values: dict[str, float]) -> None:
        self._run.plan.set(table, row, **{name: value for name, value in values.items() if name != "row_count"})

    def _fill(self, table: Any, row: int, values: dict[str, float]) -> None:
        self._run.plan.fill(table, row, **values)
        for field in ("decided", "rows") if table == "executions" else ():
            self._run.plan.free(self._allocated.pop((row, field), 0))
        if values.get("source"):
            self._point(row, "decided", bytes(8 * self._run.layout.output_slots))

    def _point(self, row: int, field: str, slots: bytes) -> None:
        plan = self._run.plan
        if field == "rows":
            plan.free(self._allocated.pop((row, field), 0))
        if (row, field) not in self._allocated:
            room = len(slots) // 8 if field == "rows" else self._run.executions.decision_slots
            self._allocated[row, field] = plan.allocate(room)
            plan.set("executions", row, **{field: self._allocated[row, field]})
        plan.write_heap(self._allocated[row, field], slots)
        if field == "rows":
            plan.set("executions", row, row_count=len(slots) // (8 * self._run.layout.output_slots or 1))
