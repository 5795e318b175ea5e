"""A process's connection to its run."""

import contextlib
import itertools
import math
import os
import secrets
import select
import socket
import sys
import threading
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.kernel import open_process
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.pictures import Pictures
from reflexarc.units import messages, pieces
from reflexarc.units.outcomes import raised_for


class RunEndedError(RuntimeError):
    """The run has ended, so the call has nobody to answer it."""


def new_key() -> int:
    return secrets.randbits(62)


class _Line:
    """A socket to the arbiter, for one call at a time."""

    def __init__(self, folder: Path) -> None:
        self.is_busy = False
        self._socket, self._joiner = pieces.request_socket(), pieces.Joiner(math.inf)  # a reply may be larger
        weakref.finalize(self, self._socket.close).atexit = False
        self._socket.settimeout(None)  # whatever default the program has set
        self._socket.connect(pieces.address(folder))

    def send(self, message: bytes) -> None:
        for piece in pieces.split(message):
            self._socket.send(piece, socket.MSG_NOSIGNAL)

    def await_reply(self, ticket: int) -> messages.Reply:
        while piece := self._socket.recv(pieces.PIECE_BYTES):
            message = self._joiner.add(piece)
            if message and (reply := messages.decode_reply(message)).ticket == ticket:
                return reply  # any other belongs to a call that was abandoned
        raise ConnectionError

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class Connection:
    """Each thread has a line of its own. `key` tells the run who is calling."""

    def __init__(self, folder: Path, key: int, arbiter_pid: int) -> None:
        self.folder, self.key, self.arbiter_pid = folder, key, arbiter_pid
        self.unit = 0
        self.restarts = False  # whether calls that end in PREEMPTED are made again
        self.is_confined = self._is_closed = False
        self._arbiter = open_process(arbiter_pid)
        self._local = threading.local()
        self._lines: weakref.WeakSet[_Line] = weakref.WeakSet()
        self._lines_lock = threading.RLock()
        self._tickets = itertools.count(new_key())  # several processes may call with the operator's key
        self._process = os.getpid()

    def request(self, request: messages.Request) -> Any:
        sys.audit("reflexarc.call")
        if self._process != os.getpid():
            raise UsageError("a process that a program has forked cannot call reflexarc; use spawn")
        ticket = next(self._tickets)
        try:
            message = encode_plain((ticket, self.key, request))
        except (OverflowError, RecursionError, TypeError, UnicodeError) as error:
            raise UsageError(f"the call's arguments cannot be sent: {error}") from None
        if len(message) > pieces.MAX_MESSAGE_BYTES:
            raise UsageError(f"the call takes {len(message):,} bytes, over the limit of {pieces.MAX_MESSAGE_BYTES:,}")
        reply = self._exchange(self._free_line(), ticket, message)
        if reply.event:
            raise raised_for(*reply.event)
        if reply.error is not None:
            raise UsageError(reply.error)
        return reply.value

    def _exchange(self, line: _Line, ticket: int, message: bytes) -> messages.Reply:
        try:
            line.is_busy = True
            line.send(message)
            return line.await_reply(ticket)
        except ConnectionError:
            raise RunEndedError("the run has ended") from None
        except BaseException:  # Ctrl-C or cancelling: the robot must not go on for a caller who has left
            with contextlib.suppress(ConnectionError):
                line.send(encode_plain((0, self.key, messages.Abandon(ticket))))
            raise
        finally:
            line.is_busy = False

    def _free_line(self) -> _Line:
        line: _Line | None = getattr(self._local, "line", None)
        if line and not line.is_busy:  # it is busy if a signal's handler is calling
            return line
        with self._lines_lock:
            if self._is_closed:
                raise RunEndedError("the run has ended")
            if self.is_confined:
                raise UsageError("confined code can make only one call at a time, so none from a signal's handler")
            try:
                new = _Line(self.folder)
            except (ConnectionError, FileNotFoundError):
                raise RunEndedError("the run has ended") from None
            self._lines.add(new)
        self._local.line = line or new
        return new

    @property
    def has_ended(self) -> bool:
        poller = select.poll()
        poller.register(self._arbiter)
        return self._is_closed or bool(poller.poll(0))

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_description(self.request(messages.Describe()))

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.layout, self.folder)

    def close(self) -> None:
        with self._lines_lock:
            if not self._is_closed:
                self._is_closed = True
                os.close(self._arbiter)
                for line in self._lines:
                    line.hang_up()


_current: list[Connection] = []


def current() -> Connection:
    sys.audit("reflexarc.call")
    if not _current:
        raise UsageError("there is no run: use `with reflexarc.start(robot):`, or `reflexarc run FILE --robot R`")
    return _current[-1]


def make_current(connection: Connection) -> None:
    _current.append(connection)


def forget(connection: Connection) -> None:
    if connection in _current:
        _current.remove(connection)
