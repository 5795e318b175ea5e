"""The port to a run on this computer: one socket to its cycle, one to its arbiter, and the stop line."""

import contextlib
import os
import socket

from reflexarc.drivers import frames
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.frames import CYCLE_KINDS, MAX_FRAME_BYTES, Kind
from reflexarc.drivers.mailbox import TOO_MANY_EVENTS
from reflexarc.drivers.ports.port import LinkClosedError, Port
from reflexarc.drivers.stop_line import PRESS_BYTES

_HALT = frames.frame(Kind.HALT, 0)
_DONT_WAIT = int(socket.MSG_DONTWAIT)
_LAST_WORDS_SECONDS = 1.0
_UNREAD_BYTES = 208 << 10  # the most that Linux allows by default; it doubles this, and counts 768 for a short frame


def frame_sockets() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class LocalPort(Port):
    """A message that does not fit may be one that a stop node answers, so losing it is a fault of the device."""

    def __init__(self, to_cycle: int, to_arbiter: int, stop_line: int | None = None) -> None:
        self._cycle, self._arbiter = socket.socket(fileno=to_cycle), socket.socket(fileno=to_arbiter)
        # All that the arbiter has sent comes first, so that a pause or an emergency stop goes before a command.
        self.readers = [to_arbiter, to_cycle] if stop_line is None else [stop_line, to_arbiter, to_cycle]
        self._stop_line = stop_line
        self._buffer = memoryview(bytearray(MAX_FRAME_BYTES))
        self._has_lost_message = False
        self._last_words: dict[int, bytes] = {}  # an emergency stop and a fault that did not fit, by kind
        self._arbiter.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _UNREAD_BYTES)
        for link in self.readers:
            os.set_inheritable(link, False)

    def receive(self, ready: list[int]) -> list[bytes]:
        if self._has_lost_message:
            raise DeviceError(TOO_MANY_EVENTS)
        for link in self.readers:
            if link in ready:
                if link == self._stop_line:
                    self.send(os.read(link, PRESS_BYTES))  # so that the arbiter knows why the device goes safe
                    return [_HALT]
                try:
                    size = os.readv(link, (self._buffer,))
                except ConnectionResetError:
                    size = 0
                if not size:
                    raise LinkClosedError
                return [self._buffer[:size].tobytes()]
        return []

    def send(self, frame: bytes) -> None:
        try:
            (self._cycle if frame[1] in CYCLE_KINDS else self._arbiter).send(frame, _DONT_WAIT)
        except BlockingIOError:
            self._has_lost_message |= frame[1] == Kind.MESSAGE
            if frame[1] in (Kind.HALT, Kind.FAULT):
                self._last_words[frame[1]] = frame
        except ConnectionError:
            return

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._arbiter.settimeout(_LAST_WORDS_SECONDS)
            for frame in self._last_words.values():
                self._arbiter.send(frame)
        for link in (self._cycle, self._arbiter):
            link.close()
