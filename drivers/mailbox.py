"""What a driver says to its worker of its own accord."""

import os
import queue
from collections.abc import Iterator
from typing import Any

from reflexarc.drivers import frames
from reflexarc.drivers.driver import EMERGENCY_STOP
from reflexarc.drivers.errors import DeviceError

MAX_WAITING_EVENTS = 500
TOO_MANY_EVENTS = "it raised events faster than the run could take them"


class Mailbox:
    """Takes a driver's events and changes from any thread, and wakes the worker for them."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[frames.Event] = queue.SimpleQueue()
        self.has_changed = self._has_overflowed = self._has_lost_stop = False
        self.bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def emit(self, event: str, detail: dict[str, Any]) -> None:
        message = frames.Event(str(event), detail)
        frames.message_frame(0, message)  # so that detail which cannot be sent fails in the driver's own line
        if self.events.qsize() < MAX_WAITING_EVENTS:
            self.events.put(message)
        else:
            self._has_lost_stop = self._has_lost_stop or event == EMERGENCY_STOP
            self._has_overflowed = True
        os.eventfd_write(self.bell, 1)

    def take_events(self) -> Iterator[frames.Event]:
        """Only those that are waiting now, or a thread that keeps emitting would keep the worker from its watchdog."""
        for _ in range(self.events.qsize()):
            yield self.events.get()
        if self._has_lost_stop:
            yield frames.Event(EMERGENCY_STOP, {})
        if self._has_overflowed:
            raise DeviceError(TOO_MANY_EVENTS)

    def changed(self) -> None:
        self.has_changed = True
        os.eventfd_write(self.bell, 1)
