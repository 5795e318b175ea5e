"""Requests and replies on a servo bus. Every wait is asleep, and has a deadline on the monotonic clock."""

import contextlib
import os
import select
import termios
import time
from collections.abc import Collection, Mapping, Sequence

from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.ports.serial_line import open_serial, write_some
from reflexarc.drivers.servos.family import SERVO_IDS, Block, Family

SETUP_SECONDS = 1.0
_SETUP_TRIES = 24
_TURNAROUND_SECONDS = 0.0005  # the longest return delay that a servo can be set to
_FIRST_SLACK_SECONDS = 0.005  # for the adapter and the kernel; it doubles with each try
_LONGEST_SLACK_SECONDS = 0.04
_PING_GAP_SECONDS = 0.002
_RESCANS, _RESCAN_REACH = 6, 4


def wire_seconds(byte_count: int, baud: int) -> float:
    return 10 * byte_count / baud


class Bus:
    def __init__(self, family: Family, port: str, baud: int) -> None:
        self.family, self.port, self.baud = family, port, baud
        self._line = open_serial(port, baud)
        self._descriptor = self._line.fileno()
        self._unfinished = b""
        with contextlib.suppress(ValueError):  # not every port has it
            self._line.set_low_latency_mode(True)  # or an FTDI adapter holds each reply for 16 ms

    def close(self) -> None:
        self._line.close()

    def scan(self) -> list[int]:
        """The ids that answer a ping."""
        found = self._ping(SERVO_IDS)
        # Noise can swallow one ping, and a chain's ids are nearly always neighbours.
        for _ in range(_RESCANS if found else 0):
            near = {servo + step for servo in found for step in range(-_RESCAN_REACH, _RESCAN_REACH + 1)}
            found |= self._ping(sorted(near.intersection(SERVO_IDS) - found))
        return sorted(found)

    def _ping(self, servos: Sequence[int]) -> set[int]:
        found: set[int] = set()
        for servo in servos:
            request = self.family.ping(servo)
            self._send(request)
            # Only the bus must be free for the next ping: a reply that the adapter holds back counts later.
            gap = _LONGEST_SLACK_SECONDS if servo == servos[-1] else _PING_GAP_SECONDS
            deadline = time.monotonic() + wire_seconds(len(request) + self.family.reply_size(3), self.baud) + gap
            while received := self._receive(deadline):
                found.update(sender for sender, _ in self._replies(received))
        return found.intersection(SERVO_IDS)

    def read_seconds(self, servo_count: int, block: Block) -> float:
        """How long the bus is busy with one sync read."""
        request_size = self.family.reply_size(2 * self.family.number_size + servo_count)
        byte_count = request_size + servo_count * self.family.reply_size(block.size)
        return wire_seconds(byte_count, self.baud) + servo_count * _TURNAROUND_SECONDS

    def read(
        self, servos: Sequence[int], block: Block, seconds: float = SETUP_SECONDS, tries: int = _SETUP_TRIES
    ) -> dict[int, list[int]]:
        """The block's values from each servo that answers within so many tries and seconds."""
        answers: dict[int, list[int]] = {}
        self._forget_input()
        deadline = time.monotonic() + seconds
        groups, slack = [servos] if servos else [], _FIRST_SLACK_SECONDS
        for _ in range(tries):
            for group in groups:
                remaining = deadline - time.monotonic()
                if remaining > 0 and group[0] not in answers:  # a late reply may have come meanwhile
                    self._ask(group, block, answers, min(slack, remaining))
            # A servo waits for the one before it to answer, so only asking each alone shows which is silent.
            groups = [[servo] for servo in servos if servo not in answers]
            slack = min(2 * slack, _LONGEST_SLACK_SECONDS)
            if not groups:
                break
        return {servo: answers[servo] for servo in servos if servo in answers}

    def _ask(self, servos: Sequence[int], block: Block, answers: dict[int, list[int]], slack: float) -> None:
        self._send(self.family.sync_read(servos, block))
        deadline = time.monotonic() + self.read_seconds(len(servos), block) + slack
        awaited = len(servos) * self.family.reply_size(block.size)
        # Once enough bytes have come, a reply that is missing was damaged, and waiting will not bring it.
        while (awaited > 0 or self._unfinished) and (received := self._receive(deadline)):
            awaited -= len(received)
            for servo, data in self._replies(received):
                if len(data) == block.size:
                    answers[servo] = block.unpack(data)
            if all(servo in answers for servo in servos):
                return

    def write(self, name: str, values: Mapping[int, int]) -> None:
        """Set a register of several servos at once. Nothing says whether they heard."""
        self._send(self.family.sync_write(self.family.registers[name], values))

    def set(self, name: str, values: Mapping[int, int], within: int = 0, excused: Collection[int] = ()) -> list[int]:
        """Write until each servo that is not excused reads back its value, and return those that never did."""
        deadline = time.monotonic() + SETUP_SECONDS
        block, pending = self.family.block(name), dict(values)
        for _ in range(_SETUP_TRIES):
            self.write(name, pending)
            awaited = [servo for servo in pending if servo not in excused]
            answers = self.read(awaited, block, tries=3)
            done = {servo for servo, (value,) in answers.items() if abs(value - pending[servo]) <= within}
            pending = {servo: pending[servo] for servo in awaited if servo not in done}
            if not pending or time.monotonic() > deadline:
                break
        return list(pending)

    def _replies(self, received: bytes) -> list[tuple[int, bytes]]:
        packets, self._unfinished = self.family.split(self._unfinished + received)
        mark = self.family.reply_mark
        return [(servo, body[len(mark) + 1 :]) for servo, body in packets if body.startswith(mark)]

    def _forget_input(self) -> None:
        self._unfinished = b""
        with contextlib.suppress(termios.error):  # the request that follows reports it
            self._line.reset_input_buffer()

    def _send(self, packet: bytes) -> None:
        try:
            if write_some(self._line, packet) < len(packet):
                self._line.reset_output_buffer()  # goals that are stuck in a queue must not run later
        except (OSError, termios.error):
            raise self._gone() from None

    def _receive(self, deadline: float) -> bytes:
        """The next bytes, or none once the deadline has passed."""
        remaining = deadline - time.monotonic()
        if remaining <= 0 or not select.select([self._descriptor], (), (), remaining)[0]:
            return b""
        with contextlib.suppress(OSError):
            if received := os.read(self._descriptor, 4096):
                return received
        raise self._gone()

    def _gone(self) -> DeviceError:
        return DeviceError(f"the serial port {self.port} has gone")
