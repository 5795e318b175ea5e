"""One device as the arbiter sees it: its process, the handshake, and getting it back when it fails."""

import contextlib
import secrets
import socket
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from typing import Protocol

from msgspec.structs import replace

from reflexarc.control.service.reactor import Reactor, Timer
from reflexarc.drivers import frames
from reflexarc.drivers.backoff import Backoff
from reflexarc.drivers.device_process import Assignment, start_device_process
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.frames import HEAD, Kind
from reflexarc.drivers.kernel import describe_exit
from reflexarc.drivers.last_worker import await_last_worker, start_last_worker
from reflexarc.drivers.ports.local import frame_sockets
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.stop_line import Press, listen_on, make_line, read_press

_HELLO_SECONDS = 0.1
_OPENING_SECONDS, _ANSWERING_SECONDS = 120.0, 5.0
LEAVING_SECONDS = 6.0
_MORE_THAN_A_SOCKET_HOLDS = 2000


class Observer(Protocol):
    def on_connected(self, link: "DeviceLink", is_halted: bool) -> None: ...
    def on_down(self, link: "DeviceLink") -> None: ...
    def on_halt(self, link: "DeviceLink", press: Press | None) -> None: ...
    def on_message(self, link: "DeviceLink", message: frames.Message) -> None: ...


