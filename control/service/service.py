"""A run in progress: its parts, one turn of its loop, and the way from the cycle's reports to the rules' effects."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from reflexarc.control.arbiter import effects
from reflexarc.control.arbiter.body import Holder
from reflexarc.control.arbiter.effects import Event
from reflexarc.control.arbiter.rules import Arbiter
from reflexarc.control.launch import Launch
from reflexarc.control.service.calls import Call, Desk
from reflexarc.control.service.device_link import DeviceLink
from reflexarc.control.service.devices import Devices
from reflexarc.control.service.digest import Digest
from reflexarc.control.service.engine import Engine, Heard
from reflexarc.control.service.executions import Executions
from reflexarc.control.service.forks import Forks
from reflexarc.control.service.functions import Functions
from reflexarc.control.service.handles import Handles
from reflexarc.control.service.knowledge import Facts, Senses
from reflexarc.control.service.motion import Motion
from reflexarc.control.service.news import Newsdesk
from reflexarc.control.service.nodes import Nodes
from reflexarc.control.service.overview import Overview
from reflexarc.control.service.pause import Pause
from reflexarc.control.service.player import Player
from reflexarc.control.service.quarantine import Quarantine
from reflexarc.control.service.questions import Questions
from reflexarc.control.service.reactor import Reactor, Timers
from reflexarc.control.service.reception import Reception
from reflexarc.control.service.recovery import Recovery
from reflexarc.control.service.time_limits import TimeLimits
from reflexarc.control.service.tracing import RecorderProcess, Tracing
from reflexarc.control.service.turnstile import Turnstile
from reflexarc.control.service.unit_pool import UnitPool
from reflexarc.control.service.units import Unit, Units
from reflexarc.control.trace.notes import Begin
from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.plan import LEASE_SECONDS, TRUSTED
from reflexarc.reflex_engine.plan_writer import PlanWriter, write_robot
from reflexarc.reflex_engine.reports import News

_RENEWAL_SECONDS = LEASE_SECONDS / 5


@dataclass(frozen=True)
class Parts:
    """What is started before the robot's layout is known."""

    reactor: Reactor
    forks: Forks
    engine: Engine
    recorder: RecorderProcess | None


