"""Notices a message that a wire has lost. A newer state or command makes up for a lost one; nothing does for these."""

import time

from reflexarc.drivers import frames
from reflexarc.drivers.frames import HEAD, VERSION, Kind
from reflexarc.drivers.ports.port import Port

_REMINDER_SECONDS = 0.1
_WRAP = 1 << 32
_COUNTED = frozenset(bytes([VERSION, kind]) for kind in (Kind.HELLO, Kind.BYE, Kind.MESSAGE))


class CountedPort(Port):
    """Numbers the messages of each connection, and drops repeats. For a gap, the run gets a FAULT."""

    def __init__(self, port: Port, is_run: bool) -> None:
        self._port, self._is_run = port, is_run
        self.readers = port.readers
        self._connection = self._sent = self._heard = 0
        self._reminder_due = 0.0

    def has_waiting(self) -> bool:
        return self._port.has_waiting()

    def close(self) -> None:
        self._port.close()

    def receive(self, ready: list[int]) -> list[bytes]:
        received = []
        for frame in self._port.receive(ready):
            is_counted = frame[:2] in _COUNTED and len(frame) >= HEAD.size
            received += self._count_in(frame) if is_counted else [frame]
        self.writers = self._port.writers
        return received

    def _count_in(self, frame: bytes) -> list[bytes]:
        _, kind, connection, number = HEAD.unpack_from(frame)
        if kind != Kind.MESSAGE and not self._is_run:
            self._follow(kind, connection)
        if kind != Kind.MESSAGE or connection != self._connection or not number:
            return [frame]
        ahead, is_reminder = (number - self._heard) % _WRAP, len(frame) == HEAD.size
        if not 0 < ahead < _WRAP // 2:
            return []
        if ahead == 1 and not is_reminder:
            self._heard = number
            return [frame]
        fault = frames.fault_frame(0, f"the link lost a message {'from' if self._is_run else 'to'} it")
        if self._is_run:
            return [fault]
        self._port.send(fault)
        return []

    def _follow(self, kind: int, connection: int) -> None:
        if (connection != self._connection) if kind == Kind.HELLO else (connection in (0, self._connection)):
            self._connection = connection if kind == Kind.HELLO else 0
            self._sent = self._heard = 0

    def send(self, frame: bytes) -> None:
        if frame[:2] in _COUNTED:
            _, kind, connection, _ = HEAD.unpack_from(frame)
            if kind != Kind.MESSAGE:
                self._follow(kind, connection)
            elif connection == self._connection:
                self._sent = (self._sent + 1) % _WRAP
                frame = frames.frame(Kind.MESSAGE, connection, self._sent, frame[HEAD.size :])
        self._port.send(frame)
        # A reminder of the count, or the loss of the last message would never show.
        if self._sent and (now := time.monotonic()) >= self._reminder_due:
            self._reminder_due = now + _REMINDER_SECONDS
            self._port.send(frames.frame(Kind.MESSAGE, self._connection, self._sent))
        self.writers = self._port.writers
