"""Executions in the plan: their rows, the body granted to them or taken away, and their ends."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reflexarc.control.arbiter.body import Use
from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Refusal
from reflexarc.control.service.engine import Heard
from reflexarc.control.service.functions import Function, tier_of
from reflexarc.control.service.latest import Notices
from reflexarc.control.service.units import Unit
from reflexarc.drivers import frames
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.routines import REFUSED
from reflexarc.drivers.safety import describe_refusal
from reflexarc.reflex_engine.parcel import Parcel
from reflexarc.reflex_engine.plan import FIRST_WAITING, LATEST, MAX_EXECUTIONS, MAX_RESPONSES, SPARE_WAITING, Source
from reflexarc.reflex_engine.plan_writer import Rows
from reflexarc.reflex_engine.reports import Ending
from reflexarc.units import outcomes

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

MAX_UNITS_EXECUTIONS = MAX_EXECUTIONS - MAX_RESPONSES - 100
FINISHED = Event("returned")  # as a reason to cut an execution: it has reached its end
_NOTHING_HEARD = Heard(0, 0, Ending.CUT, 0, 0.0, 0.0, 0.0, 0, 0, False, 0, b"")


@dataclass(eq=False)
class Execution:
    serial: int
    row: int
    source: Source
    decided: int
    functions: list[Function]
    has_goal: bool
    on_end: Callable[["Execution", dict[str, Any], Event | None], None]
    unit: Unit | None = None
    use: Use | None = None
    may_take: int = 0  # a response's
    rows: int = 0  # a stream's
    routine: tuple[int, frames.RunRoutine] | None = None  # and its device
    returned: Any = None
    cut: Event | None = None
    paused_devices: list[int] = field(default_factory=list)
    interrupted_by: list[str] = field(default_factory=list)
    notices: Notices = field(default_factory=Notices)


class Executions:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self._serials = itertools.count(1)
        self._rows = Rows()
        self.by_serial: dict[int, Execution] = {}
        self._unconfirmed_cuts: set[Execution] = set()
        devices = run.layout.devices
        self._unpausable = sum({p.channel for p in run.layout.inputs.values() if not devices[p.device].profile.pauses})
        delay = max(device.profile.delay_cycles for device in devices)
        self.decision_slots = (FIRST_WAITING + delay + SPARE_WAITING if delay else 1 + LATEST) * run.layout.output_slots

    @property
    def awaits_cycle(self) -> bool:
        return bool(self._unconfirmed_cuts)

    def check_room(self) -> None:
        if len(self.by_serial) - len(self._run.arbiter.tree.controllers) >= MAX_UNITS_EXECUTIONS:
            raise UsageError(f"the run is at its limit of {MAX_UNITS_EXECUTIONS} executions at once")

    def check_body(self) -> None:
        """Refuse a new use of the body if it may not be used at all."""
        run = self._run
        self.check_room()
        if run.is_closing:
            raise Refusal(run.closing_event)
        if run.devices.halt_event:
            raise Refusal(run.devices.halt_event)

    def create(
        self,
        source: Source,
        on_end: Callable[[Execution, dict[str, Any], Event | None], None],
        functions: list[Function] | None = None,
        max_seconds: float | None = None,
        **fields: float,
    ) -> Execution:
        """Put an execution in the plan. It does nothing until it is started or armed."""
        plan, functions = self._run.plan, functions or []
        by_role = {function.part.role: function.row for function in functions}
        decided = plan.allocate(self.decision_slots)
        has_goal = "condition" in by_role or bool(fields.get("ends_with_node"))
        execution = Execution(next(self._serials), self._rows.take(), source, decided, functions, has_goal, on_end)
        self.by_serial[execution.serial] = execution
        plan.write_heap(decided, bytes(8 * self._run.layout.output_slots))
        plan.fill(
            "executions",
            execution.row,
            serial=execution.serial,
            source=source,
            controller=by_role.get("controller", 0),
            until=by_role.get("condition", 0),
            max_seconds=math.inf if max_seconds is None else max_seconds,
            must_arrive=has_goal,
            decided=decided,
            **fields,
        )
        plan.set("plan", execution_count=self._rows.count)
        return execution

    def write(self, execution: Execution, **fields: float) -> None:
        self._run.plan.set("executions", execution.row, **fields)

    def start(
        self, execution: Execution, unit: Unit, wants: int, resume: bool | None = None, is_hold: bool = False
    ) -> None:
        """Ask the arbiter for the body. On one with channels, `wants` grows as the commands show what they use."""
        run = self._run
        wants = wants if run.layout.channels else run.layout.all_channels
        unpausable = self._unpausable if resume is None else 0
        execution.unit = unit
        execution.use = Use(execution.serial, unit.holder, wants, is_hold, resume is not False, unpausable)
        execution.use.begin()
        self.write(execution, node=run.nodes.row_of(unit.holder.node), is_armed=False, may_take=0)
        if wants:
            self.write(execution, wants=wants)
        if not is_hold and not execution.may_take:
            self.write(execution, precedence=1)

    def judge_once(self, condition: Parcel, lane: int, on_result: Callable[[bool], None]) -> None:
        functions = self._run.functions.define(condition, lane)

        def on_end(_execution: Execution, _report: dict[str, Any], event: Event | None) -> None:
            self._run.functions.forget(functions[0])
            if event and event.name == outcomes.REACTIVE_FAULT:
                self._run.arbiter.raise_event(event)
            on_result(event is None)

        self.create(Source.NOTHING, on_end, functions, max_seconds=0, is_granted=True)

    # What the arbiter decides.

    def grant(self, use: Use) -> None:
        execution = self.by_serial[use.id]
        self.write(
            execution, is_granted=True, channels=use.channels, may_take=0 if use.channels else execution.may_take
        )
        self._resume_devices(execution)
        use.holder.has_commanded |= use.is_hold
        if execution.routine:
            self._run.devices.links[execution.routine[0]].tell(execution.routine[1])

    def suspend(self, use: Use, by: str) -> None:
        execution, layout = self.by_serial[use.id], self._run.layout
        self.write(execution, is_granted=False, channels=0, may_take=0)
        if use.is_paused:
            execution.interrupted_by = [*execution.interrupted_by[-99:], by]
            devices = {place.device for place in layout.inputs.values() if place.channel & use.wants}
            execution.paused_devices = [number for number in devices if layout.devices[number].profile.pauses]
            for number in execution.paused_devices:
                self._run.devices.links[number].tell(frames.Pause(by))

    def _resume_devices(self, execution: Execution) -> None:
        while execution.paused_devices:
            self._run.devices.links[execution.paused_devices.pop()].tell(frames.Resume())

    def cut(self, execution: Execution, event: Event) -> None:
        """End it now. The cycle confirms that, and says how far it got."""
        if not execution.cut and execution.serial in self.by_serial:
            execution.cut = event
            self._unconfirmed_cuts.add(execution)
            self.write(execution, is_cut=True, is_armed=False)
            if execution.use:
                execution.use.end()

    def cut_those_of(self, unit: Unit) -> None:
        for use in list(unit.holder.uses):
            self.cut(self.by_serial[use.id], Event("cancelled"))

    # What the cycle and the devices report.

    def on_wants(self, report: Heard) -> None:
        execution = self.by_serial.get(report.subject)
        if execution and execution.use:
            execution.use.wants |= report.code

    def on_routine_end(self, answer: frames.Answer) -> None:
        execution = self.by_serial.get(answer.ticket)
        if not (execution and execution.routine):
            return
        (device, order), event = execution.routine, FINISHED
        if not answer.error:
            execution.returned = answer.value
        elif answer.value == REFUSED:
            event = Event(outcomes.COMMAND_REFUSED, {"reason": f"in the routine {order.name!r}, {answer.error}"})
        else:
            event = self._run.devices.fault_event(device, f"the routine {order.name!r} failed: {answer.error}")
        self.cut(execution, event)

    def on_routine_priority(self, device: int, priority: int | None) -> None:
        for execution in self.by_serial.values():
            if execution.routine and execution.routine[0] == device and execution.use and execution.use.is_granted:
                execution.use.holder.routine_priority = priority or 0

    def raise_notice(self, event: Event) -> None:
        """A device's event. If nobody answers it, it is kept in the reports of those who had the body."""
        running = [execution for execution in self.by_serial.values() if execution.use and execution.use.is_granted]

        def on_settled(is_answered: bool) -> None:
            notice = {**event.detail, "event": event.name}
            for execution in () if is_answered else running:
                execution.notices.append(notice)
            for unit in () if is_answered else {execution.unit for execution in running if execution.unit}:
                unit.notices.append(notice)

        origin = running[0].use.holder if running and running[0].use else None
        self._run.raise_event(event, origin, on_settled)

    def on_ended(self, report: Heard) -> None:
        if report.code in (Ending.WATCHDOG, Ending.DEVICE_DOWN):
            self._run.devices.links[report.cause].drain()  # the device may have said why it went safe
        self._run.settle()  # a response that started by itself has not been heard of before its edge
        if execution := self.by_serial.get(report.subject):
            self._finish(execution, report)

    def end_all(self, event: Event) -> None:
        """For when there is no cycle left to confirm it."""
        for execution in list(self.by_serial.values()):
            execution.cut = execution.cut or event
            self._finish(execution, _NOTHING_HEARD)

    def discard(self, execution: Execution) -> None:
        run = self._run
        del self.by_serial[execution.serial]
        if execution.unit:
            run.trace.retire("execution", execution.serial)
        self._unconfirmed_cuts.discard(execution)
        run.plan.fill("executions", execution.row)
        self._rows.give_back(execution.row)
        run.plan.set("plan", execution_count=self._rows.count)
        run.plan.free(execution.decided)
        run.plan.free(execution.rows)

    def _finish(self, execution: Execution, heard: Heard) -> None:
        event = execution.cut or self._event_for(execution, heard)
        if (
            execution.cut
            and heard.code not in (Ending.CUT, Ending.DONE, Ending.WATCHDOG)
            and event.name == FINISHED.name
        ):
            event = self._event_for(execution, heard)
        self.discard(execution)
        self._resume_devices(execution)
        if use := execution.use:
            use.end()
            use.holder.has_commanded |= heard.steps > 0
            if execution.routine:
                use.holder.routine_priority = 0
                self._run.devices.links[execution.routine[0]].tell(frames.DropRoutine(execution.serial))
        progress: dict[str, Any] = {"steps": heard.steps, "seconds": heard.seconds, "lost_receipts": heard.lost}
        progress |= {"interrupted_by": execution.interrupted_by, "notices": list(execution.notices)}
        if execution.unit:
            reason = event.detail.get("reason", "")
            self._run.trace.record(
                "call_end", unit=execution.unit.name, ended=event.name, reason=reason, steps=heard.steps
            )
        if event is FINISHED:
            done = True if execution.has_goal else None
            report = {"ended": "returned", "done": done, "returned": execution.returned, "error": None}
            execution.on_end(execution, report | progress | _tier(execution, heard), None)
        else:
            execution.on_end(execution, {}, Event(event.name, event.detail | progress))

    def _event_for(self, execution: Execution, heard: Heard) -> Event:
        run = self._run
        match heard.code:
            case Ending.DONE:
                return FINISHED
            case Ending.TIMED_OUT:
                what = (
                    "the stream ran dry" if execution.source == Source.STREAM else "its condition had not come to hold"
                )
                return Event(outcomes.TIMED_OUT, {"reason": f"{what} after {heard.seconds:.3g} s"})
            case Ending.STOPPED:
                return run.nodes.stopped_by(heard.cause)
            case Ending.REFUSED:
                return Event(outcomes.COMMAND_REFUSED, {"reason": self._refusal(heard.cause, heard.value)})
            case Ending.FUNCTION_FAULT:
                function = run.functions.by_serial[heard.cause]
                name = outcomes.COMMAND_REFUSED if function.is_refusal else outcomes.REACTIVE_FAULT
                return Event(name, {"reason": function.fault or "the senses that it reads are late", **function.place})
            case Ending.UNANSWERED:
                reason = "the interpreter did not answer in time for its controller or its until"
                return Event(outcomes.REACTIVE_FAULT, {"reason": reason})
            case Ending.DEVICE_DOWN:
                return run.devices.fault_event(heard.cause)
            case Ending.WATCHDOG:
                return run.devices.fault_event(heard.cause, "no command came in time, so its watchdog made it safe")
            case Ending.RECEIPT_LOST:
                return run.devices.fault_event(heard.cause, "the receipt of the last command was lost")
        return Event(outcomes.REACTIVE_FAULT, {"reason": "the arbiter stopped renewing the plan"})

    def _refusal(self, slot: int, value: float) -> str:
        for name, place in self._run.layout.inputs.items():
            if place.offset <= slot < place.offset + place.input.slots:
                return describe_refusal(name, place.input, slot - place.offset, value)
        return f"the device refused the value {value}"


def _tier(execution: Execution, heard: Heard) -> dict[str, Any]:
    tier = tier_of(execution.functions)
    if tier["compiled"] and execution.functions and heard.steps and not heard.compiled:
        return {"compiled": False, "line": execution.functions[0].part.line, "reason": "its last step needed Python"}
    return tier
