"""The event loop's two parts: descriptors to watch, and timers."""

import contextlib
import heapq
import itertools
import math
import os
import select
import subprocess
import time
from collections.abc import Callable, Iterable, Sized
from typing import Protocol

from reflexarc.drivers.kernel import open_process

Callback = Callable[[], object]

_FLUSH_DELAY_SECONDS = 0.001


class Stream(Protocol):
    @property
    def outgoing(self) -> Sized: ...
    def fileno(self) -> int: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class Timer:
    def __init__(self, callback: Callback | None = None) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Timers:
    """Timers on one clock, which may be the wall's or a stepped device's."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.now = clock
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._sweep_at = 1000

    def after(self, seconds: float, callback: Callback) -> Timer:
        if len(self._heap) > self._sweep_at:  # long timers that were cancelled would pile up
            self._heap = sorted(entry for entry in self._heap if entry[2].callback)
            self._sweep_at = 1000 + 2 * len(self._heap)
        timer = Timer(callback)
        heapq.heappush(self._heap, (self.now() + seconds, next(self._order), timer))
        return timer

    @property
    def next_due(self) -> float:
        while self._heap and not self._heap[0][2].callback:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def fire(self) -> None:
        now = self.now() + 1e-9
        while self.next_due <= now:
            callback = heapq.heappop(self._heap)[2].callback
            assert callback
            callback()


class Countdown(Timer):
    """A timer that can stand still."""

    def __init__(self, timers: Timers, seconds: float, callback: Callback) -> None:
        super().__init__(callback)
        self.left = seconds  # when it last stood still
        self._timers, self._due = timers, 0.0
        self._timer: Timer | None = None

    def set_running(self, is_running: bool) -> None:
        if is_running and self.callback and not self._timer:
            self._due, self._timer = self._timers.now() + self.left, self._timers.after(self.left, self._fire)
        elif self._timer and not is_running:
            self._timer.cancel()
            self._timer, self.left = None, max(0.0, round(self._due - self._timers.now(), 9))

    def cancel(self) -> None:
        self.set_running(False)
        super().cancel()

    def _fire(self) -> None:
        callback = self.callback
        assert callback
        self.cancel()
        callback()


class Reactor:
    def __init__(self) -> None:
        self.timers = Timers(time.monotonic)
        self._flush_timer = Timer()
        self._epoll = select.epoll()
        self._readers: dict[int, Callback] = {}
        self._streams: dict[Stream, bool] = {}  # whether it is watched for room to write

    def watch(self, descriptor: int, on_readable: Callback) -> None:
        self._readers[descriptor] = on_readable
        self._epoll.register(descriptor, select.EPOLLIN)

    def forget(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def watch_stream(self, stream: Stream, on_readable: Callback) -> None:
        self._streams[stream] = False
        self.watch(stream.fileno(), on_readable)

    def close_stream(self, stream: Stream) -> None:
        if self._streams.pop(stream, None) is not None:
            self.forget(stream.fileno())
            stream.close()

    def watch_exit(self, process: subprocess.Popen[bytes], on_exit: Callable[[int], object]) -> None:
        descriptor = open_process(process.pid)

        def exited() -> None:
            self.forget(descriptor)
            os.close(descriptor)
            on_exit(process.wait())

        self.watch(descriptor, exited)

    def flush(self, streams: Iterable[Stream] | None = None) -> None:
        """Send what these streams, or all, have waiting."""
        for stream in self._streams if streams is None else streams:
            if stream in self._streams and (stream.outgoing or self._streams[stream]):
                stream.flush()
                if bool(stream.outgoing) != self._streams[stream]:
                    self._streams[stream] = bool(stream.outgoing)
                    self._epoll.modify(stream, select.EPOLLIN | (select.EPOLLOUT if stream.outgoing else 0))

    @property
    def has_unsent(self) -> bool:
        return any(self._streams.values())

    def flush_soon(self) -> None:
        """For what no caller waits for: the processes that it wakes would take the cores that a reply needs."""
        if self.has_unsent:
            self.flush()
        elif not self._flush_timer.callback and any(stream.outgoing for stream in self._streams):
            self._flush_timer = self.timers.after(_FLUSH_DELAY_SECONDS, self._flush_now)

    def _flush_now(self) -> None:
        self._flush_timer.cancel()
        self.flush()

    def wait(self, seconds: float) -> None:
        """Wait for at most so long, and call back for all that has happened."""
        seconds = min(seconds, self.timers.next_due - time.monotonic(), 1.0)
        ready = [(descriptor, self._readers[descriptor]) for descriptor, _ in self._epoll.poll(max(seconds, 0))]
        for descriptor, on_readable in ready:
            if self._readers.get(descriptor) is on_readable:  # an earlier callback may have closed it
                with contextlib.suppress(BlockingIOError):
                    on_readable()
        self.timers.fire()
