"""A serial line and a TCP connection of our own, which can be made slow, stuck or unfaithful."""

import contextlib
import os
import select
import socket
import threading
import time
import tty
from collections import deque
from collections.abc import Callable, Iterable

from reflexarc.drivers.ports.serial_line import Deframer, encode

Tamper = Callable[[bytes], bytes]
_TICK_SECONDS = 0.001


def each_frame(change: Callable[[bytes], Iterable[bytes]]) -> Tamper:
    """Put any number of frames in the place of each one on a serial line."""
    deframer = Deframer()
    return lambda data: b"".join(encode(changed) for frame in deframer.feed(data) for changed in change(frame))


class Lane:
    """One direction of a cable. While it `is_stuck` nothing is taken from the sender, and nothing is lost."""

    def __init__(self) -> None:
        self.baud: int | None = None
        self._queue: deque[tuple[float, bytes]] = deque()
        self.mend()

    def mend(self) -> None:
        self.tamper: Tamper = bytes
        self.delay_seconds, self.is_stuck = 0.0, False

    def take(self, data: bytes) -> None:
        data, due = self.tamper(data), time.monotonic() + self.delay_seconds
        step = 32 if self.baud else max(len(data), 1)
        for at in range(0, len(data), step):
            if self.baud:
                due = max(due, self._queue[-1][0] if self._queue else 0) + 10 * len(data[at : at + step]) / self.baud
            self._queue.append((due, data[at : at + step]))

    def deliver(self, descriptor: int) -> None:
        with contextlib.suppress(BlockingIOError):
            while self._queue and self._queue[0][0] <= time.monotonic():
                due, data = self._queue[0]
                if rest := data[os.write(descriptor, data) :]:
                    self._queue[0] = (due, rest)
                else:
                    self._queue.popleft()

    def discard(self) -> None:
        self._queue.clear()

    @property
    def is_empty(self) -> bool:
        return not self._queue


class Cable:
    """A run connects to `run_address`, and a worker listens on `device_address`."""

    run_address: str
    device_address: str

    def __init__(self) -> None:
        self.to_device, self.to_run = Lane(), Lane()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        raise NotImplementedError

    def _carry(self, run: int, device: int) -> None:
        """Until the cable is closed, or either end is."""
        lanes = {run: self.to_device, device: self.to_run}
        for descriptor in lanes:
            os.set_blocking(descriptor, False)
        while not self._is_closed:
            is_idle = all(lane.is_empty and not lane.is_stuck for lane in lanes.values())
            sources = [source for source, lane in lanes.items() if not lane.is_stuck]
            for source in select.select(sources, (), (), 0.05 if is_idle else _TICK_SECONDS)[0]:
                if not (data := os.read(source, 65_536)):
                    return
                lanes[source].take(data)
            self.to_device.deliver(device)
            self.to_run.deliver(run)

    def mend(self) -> None:
        self.to_device.mend()
        self.to_run.mend()

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()


class NullModem(Cable):
    """Two ptys joined back to back."""

    def __init__(self) -> None:
        self._masters, self._ends = zip(os.openpty(), os.openpty(), strict=True)
        for end in self._ends:
            tty.setraw(end)
        self.run_address, self.device_address = (f"serial:{os.ttyname(end)}" for end in self._ends)
        super().__init__()

    def _work(self) -> None:
        self._carry(*self._masters)

    def close(self) -> None:
        super().close()
        for descriptor in (*self._masters, *self._ends):
            os.close(descriptor)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class LoopbackCable(Cable):
    """Passes one TCP connection at a time on to a worker on this computer."""

    def __init__(self) -> None:
        self._server, self._port = socket.create_server(("127.0.0.1", 0)), free_port()
        self._server.settimeout(0.05)
        self.run_address = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self.device_address = f"tcp://127.0.0.1:{self._port}"
        super().__init__()

    def _work(self) -> None:
        with self._server:
            while not self._is_closed:
                with (
                    contextlib.suppress(OSError),
                    self._server.accept()[0] as run,
                    socket.create_connection(("127.0.0.1", self._port)) as device,
                ):
                    for end in (run, device):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    self._carry(run.fileno(), device.fileno())
                self.to_device.discard()
                self.to_run.discard()
