"""The socket on which requests come, and a request that is waiting for its reply."""

import contextlib
import fcntl
import socket
import sys
import termios
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.reactor import Callback, Reactor, Timer
from reflexarc.control.service.turnstile import Turnstile
from reflexarc.drivers.slots import encode_plain
from reflexarc.units import messages, pieces

MAX_OPEN_CALLS = 2_000  # of one unit
_SHUT_SECONDS = 0.01
_MOST_UNREAD_PIECES = 2 * pieces.MAX_MESSAGE_BYTES // pieces.PIECE_BYTES


class Refusal(Exception):
    """Raised by a handler, to raise an `Escalation` in the caller."""

    def __init__(self, event: Event) -> None:
        self.event = event


class Line:
    """The arbiter's end of one caller's socket. It never blocks."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.joiner = link, pieces.Joiner()
        self.outgoing: deque[bytes] = deque()
        link.setblocking(False)

    def fileno(self) -> int:
        return self.link.fileno()

    def flush(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                while self.outgoing:
                    self.link.send(self.outgoing[0])
                    self.outgoing.popleft()
        except ConnectionError:  # reading finds that it has closed
            self.outgoing.clear()

    @property
    def backlog(self) -> int:
        """A measure of what the caller has not read yet, which changes when it reads."""
        if self.fileno() < 0:
            return 0
        queued = int.from_bytes(fcntl.ioctl(self.link, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
        return queued + sum(map(len, self.outgoing))

    def close(self) -> None:
        self.link.close()


class Call:
    """A handler that does not reply before it returns has to see to that later."""

    def __init__(self, desk: "Desk", line: Line, ticket: int, key: int) -> None:
        self._desk, self.line = desk, line
        self.ticket, self.key = ticket, key
        self.is_open = True
        self.on_abandon: Callback | None = None
        self.timer: Timer | None = None
        self._waiting_unit: int | None = None

    def wait_on_run(self, unit: int) -> None:
        """Its unit does nothing until the reply, so stepped time may move on."""
        self._waiting_unit = unit
        self._desk.turnstile.rest(unit)

    def reply(self, value: Any = None) -> None:
        self._send(messages.Reply(self.ticket, value))

    def refuse(self, error: str) -> None:
        self._send(messages.Reply(self.ticket, error=error))

    def escalate(self, event: Event) -> None:
        self._send(messages.Reply(self.ticket, event=(event.name, event.detail)))

    def interrupt(self, event: Event) -> None:
        """Raise it in the caller, and end what the call had started."""
        self.escalate(event)
        if self.on_abandon:
            self.on_abandon()

    def abandon(self) -> None:
        if self._close() and self.on_abandon:
            self.on_abandon()

    def _close(self) -> bool:
        was_open, self.is_open = self.is_open, False
        self._desk.open_calls.get(self.key, {}).pop(self.ticket, None)
        if self.timer:
            self.timer.cancel()
        return was_open

    def _send(self, reply: messages.Reply) -> None:
        if not self._close():
            return
        queued = (self.line, encode_plain(reply))
        if self._waiting_unit is None:
            self._desk.replies.append(queued)
        else:
            self._desk.turnstile.admit(self._waiting_unit, lambda: self._desk.replies.append(queued))


class Desk:
    """Replies are sent only after the plan's edits, so what a call has set is in force when it returns."""

    def __init__(self, reactor: Reactor, folder: Path, turnstile: Turnstile) -> None:
        self.turnstile, self._reactor = turnstile, reactor
        self.replies: list[tuple[Line, bytes]] = []
        self.open_calls: dict[int, dict[int, Call]] = {}
        self._requests: list[tuple[Line, bytes]] = []
        self._door = pieces.request_socket()
        self._door.bind(pieces.address(folder))
        self._door.listen(512)
        self._door.setblocking(False)
        reactor.watch(self._door.fileno(), self._accept)

    def _accept(self) -> None:
        reactor, door = self._reactor, self._door.fileno()
        try:
            line = Line(self._door.accept()[0])
        except OSError:  # it has no descriptor left, so the caller waits
            reactor.forget(door)
            reactor.timers.after(_SHUT_SECONDS, lambda: reactor.watch(door, self._accept))
        else:
            reactor.watch_stream(line, lambda: self._hear(line))

    def _hear(self, line: Line) -> None:
        try:
            piece = line.link.recv(pieces.PIECE_BYTES)
        except ConnectionError:
            piece = b""
        if not piece:
            self._reactor.close_stream(line)
        elif message := line.joiner.add(piece):
            self._requests.append((line, message))

    def take_requests(self, handle: Callable[[Call, messages.Request], None]) -> None:
        """These come after all else that has happened in a turn."""
        requests, self._requests = self._requests, []
        for line, body in requests:
            try:
                ticket, key, request = messages.decode_request(body)
            except (msgspec.DecodeError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError) as error:
                Call(self, line, _ticket_of(body), 0).refuse(f"the call's arguments cannot be used: {error}")
                continue
            others = self.open_calls.get(key, {})
            if len(others) >= MAX_OPEN_CALLS or ticket in others:
                Call(self, line, ticket, 0).refuse(f"a unit may have {MAX_OPEN_CALLS:,} different calls open at once")
                continue
            call = Call(self, line, ticket, key)
            handle(call, request)
            if call.is_open:
                self.open_calls.setdefault(key, {})[ticket] = call

    def abandon_all(self, key: int) -> None:
        for call in self.open_calls.pop(key, {}).values():
            call.abandon()

    def send_replies(self) -> None:
        for line, body in self.replies:
            line.outgoing.extend(pieces.split(body))
            self._reactor.flush([line])
            if len(line.outgoing) > _MOST_UNREAD_PIECES:
                self._reactor.close_stream(line)
        self.replies.clear()

    def close(self) -> None:
        self._door.close()


def _ticket_of(body: bytes) -> int:
    try:
        return int(msgspec.msgpack.decode(body, type=tuple[int, msgspec.Raw, msgspec.Raw])[0])
    except (RecursionError, ValueError):
        return 0
