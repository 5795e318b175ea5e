"""The port over ZeroMQ: a worker listens, and a run connects."""

import contextlib
import ipaddress
from urllib.parse import urlsplit

import zmq
from zmq.utils.monitor import recv_monitor_message

from reflexarc.drivers import frames
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.frames import Kind
from reflexarc.drivers.ports.port import LinkClosedError, Port

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)  # enum arithmetic costs microseconds


def checked_address(address: str) -> str:
    """The address as ZeroMQ takes it, if it stays on this computer: the link has no authentication."""
    if address.startswith("ipc://"):
        return address
    try:
        parts = urlsplit(address)
        host, port = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname, parts.port
        if port and ipaddress.IPv4Address(host).is_loopback:
            return f"tcp://{host}:{port}"
    except ValueError:
        pass
    raise UsageError(f"{address} is not allowed: a ZeroMQ address is ipc://PATH or tcp://127.0.0.1:PORT")


class _ZeroMQPort(Port):
    def __init__(self, socket_type: int) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(socket_type)
        self._socket.linger = 200
        self._socket.maxmsgsize = frames.MAX_FRAME_BYTES
        self._socket.sndhwm = self._socket.rcvhwm = 100
        self._socket.heartbeat_ivl, self._socket.heartbeat_timeout = 250, 2000
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._monitor_descriptor = self._monitor.fileno()
        self.readers = [self._socket.fileno(), self._monitor_descriptor]
        self._disconnected([self._monitor_descriptor])  # a descriptor signals only once its events were read

    def has_waiting(self) -> bool:
        return bool(self._socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def _disconnected(self, ready: list[int]) -> list[int]:
        """The descriptors of the peers that have gone."""
        gone = []
        while self._monitor_descriptor in ready and self._monitor.poll(0):
            gone.append(recv_monitor_message(self._monitor)["value"])
        return gone

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy()


class ConnectingPort(_ZeroMQPort):
    def __init__(self, address: str) -> None:
        super().__init__(zmq.DEALER)
        self._socket.immediate = True  # nothing is queued for a worker that is not there
        self._socket.connect(checked_address(address))

    def receive(self, ready: list[int]) -> list[bytes]:
        if self.has_waiting():
            return [self._socket.recv()]
        if self._disconnected(ready):
            raise LinkClosedError("the worker closed the link")
        return []

    def send(self, frame: bytes) -> None:
        with contextlib.suppress(zmq.Again):
            self._socket.send(frame, zmq.NOBLOCK)


class ListeningPort(_ZeroMQPort):
    """Obeys one run at a time: the first to say hello, until it goes."""

    def __init__(self, address: str) -> None:
        address = checked_address(address)
        super().__init__(zmq.ROUTER)
        self._run: bytes | None = None
        self._run_descriptor = -1
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            raise DeviceError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None

    def receive(self, ready: list[int]) -> list[bytes]:
        if self._run_descriptor in self._disconnected(ready):
            self._run, self._run_descriptor = None, -1
            return [frames.frame(Kind.BYE, 0)]
        if not self.has_waiting():
            return []
        sender, body = self._socket.recv(), self._socket.recv(copy=False)
        while body.more:
            body = self._socket.recv(copy=False)
        frame = body.bytes
        if sender == self._run:
            if frame[1:2] == bytes([Kind.BYE]):
                self._run, self._run_descriptor = None, -1
            return [frame]
        if frame[1:2] != bytes([Kind.HELLO]):
            return []
        if self._run:
            self._socket.send_multipart([sender, frames.fault_frame(0, "another run is using it")])
            return []
        self._run, self._run_descriptor = sender, int(body.get(zmq.SRCFD))
        return [frame]

    def send(self, frame: bytes) -> None:
        if self._run:  # a router drops what it cannot send
            self._socket.send(self._run, zmq.SNDMORE)
            self._socket.send(frame)
