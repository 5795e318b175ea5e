"""The run's units: starting them, cancelling them, and their reports."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reflexarc.control.arbiter.body import Holder
from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call, Refusal
from reflexarc.control.service.latest import Notices
from reflexarc.control.service.reactor import Timer
from reflexarc.control.service.time_limits import TimeLimit
from reflexarc.control.service.unit_pool import UnitProcess
from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.kernel import describe_exit, open_process
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.parcel import Parcel
from reflexarc.reflex_engine.plan import CONFINED, PROTECTED, TRUSTED
from reflexarc.reflex_engine.tree import Standing
from reflexarc.units import messages
from reflexarc.units.connection import new_key
from reflexarc.units.unit_process import CANCEL_SIGNAL
from reflexarc.units.values import Value

if TYPE_CHECKING:
    from reflexarc.control.service.executions import Execution
    from reflexarc.control.service.service import Service

MAX_UNITS = 256  # with the model's program; the tree's own units are never refused
MAX_CONFINED_UNITS = 32
KEPT_UNITS = 1_000  # of those that have ended, both spawned and the tree's
KEPT_RESULT_BYTES = 256 << 20
CANCEL_SECONDS = 5.0


@dataclass(eq=False)
class Unit:
    holder: Holder
    kind: str = "program"
    started: float = 0.0
    is_confined: bool = False
    is_announced: bool = False  # the model is told of its end
    key: int = 0
    pid: int | None = None
    process: UnitProcess | None = None
    restarts: bool = False
    until: Parcel | None = None
    cancelled_as: str = ""  # how it will be said to have ended
    is_ending: bool = False
    report: dict[str, Any] | None = None
    result: Value | None = None
    is_collected: bool = False  # somebody has been given its result
    unraised: Event | None = None  # what ended a hold or a stream, for its next call to raise
    last_raised_at: tuple[str, float] | None = None
    notices: Notices = field(default_factory=Notices)
    inbox: deque[Value] = field(default_factory=deque)
    unread_bytes: int = 0
    receivers: deque[Call] = field(default_factory=deque)
    joiners: list[tuple[Call, "Unit"]] = field(default_factory=list)
    sleepers: list[Call] = field(default_factory=list)
    timers: list[Timer] = field(default_factory=list)
    limits: dict[int, TimeLimit] = field(default_factory=dict)
    script: int | None = None  # if it is a script that has joined the run, a descriptor of its process
    caller: "Unit | None" = None  # of a learned skill: the trusted unit that waits for it
    blocks: int = 0  # how many `at_priority` blocks it is in
    left_running: list["Execution"] = field(default_factory=list)  # a skill's holds and streams, which are its caller's

    @property
    def principal(self) -> "Unit":
        """In whose name it uses the body. A learned skill does so like a function of its caller's."""
        return self.caller or self

    def note_left_running(self, execution: "Execution") -> None:
        if self.caller:
            others = [other for other in self.left_running if other.use in self.caller.holder.uses]
            self.left_running = list(dict.fromkeys([*others, execution]))

    @property
    def id(self) -> int:
        return self.holder.id

    @property
    def name(self) -> str:
        return self.holder.name

    @property
    def lane(self) -> int:
        """That of its conditions and controllers."""
        return CONFINED if self.is_confined else PROTECTED if self.holder.is_protected else TRUSTED

    @property
    def status(self) -> str:
        ended = self.report["ended"] if self.report else None
        return {None: "running", "returned": "done", "cancelled": "cancelled"}.get(ended, "failed")


