"""Typed messages over a stream socket, between the processes of one run."""

import contextlib
import select
import socket
from typing import Any

import msgspec

from reflexarc.drivers.slots import decode_array, encode_plain

_CHUNK = 1 << 16


class ByteStream:
    """A socket that never blocks: what it cannot send yet waits for the next `flush`."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self.incoming = bytearray()
        self.outgoing = bytearray()
        self.is_closed = False
        link.setblocking(False)
        link.set_inheritable(False)

    def fileno(self) -> int:
        return self.link.fileno()

    def fill(self) -> None:
        try:
            chunk = self.link.recv(_CHUNK)
        except BlockingIOError:
            return
        except ConnectionError:
            chunk = b""
        self.incoming += chunk
        self.is_closed |= not chunk

    def flush(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                while self.outgoing:
                    del self.outgoing[: self.link.send(self.outgoing)]
        except ConnectionError:  # reading finds that it has closed
            self.outgoing.clear()

    def close(self) -> None:
        self.is_closed = True
        self.link.close()


class MessageSocket(ByteStream):
    def __init__(self, link: socket.socket, expects: Any) -> None:
        super().__init__(link)
        self._decode = msgspec.msgpack.Decoder(expects, ext_hook=decode_array).decode

    def post(self, message: object) -> None:
        self.post_encoded(encode_plain(message))

    def post_encoded(self, body: bytes) -> None:
        self.outgoing += len(body).to_bytes(4) + body

    def send(self, message: object) -> None:
        """Send it now, and wait if need be. The arbiter, which never waits, posts and flushes."""
        self.post(message)
        self.link.setblocking(True)
        self.flush()
        self.link.setblocking(False)

    def await_one(self) -> Any:
        """The only message that the other end has to send for now, or `None` if it closes first."""
        while not self.is_closed:
            poller = select.poll()
            poller.register(self, select.POLLIN)
            poller.poll()
            if messages := self.receive():
                return messages[0]
        return None

    def receive(self) -> list[Any]:
        """The messages that have come whole."""
        self.fill()
        messages, start, incoming = [], 0, self.incoming
        while (end := start + 4 + int.from_bytes(incoming[start : start + 4])) <= len(incoming):
            messages.append(self._decode(incoming[start + 4 : end]))
            start = end
        del incoming[:start]
        return messages
