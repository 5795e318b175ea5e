"""Tells systemd how a service is doing. Without NOTIFY_SOCKET, nothing is sent."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator

from reflexarc.control.live import connector_of
from reflexarc.control.run_handle import Run
from reflexarc.units.connection import RunEndedError

_NOTICES_PER_TIMEOUT = 4


def notify(notice: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        # A manager that is gone or behind must not hold the robot up.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            is_abstract = address.startswith("@")
            manager.sendto(notice.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if is_abstract else address)


@contextlib.contextmanager
def as_service(run: Run) -> Iterator[None]:
    """Say that the run is ready, then that it is alive for as long as it is, and at last that it is stopping."""
    stopping = threading.Event()
    notify("READY=1")
    if os.environ.get("NOTIFY_SOCKET"):
        threading.Thread(target=_feed_watchdog, args=(run, stopping), name="reflexarc watchdog", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        notify("STOPPING=1")


def _feed_watchdog(run: Run, stopping: threading.Event) -> None:
    timeout = os.environ.get("WATCHDOG_USEC", "")
    seconds = int(timeout) / 1e6 / _NOTICES_PER_TIMEOUT if timeout.isdecimal() and int(timeout) else 1.0
    with contextlib.suppress(RunEndedError), connector_of(run)() as own:
        while not stopping.is_set():
            own.timing()  # the cycle's own thread answers this, by way of the arbiter
            notify("WATCHDOG=1")
            stopping.wait(seconds)
