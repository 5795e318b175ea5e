"""The robot's devices while the run goes on: their faults and events, and the emergency stop."""

import itertools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.latches import is_latched, latch, unlatch
from reflexarc.control.service.calls import Call, Refusal
from reflexarc.control.service.device_link import DeviceLink
from reflexarc.control.service.engine import Heard
from reflexarc.control.service.units import Unit
from reflexarc.drivers import frames
from reflexarc.drivers.driver import EMERGENCY_STOP, EPISODE_ENDED
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.frames import Kind
from reflexarc.drivers.stop_line import Press
from reflexarc.reflex_engine.reports import News
from reflexarc.units import messages
from reflexarc.units.outcomes import DEVICE_FAULT, STOPPED

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

_FIRST_TICKET = 1 << 40  # above every execution's serial, which is a routine's ticket
_ANSWER_SECONDS = 30.0


class Devices:
    def __init__(self, run: "Service", links: list[DeviceLink]) -> None:
        self._run, self.links = run, links
        self._tickets = itertools.count(_FIRST_TICKET)
        self._asked: dict[int, tuple[DeviceLink, Call, Callable[[frames.Answer], None]]] = {}
        self._state_calls: list[Call] = []
        self._awaiting_return: list[Call] = []
        self._have_been_down: set[DeviceLink] = set()
        self.halt_event: Event | None = None
        self._reset_at = 0.0

    @property
    def are_online(self) -> bool:
        return all(link.is_online for link in self.links)

    def fault_event(self, number: int, trouble: str = "") -> Event:
        link = self.links[number]
        return Event(DEVICE_FAULT, {"reason": f"{link.name}: {trouble or link.trouble}", "by": link.name})

    def on_connected(self, link: DeviceLink, is_halted: bool) -> None:
        number = self.links.index(link)
        self._run.plan.set("devices", number, connection=link.connection)
        if self.halt_event:
            link.send(Kind.HALT)
        elif is_halted or (link.profile and link.profile.physical and is_latched(link.attachment.identity)):
            self.halt("an earlier run")
        for definition in self._run.senses.definitions() if number == self._run.layout.sensing_device else ():
            link.tell(definition)

    def on_down(self, link: DeviceLink) -> None:
        number = self.links.index(link)
        self._run.plan.set("devices", number, connection=0)
        if number == self._run.layout.sensing_device:
            self._run.senses.on_device_down()
        for ticket, (asked, call, _) in list(self._asked.items()):
            if asked is link:
                call.escalate(self.fault_event(number))
                del self._asked[ticket]
        if link not in self._have_been_down:
            self._have_been_down.add(link)
            self._run.arbiter.raise_event(self.fault_event(number))

    def on_report(self, report: Heard) -> None:
        link = self.links[report.subject]
        if report.news == News.SILENT and report.code == link.connection:
            link.note_silence()
        elif report.code == link.connection and link.is_connected:
            link.is_online = True
            while self._awaiting_return:
                self._awaiting_return.pop().reply()
            if link in self._have_been_down:
                self._have_been_down.remove(link)
                self._run.arbiter.raise_event(Event("DEVICE_BACK", {"by": link.name}))

    def on_message(self, link: DeviceLink, message: frames.Message) -> None:
        run = self._run
        match message:
            case frames.Event():
                event = Event(message.name, message.detail)
                if message.name == EPISODE_ENDED:
                    over = Event(EPISODE_ENDED, {"reason": "the episode is over", "by": link.name, **message.detail})
                    run.motion.wake_sleepers(over)
                    run.arbiter.cut_all(over)
                run.executions.raise_notice(event)
            case frames.Answer() if message.ticket in self._asked:
                self._asked.pop(message.ticket)[2](message)
            case frames.Answer():
                run.executions.on_routine_end(message)
                run.senses.on_computed_again(message.ticket)
            case frames.LateSenses() if self.links.index(link) == run.layout.sensing_device:
                run.senses.on_late(message.cells)
            case frames.RoutinePriority():
                run.executions.on_routine_priority(self.links.index(link), message.priority)

    def next_ticket(self) -> int:
        return next(self._tickets)

    def ask(
        self,
        link: DeviceLink,
        call: Call,
        order: frames.DefineSense | frames.Invoke,
        on_answer: Callable[[frames.Answer], None],
    ) -> None:
        number = self.links.index(link)
        if not link.is_connected:
            raise Refusal(self.fault_event(number))
        try:
            link.tell(order)
        except ValueError as error:
            raise UsageError(f"it is too large to send to the device: {error}") from None
        self._asked[order.ticket] = (link, call, on_answer)
        unanswered = self.fault_event(number, "it did not answer")
        call.timer = self._run.reactor.timers.after(_ANSWER_SECONDS, lambda: call.escalate(unanswered))

    def invoke(self, call: Call, _unit: Unit, request: messages.Invoke) -> None:
        order = frames.Invoke(self.next_ticket(), request.action, request.arguments)
        self.ask(
            self.links[0], call, order, lambda done: call.refuse(done.error) if done.error else call.reply(done.value)
        )

    def disconnect(self, call: Call, _operator: Unit, request: messages.Disconnect) -> None:
        self.links[0].reconnect(request.reason)
        self._awaiting_return.append(call)

    def get_state(self, call: Call, _unit: Unit, _request: messages.GetState) -> None:
        self._state_calls.append(call)
        self._run.plan.set("plan", wants_state=True)

    def on_state(self, report: Heard) -> None:
        calls, self._state_calls = self._state_calls, []
        for call in calls:
            if report.code == (1 << len(self.links)) - 1:
                call.escalate(self.fault_event(0))
            else:
                call.reply((report.time, report.code, self._run.senses.cells, report.payload))

    # The emergency stop.

    def on_halt(self, link: DeviceLink, press: Press | None) -> None:
        if not press:
            self.halt(link.name)
        elif press.host_time > self._reset_at:  # a slow device can tell of a press that has been cleared since
            self.halt(self._run.units.running.get(press.unit, self._run.operator).name)

    def emergency_stop(self, call: Call, unit: Unit, _request: messages.EmergencyStop) -> None:
        self.halt(unit.name)
        call.reply()

    def halt(self, by: str) -> None:
        for link in self.links:
            link.send(Kind.HALT)
        if self.halt_event:
            return
        reason = f"the emergency stop was pressed by {by}; an operator clears it with `reflexarc reset`"
        self.halt_event = Event(STOPPED, {"reason": reason, "by": "emergency stop"})
        arbiter = self._run.arbiter
        arbiter.is_halted = True
        arbiter.cut_all(self.halt_event)
        reason += latch([link.attachment.identity for link in self.links if link.profile and link.profile.physical])
        self._run.news.tell(Event(EMERGENCY_STOP, {"reason": reason, "by": by}))

    def reset(self, call: Call, _unit: Unit, _request: messages.Reset) -> None:
        for link in self.links:
            unlatch(link.attachment.identity)
        for link in self.links:
            link.send(Kind.RESET)
        self.halt_event, self._run.arbiter.is_halted, self._reset_at = None, False, time.monotonic()
        call.reply()