class Service:
    closing_event = Event(EPISODE_ENDED, {"reason": "the run is ending"})

    def __init__(self, parts: Parts, links: list[DeviceLink], setup: orders.Setup, launch: Launch) -> None:
        reactor, engine = parts.reactor, parts.engine
        self.reactor, self.engine, self.setup, self.forks = reactor, engine, setup, parts.forks
        self.folder, self.layout = Path(setup.folder), Layout.from_description(setup.layout)
        is_faithful = bool(launch.replay and launch.replay.is_faithful)
        if launch.replay:  # a recording's time moves as a stepped device's does
            self.layout.profile = replace(self.layout.profile, step_seconds=1.0, max_hz=None, physical=False)
        self.is_closing = self.is_realtime = False
        self.cycle_time = 0.0  # that of the latest report
        profile, origin_ns = self.layout.profile, time.monotonic_ns()
        self.timers = Timers(
            lambda: self.cycle_time if profile.step_seconds else (time.monotonic_ns() - origin_ns) / 1e9
        )
        self.turnstile = Turnstile(reactor.timers)
        self.turnstile.is_locked = bool(profile.step_seconds and not profile.max_hz)

        self.plan = PlanWriter(self.layout)
        write_robot(
            self.plan, self.layout, [link.cycle_end.fileno() for link in links], setup.budget_seconds, origin_ns
        )
        self.plan.set("plan", is_rehearsal=setup.is_rehearsal, is_faithful=is_faithful)
        if is_faithful:
            self.plan.set("plan", is_stepped=False)
        begin = Begin(launch.trace or "", launch.trace_mb, setup.layout, setup.budget_seconds, bool(launch.replay))
        self.trace, self.overview = Tracing(self, parts.recorder, begin), Overview(self)
        self.player = Player(self, launch.replay) if launch.replay else None
        self.arbiter = Arbiter(self.layout.channels, self.layout.all_channels)
        self.desk = Desk(reactor, self.folder, self.turnstile)
        self.news = Newsdesk(lambda event: self.trace.record("event", name=event.name, detail=event.detail))
        self.functions, self.facts, self.senses = Functions(self), Facts(self), Senses(self)
        self.devices, self.executions, self.nodes = Devices(self, links), Executions(self), Nodes(self)
        self.units, self.motion, self.pool = Units(self), Motion(self), UnitPool(self, parts.forks)
        self.quarantine = Quarantine(self, launch.confinement)
        self.questions, self.digest = Questions(), Digest(self.arbiter.tree)
        self.operator = Unit(Holder(0, "the operator", is_protected=False), "operator", key=launch.key)
        self.pause, self.limits, self.handles = Pause(self), TimeLimits(self), Handles(self)
        self.recovery = Recovery(self)
        self.timing_calls: list[Call] = []

        self.reception = Reception(self)
        self._tickets = itertools.count(1)
        self._on_settled: dict[int, Callable[[bool], None]] = {}
        self._told_cycle: dict[str, float] = {}
        self._renewed_at = 0.0
        self._has_unsettled_edges = False
        engine.observer = self
        engine.reactive.post(setup)
        self.recovery.start_interpreters(parts.forks, TRUSTED)

    def turn(self) -> None:
        """Wait for something to happen, and do all that follows from it."""
        self._publish()
        self.reactor.wait(self._patience())
        self.desk.take_requests(self.reception.handle)
        self.timers.fire()

    def _patience(self) -> float:
        if self.timers.next_due <= self.timers.now():
            return 0.0
        renewal = _RENEWAL_SECONDS if self.executions.by_serial else math.inf
        if self.layout.profile.step_seconds:
            return renewal
        return min(renewal, min(self.timers.next_due, self.arbiter.wake_at, self.arbiter.rearm_at) - self.timers.now())

    def _publish(self) -> None:
        """The interpreters hear first, then the cycle, and the callers last: each rests on those before."""
        self.settle()
        self.nodes.answer_listings()
        if not self.executions.awaits_cycle:
            self.turnstile.turn()
        self.news.deliver()
        self._tell_cycle(acknowledged=self.engine.reports_heard)
        if self.layout.profile.step_seconds:
            alarm = min(self.timers.next_due, self.arbiter.wake_at)
            is_held = self.is_closing or (self.player is not None and not self.player.is_playing)
            is_settled = self.turnstile.is_settled and alarm > self.cycle_time + 1e-9 and not is_held
            self._tell_cycle(alarm=0.0 if alarm == math.inf else alarm, is_settled=is_settled)
        if sum(interpreters.has_caught_up() for interpreters in self.engine.interpreters):
            self.plan.set("plan", facts_changed=True)  # it may have judged without a large fact
        self.trace.end_batch()
        now = time.monotonic()
        if self.plan.has_edits or (self.executions.by_serial and now - self._renewed_at > _RENEWAL_SECONDS / 2):
            self.engine.cycle.outgoing += self.plan.take_batch()
            self._renewed_at = now
        self.engine.flush()
        self.desk.send_replies()
        self.reactor.flush() if self.layout.profile.step_seconds else self.reactor.flush_soon()

    def _tell_cycle(self, **values: float) -> None:
        for name, value in values.items():
            if self._told_cycle.get(name) != value:
                self._told_cycle[name] = value
                self.plan.set("plan", 0, **{name: value})

    # The arbiter's effects.

    def raise_event(
        self, event: Event, origin: Holder | None, on_settled: Callable[[bool], None], tells_model: bool = True
    ) -> None:
        ticket = next(self._tickets)
        self._on_settled[ticket] = on_settled
        self.arbiter.raise_event(event, origin, ticket, tells_model)

    def settle(self) -> None:
        self._has_unsettled_edges = False
        while pending := self.arbiter.settle(self.timers.now()):
            for effect in pending:
                self._carry_out(effect)

    def _carry_out(self, effect: effects.Effect) -> None:
        self.trace.on_effect(effect)
        match effect:
            case effects.Grant(use):
                self.executions.grant(use)
            case effects.Suspend(use, by):
                self.executions.suspend(use, by)
            case effects.Cut(use, event):
                self.executions.cut(self.executions.by_serial[use.id], event)
            case effects.Start():
                self.nodes.start(effect)
            case effects.Cancel(holder) if holder.id in self.units.running:
                self.units.cancel(self.units.running[holder.id])
            case effects.Act(node):
                self.nodes.act(node)
            case effects.Probe(node):
                self.nodes.probe(node)
            case effects.Arm(node, may_take, rank):
                self.nodes.arm(node, may_take, rank)
            case effects.Moved(node):
                self.nodes.move(node)
            case effects.Removed(node):
                self.nodes.remove(node)
            case effects.Tell(event):
                self.news.tell(event)
            case effects.Settled(ticket, is_answered):
                self._on_settled.pop(ticket)(is_answered)

    # The reactive process and the interpreter.

    def on_report(self, report: Heard) -> None:
        if report.time != self.cycle_time and self._has_unsettled_edges:
            self.settle()  # a condition that held for one cycle has its turn, however late we are to hear of it
        self.cycle_time = max(report.time, self.cycle_time)
        match report.news:
            case News.EDGE:
                self._has_unsettled_edges = True
                self.nodes.on_edge(report)
            case News.JUDGED:
                self.nodes.on_judged(report)
            case News.ENDED:
                self.executions.on_ended(report)
            case News.WANTS:
                self.settle()
                self.executions.on_wants(report)
            case News.STATE:
                self.devices.on_state(report)
            case News.FAULT:
                self.functions.on_fault(report)
            case News.ONLINE | News.SILENT:
                self.devices.on_report(report)
            case News.ALARM:
                self._told_cycle.pop("alarm", None)
            case News.COSTS:
                self.overview.on_costs(report)
            case News.TAPE_STOPPED if self.player:
                self.player.on_stopped(report)
            case News.TIMING:
                while self.timing_calls:
                    self.timing_calls.pop().reply((report.payload, self.is_realtime))

    def on_order(self, order: orders.Order) -> None:
        self.trace.on_order(order)

    def on_answer(self, answer: orders.Started | orders.Compiled | orders.NotCompiled) -> None:
        if isinstance(answer, orders.Started):
            self.is_realtime = answer.is_realtime
        else:
            self.functions.on_answer(answer)

    def on_reactive_lost(self, how: str, running: int) -> None:
        self._told_cycle.clear()
        self.recovery.restart_reactive(how, running)

    # The end.

    def begin_closing(self) -> None:
        """The devices are made safe first, and then the units are cancelled."""
        if self.is_closing:
            return
        self.is_closing = self.arbiter.is_halted = True
        for link in self.devices.links:
            link.close()
        self.turnstile.unlock()
        for unit in list(self.units.running.values()):
            self.units.cancel(unit)
        self.executions.end_all(self.closing_event)
