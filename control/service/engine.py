"""The reactive process and the interpreters, as the arbiter sees them: their sockets, and replacing them."""

import contextlib
import os
import signal
import socket
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from subprocess import DEVNULL, TimeoutExpired
from typing import NamedTuple, Protocol

from reflexarc.control.service.forks import Forked, Forks
from reflexarc.control.service.reactor import Reactor
from reflexarc.control.service.tracing import RecorderProcess
from reflexarc.drivers.confines import STUCK_SIGNAL
from reflexarc.drivers.kernel import describe_exit, start_module
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.exchange import Exchange, map_exchange
from reflexarc.reflex_engine.message_socket import ByteStream, MessageSocket
from reflexarc.reflex_engine.plan import HEARTBEAT_SECONDS
from reflexarc.reflex_engine.reports import News, Report

_REPORT = struct.Struct(
    "<" + "".join("d" if Report.dtype[name].kind == "f" else "q" for name in Report.__annotations__)
)
_MISSED_HEARTBEATS = 8
_FINISHING_SECONDS = 4


class Heard(NamedTuple):
    """A `Report`, with its payload."""

    news: int
    subject: int
    code: int
    cause: int
    value: float
    time: float
    seconds: float
    steps: int
    lost: int
    compiled: bool
    payload: bytes


class Observer(Protocol):
    def on_report(self, report: Heard) -> None: ...
    def on_answer(self, answer: orders.Started | orders.Compiled | orders.NotCompiled) -> None: ...
    def on_reactive_lost(self, how: str, running: int) -> None: ...
    def on_interpreter_lost(self) -> None: ...
    def on_order(self, order: orders.Order) -> None: ...
    def orders_for_interpreter(self) -> Iterable[orders.Order]: ...


@dataclass(eq=False)
class _Interpreter:
    link: MessageSocket
    process: Forked


