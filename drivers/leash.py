"""Runs user code under a limit of processor time, and with no files, network, processes or sleep."""

import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.kernel import SignalTimer

Value = TypeVar("Value")

STUCK_SIGNAL = signal.SIGVTALRM  # it has no handler, so it ends the process

_FORBIDDEN_EVENTS = {
    "open": "open a file",
    **dict.fromkeys(["os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename", "os.rmdir"], "use files"),
    **dict.fromkeys(["socket.__new__", "socket.getaddrinfo", "socket.gethostbyname"], "use the network"),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn"], "start a process"),
    "_thread.start_new_thread": "start a thread",
    "_thread.start_joinable_thread": "start a thread",
    "builtins.input": "wait for input",
    "reflexarc.sleep": "sleep",
    "reflexarc.call": "call reflexarc",
}
_GRACE_SECONDS = 0.008  # from an abort that goes unheeded to the end of the process
_LONGEST_WAIT_SECONDS = 0.5
_IMPORT_SECONDS = 0.05  # allowed for each module that is imported


class Aborted(BaseException):
    """Raised in user code that has used up its time."""


class Leash:
    """There is one to a process, on its main thread. It keeps out mistakes; it is no defence against malice."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit = limit_seconds
        self._alarm = SignalTimer(signal.SIGALRM)
        self._killer = SignalTimer(STUCK_SIGNAL, time.CLOCK_THREAD_CPUTIME_ID)
        self._thread = threading.get_ident()
        self._inside = False
        self._breach: UsageError | None = None
        self._started = self._started_on_wall = 0.0
        self._waited_before = -1.0
        self.seconds = 0.0  # the processor time of the last call
        signal.signal(signal.SIGALRM, self._check_time)
        sys.addaudithook(self._audit)
        time.sleep = _audited(time.sleep)
        warnings.simplefilter("ignore")  # showing one opens its source file, which would count against the code

    def __enter__(self) -> None:
        """Start a batch of calls that ends within a part of the limit, or within one more call."""
        self._alarm.set(self._limit)
        self._killer.set(self._limit * 1.25 + _GRACE_SECONDS)

    def __exit__(self, *_: object) -> None:
        self._alarm.set(0)
        self._killer.set(0)

    def call(self, function: Callable[[Any], Value], argument: Any) -> Value:
        self._breach = None
        self._started, self._started_on_wall = time.thread_time(), time.monotonic()
        self._inside = True
        try:
            result = function(argument)
        finally:
            self._inside = False
            self.seconds = time.thread_time() - self._started
        if self._breach:  # the code caught it and went on
            raise self._breach
        return result

    def _check_time(self, _signal: int, _frame: FrameType | None) -> None:
        left = self._limit - (time.thread_time() - self._started) if self._inside else self._limit
        self._alarm.set(max(left, 0.001))
        if left <= 0:
            raise Aborted
        if self._inside and time.monotonic() - self._started_on_wall > _LONGEST_WAIT_SECONDS + self._limit:
            self._started_on_wall = time.monotonic()
            if self._waited_before == self._started:  # twice in one call is no stall of the machine
                raise UsageError("a condition, controller or sense may not wait")
            self._waited_before = self._started

    def _audit(self, event: str, _arguments: tuple[Any, ...]) -> None:
        if not self._inside or threading.get_ident() != self._thread:
            return
        if event == "import":
            self._started += _IMPORT_SECONDS
            self._killer.set(_IMPORT_SECONDS + self._limit)
        elif event in _FORBIDDEN_EVENTS and not _is_importing():
            self._breach = UsageError(f"a condition, controller or sense may not {_FORBIDDEN_EVENTS[event]}")
            raise self._breach


def _is_importing() -> bool:
    """Libraries import parts of themselves on first use, which is no fault of their caller."""
    frame: FrameType | None = sys._getframe(2)
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _audited(sleep: Callable[[Any], None]) -> Callable[[Any], None]:
    def audited_sleep(seconds: Any) -> None:
        sys.audit("reflexarc.sleep")
        sleep(seconds)

    return audited_sleep