class DeviceLink:
    """The cycle's socket outlives every process at either end, so nothing has to be plumbed again."""

    def __init__(self, reactor: Reactor, assignment: Assignment, observer: Observer) -> None:
        self.attachment, self.name = assignment.attachment, assignment.attachment.name
        self.cycle_end, self._device_end = frame_sockets()
        self.profile: Profile | None = None
        self.connection = 0
        self.is_connected = self.is_online = self.is_usage_error = False
        self.trouble = ""  # why it was last down
        self.process: Popen[bytes] | None = None
        self.observer = observer
        self._reactor, self._assignment = reactor, assignment
        self._socket: socket.socket | None = None
        self._timer = Timer()
        self._backoff = Backoff()
        self._is_closing = self._has_explained = self._has_served = False
        self._may_be_moving = False  # no worker has left it safe since one served it
        self._last_worker: Popen[bytes] | None = None

    @cached_property
    def _stop_line(self) -> Path:
        return make_line(Path(self._assignment.folder))

    def start(self) -> None:
        self._socket, theirs = frame_sockets()
        with theirs, listen_on(self._stop_line) as line:  # a press that no process has read ends with that process
            assignment = replace(
                self._assignment,
                sockets=(self._device_end.fileno(), theirs.fileno()),
                stop_line=line.fileno(),
                is_replacement=self.profile is not None,
            )
            self.process = start_device_process(assignment)
        self._backoff.note_start()
        self._reactor.watch(self._socket.fileno(), self.drain)
        self._reactor.watch_exit(self.process, self._on_exit)
        self.greet(_ANSWERING_SECONDS if self.attachment.is_remote else _OPENING_SECONDS)

    def greet(self, patience: float = _ANSWERING_SECONDS) -> None:
        """Begin a new connection, which makes the device safe and bars every command of the old one."""
        if self._socket:
            self.connection = (self.connection + secrets.randbelow(0xFFFE)) % 0xFFFF + 1
            self.is_connected = self.is_online = False
            self._say_hello(time.monotonic() + patience)

    def _say_hello(self, give_up_at: float) -> None:
        if time.monotonic() > give_up_at:
            return self._fail("it does not answer")
        self.send(Kind.HELLO)
        again = _HELLO_SECONDS if self.attachment.is_remote else 1.0  # only a wire can lose it
        return self._schedule(again, lambda: self._say_hello(give_up_at))

    def _schedule(self, seconds: float, callback: Callable[[], object]) -> None:
        self._timer.cancel()
        self._timer = self._reactor.timers.after(seconds, callback)

    def send(self, kind: Kind) -> None:
        self._send(frames.frame(kind, self.connection))

    def tell(self, message: frames.Message) -> None:
        self._send(frames.message_frame(self.connection, message))

    def _send(self, frame: bytes) -> None:
        if self._socket:
            with contextlib.suppress(BlockingIOError, ConnectionError):
                self._socket.send(frame, socket.MSG_DONTWAIT)

    def drain(self, most_frames: int = 100) -> None:
        for _ in range(most_frames):  # a flood of events must not keep the arbiter from all else
            if not self._socket:
                return
            try:
                data = self._socket.recv(frames.MAX_FRAME_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionResetError:  # it left frames of ours unread; its own are still to come
                continue
            if not data:
                self._hang_up()
                return
            self._on_frame(data)

    def _on_frame(self, data: bytes) -> None:
        _, kind, connection, number = HEAD.unpack_from(data)  # a relay passes on no other version
        if kind == Kind.FAULT:
            self.is_usage_error = bool(number)
            self._fail(data[HEAD.size :].decode(errors="replace"))
        elif kind == Kind.HALT:
            self.observer.on_halt(self, read_press(data))
        elif kind == Kind.PROFILE and connection == self.connection and not self.is_connected:
            self._on_profile(data, is_halted=bool(number))
        elif kind == Kind.MESSAGE and connection == self.connection and (message := frames.read_message(data)):
            self.observer.on_message(self, message)

    def _on_profile(self, data: bytes, is_halted: bool) -> None:
        try:
            profile = frames.read_profile(data)
        except DeviceError as error:
            return self._fail(str(error))
        if self.profile not in (None, profile):
            return self._fail("it came back with a different profile")
        self._timer.cancel()
        self.profile, self.is_connected, self._has_served = profile, True, True
        self._may_be_moving = bool(profile.physical and profile.inputs) and not self.attachment.is_remote
        return self.observer.on_connected(self, is_halted)

    def note_silence(self) -> None:
        assert self.profile
        self.drain()  # it may have said why
        if self.is_connected:
            self.reconnect(f"it was silent for {self.profile.watchdog_seconds * 1000:g} ms")

    def reconnect(self, trouble: str) -> None:
        self._go_down(trouble)
        self.greet()

    def _go_down(self, trouble: str) -> None:
        self.trouble, self.is_connected = trouble, False
        if not self._is_closing:
            self.observer.on_down(self)
        self.is_online = False

    def _fail(self, trouble: str) -> None:
        self._hang_up()
        self._has_explained = True
        self._go_down(trouble)

    def _hang_up(self) -> None:
        """A device's process goes safe and exits when this socket closes."""
        if self._socket:
            self._reactor.forget(self._socket.fileno())
            self._socket.close()
            self._socket = None
            if self.process:
                self._schedule(LEAVING_SECONDS, self.process.kill)

    def _on_exit(self, code: int) -> None:
        self.drain(_MORE_THAN_A_SOCKET_HOLDS)  # its emergency stop, and why it ended, come last
        self.process = None
        if not self._has_explained:
            self._fail(f"its process {describe_exit(code)}")
        is_urgent = self._may_be_moving and self._has_served and code < 0  # it had no chance to go safe
        self._has_explained = self._has_served = False
        self._may_be_moving &= code != 0
        self._timer.cancel()
        if self._is_closing:
            self._leave_safe()
        else:
            self._schedule(0 if is_urgent else self._backoff.next_wait(), self.start)

    def _leave_safe(self) -> None:
        if self._may_be_moving and not self.process:
            self._may_be_moving, self._last_worker = False, start_last_worker(self._assignment)

    def close(self) -> None:
        self._is_closing = True
        self._timer.cancel()
        may_be_opening = self._socket and not (self.profile or self.attachment.is_remote)
        if self.process and may_be_opening:  # in open() it watches no socket
            self.process.terminate()
        self._hang_up()
        self._leave_safe()

    def await_closed(self) -> None:
        """For when the reactor has stopped."""
        if self.process:
            with contextlib.suppress(TimeoutExpired):
                self.process.wait(LEAVING_SECONDS)
            self.process.kill()
            self._on_exit(self.process.wait())
        if self._last_worker:
            await_last_worker(self._last_worker, self.name)
