"""Unit processes, forked and connected ahead of need, and what they print."""

import codecs
import contextlib
import math
import os
import signal
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from reflexarc.control.printing import printable
from reflexarc.control.service.calls import Call, Line
from reflexarc.control.service.forks import Forks
from reflexarc.control.service.pace import Pace
from reflexarc.drivers.kernel import describe_exit
from reflexarc.units.connection import new_key
from reflexarc.units.entries import MAX_OUTPUT_CHARS
from reflexarc.units.messages import Assignment

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

SPARES = 2
OUTPUT_BYTES_A_SECOND = 1 << 20
_LEAST_REST_SECONDS = 0.02
_CHECK_SECONDS, _STARTING_CHECKS = 0.5, 4
_REFILL_SECONDS = 0.01  # forking takes a core for a while, which the unit that has just started needs more


class UnitProcess:
    def __init__(self, run: "Service", forks: Forks, on_exit: Callable[["UnitProcess", int], None]) -> None:
        self.key = new_key()
        self.output = ""
        self.on_exit: Callable[[int], None] = lambda _code: None
        self.waiting: Call | None = None  # for its assignment
        self._run, self._is_confined, self._tell_pool = run, forks.walls is not None, on_exit
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pace, self._is_resting = Pace(OUTPUT_BYTES_A_SECOND), False
        self._pipe, theirs = os.pipe()
        os.set_blocking(self._pipe, False)
        self.forked = forks.fork("unit", [theirs], [str(run.folder), self.key, os.getpid()], self._exited)
        os.close(theirs)
        run.reactor.watch(self._pipe, self.read_output)

    def assign(self, assignment: Assignment) -> None:
        assert self.waiting
        self.waiting.reply(assignment)
        self._check_started(self.waiting.line, 0, _STARTING_CHECKS)

    def _check_started(self, line: Line, backlog: int, checks: int) -> None:
        """One that is stuck would keep a node waiting for ever for a program that has not begun."""

        def check() -> None:
            unread = line.backlog
            if unread and not checks:
                self.kill()
            elif unread:
                self._check_started(line, unread, checks - 1 if unread == backlog else _STARTING_CHECKS)

        self._run.reactor.timers.after(_CHECK_SECONDS, check)

    def read_output(self) -> None:
        if self._pipe < 0:
            return
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._pipe, 1 << 16)):
                self._close_pipe()
                return
            text = self._decoder.decode(data)
            text = printable(text.expandtabs()) if self._is_confined else text
            self.output = (self.output + text)[-MAX_OUTPUT_CHARS:]
            self._run.news.print(text)
            if (wait := self._pace.take(len(data))) > _LEAST_REST_SECONDS and not self._is_resting:
                self._rest(wait)

    def _rest(self, seconds: float) -> None:
        """Its pipe fills, and its `print` waits, as it would for a slow terminal."""

        def go_on() -> None:
            self._is_resting = False
            if self._pipe >= 0:
                self._run.reactor.watch(self._pipe, self.read_output)

        if not self._run.turnstile.is_locked:  # in a repeatable run, the wall clock must hold no unit up
            self._is_resting = True
            self._run.reactor.forget(self._pipe)
            self._run.reactor.timers.after(min(seconds, 1.0), go_on)

    def _close_pipe(self) -> None:
        if self._pipe >= 0:
            self._run.reactor.forget(self._pipe)
            os.close(self._pipe)
            self._pipe = -1

    def _exited(self, code: int) -> None:
        self.read_output()
        self._close_pipe()
        self._run.desk.abandon_all(self.key)
        self._tell_pool(self, code)
        self.on_exit(code)

    def kill(self) -> None:
        self.forked.signal(signal.SIGKILL)


class UnitPool:
    def __init__(self, run: "Service", forks: Forks, most: float = math.inf) -> None:
        self._run, self._forks, self._room = run, forks, most
        self._starting: dict[int, UnitProcess] = {}
        self._ready: deque[UnitProcess] = deque()
        self._takers: deque[Callable[[UnitProcess | str], bool]] = deque()
        self._is_refill_due = False
        self.trouble = ""
        self._refill()

    @property
    def has_spare(self) -> bool:
        return bool(self._ready)

    def take(self, taker: Callable[[UnitProcess | str], bool]) -> None:
        """Offer `taker` a process, or the reason why there will be none. It returns whether it still wanted one."""
        self._takers.append(taker)
        self._hand_out()
        if self._takers:
            self._refill()

    def is_starting(self, key: int) -> bool:
        return key in self._starting

    def on_ready(self, call: Call) -> None:
        self._ready.append(self._starting.pop(call.key))
        self._ready[-1].waiting = call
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
        missing = SPARES + len(self._takers) - len(self._starting) - len(self._ready)
        for _ in range(0 if self._run.is_closing else int(min(missing, self._room))):
            process = UnitProcess(self._run, self._forks, self._on_exit)
            self._starting[process.key], self._room = process, self._room - 1

    def _on_exit(self, process: UnitProcess, code: int) -> None:
        self._room += 1
        if self._starting.pop(process.key, None):
            self.trouble = f"a unit's process {describe_exit(code)} as it started\n{process.output}".strip()
            while code > 0 and self._takers:  # the next would fail in the same way
                self._takers.popleft()(self.trouble)
            if code > 0:
                return
        if process in self._ready:
            self._ready.remove(process)
        self._refill_soon()
