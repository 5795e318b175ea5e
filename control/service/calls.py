"""The socket on which requests come, and a request that is waiting for its reply."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import zmq

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.reactor import Callback, Timer
from reflexarc.control.service.turnstile import Turnstile
from reflexarc.drivers.slots import encode_plain
from reflexarc.units import messages
from reflexarc.units.connection import endpoint

_EVENTS, _POLLIN, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE)
_MOST_AT_ONCE = 50


class Refusal(Exception):
    """Raised by a handler, to raise an `Escalation` in the caller."""

    def __init__(self, event: Event) -> None:
        self.event = event


class Call:
    """A handler that does not reply before it returns has to see to that later."""

    def __init__(self, desk: "Desk", address: bytes, ticket: int, key: int) -> None:
        self._desk, self._address = desk, address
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
        queued = (self._address, encode_plain(reply))
        if self._waiting_unit is None:
            self._desk.replies.append(queued)
        else:
            self._desk.turnstile.admit(self._waiting_unit, lambda: self._desk.replies.append(queued))


class Desk:
    """Replies are sent only after the plan's edits, so what a call has set is in force when it returns."""

    def __init__(self, folder: Path, turnstile: Turnstile) -> None:
        self.turnstile = turnstile
        self.replies: list[tuple[bytes, bytes]] = []
        self.open_calls: dict[int, dict[int, Call]] = {}
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.maxmsgsize, self._socket.linger, self._socket.backlog = messages.MAX_MESSAGE_BYTES, 500, 512
        self._socket.bind(endpoint(folder))

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def has_requests(self) -> bool:
        return bool(self._socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def take_requests(self, handle: Callable[[Call, messages.Request], None]) -> None:
        for _ in range(_MOST_AT_ONCE):
            if not self.has_requests:
                return
            address, body = self._socket.recv(), self._socket.recv()
            try:
                ticket, key, request = messages.decode_request(body)
            except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
                ticket = _ticket_of(body)
                Call(self, address, ticket, 0).refuse(f"the call's arguments cannot be used: {error}")
                continue
            call = Call(self, address, ticket, key)
            handle(call, request)
            if call.is_open:
                self.open_calls.setdefault(key, {})[ticket] = call

    def abandon_all(self, key: int) -> None:
        for call in self.open_calls.pop(key, {}).values():
            call.abandon()

    def send_replies(self) -> None:
        for address, body in self.replies:
            self._socket.send(address, _MORE)
            self._socket.send(body)
        self.replies.clear()

    def close(self) -> None:
        self._context.destroy()


def _ticket_of(body: bytes) -> int:
    try:
        return int(msgspec.msgpack.decode(body, type=tuple[int, msgspec.Raw, msgspec.Raw])[0])
    except (msgspec.DecodeError, RecursionError):
        return 0
