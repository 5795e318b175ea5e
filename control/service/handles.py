"""Answers the calls on a unit's handle: looking at it, waiting for it, cancelling it, and its messages."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from reflexarc.control.service.calls import Call
from reflexarc.control.service.reactor import Callback, Timer
from reflexarc.control.service.units import Unit
from reflexarc.drivers.errors import UsageError
from reflexarc.units import messages
from reflexarc.units.values import Value

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

MAX_UNREAD_MESSAGES = 10_000  # of one unit
MAX_UNREAD_BYTES = 256 << 20  # of all units

_After = Callable[[float, Callback], Timer]


class Handles:
    def __init__(self, run: "Service") -> None:
        self._run = run

    def _state(self, unit: Unit, caller: Unit) -> tuple[dict[str, Any], Value | None]:
        holder, report, model = unit.holder, unit.report, self._run.units.model
        if unit.process and unit.process.forked.pid:
            unit.pid = unit.process.forked.pid
        state = {
            "id": unit.id,
            "name": unit.name,
            "kind": unit.kind,
            "parent": model.id if model and not holder.is_model else None,
            "priority": holder.priority,
            "claims": []
            if unit.is_ending
            else [name for name, bit in self._run.layout.channels.items() if bit & holder.claims],
            "pid": unit.pid,
            "status": unit.status,
            "result": report and report["returned"],
            "error": report and report["error"],
            "report": report,
        }
        result = unit.result if report and caller is not self._run.operator else None
        unit.is_collected |= result is not None
        return state, result.for_reader(unit.is_confined, caller.is_confined) if result else None

    def inspect(self, call: Call, caller: Unit, request: messages.Inspect) -> None:
        call.reply(self._state(self._run.units.find(request.unit), caller))

    def join(self, call: Call, caller: Unit, request: messages.Join) -> None:
        unit = self._run.units.find(request.unit)
        if unit is caller and request.timeout is None:
            raise UsageError("a unit cannot wait for its own end")
        self._join(call, caller, unit, request.timeout)

    def await_report(self, call: Call, operator: Unit, request: messages.AwaitReport) -> None:
        self._join(call, operator, self._run.units.find(request.unit), request.timeout, self._run.reactor.timers.after)

    def _join(self, call: Call, caller: Unit, unit: Unit, timeout: float | None, after: _After | None = None) -> None:
        if unit.report:
            return call.reply(self._state(unit, caller))
        call.wait_on_run(caller.id)
        unit.joiners = [*(joiner for joiner in unit.joiners if joiner[0].is_open), (call, caller)]
        after = after or partial(self._run.pause.after, caller)
        call.timer = None if timeout is None else after(timeout, lambda: call.reply(self._state(unit, caller)))
        return None

    def answer_joiners(self, unit: Unit) -> None:
        for joiner, caller in unit.joiners:
            joiner.reply(self._state(unit, caller))

    def cancel(self, call: Call, caller: Unit, request: messages.Cancel) -> None:
        unit = self._run.units.find(request.unit)
        if unit.principal.holder.is_protected and not caller.holder.is_protected:
            raise UsageError(f"{unit.name!r} is the operator's unit: it cannot be cancelled")
        if unit.holder.is_model and not unit.process:
            raise UsageError("the script that started the run cannot be cancelled")
        self._join(call, caller, unit, None)
        self._run.units.cancel(unit, request.timeout)

    def get_output(self, call: Call, _caller: Unit, request: messages.GetOutput) -> None:
        process = self._run.units.find(request.unit).process
        if process:
            process.read_output()
        call.reply(process.output[-request.chars :] if process and request.chars else "")

    def send(self, call: Call, caller: Unit, request: messages.Send) -> None:
        unit = self._run.units.find(request.unit)
        if unit.is_ending:
            raise UsageError(f"{unit.name!r} has ended, so it cannot be sent a message")
        if len(unit.inbox) >= MAX_UNREAD_MESSAGES:
            raise UsageError(f"{unit.name!r} is at its limit of {MAX_UNREAD_MESSAGES:,} unread messages")
        if not (message := request.message.for_reader(caller.is_confined, unit.is_confined)):
            raise UsageError(f"{unit.name!r} is not confined, so it can be sent only plain data")
        if len(message) + sum(other.unread_bytes for other in self._run.units.running.values()) > MAX_UNREAD_BYTES:
            raise UsageError(f"the run is at its limit of {MAX_UNREAD_BYTES >> 20} MB of unread messages")
        unit.unread_bytes += len(message)
        unit.inbox.append(message)
        self._deliver(unit)
        call.reply()

    def receive(self, call: Call, unit: Unit, request: messages.Receive) -> None:
        if not unit.inbox:
            call.wait_on_run(unit.id)
            timeout = request.timeout
            call.timer = None if timeout is None else self._run.pause.after(unit, timeout, call.reply)
        unit.receivers.append(call)
        self._deliver(unit)

    @staticmethod
    def _deliver(unit: Unit) -> None:
        while unit.receivers and (unit.inbox or not unit.receivers[0].is_open):
            if (receiver := unit.receivers.popleft()).is_open:
                unit.unread_bytes -= len(unit.inbox[0])
                receiver.reply(unit.inbox.popleft())
