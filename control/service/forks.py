"""The arbiter's side of the fork server."""

import contextlib
import itertools
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from typing import Any, Literal

import msgspec

from reflexarc.control.service.reactor import Reactor
from reflexarc.drivers.confinement import Walls, clean_environment
from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.ports.local import frame_sockets
from reflexarc.units.fork_server import Child, Fork

# Seconds are counted and not timed, so that a stall of the arbiter itself is not held against the server.
_ANSWERING_SECONDS, _STARTING_SECONDS = 3, 60


@dataclass(eq=False)
class Forked:
    on_exit: Callable[[int], object]
    pid: int = 0  # not known at first, and forgotten at its end
    is_doomed: bool = False

    def signal(self, number: signal.Signals) -> None:
        self.is_doomed |= number == signal.SIGKILL
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Forks:
    """With `walls`, its children confine themselves, and it never sees the user's environment or terminal."""

    def __init__(self, reactor: Reactor, folder: Path, path: list[str], walls: Walls | None = None) -> None:
        self._reactor, self._folder, self._path, self.walls = reactor, folder, path, walls
        self._tickets = itertools.count()
        self._children: dict[int, Forked] = {}
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._start()
        self._check_answers()

    def _check_answers(self) -> None:
        """A server that is stuck starts no node's program, and tells of no unit's end."""
        if any(not child.pid for child in self._children.values()):
            self._patience -= 1
        if self._patience < 0:
            self.process.kill()
        self._reactor.timers.after(1.0, self._check_answers)

    def _start(self) -> None:
        self._patience = _STARTING_SECONDS
        self._socket, theirs = frame_sockets()
        options: dict[str, Any] = {"stdin": DEVNULL, "fds": [theirs.fileno()]}
        if self.walls:
            options |= {"stdout": DEVNULL, "stderr": DEVNULL, "env": clean_environment(self.walls.scratch)}
        with theirs:
            self.process = start_module("units.fork_server", theirs.fileno(), self._folder, *self._path, **options)
        self._socket.setblocking(False)
        self._reactor.watch(self._socket.fileno(), self.hear)

    def fork(
        self,
        role: Literal["unit", "interpreter"],
        descriptors: list[int],
        arguments: list[Any],
        on_exit: Callable[[int], object],
    ) -> Forked:
        ticket = next(self._tickets)
        self._children[ticket] = Forked(on_exit)
        order = msgspec.msgpack.encode(Fork(ticket, role, arguments, self.walls))
        self._unsent.append((order, [*map(os.dup, descriptors)]))
        self._send()
        return self._children[ticket]

    def _send(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while self._unsent:
                socket.send_fds(self._socket, [self._unsent[0][0]], self._unsent[0][1])
                self._drop_unsent()

    def _drop_unsent(self) -> None:
        for descriptor in self._unsent.popleft()[1]:
            os.close(descriptor)

    def hear(self) -> None:
        try:
            data = self._socket.recv(256)
        except ConnectionResetError:
            data = b""
        if not data:
            return self._replace()
        self._patience = _ANSWERING_SECONDS
        news = msgspec.msgpack.decode(data, type=Child)
        child = self._children[news.ticket]
        if news.exit_code is None:
            child.pid = news.pid
            if child.is_doomed:
                child.signal(signal.SIGKILL)
        else:
            child.pid = 0
            self._children.pop(news.ticket).on_exit(news.exit_code)
        return self._send()

    def _replace(self) -> None:
        """Its children have died with it."""
        self.close()
        orphans, self._children = self._children, {}
        self._start()
        for child in orphans.values():
            child.pid = 0
            child.on_exit(-signal.SIGKILL)

    def close(self) -> None:
        """The server removes the run's folder as it leaves."""
        self._reactor.forget(self._socket.fileno())
        self._socket.close()
        while self._unsent:
            self._drop_unsent()
        try:
            self.process.wait(2)
        except TimeoutExpired:
            self.process.kill()
            self.process.wait()
