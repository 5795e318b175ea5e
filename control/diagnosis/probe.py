"""Speaks the wire protocol to one device by hand, so that `reflexarc check` can send what a run never would."""

import contextlib
import os
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reflexarc.control.service.device_link import LEAVING_SECONDS, DeviceLink
from reflexarc.control.service.reactor import Reactor
from reflexarc.drivers import frames
from reflexarc.drivers.attachment import Attachment
from reflexarc.drivers.device_process import Assignment
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.frames import COMMAND_HEAD, STATE_HEAD, STATE_RECORD, VERSION, Kind, StateShape
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.slots import Slots, offsets, total_slots
from reflexarc.drivers.stop_line import Press

WRAP = 1 << 32
_PATIENCE_SECONDS = 3.0  # beyond the device's own watchdog

Command = Mapping[str, Slots]


@dataclass(frozen=True)
class State:
    head: dict[str, int]
    applied: dict[str, Slots]
    signals: Slots
    arrived_at: float


class Probe:
    """Every call that waits raises `DeviceError` with the reason if the device fails meanwhile."""

    profile: Profile

    def __init__(self, attachment: Attachment, folder: Path) -> None:
        self._reactor = Reactor()
        assignment = Assignment(attachment, folder=str(folder), path=[*map(os.path.abspath, sys.path)])
        self.link = DeviceLink(self._reactor, assignment, self)
        self._reactor.watch(self.link.cycle_end.fileno(), self._receive)
        self._frames: deque[tuple[bytes, float]] = deque()
        self._trouble: str | None = None
        self.was_halted = self._is_state_owed = False
        self.sent = 0  # the number of the last command

    # What the link tells.

    def on_connected(self, link: DeviceLink, is_halted: bool) -> None:
        assert link.profile
        self.profile, self.sent = link.profile, 0
        self.was_halted |= is_halted

    def on_down(self, link: DeviceLink) -> None:
        self._trouble = self._trouble or link.trouble

    def on_halt(self, link: DeviceLink, press: Press | None) -> None:
        self._trouble = "its emergency stop was pressed"

    def on_message(self, link: DeviceLink, message: frames.Message) -> None:
        """A device's events are no part of a check."""

    def _receive(self) -> None:
        self._frames.append((self.link.cycle_end.recv(frames.MAX_FRAME_BYTES), time.monotonic()))

    def _wait(self, is_done: Callable[[], object], seconds: float = float("inf")) -> bool:
        give_up_at = time.monotonic() + seconds
        while not (self._trouble or is_done()) and time.monotonic() < give_up_at:
            self._reactor.wait(give_up_at - time.monotonic())
        if self._trouble:
            raise DeviceError(self._trouble)
        return bool(is_done())

    # The process and the connection.

    def open(self) -> None:
        self.link.start()
        try:
            self._wait(lambda: self.link.is_connected)
        except DeviceError as error:
            raise (UsageError if self.link.is_usage_error else DeviceError)(str(error)) from None

    def reconnect(self) -> None:
        self.link.greet()
        self._wait(lambda: self.link.is_connected)

    def restart(self) -> None:
        """End its process as a shutdown would, and wait for the one that replaces it."""
        process = self.link.process
        assert process
        process.terminate()
        give_up_at = time.monotonic() + LEAVING_SECONDS
        while process.returncode is None:
            if time.monotonic() > give_up_at:
                raise DeviceError(f"it had not closed after {LEAVING_SECONDS:g} s")
            self._reactor.wait(0.1)
        if process.returncode:
            raise DeviceError(f"it did not close cleanly: {self._trouble}")
        self._trouble = None
        self._wait(lambda: self.link.is_connected)

    def close(self) -> None:
        self.link.close()
        self.link.await_closed()

    # States.

    @property
    def patience(self) -> float:
        return self.profile.watchdog_seconds + _PATIENCE_SECONDS

    def ask_for_states(self, seconds: float = 0) -> None:
        """Forget the states that have come, and ask for one more, or for `seconds` of them."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self.link.cycle_end.recv(1, socket.MSG_DONTWAIT)
        self._frames.clear()
        self._send(frames.frame(Kind.READ, self.link.connection, round(1000 * seconds)))

    def next_state(self) -> State:
        self._is_state_owed = False
        give_up_at = time.monotonic() + self.patience
        while self._wait(lambda: self._frames, give_up_at - time.monotonic()):
            data, arrived_at = self._frames.popleft()
            if frames.HEAD.unpack_from(data)[1:3] == (Kind.STATE, self.link.connection):
                return self._decode(data, arrived_at)
        raise DeviceError(f"it sent no state for {self.patience:g} s")

    def read(self) -> State:
        if not self._is_state_owed:
            self.ask_for_states()
        return self.next_state()

    def _decode(self, data: bytes, arrived_at: float) -> State:
        shape, inputs = StateShape(self.profile), self.profile.inputs
        if len(data) < 8 * shape.senses:
            raise DeviceError(f"its state has {len(data)} bytes, and its profile needs {8 * shape.senses}")
        slots = np.frombuffer(data, count=shape.senses)
        return State(
            dict(zip(STATE_RECORD.names or (), STATE_HEAD.unpack_from(data), strict=True)),
            {name: slots[at : at + inputs[name].slots] for name, at in offsets(inputs, shape.applied).items()},
            slots[shape.signals :],
            arrived_at,
        )

    # Commands.

    def send(self, command: Command, after: State, **spoilt: int) -> int:
        """Send the command that follows a state, with any fields of its head `spoilt`. Returns its owner."""
        self.sent += 1
        inputs, owner = self.profile.inputs, self.sent
        head = {"connection": self.link.connection, "number": self.sent}
        head |= {"stamp": after.head["stamp"], "trips": after.head["trips"]} | spoilt
        values = [value for name, entry in inputs.items() for value in command.get(name, [0.0] * entry.slots)]
        owners = [owner if name in command else 0 for name in inputs]
        body = struct.pack(f"<{total_slots(inputs.values())}d{len(inputs)}I", *values, *owners)
        self._send(COMMAND_HEAD.pack(VERSION, Kind.COMMAND, *head.values(), 0) + body)
        self._is_state_owed = bool(self.profile.step_seconds) and "connection" not in spoilt
        return owner

    def carry_out(self, command: Command) -> State:
        """The first state with the command's receipt. One that a stall of this computer made late is sent anew."""
        give_up_at = time.monotonic() + self.patience
        state = self.read()
        while time.monotonic() < give_up_at:
            first = self.send(command, state)
            if (state := self.settle(first)).head["received"] == first:
                return state
        raise DeviceError(f"it gave no receipt for a command in {self.patience:g} s")

    def settle(self, number: int | None = None) -> State:
        """A state from after all that has been sent, or the first with the receipt for `number`."""
        for _ in range(3):  # one state may be on its way, and one may have been read before the command came
            if (state := self.read()).head["received"] == number:
                break
        return state

    def _send(self, frame: bytes) -> None:
        with contextlib.suppress(BlockingIOError):
            self.link.cycle_end.send(frame, socket.MSG_DONTWAIT)
