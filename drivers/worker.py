"""The worker: it paces a driver, answers a run's frames, and makes the device safe when the run falls silent."""

import math
import os
import signal
import struct
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from reflexarc.drivers import frames
from reflexarc.drivers.driver import EMERGENCY_STOP, EPISODE_ENDED, Driver, full_profile
from reflexarc.drivers.errors import explain
from reflexarc.drivers.first_read import read_first
from reflexarc.drivers.frames import COMMAND_HEAD, HEAD, STATE_HEAD, VERSION, Kind, Message
from reflexarc.drivers.kernel import SignalTimer
from reflexarc.drivers.mailbox import Mailbox
from reflexarc.drivers.ports.port import Port, wait
from reflexarc.drivers.routines import Routines
from reflexarc.drivers.safety import SafetyLayer
from reflexarc.drivers.sense_desk import SenseDesk
from reflexarc.drivers.slots import total_slots
from reflexarc.drivers.state_writer import StateWriter

_WRAP = 1 << 32
_HEARTBEAT_SECONDS = 0.25
_HALT_NOTICE_SECONDS = 0.05
_MOST_FRAMES_BEFORE_A_READ = 8
_UNPACED_SECONDS = 0.001  # stands in for the period of a device that has none


def _milliseconds() -> int:
    return time.monotonic_ns() // 1_000_000


class Receipts:
    """What the next state says about the commands of one connection."""

    def __init__(self, began_ms: int) -> None:
        self.received = self.lost = self.trips = self.refused_owner = self.refused_slot = 0
        self.refused_value = 0.0
        self.began_ms = began_ms


