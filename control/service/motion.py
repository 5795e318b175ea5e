"""Answers the calls that move the robot, wait for it, or ask for its channels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call, Refusal
from reflexarc.control.service.executions import FINISHED, Execution
from reflexarc.control.service.functions import Function
from reflexarc.control.service.units import Unit
from reflexarc.drivers import frames
from reflexarc.drivers.errors import UsageError
from reflexarc.reflex_engine.plan import Source
from reflexarc.units import messages
from reflexarc.units.outcomes import PREEMPTED

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

MAX_NESTED_BLOCKS = 100


class Motion:
    def __init__(self, run: "Service") -> None:
        self._run, self._executions = run, run.executions
        self._holds: dict[tuple[Unit, int], tuple[Execution, np.ndarray]] = {}  # by unit and channel
        self._streams: dict[int, float] = {}  # seconds a row
        self._input_channels = np.array([place.channel for place in run.layout.inputs.values()], np.int64)

    # Calls that last as long as their execution.

    def run_controller(self, call: Call, unit: Unit, request: messages.RunController) -> None:
        self._check_may_move(unit)
        control = request.control

        def start(functions: list[Function]) -> None:
            self._executions.check_body()
            execution = self._create(call, unit, Source.CONTROLLER, functions, control.max_seconds)
            self._executions.start(execution, unit.principal, 0, control.resume)

        self._with_functions(call, unit, control, start)

    def wait_until(self, call: Call, unit: Unit, request: messages.WaitUntil) -> None:
        self._begin_sleep(call, unit)

        def start(functions: list[Function]) -> None:
            self._executions.check_room()  # only now: many calls may have been waiting for the compiler
            wait = self._create(call, unit, Source.NOTHING, functions, request.control.max_seconds)
            self._run.pause.let_wait(wait, unit)

        self._with_functions(call, unit, request.control, start)

    def _with_functions(
        self, call: Call, unit: Unit, control: messages.Control, start: Callable[[list[Function]], None]
    ) -> None:
        run = self._run
        functions = run.functions.define(control.parcel, unit.lane)

        def forget() -> None:
            for function in functions:
                run.functions.forget(function)

        call.on_abandon = forget
        run.reception.when_ready(call, unit, functions, lambda: start(functions), forget)

    def act(self, call: Call, unit: Unit, request: messages.Act) -> None:
        self._check_may_move(unit)
        execution = self._create(call, unit, Source.FIXED, [], request.seconds, max_steps=request.seconds is None)
        self._run.plan.write_heap(execution.decided, request.command)
        self._executions.start(execution, unit.principal, self._channels_in(request.command))

    def call_routine(self, call: Call, unit: Unit, request: messages.Call) -> None:
        self._check_may_move(unit)
        layout = self._run.layout
        number, name = layout.find("routines", request.name)
        try:
            frames.message_frame(0, frames.RunRoutine(0, name, request.arguments))
        except ValueError as error:
            raise UsageError(f"the routine's arguments are too large: {error}") from None
        execution = self._create(call, unit, Source.ROUTINE, [], None, pace=1 << number, devices=1 << number)
        execution.routine = (number, frames.RunRoutine(execution.serial, name, request.arguments))
        channels = {place.channel for place in layout.inputs.values() if place.device == number}
        self._executions.start(execution, unit.principal, sum(channels))

    def sleep(self, call: Call, unit: Unit, request: messages.Sleep) -> None:
        self._begin_sleep(call, unit)
        if self._run.layout.profile.step_seconds:  # only the cycle knows that time exactly
            self._executions.check_room()
            self._run.pause.let_wait(self._create(call, unit, Source.NOTHING, [], request.seconds), unit)
        else:
            call.timer = self._run.pause.after(unit, request.seconds, call.reply)

    def _create(
        self,
        call: Call,
        unit: Unit,
        source: Source,
        functions: list[Function],
        max_seconds: float | None,
        **fields: float,
    ) -> Execution:
        def on_end(_execution: Execution, report: dict[str, Any], event: Event | None) -> None:
            for function in functions:
                self._run.functions.forget(function)
            if event is None:
                call.reply(report)
            elif call.is_open:
                self._raise_in(unit.principal, event, [call])

        execution = self._executions.create(source, on_end, functions, max_seconds, **fields)
        call.on_abandon = lambda: self._executions.cut(execution, Event("cancelled"))
        call.wait_on_run(unit.id)
        return execution

    # How a unit hears that an execution was cut short.

    def _raise_in(self, unit: Unit, event: Event, calls: list[Call]) -> None:
        """Raise it in these calls, or in the next one. What ends several executions at once is raised once."""
        run, occasion = self._run, (event.name, self._run.cycle_time)
        is_repeat, unit.last_raised_at = unit.last_raised_at == occasion, occasion
        if calls:
            unit.unraised = None if is_repeat else unit.unraised
        elif not is_repeat:
            unit.unraised = event
        for call in calls:
            call.interrupt(event)
        if not is_repeat:
            tells_model = event.name == PREEMPTED and not unit.holder.node and not unit.restarts
            run.arbiter.raise_event(
                Event(event.name, {**event.detail, "unit": unit.name}), unit.holder, tells_model=tells_model
            )

    def _on_background_end(self, unit: Unit, event: Event | None) -> None:
        if event and event.name != "cancelled" and not unit.is_ending:
            self._raise_in(unit, event, [call for call in unit.sleepers if call.is_open])

    def wake_sleepers(self, event: Event) -> None:
        """Before all executions are cut. A unit with a hold or a stream hears of it when that ends."""
        for unit in self._run.units.running.values():
            will_hear = any(use.is_hold or use.id in self._streams for use in unit.holder.uses)
            for call in () if will_hear or unit.holder.is_protected else unit.sleepers:
                if call.is_open:
                    call.interrupt(event)

    @staticmethod
    def _raise_unraised(unit: Unit) -> None:
        event, unit.principal.unraised = unit.principal.unraised, None
        if event:
            raise Refusal(event)

    def _check_may_move(self, unit: Unit) -> None:
        self._raise_unraised(unit)
        self._executions.check_body()
        unit.principal.last_raised_at = None

    def _begin_sleep(self, call: Call, unit: Unit) -> None:
        self._raise_unraised(unit)
        if self._run.is_closing and self._run.layout.profile.step_seconds:
            raise Refusal(self._run.closing_event)
        unit.principal.sleepers = [*(sleeper for sleeper in unit.principal.sleepers if sleeper.is_open), call]

    # Holds and streams, which go on after their call has returned.

    def _channels_in(self, commands: bytes) -> int:
        layout = self._run.layout
        flags = np.frombuffer(commands).reshape(-1, layout.output_slots or 1)[:, layout.input_slots :]
        return int(np.bitwise_or.reduce(self._input_channels[flags.any(axis=0)])) if commands else 0

    def hold(self, call: Call, unit: Unit, request: messages.Hold) -> None:
        self._check_may_move(unit)
        layout, command, owner = self._run.layout, np.frombuffer(request.command), unit.principal
        for place in layout.inputs.values():
            if command[layout.input_slots + place.index]:
                execution, held = self._holds.get((owner, place.channel)) or self._start_hold(owner, place.channel)
                if execution.cut:
                    execution, held = self._start_hold(owner, place.channel)
                span = slice(place.offset, place.offset + place.input.slots)
                held[span], held[layout.input_slots + place.index] = command[span], 1.0
                self._run.plan.write_heap(execution.decided, held.tobytes())
                self._run.limits.note_hold(call, unit, execution)
                unit.note_left_running(execution)
        call.reply()

    def _start_hold(self, unit: Unit, channel: int) -> tuple[Execution, np.ndarray]:
        def on_end(execution: Execution, _report: dict[str, Any], event: Event | None) -> None:
            if self._holds.get((unit, channel), (None,))[0] is execution:
                del self._holds[unit, channel]
            self._on_background_end(unit, event)

        execution = self._executions.create(Source.FIXED, on_end)
        self._executions.start(execution, unit, channel, unit.restarts or None, is_hold=True)
        self._holds[unit, channel] = (execution, np.zeros(self._run.layout.output_slots))
        return self._holds[unit, channel]

    def open_stream(self, call: Call, unit: Unit, request: messages.OpenStream) -> None:
        self._check_may_move(unit)
        owner = unit.principal

        def on_end(execution: Execution, _report: dict[str, Any], event: Event | None) -> None:
            del self._streams[execution.serial]
            self._on_background_end(owner, event)

        execution = self._executions.create(
            Source.STREAM, on_end, row_seconds=1 / request.hz, dry_limit=request.timeout
        )
        self._executions.start(execution, owner, 0)
        unit.note_left_running(execution)
        self._streams[execution.serial] = 1 / request.hz
        call.reply(execution.serial)

    def _stream_of(self, unit: Unit, serial: int) -> Execution | None:
        execution = self._executions.by_serial[serial] if serial in self._streams else None
        owner = execution.unit if execution else None
        if owner and unit.is_confined and not (owner.is_confined or owner is unit.caller):
            raise UsageError(f"this stream is {owner.name}'s")
        return execution

    def feed_stream(self, call: Call, unit: Unit, request: messages.FeedStream) -> None:
        run = self._run
        self._raise_unraised(unit)
        if not (execution := self._stream_of(unit, request.stream)):
            raise UsageError("this stream has ended; open another")
        assert execution.use
        if not execution.use.is_paused:  # rows worked out while another had the body are out of date
            old_rows, execution.rows = execution.rows, run.plan.allocate(len(request.rows) // 8)
            run.plan.free(old_rows)
            run.plan.write_heap(execution.rows, request.rows)
            count = len(request.rows) // (8 * run.layout.output_slots)
            start = -1.0 if request.at is None else request.at
            self._executions.write(execution, rows=execution.rows, row_count=count, first_row_time=start)
            execution.use.wants |= self._channels_in(request.rows)
        call.reply()

    def close_stream(self, call: Call, unit: Unit, request: messages.CloseStream) -> None:
        if not (execution := self._stream_of(unit, request.stream)):
            self._raise_unraised(unit)
            return call.reply()

        def on_end(_execution: Execution, report: dict[str, Any], event: Event | None) -> None:
            del self._streams[request.stream]
            call.escalate(event) if event else call.reply(report)

        execution.on_end = on_end
        return self._executions.cut(execution, FINISHED)

    # Channels and priority.

    def claim(self, call: Call, unit: Unit, request: messages.Claim) -> None:
        conflict = self._run.arbiter.claim(unit.principal.holder, request.channels)
        if conflict is None:
            return call.reply(True)
        call.wait_on_run(unit.id)
        return self._run.raise_event(
            conflict,
            unit.principal.holder,
            lambda is_answered: call.reply(False) if is_answered else call.escalate(conflict),
            tells_model=False,
        )

    def release(self, call: Call, unit: Unit, request: messages.Release) -> None:
        self._run.arbiter.body.release(unit.principal.holder, request.channels)
        for (holder, channel), (execution, _) in self._holds.items():
            if holder is unit.principal and channel & request.channels:
                self._executions.cut(execution, FINISHED)
        self._raise_unraised(unit)
        call.reply()

    def get_channels(self, call: Call, _unit: Unit, _request: messages.GetChannels) -> None:
        self._run.settle()
        call.reply(self._run.arbiter.body.owners())

    def at_priority(self, call: Call, unit: Unit, request: messages.AtPriority) -> None:
        body, holder = self._run.arbiter.body, unit.principal.holder
        if request.priority is None:
            if unit.blocks:
                unit.blocks -= 1
                body.leave_block(holder)
        elif unit.blocks >= MAX_NESTED_BLOCKS:
            raise UsageError(f"at_priority blocks are at their limit of {MAX_NESTED_BLOCKS} inside each other")
        else:
            unit.blocks += 1
            is_capped = unit.is_confined and holder.is_protected  # the operator has lent its rank, and no higher one
            body.enter_block(holder, min(request.priority, holder.priority) if is_capped else request.priority)
        call.reply()
