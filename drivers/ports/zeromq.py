"""The port over ZeroMQ: a worker listens, and a run connects. Beyond this computer, only with CURVE and known keys."""

import contextlib
import socket
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from reflexarc.drivers import frames
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.frames import Kind
from reflexarc.drivers.ports import keys
from reflexarc.drivers.ports.addresses import tcp_address
from reflexarc.drivers.ports.port import LinkClosedError, Port

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)  # enum arithmetic costs microseconds
_RCVMORE, _BYE = int(zmq.RCVMORE), bytes([Kind.BYE])
_MORE_AT_ONCE = int(zmq.SNDMORE | zmq.NOBLOCK)
_CURVE_BYTES = 64  # ZeroMQ's limit counts what encryption adds to a message
_GONE_MS = 2000
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH
_BROKEN_OFF = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


class _ZeroMQPort(Port):
    def __init__(self, socket_type: int, watched: int) -> None:
        self._was_waiting = False
        self._context = zmq.Context()
        self._socket = self._context.socket(socket_type)
        self._socket.linger = 200
        self._socket.maxmsgsize = frames.MAX_FRAME_BYTES + _CURVE_BYTES
        self._socket.sndhwm = self._socket.rcvhwm = 1000  # room for a burst of events, since losing one is a fault
        self._socket.heartbeat_ivl, self._socket.heartbeat_timeout = 250, _GONE_MS
        self._socket.tcp_maxrt = _GONE_MS  # a heartbeat's time starts once it is sent, which a full buffer prevents
        self._monitor = self._socket.get_monitor_socket(watched)
        self._monitor_descriptor = self._monitor.fileno()
        self.readers = [self._socket.fileno(), self._monitor_descriptor]
        self._happenings([self._monitor_descriptor])  # a descriptor signals only once its events were read

    def _endpoint(self, address: str) -> str:
        if not (tcp := tcp_address(address)):
            return address
        tcp = tcp.looked_up()
        self._socket.ipv6 = ":" in tcp.host
        return str(tcp)

    def has_waiting(self) -> bool:
        self._was_waiting = bool(self._socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]
        return self._was_waiting

    def _has_come(self, ready: list[int]) -> bool:
        """Whether a message can be taken. Asking ZeroMQ costs system calls, so what `wait` has found is used."""
        has_come = self._was_waiting or (self.readers[0] in ready and _ZeroMQPort.has_waiting(self))
        self._was_waiting = False
        return has_come

    def _happenings(self, ready: list[int]) -> list[tuple[int, int]]:
        """What has befallen the connections: each event and its value, which for a peer that left is its descriptor."""
        found = []
        while self._monitor_descriptor in ready and self._monitor.poll(0):
            message = recv_monitor_message(self._monitor)
            found.append((int(message["event"]), message["value"]))
        return found

    def close(self) -> None:
        self._socket.disable_monitor()
        self._socket.close()  # first, because CURVE lets everybody in once nothing answers for the allow-list
        self._context.destroy()


class ConnectingPort(_ZeroMQPort):
    def __init__(self, address: str) -> None:
        tcp = tcp_address(address)
        self._paired_host = tcp.host if tcp and tcp.needs_keys else None
        pairing = keys.pairing_with(self._paired_host) if self._paired_host else None
        super().__init__(zmq.DEALER, zmq.EVENT_DISCONNECTED | _REFUSED | _BROKEN_OFF)
        self._socket.immediate = True  # nothing is queued for a worker that is not there
        if pairing:
            self._socket.curve_secretkey = pairing.secret
            self._socket.curve_publickey = keys.public_key(pairing.secret)
            self._socket.curve_serverkey = pairing.worker_public
        try:
            self._socket.connect(self._endpoint(address))
        except zmq.ZMQError as error:
            raise UsageError(f"cannot connect to {address}: {zmq.strerror(error.errno or 0)}") from None

    def receive(self, ready: list[int]) -> list[bytes]:
        if self._has_come(ready):
            return [self._socket.recv()]
        for event, _ in self._happenings(ready):
            raise LinkClosedError(self._explain(event))
        return []

    def _explain(self, event: int) -> str:
        host = self._paired_host
        if event == zmq.EVENT_DISCONNECTED:
            return "the link to the worker has closed"
        if not host:
            return (
                "it broke off the handshake: either it is no worker, or it listens on a network and wants a key, "
                "for which you pair with this computer's network address and use that"
            )
        if event == _REFUSED:
            return f"the worker does not allow this computer's key; {keys.how_to_pair(host)}"
        return (
            "it broke off the handshake: either it is no worker, or its key is not the one that this computer was "
            f"paired with. If {host} has new keys, {keys.how_to_pair(host)}"
        )

    def send(self, frame: bytes) -> None:
        with contextlib.suppress(zmq.Again):
            self._socket.send(frame, zmq.NOBLOCK)