class Engine:
    """`device_sockets` are passed on under their own numbers, so that the plan can name them."""

    def __init__(
        self,
        reactor: Reactor,
        forks: Forks,
        device_sockets: list[int],
        recorder: RecorderProcess | None,
        observer: Observer,
    ) -> None:
        self.observer, self._recorder = observer, recorder
        self.reports_heard = 0
        self._reactor, self._forks, self._device_sockets = reactor, forks, device_sockets
        exchange_file = os.memfd_create("exchange")
        os.truncate(exchange_file, Exchange.dtype.itemsize)
        self._exchange = map_exchange(exchange_file)
        self._shared = [exchange_file, *(os.eventfd(0, os.EFD_NONBLOCK) for _ in ("question", "answer"))]
        self._interpreters: list[_Interpreter] = []  # the first is in service, and the second is its spare
        self._heartbeats_missed = 0
        self._is_closing = False
        self.start_reactive()
        self._check_heartbeat()

    def start_reactive(self) -> None:
        (ours, theirs), (our_plan, their_plan) = socket.socketpair(), socket.socketpair()
        tape = self._recorder.connect() if self._recorder else None
        with theirs, their_plan, tape or contextlib.nullcontext():
            named = [theirs.fileno(), their_plan.fileno(), *self._shared, tape.fileno() if tape else 0]
            passed = [*filter(None, named), *self._device_sockets]
            self.process = start_module("reflex_engine.reactive_process", *named, fds=passed, stdin=DEVNULL)
        self.reactive, self.cycle = MessageSocket(ours, orders.FromReactive), ByteStream(our_plan)
        self.reports_heard, self.is_loaded, self.is_running = 0, False, False
        self._reactor.watch_stream(self.reactive, self._hear_reactive)
        self._reactor.watch_stream(self.cycle, self._hear_cycle)
        self._reactor.watch_exit(self.process, self._on_reactive_exit)

    def _hear_reactive(self) -> None:
        for answer in self.reactive.receive():
            self.is_loaded = True
            if not isinstance(answer, orders.Loaded):
                self.is_running = True
                self.observer.on_answer(answer)
        if self.reactive.is_closed:
            self._reactor.close_stream(self.reactive)

    def _hear_cycle(self) -> None:
        self.cycle.fill()
        incoming, start = self.cycle.incoming, 0
        self._heartbeats_missed = 0
        while start + _REPORT.size <= len(incoming):
            *fields, slots = _REPORT.unpack_from(incoming, start)
            end = start + _REPORT.size + 8 * slots
            if end > len(incoming):
                break
            report = Heard._make([*fields, bytes(incoming[start + _REPORT.size : end])])
            start, self.reports_heard = end, self.reports_heard + 1
            if report.news == News.INTERPRETER_SILENT:
                self._interpreters[0].process.signal(signal.SIGKILL)
            self.observer.on_report(report)
        del incoming[:start]
        if self.cycle.is_closed:
            self._reactor.close_stream(self.cycle)

    def _check_heartbeat(self) -> None:
        """Counted and not timed, so that a stall of the arbiter itself is not held against the cycle."""
        self._heartbeats_missed = self._heartbeats_missed + 1 if self.is_running else 0
        if self._heartbeats_missed > _MISSED_HEARTBEATS:
            self.process.kill()
        self._reactor.timers.after(HEARTBEAT_SECONDS, self._check_heartbeat)

    def _on_reactive_exit(self, code: int) -> None:
        for stream in (self.reactive, self.cycle):
            self._reactor.close_stream(stream)
        if not self._is_closing:
            running, self._exchange.running = self._exchange.running, 0
            self.observer.on_reactive_lost(describe_exit(code), running)

    def tell_interpreters(self, order: orders.Order) -> None:
        self.observer.on_order(order)
        body = encode_plain(order)
        for interpreter in self._interpreters:
            interpreter.link.post_encoded(body)

    @property
    def in_service(self) -> list[ByteStream]:
        """The interpreter before the cycle, whose questions rest on what the interpreter has been told."""
        return [*(interpreter.link for interpreter in self._interpreters[:1]), self.cycle]

    @property
    def is_interpreter_behind(self) -> bool:
        return bool(self._interpreters and self._interpreters[0].link.outgoing)

    def start_interpreters(self) -> None:
        for _ in ("in service", "spare"):
            self._add_interpreter()
        self._interpreters[0].link.post(orders.TakeOver(None))

    def _add_interpreter(self) -> None:
        ours, theirs = socket.socketpair()
        link = MessageSocket(ours, None)
        with theirs:
            process = self._forks.fork(
                "interpreter", [theirs.fileno(), *self._shared], [], lambda code: self._on_interpreter_exit(link, code)
            )
        self._interpreters.append(_Interpreter(link, process))
        self._reactor.watch_stream(link, lambda: self._hear_interpreter(link))
        for order in self.observer.orders_for_interpreter():
            link.post(order)

    def _hear_interpreter(self, link: MessageSocket) -> None:
        link.fill()
        if link.is_closed:
            self._reactor.close_stream(link)

    def _on_interpreter_exit(self, link: MessageSocket, code: int) -> None:
        self._reactor.close_stream(link)
        was_in_service = self._interpreters[0].link is link
        self._interpreters = [interpreter for interpreter in self._interpreters if interpreter.link is not link]
        if self._is_closing:
            return
        if was_in_service and self._interpreters:
            self._interpreters[0].link.post(orders.TakeOver(_blame(code)))
            self._interpreters[0].link.flush()
        self._add_interpreter()
        if was_in_service:
            self.observer.on_interpreter_lost()

    def close(self) -> None:
        """A cycle that runs is let finish, so that the end of its tape is recorded."""
        self._is_closing = True
        for stream in (self.reactive, self.cycle):
            self._reactor.close_stream(stream)
        with contextlib.suppress(TimeoutExpired):
            self.process.wait(_FINISHING_SECONDS if self.is_running else 0)
        self.process.kill()
        self.process.wait()


def _blame(code: int) -> str | None:
    """The fault of the function that an interpreter was in when it ended, unless it was killed from outside."""
    if code == -STUCK_SIGNAL:
        return "it ran over its budget in one call that could not be interrupted"
    return None if code == -signal.SIGKILL else f"its interpreter {describe_exit(code)}"