class Worker:
    """Serves one open driver on one port. `images` is the folder and the device name for shared pictures."""

    def __init__(
        self,
        driver: Driver,
        mailbox: Mailbox,
        port: Port,
        images: tuple[Path, str] | None,
        allow_senses: bool,
        clock: Callable[[], int] = _milliseconds,  # for stamps
    ) -> None:
        self._driver, self._mailbox, self._port, self._is_local = driver, mailbox, port, images is not None
        self.profile = profile = full_profile(driver, allow_senses)
        self._writer = writer = StateWriter(profile, images)
        self._input_slots = total_slots(profile.inputs.values())
        self._command = struct.Struct(f"{COMMAND_HEAD.format}{self._input_slots}d{len(profile.inputs)}I")
        self._applied = struct.Struct(f"<{self._input_slots}d")
        self._routines = Routines(
            driver, profile, writer.slots[writer.shape.proposal : writer.shape.signals], self._tell
        )
        self._senses: SenseDesk | None = None
        self._computes_safe = type(driver).safe is not Driver.safe and not profile.step_seconds
        self._watchdog = math.inf if profile.is_stepped_simulation else profile.watchdog_seconds

        self._state: Mapping[str, Any] = {}
        self._safety = SafetyLayer(profile, {})
        self._clock, self._receipts = clock, Receipts(clock())
        self._connection = self._states_sent = 0
        self._halted = False
        self._read_due = self._watchdog_due = self._halt_notice_due = math.inf
        self._last_read = -math.inf  # the clock starts with the computer, which may be less than a period ago
        self._last_write = self._streaming_until = 0.0

    def begin(self, is_replacement: bool = False) -> None:
        """Go safe before all else, which a worker that replaces a dead one must."""
        if is_replacement and not (self._computes_safe or self.profile.step_seconds):
            is_safe = read_first(self.profile, self._read, self._write)
        else:
            self._read()
            is_safe = self.profile.is_stepped_simulation
        self._safety = SafetyLayer(self.profile, self._state)
        if not is_safe:
            self._write()
        if self._computes_safe:
            self._read_due = time.monotonic()

    def serve(self) -> None:
        hang_timer = SignalTimer(signal.SIGKILL)
        hang_seconds = 60.0 if self.profile.is_stepped_simulation else 2 * self._watchdog + 2 * _HEARTBEAT_SECONDS
        heartbeat_due = 0.0
        try:
            while True:
                now = time.monotonic()
                if now >= heartbeat_due:
                    hang_timer.set(hang_seconds)
                    heartbeat_due = now + _HEARTBEAT_SECONDS
                due = min(self._read_due, self._watchdog_due, self._halt_notice_due, heartbeat_due)
                if self._wait(due - now) and now >= self._read_due:
                    self._catch_up()
                now = time.monotonic()
                if now >= self._watchdog_due:
                    self._check_watchdog()
                if now >= self._halt_notice_due:
                    self._tell_of_halt()
                if now >= self._read_due:
                    self._cycle(now)
        finally:
            hang_timer.set(hang_seconds + 5)  # going safe and closing may take longer, but not for ever

    def end(self) -> None:
        try:
            if self._safety.is_driven or not self.profile.is_stepped_simulation:
                self._safety.go_safe(self._state)
                self._write(computed=False)
        finally:
            self._routines.drop_all()
            self._drop_senses()

    def _catch_up(self) -> None:
        """When reads follow each other without a pause, one frame between them lets the commands pile up."""
        for _ in range(_MOST_FRAMES_BEFORE_A_READ):
            if not self._wait(0):
                return

    def _wait(self, seconds: float) -> bool:
        """Returns whether a frame came."""
        senses = self._senses
        bells = [self._mailbox.bell, senses.fileno()] if senses and senses.busy else [self._mailbox.bell]
        ready = wait([self._port], seconds, bells)
        received = self._port.receive(ready)
        for data in received:
            self.on_frame(data)
        if self._mailbox.bell in ready:
            os.eventfd_read(self._mailbox.bell)
            self._empty_mailbox()
        if senses and senses is self._senses and len(bells) > 1 and bells[1] in ready:
            senses.collect(0)
            senses.advance(self._state)
        return bool(received)

    # One cycle: read, then send the state.

    def _cycle(self, now: float) -> None:
        period = self.profile.period
        missed = int((now - self._read_due) / period) if period else 0
        self._last_read = self._read_due + missed * period
        self._read_due = math.inf
        if self._computes_safe or (period and now < self._streaming_until and not self.profile.step_seconds):
            self._read_due = self._last_read + (period or _UNPACED_SECONDS)
            self._states_sent += missed
        self._read()
        if self._computes_safe and not self._safety.is_driven:
            self._write()
        if self._streaming_until or not self._computes_safe:
            self._publish()
        if now >= self._streaming_until:
            self._streaming_until = 0.0

    def _read(self) -> None:
        self._mailbox.has_changed = False
        state = self._driver.read()
        self._writer.write(state)
        self._state = state

    def _publish(self) -> None:
        if self._routines.owner:
            self._routines.propose(self._state)
        if self._senses:
            self._senses.compute(self._state, None if self.profile.step_seconds else self._sense_patience)
        self._send_state()
        if self._senses:
            self._senses.follow(self._state)

    @property
    def _sense_patience(self) -> float:
        return min((self.profile.period or _UNPACED_SECONDS) / 2, self._watchdog / 4)

    def _send_state(self) -> None:
        if not self._mailbox.events.empty():  # an event comes before the state that follows it
            self._send_events()
        if not self._connection:
            return
        self._states_sent += 1
        receipts, buffer = self._receipts, self._writer.buffer
        STATE_HEAD.pack_into(
            buffer, 0, VERSION, Kind.STATE, self._connection, self._states_sent % _WRAP,
            self._clock() % _WRAP, receipts.received, receipts.lost % _WRAP, receipts.refused_owner,
            receipts.refused_slot, receipts.trips, self._routines.owner, receipts.refused_value,
        )  # fmt: skip
        self._applied.pack_into(buffer, STATE_HEAD.size, *self._safety.applied())
        state = bytes(buffer[: 8 * self._writer.shape.senses])
        self._port.send(state + self._senses.packed() if self._senses else state)

    def _ask_for_read(self) -> None:
        self._read_due = min(self._read_due, max(time.monotonic(), self._last_read + self.profile.period))

    # Commands and going safe.

    def _on_command(self, data: bytes) -> None:
        if len(data) != self._command.size:
            return None
        _, _, _, number, stamp, trips, action, *_ = fields = self._command.unpack(data)
        values, owners = fields[7 : 7 + self._input_slots], fields[7 + self._input_slots :]
        receipts, stepped = self._receipts, self.profile.step_seconds
        ahead = (number - receipts.received) % _WRAP
        now_ms = self._clock()
        age_ms = (now_ms - stamp) % _WRAP  # one from before this connection began is a repeat, whatever its number
        is_late = age_ms > now_ms - receipts.began_ms or (not stepped and age_ms > self._watchdog * 1000)
        is_barred = (self._halted or trips != receipts.trips or is_late) and any(owners)
        is_new = 0 < ahead < _WRAP // 2
        if is_barred or not is_new:
            if stepped and is_new:  # the run waits for its receipt, though no step is taken
                receipts.received, receipts.lost = number, receipts.lost + ahead
            return self._send_state() if stepped else None

        now = time.monotonic()
        if refusal := self._safety.refusal(values, owners):
            receipts.refused_owner, receipts.refused_slot = refusal
            receipts.refused_value = values[receipts.refused_slot]
            self._safety.go_safe(self._state)
        else:
            self._safety.accept(values, owners, self._state, stepped or self._slew_seconds(now))
        self._write()
        if 0 < action <= len(self.profile.actions):
            getattr(self._driver, self.profile.actions[action - 1])()
        receipts.received, receipts.lost = number, receipts.lost + ahead - 1
        self._last_write, self._watchdog_due = now, now + self._watchdog
        if self._routines.owner and not refusal:
            self._routines.carried_out(owners)
        return self._ask_for_read() if stepped else None

    def _slew_seconds(self, now: float) -> float:
        """The time that a ramp may use: a gap in the commands is not made up for with a jump."""
        return min(now - self._last_write, self.profile.period or 10 * _UNPACED_SECONDS)

    def _write(self, computed: bool = True) -> None:
        if computed and type(self._driver).safe is not Driver.safe:
            self._safety.use_computed_safe(self._driver.safe(self._state))
        if self.profile.inputs or self.profile.step_seconds:
            self._driver.write(self._safety.command())

    def _check_watchdog(self) -> None:
        self._watchdog_due = math.inf
        # Where the driver computes the safe values, the declared ones are not safe.
        if self._safety.is_driven if self._computes_safe else self._safety.is_off_safe:
            self._go_safe()

    def _go_safe(self) -> None:
        """Go safe unasked. Commands that were decided before this is known are barred by the count of trips."""
        if self._safety.is_driven:
            self._trip()
            self._write()
            self._ask_for_read()
        self._routines.drop_all()

    def _trip(self) -> None:
        self._safety.go_safe(self._state)
        self._receipts.trips = (self._receipts.trips + 1) % (1 << 16)

    # The other frames.

    def on_frame(self, data: bytes) -> None:
        if len(data) < HEAD.size:
            return
        version, kind, connection, number = HEAD.unpack_from(data)
        if version != VERSION:
            self._port.send(frames.fault_frame(0, f"it speaks protocol version {VERSION}, not {version}"))
        elif kind == Kind.COMMAND and connection == self._connection != 0:
            self._on_command(data)
        elif kind == Kind.HELLO:
            if connection != self._connection:
                self._connect(connection)
            self._port.send(frames.profile_frame(connection, self.profile, self._halted))
        elif kind == Kind.HALT:
            self._halt_notice_due = math.inf
            self._halt()
        elif kind == Kind.BYE and connection in (0, self._connection):
            self._connect(0)
        elif connection == self._connection != 0:
            self._on_order(kind, number, data)

    def _connect(self, connection: int) -> None:
        self._go_safe()
        self._drop_senses()
        self._connection, self._receipts, self._streaming_until = connection, Receipts(self._clock()), 0.0
        self._halted &= self.profile.physical
        self._halt_notice_due = math.inf  # the profile says whether it is halted

    def _halt(self) -> None:
        self._halted = True
        self._go_safe()

    def _tell_of_halt(self) -> None:
        """Again and again until the run answers with its own, because the robot's other devices must stop too."""
        self._port.send(frames.frame(Kind.HALT, self._connection))
        self._halt_notice_due = time.monotonic() + _HALT_NOTICE_SECONDS if self._connection else math.inf

    def _on_order(self, kind: int, number: int, data: bytes) -> None:
        if kind == Kind.READ and self.profile.step_seconds:
            self._send_state()
        elif kind == Kind.READ:
            self._streaming_until = time.monotonic() + number / 1000
            self._ask_for_read()
        elif kind == Kind.RESET:
            self._halted = self._halt_notice_due < math.inf  # the run cannot have meant one that it has not heard of
        elif kind == Kind.MESSAGE:
            self._on_message(frames.read_message(data))

    def _on_message(self, message: Message | None) -> None:
        match message:
            case frames.Pause():
                self._driver.pause(message.by)
            case frames.Resume():
                self._driver.resume()
            case frames.RunRoutine() if not self._halted:
                self._routines.run(message)
                if self.profile.step_seconds and self._read_due == math.inf:  # else the next state is on its way
                    self._publish()
            case frames.DropRoutine():
                self._routines.drop(message.owner)
            case frames.DefineSense():
                self._define_sense(message)
            case frames.DropSense() if self._senses:
                self._senses.change(message)
            case frames.Invoke() if self._is_local:
                self._invoke(message)

    def _invoke(self, order: frames.Invoke) -> None:
        try:
            answer = frames.Answer(order.ticket, getattr(self._driver, order.action)(**order.arguments))
        except ValueError as error:
            answer = frames.Answer(order.ticket, error=explain(error))
        self._empty_mailbox()
        self._tell(answer)

    def _tell(self, message: Message) -> None:
        if self._connection:
            self._port.send(frames.message_frame(self._connection, message))

    def _empty_mailbox(self) -> None:
        self._send_events()
        if self._mailbox.has_changed:
            self._read()
            self._publish()

    def _send_events(self) -> None:
        for event in self._mailbox.take_events():
            if event.name == EMERGENCY_STOP:
                self._halt()
                self._tell_of_halt()
                continue
            self._tell(event)
            if event.name == EPISODE_ENDED:  # so that no command that was meant for it reaches the next
                self._trip() if self.profile.step_seconds else self._go_safe()
                self._mailbox.has_changed = True  # the run must hear of the trip before its next command

    # Senses.

    def _define_sense(self, order: frames.DefineSense) -> None:
        if not self.profile.senses or (order.pickled and not self._is_local):
            return self._tell(frames.Answer(order.ticket, error="this worker does not run that sense"))
        self._senses = self._senses or SenseDesk(self._tell, self._send_state)
        self._senses.define(order)
        if not (self._streaming_until or self.profile.step_seconds):
            self._read()
        return self._senses.advance(self._state)

    def _drop_senses(self) -> None:
        if self._senses:
            self._senses.close()
        self._senses = None