class _Doorkeeper:
    """Answers ZeroMQ's question whether a key may connect (ZAP, RFC 27), in the worker's own loop."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]") -> None:
        self._socket = context.socket(zmq.REP)
        self._socket.linger = 0
        self._socket.bind("inproc://zeromq.zap.01")
        self.descriptor = self._socket.fileno()

    def has_waiting(self) -> bool:
        return bool(self._socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def answer_one(self) -> None:
        """No more than one, so that a crowd at the door cannot put off the watchdog."""
        if self.has_waiting():
            version, request, _domain, _address, _identity, mechanism, *credentials = self._socket.recv_multipart()
            status = b"200" if mechanism == b"CURVE" and keys.is_allowed(credentials[0]) else b"400"
            self._socket.send_multipart([version, request, status, b"", b"", b""])


class ListeningPort(_ZeroMQPort):
    """Obeys one run at a time: the first to say hello, until it goes."""

    def __init__(self, address: str) -> None:
        tcp = tcp_address(address)
        secret = keys.worker_secret() if tcp and tcp.needs_keys else None
        self._file = None if tcp else _vacant_socket_file(address)
        super().__init__(zmq.ROUTER, zmq.EVENT_DISCONNECTED)
        self._run: bytes | None = None
        self._run_descriptor = -1
        self._socket.router_mandatory = True  # so that sending tells of a peer that has gone
        self._socket.handshake_ivl = 10_000
        self._doorkeeper = _Doorkeeper(self._context) if secret else None
        if self._doorkeeper:
            self._socket.curve_server, self._socket.curve_secretkey, self._socket.zap_domain = True, secret, b"worker"
            self.readers = [*self.readers, self._doorkeeper.descriptor]
        try:
            self._socket.bind(self._endpoint(address))
        except zmq.ZMQError as error:
            raise DeviceError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None

    def has_waiting(self) -> bool:
        return super().has_waiting() or bool(self._doorkeeper and self._doorkeeper.has_waiting())

    def receive(self, ready: list[int]) -> list[bytes]:
        if self._doorkeeper:
            self._doorkeeper.answer_one()
        if self._run_descriptor in [descriptor for _, descriptor in self._happenings(ready)]:
            self._run, self._run_descriptor = None, -1
            return [frames.frame(Kind.BYE, 0)]
        if not self._has_come(ready):
            return []
        if (sender := self._socket.recv()) != self._run:
            return self._meet(sender)
        frame = self._socket.recv()
        while self._socket.get(_RCVMORE):
            frame = self._socket.recv()
        if frame[1:2] == _BYE:
            self._run, self._run_descriptor = None, -1
        return [frame]

    def _meet(self, sender: bytes) -> list[bytes]:
        body = self._socket.recv(copy=False)
        while body.more:
            body = self._socket.recv(copy=False)
        frame = body.bytes
        if frame[1:2] != bytes([Kind.HELLO]):
            return []
        # A hello can be read after the news that its sender has left, so the run is asked for by an empty message.
        if self._run and self._reaches(self._run, b""):
            self._reaches(sender, frames.fault_frame(0, "another run is using it"))
            return []
        self._run, self._run_descriptor = sender, int(body.get(zmq.SRCFD))
        return [frames.frame(Kind.BYE, 0), frame]

    def send(self, frame: bytes) -> None:
        if self._run:
            self._reaches(self._run, frame)

    def _reaches(self, peer: bytes, frame: bytes) -> bool:
        """Send, and say whether the peer is still there. One that reads too slowly is, and loses the frame."""
        try:
            self._socket.send(peer, _MORE_AT_ONCE)
            self._socket.send(frame)
        except zmq.ZMQError as error:
            return bool(error.errno != zmq.EHOSTUNREACH)
        return True

    def close(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)
        super().close()


def _vacant_socket_file(address: str) -> Path | None:
    """ZeroMQ removes whatever is at the path, be it a document or a live worker's socket, and leaves its own there."""
    path = Path(address.removeprefix("ipc://"))
    if address.startswith("ipc://@"):  # an abstract socket has no file
        return None
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as caller:  # binding reports any other trouble
        if path.exists() and not path.is_socket():
            raise UsageError(f"cannot listen on {address}: {path} exists, and is not a socket")
        caller.setblocking(False)
        caller.connect(str(path))
        raise DeviceError(f"cannot listen on {address}: another program is listening there")
    return path.absolute()
