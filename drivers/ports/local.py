"""The port to a run on this computer: one socket to its cycle, and one to its arbiter."""

import contextlib
import socket

from reflexarc.drivers.frames import CYCLE_KINDS, MAX_FRAME_BYTES
from reflexarc.drivers.ports.port import LinkClosedError, Port


def frame_sockets() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class LocalPort(Port):
    def __init__(self, to_cycle: int, to_arbiter: int) -> None:
        self._cycle, self._arbiter = socket.socket(fileno=to_cycle), socket.socket(fileno=to_arbiter)
        # The arbiter comes first, so that a pause or an emergency stop goes before a command.
        self._sockets = {to_arbiter: self._arbiter, to_cycle: self._cycle}
        self.readers = list(self._sockets)
        self._buffer = memoryview(bytearray(MAX_FRAME_BYTES))
        for link in self._sockets.values():
            link.set_inheritable(False)

    def receive(self, ready: list[int]) -> list[bytes]:
        received = []
        for descriptor, link in self._sockets.items():
            if descriptor in ready:
                try:
                    size = link.recv_into(self._buffer)
                except ConnectionResetError:
                    size = 0
                if not size:
                    raise LinkClosedError
                received.append(bytes(self._buffer[:size]))
        return received

    def send(self, frame: bytes) -> None:
        link = self._cycle if frame[1] in CYCLE_KINDS else self._arbiter
        with contextlib.suppress(BlockingIOError, ConnectionError):
            link.send(frame, socket.MSG_DONTWAIT)

    def close(self) -> None:
        for link in self._sockets.values():
            link.close()