class Units:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self.by_key: dict[int, Unit] = {}
        self.running: dict[int, Unit] = {}
        self._ended: dict[bool, dict[int, Unit]] = {True: {}, False: {}}  # by whether they were a node's
        self.model: Unit | None = None
        self._awaiting_all: list[Call] = []
        self._result_bytes = 0

    # Starting.

    def add(self, holder: Holder, kind: str = "program", is_confined: bool = False) -> Unit:
        unit = self.running[holder.id] = Unit(holder, kind, self._run.timers.now(), is_confined)
        self._run.engine.tell_interpreters(_described(unit))
        self._run.trace.record("rule" if holder.node else "unit_start", unit=unit.name, entry=unit.id)
        return unit

    def launch(self, unit: Unit, program: messages.Program, event: Event | None = None) -> None:
        assignment = messages.Assignment(unit.id, program, (event.name, event.detail) if event else None, unit.restarts)
        self._run.trace.on_program(program)

        def take(process: UnitProcess | str) -> bool:
            if isinstance(process, str):
                self.end(unit, messages.End("error", error=process))
            if isinstance(process, str) or unit.is_ending:
                return False
            unit.process, unit.key, self.by_key[process.key] = process, process.key, unit
            unit.pid = process.forked.pid or None
            process.on_exit = lambda code: self._on_exit(unit, code)
            process.assign(assignment)
            self._run.turnstile.occupy(unit.id)
            return True

        def begin() -> None:
            self._run.turnstile.occupy(unit.id, is_capped=False)
            (self._run.quarantine.start_pool() if unit.is_confined else self._run.pool).take(take)

        self._run.turnstile.admit(unit.id, begin)

    def spawn(self, call: Call, starter: Unit, request: messages.Spawn) -> None:
        run = self._run
        if run.is_closing:
            raise Refusal(run.closing_event)
        is_confined = starter.is_confined or request.is_confined
        self._check_room(is_confined)
        standing = starter.holder.own_standing
        if request.priority not in (None, standing.priority):
            standing = Standing(standing.is_protected, request.priority or 0)
        if is_confined and standing.is_protected:
            standing = Standing(False, standing.priority)
        holder = run.arbiter.body.add(request.name, **standing._asdict())
        if conflict := run.arbiter.claim(holder, request.claims):
            run.arbiter.end_unit(holder, {})
            raise Refusal(conflict)
        unit = self.add(holder, request.kind, is_confined)
        unit.restarts, unit.until, unit.is_announced = request.restart, request.until, request.kind != "skill"
        if request.kind == "skill" and not starter.is_confined:
            unit.caller, unit.restarts = starter, starter.restarts
        self._begin(call, unit, request)

    def _check_room(self, is_confined: bool) -> None:
        most, what = (MAX_CONFINED_UNITS, "confined units") if is_confined else (MAX_UNITS, "units")
        if sum(not unit.holder.node and unit.is_confined == is_confined for unit in self.running.values()) >= most:
            raise UsageError(f"the run is at its limit of {most} {what} at once")

    def _begin(self, call: Call, unit: Unit, request: messages.Spawn | messages.RunProgram) -> None:
        if request.max_seconds is not None:
            limit = self._run.pause.after(unit, request.max_seconds, lambda: self.cancel(unit, ends_as="timeout"))
            unit.timers.append(limit)
        self.launch(unit, request.program)
        call.reply(unit.id)

    def run_program(self, call: Call, _operator: Unit, request: messages.RunProgram) -> None:
        kind = "setup" if request.is_protected else request.kind
        holder = self._run.arbiter.body.add(request.name, is_model=kind == "program", is_protected=request.is_protected)
        unit = self.add(holder, kind, request.is_confined)
        self.model = unit if holder.is_model else self.model
        self._begin(call, unit, request)

    def enrol(self, call: Call, _operator: Unit, request: messages.Enrol) -> None:
        reactor, process = self._run.reactor, open_process(request.pid)
        unit = self.model = self.add(self._run.arbiter.body.add(request.name, is_model=True))
        unit.key, unit.pid = new_key(), request.pid
        self.by_key[unit.key] = unit
        unit.script = process
        reactor.watch(process, lambda: self.end(unit, messages.End("error", error="its process ended")))
        self._run.turnstile.occupy(unit.id)
        call.reply((unit.id, unit.key))

    def set_until(self, call: Call, unit: Unit, request: messages.SetUntil) -> None:
        unit.until = request.until
        call.reply()

    # Ending.

    def on_end(self, call: Call, unit: Unit, request: messages.End) -> None:
        if unit.process:
            unit.process.read_output()
            self._run.reactor.timers.after(CANCEL_SECONDS, unit.process.kill)  # it has only to exit now
        self.end(unit, request)
        call.reply()

    def _on_exit(self, unit: Unit, code: int) -> None:
        self.end(unit, messages.End("error", error=f"its process {describe_exit(code)}"))

    def end(self, unit: Unit, end: messages.End) -> None:
        if unit.is_ending:
            return
        run, unit.is_ending, unit.result = self._run, True, end.result
        if end.ended == "returned" and not unit.cancelled_as:
            unit.left_running.clear()
        self._let_go(unit)
        for _ in range(unit.blocks):
            run.arbiter.body.leave_block(unit.principal.holder)
        for skill in self._called_by(unit):
            skill.caller, skill.blocks = None, 0
        unit.caller = None
        if unit.script is not None:
            run.reactor.forget(unit.script)
            os.close(unit.script)
        self.by_key.pop(unit.key, None)
        run.turnstile.leave(unit.id)
        for timer in (*unit.timers, *(limit.countdown for limit in unit.limits.values())):
            timer.cancel()
        ended, error = unit.cancelled_as or end.ended, end.error
        if ended == "timeout":
            error = "it ran out of max_seconds"
        seconds = run.timers.now() - unit.started
        report = {"ended": ended, "done": None, "returned": end.returned, "error": error, "seconds": seconds}
        report["notices"] = list(unit.notices)
        run.arbiter.end_unit(unit.holder, report)
        run.engine.tell_interpreters(orders.SetUnit(unit.id, None))
        if unit.until and not unit.holder.node and not run.is_closing:
            run.executions.judge_once(unit.until, unit.lane, lambda done: self._publish(unit, report | {"done": done}))
        else:
            self._publish(unit, report)

    def _let_go(self, unit: Unit) -> None:
        self._run.desk.abandon_all(unit.key)
        self._run.executions.cut_those_of(unit)
        while unit.left_running:
            self._run.executions.cut(unit.left_running.pop(), Event("cancelled"))
        for skill in self._called_by(unit):
            self.cancel(skill)

    def _called_by(self, unit: Unit) -> list[Unit]:
        return [other for other in self.running.values() if other.caller is unit]

    def _publish(self, unit: Unit, report: dict[str, Any]) -> None:
        unit.report, unit.until = report, None
        unit.inbox.clear()
        self._run.trace.record("unit_end", unit=unit.name, entry=unit.id, report=report)
        ended = self._ended[unit.holder.node is not None]
        ended[unit.id] = self.running.pop(unit.id)
        if len(ended) > KEPT_UNITS:
            self._forget(next(iter(ended.values())))
        self._run.handles.answer_joiners(unit)
        unit.joiners = []  # or it would keep them, and their results, from being forgotten
        self._result_bytes += len(unit.result or b"")
        if self._result_bytes > KEPT_RESULT_BYTES:
            self._forget_results()
        if unit.is_announced and not self._run.is_closing:
            self._run.news.tell(Event("UNIT_ENDED", {"unit": unit.name, "entry": unit.id, "report": report}))
        self._check_all_ended()

    def _forget(self, unit: Unit) -> None:
        del self._ended[unit.holder.node is not None][unit.id]
        self._result_bytes, unit.result = self._result_bytes - len(unit.result or b""), None

    def _forget_results(self) -> None:
        """The largest go first, and of those the oldest; but one that somebody may still wait for goes last."""
        kept = [unit for ended in self._ended.values() for unit in ended.values() if unit.result]
        kept.sort(key=lambda unit: (not (unit.is_collected or unit.holder.node), -len(unit.result or b"")))
        for unit in kept:
            if self._result_bytes > KEPT_RESULT_BYTES:
                self._forget(unit)

    def cancel(self, unit: Unit, timeout: float = CANCEL_SECONDS, ends_as: str = "cancelled") -> None:
        if unit.is_ending:
            return None
        if not unit.cancelled_as:
            unit.cancelled_as = ends_as
            self._let_go(unit)
            if not (process := unit.process):
                return self.end(unit, messages.End(ends_as))
            self._run.turnstile.leave(unit.id)
            self._run.turnstile.admit(unit.id, lambda: process.forked.signal(CANCEL_SIGNAL))
        assert unit.process
        return unit.timers.append(self._run.reactor.timers.after(timeout, unit.process.kill))

    def end_episode(self, call: Call, _operator: Unit, request: messages.EndEpisode) -> None:
        """The tree and its programs go on."""
        self._run.trace.record("episode_end", reason=request.reason)
        for unit in list(self.running.values()):
            holder = unit.principal.holder
            if not (holder.node or holder.is_protected or unit.script is not None):
                unit.is_announced = False
                self.cancel(unit, ends_as=EPISODE_ENDED)
        call.reply()

    def find(self, number: int) -> Unit:
        unit = self.running.get(number) or self._ended[False].get(number) or self._ended[True].get(number)
        if not unit:
            kept = f"the last {KEPT_UNITS:,} that ended, and {KEPT_RESULT_BYTES >> 20} MB of their results"
            raise UsageError(f"there is no unit {number}: a run remembers only {kept}")
        return unit

    def await_all(self, call: Call, _operator: Unit, _request: messages.AwaitUnits) -> None:
        self._awaiting_all.append(call)
        self._check_all_ended()

    def _check_all_ended(self) -> None:
        while self._awaiting_all and all(unit.principal.holder.node for unit in self.running.values()):
            self._awaiting_all.pop().reply()

    def orders_for_interpreter(self) -> Iterator[orders.Order]:
        return (_described(unit) for unit in self.running.values() if not unit.is_ending)


def _described(unit: Unit) -> orders.SetUnit:
    holder = unit.holder
    reflex = holder.node.name if holder.node else None
    described = {"name": unit.name, "kind": unit.kind, "reflex": reflex, "priority": holder.priority}
    return orders.SetUnit(unit.id, described | {"started": unit.started})
