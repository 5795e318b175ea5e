"""What a driver says to its worker of its own accord."""

import os
import queue
from typing import Any

from reflexarc.drivers import frames


class Mailbox:
    """Takes a driver's events and changes from any thread, and wakes the worker for them."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[frames.Event] = queue.SimpleQueue()
        self.has_changed = False
        self.bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def emit(self, event: str, detail: dict[str, Any]) -> None:
        message = frames.Event(str(event), detail)
        frames.message_frame(0, message)  # so that detail which cannot be sent fails in the driver's own line
        self.events.put(message)
        os.eventfd_write(self.bell, 1)

    def changed(self) -> None:
        self.has_changed = True
        os.eventfd_write(self.bell, 1)
