"""Unit processes, forked and connected ahead of need, and what they print."""

import codecs
import contextlib
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from reflexarc.control.service.calls import Call
from reflexarc.drivers.kernel import describe_exit
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.units.connection import new_key
from reflexarc.units.entries import MAX_OUTPUT_CHARS
from reflexarc.units.messages import Assignment

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

SPARES = 2
_REFILL_SECONDS = 0.01  # forking takes a core for a while, which the unit that has just started needs more


class UnitProcess:
    def __init__(self, run: "Service", on_exit: Callable[["UnitProcess", int], None]) -> None:
        self.key = new_key()
        self.output = ""
        self.on_exit: Callable[[int], None] = lambda code: on_exit(self, code)
        self._run = run
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pipe, theirs = os.pipe()
        os.set_blocking(self._pipe, False)
        ours, their_link = socket.socketpair()
        self._link = MessageSocket(ours, None)
        with their_link:
            arguments = [str(run.folder), self.key, os.getpid()]
            self.forked = run.forks.fork("unit", [theirs, their_link.fileno()], arguments, self._exited)
        os.close(theirs)
        run.reactor.watch(self._pipe, self.read_output)
        run.reactor.watch_stream(self._link, lambda: run.reactor.close_stream(self._link))  # it sends nothing

    def assign(self, assignment: Assignment) -> None:
        """At once, and not as a reply: ZeroMQ's two threads on the way would delay the first line."""
        self._link.post(assignment)
        self._run.reactor.flush([self._link])

    def read_output(self) -> None:
        if self._pipe < 0:
            return
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._pipe, 1 << 16)):
                self._close_pipe()
                return
            text = self._decoder.decode(data)
            self.output = (self.output + text)[-MAX_OUTPUT_CHARS:]
            self._run.news.print(text)

    def _close_pipe(self) -> None:
        if self._pipe >= 0:
            self._run.reactor.forget(self._pipe)
            os.close(self._pipe)
            self._pipe = -1

    def _exited(self, code: int) -> None:
        self.read_output()
        self._close_pipe()
        self._run.reactor.close_stream(self._link)
        self.on_exit(code)

    def kill(self) -> None:
        self.forked.signal(signal.SIGKILL)


class UnitPool:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self._starting: dict[int, UnitProcess] = {}
        self._ready: deque[UnitProcess] = deque()
        self._takers: deque[Callable[[UnitProcess], bool]] = deque()
        self._is_refill_due = False
        self.trouble = ""
        self._refill()

    @property
    def has_spare(self) -> bool:
        return bool(self._ready)

    def take(self, taker: Callable[[UnitProcess], bool]) -> None:
        """Offer `taker` a process as soon as there is one. It returns whether it still wanted it."""
        self._takers.append(taker)
        self._hand_out()
        if self._takers:
            self._refill()

    def is_starting(self, key: int) -> bool:
        return key in self._starting

    def on_ready(self, call: Call) -> None:
        self._ready.append(self._starting.pop(call.key))
        call.reply()
        self._hand_out()

    def _hand_out(self) -> None:
        while self._ready and self._takers:
            if self._takers.popleft()(self._ready[0]):
                self._ready.popleft()
        self._refill_soon()

    def _refill_soon(self) -> None:
        if not self._is_refill_due:
            self._is_refill_due = True
            self._run.reactor.timers.after(_REFILL_SECONDS, self._refill)

    def _refill(self) -> None:
        self._is_refill_due = False
        while len(self._starting) + len(self._ready) < SPARES + len(self._takers) and not self._run.is_closing:
            process = UnitProcess(self._run, self._on_spare_exit)
            self._starting[process.key] = process

    def _on_spare_exit(self, process: UnitProcess, code: int) -> None:
        if self._starting.pop(process.key, None):
            self.trouble = f"a unit's process {describe_exit(code)} as it started\n{process.output}".strip()
        if process in self._ready:
            self._ready.remove(process)
        self._refill_soon()
