"""An interpreter and its spare, as the arbiter sees them. Each lane of functions has its own."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from reflexarc.control.service.forks import Forked, Forks
from reflexarc.control.service.reactor import Reactor
from reflexarc.drivers.kernel import describe_exit, memory_file
from reflexarc.drivers.leash import STUCK_SIGNAL
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.exchange import Exchange
from reflexarc.reflex_engine.message_socket import MessageSocket

_MOST_UNREAD_BYTES = 1 << 29


@dataclass(eq=False)
class _Interpreter:
    link: MessageSocket
    process: Forked


class Interpreters:
    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self.exchange_file = memory_file("exchange", Exchange.dtype.itemsize)
        self.shared = [self.exchange_file, *(os.eventfd(0, os.EFD_NONBLOCK) for _ in ("question", "answer"))]
        self._running: list[_Interpreter] = []  # the first is in service, and the second is its spare
        self._was_behind = False

    def start(
        self,
        forks: Forks,
        briefing: Callable[[], Iterable[orders.Order]],
        on_lost: Callable[[], None],
        on_unloadable: Callable[[int, str], None],
    ) -> None:
        """Unless they run already. `briefing` gives all that a new one has to be told."""
        if self._running:
            return
        self._forks, self._briefing, self._on_lost, self._on_unloadable = forks, briefing, on_lost, on_unloadable
        for _ in ("in service", "spare"):
            self._add()
        self._running[0].link.post(orders.TakeOver(None))

    def tell(self, encoded_order: bytes) -> None:
        for interpreter in self._running:
            interpreter.link.post_encoded(encoded_order)
            if len(interpreter.link.outgoing) > _MOST_UNREAD_BYTES:
                interpreter.process.signal(signal.SIGKILL)

    def flush(self) -> None:
        """Send the one in service its orders."""
        for interpreter in self._running[:1]:
            self._reactor.flush([interpreter.link])
            self._was_behind |= bool(interpreter.link.outgoing)

    def has_caught_up(self) -> bool:
        """Whether the one in service has only now got orders that did not all fit into its socket."""
        has_caught_up = self._was_behind and not self._running[0].link.outgoing
        self._was_behind &= not has_caught_up
        return has_caught_up

    def replace_silent(self) -> None:
        self._running[0].process.signal(signal.SIGKILL)

    def _add(self) -> None:
        ours, theirs = socket.socketpair()
        link, loading = MessageSocket(ours, None), memory_file("loading", 8)
        with theirs:
            process = self._forks.fork(
                "interpreter", [theirs.fileno(), loading, *self.shared], [], partial(self._on_exit, link, loading)
            )
        self._running.append(_Interpreter(link, process))
        self._reactor.watch_stream(link, lambda: self._on_readable(link, process))
        for order in self._briefing():
            link.post(order)

    def _on_readable(self, link: MessageSocket, process: Forked) -> None:
        """It has nothing to say, so it has closed its end or gone astray."""
        link.fill()
        if link.incoming:
            process.signal(signal.SIGKILL)
        if link.incoming or link.is_closed:
            self._reactor.close_stream(link)

    def _on_exit(self, link: MessageSocket, loading: int, code: int) -> None:
        self._reactor.close_stream(link)
        serial = int.from_bytes(os.pread(loading, 8, 0), sys.byteorder)
        os.close(loading)
        if serial and code not in (-signal.SIGKILL, -STUCK_SIGNAL):
            self._on_unloadable(serial, f"its interpreter {describe_exit(code)} while loading it")
        was_in_service = self._running[0].link is link
        self._running = [interpreter for interpreter in self._running if interpreter.link is not link]
        if was_in_service:
            self._running[0].link.post(orders.TakeOver(_blame(code)))
            self.flush()
        self._add()
        if was_in_service:
            self._on_lost()


def _blame(code: int) -> str | None:
    """The fault of the function that an interpreter was in when it ended, unless it was killed from outside."""
    if code == -STUCK_SIGNAL:
        return "it ran over its budget in one call that could not be interrupted"
    return None if code == -signal.SIGKILL else f"its interpreter {describe_exit(code)}"
