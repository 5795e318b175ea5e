"""The port to a run on this computer: one socket to its cycle, and one to its arbiter."""

import os
import socket

from reflexarc.drivers.frames import CYCLE_KINDS, MAX_FRAME_BYTES
from reflexarc.drivers.ports.port import LinkClosedError, Port

_DONT_WAIT = int(socket.MSG_DONTWAIT)


def frame_sockets() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class LocalPort(Port):
    def __init__(self, to_cycle: int, to_arbiter: int) -> None:
        self._cycle, self._arbiter = socket.socket(fileno=to_cycle), socket.socket(fileno=to_arbiter)
        # All that the arbiter has sent comes first, so that a pause or an emergency stop goes before a command.
        self.readers = [to_arbiter, to_cycle]
        self._buffer = memoryview(bytearray(MAX_FRAME_BYTES))
        for link in (self._cycle, self._arbiter):
            link.set_inheritable(False)

    def receive(self, ready: list[int]) -> list[bytes]:
        for link in self.readers:
            if link in ready:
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
        except (BlockingIOError, ConnectionError):
            return

    def close(self) -> None:
        for link in (self._cycle, self._arbiter):
            link.close()
