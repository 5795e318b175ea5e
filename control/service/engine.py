"""The reactive process as the arbiter sees it: its sockets, and replacing it."""

import contextlib
import socket
import struct
from dataclasses import dataclass
from subprocess import DEVNULL, TimeoutExpired
from typing import Protocol

from reflexarc.control.service.interpreters import Interpreters
from reflexarc.control.service.reactor import Reactor
from reflexarc.control.service.tracing import RecorderProcess
from reflexarc.drivers.kernel import describe_exit, start_module
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.exchange import map_exchange
from reflexarc.reflex_engine.message_socket import ByteStream, MessageSocket
from reflexarc.reflex_engine.plan import HEARTBEAT_SECONDS, LANES, TRUSTED
from reflexarc.reflex_engine.reports import News, Report

_REPORT = struct.Struct(
    "<" + "".join("d" if Report.dtype[name].kind == "f" else "q" for name in Report.__annotations__)
)
_MISSED_HEARTBEATS = 8
_FINISHING_SECONDS = 4


@dataclass
class Heard(Report):
    """A report, with what followed it."""

    dtype = Report.dtype
    payload: bytes


class Observer(Protocol):
    def on_report(self, report: Heard) -> None: ...
    def on_answer(self, answer: orders.Started | orders.Compiled | orders.NotCompiled) -> None: ...
    def on_reactive_lost(self, how: str, running: int) -> None: ...
    def on_order(self, order: orders.Order) -> None: ...


class Engine:
    """`device_sockets` are passed on under their own numbers, so that the plan can name them."""

    def __init__(
        self,
        reactor: Reactor,
        device_sockets: list[int],
        recorder: RecorderProcess | None,
        observer: Observer,
    ) -> None:
        self.observer, self._recorder = observer, recorder
        self.reports_heard = 0
        self._reactor, self._device_sockets = reactor, device_sockets
        self.interpreters = [Interpreters(reactor) for _ in range(LANES)]
        self._exchange = map_exchange(self.interpreters[TRUSTED].exchange_file)
        self._heartbeats_missed = 0
        self._is_closing = False
        self.start_reactive()
        self._check_heartbeat()

    def start_reactive(self) -> None:
        (ours, theirs), (our_plan, their_plan) = socket.socketpair(), socket.socketpair()
        tape = self._recorder.connect() if self._recorder else None
        with theirs, their_plan, tape or contextlib.nullcontext():
            shared = [descriptor for interpreters in self.interpreters for descriptor in interpreters.shared]
            named = [theirs.fileno(), their_plan.fileno(), tape.fileno() if tape else 0, *shared]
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
            fields = _REPORT.unpack_from(incoming, start)
            end = start + _REPORT.size + 8 * fields[-1]
            if end > len(incoming):
                break
            report = Heard(*fields, bytes(incoming[start + _REPORT.size : end]))  # type: ignore[call-arg]
            start, self.reports_heard = end, self.reports_heard + 1
            if report.news == News.INTERPRETER_SILENT:
                self.interpreters[report.subject].replace_silent()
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
        """What all functions may see."""
        self.observer.on_order(order)
        encoded = encode_plain(order)
        for interpreters in self.interpreters:
            interpreters.tell(encoded)

    def flush(self) -> None:
        """The interpreters before the cycle, whose questions rest on what they have been told."""
        for interpreters in self.interpreters:
            interpreters.flush()
        self._reactor.flush([self.cycle])

    def close(self) -> None:
        """A cycle that runs is let finish, so that the end of its tape is recorded."""
        self._is_closing = True
        for stream in (self.reactive, self.cycle):
            self._reactor.close_stream(stream)
        with contextlib.suppress(TimeoutExpired):
            self.process.wait(_FINISHING_SECONDS if self.is_running else 0)
        self.process.kill()
        self.process.wait()
