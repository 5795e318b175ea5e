"""A process's connection to its run."""

import contextlib
import itertools
import os
import secrets
import select
import sys
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import zmq

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.pictures import Pictures
from reflexarc.units import messages
from reflexarc.units.outcomes import Escalation

_CHECK_MS = 200


class RunEndedError(RuntimeError):
    """The run has ended, so the call has nobody to answer it."""


def new_key() -> int:
    return secrets.randbits(62)


def endpoint(folder: Path) -> str:
    return f"ipc://{folder}/requests"


class Connection:
    """Each thread has a socket of its own. `key` tells the run who is calling."""

    def __init__(self, folder: Path, key: int, arbiter_pid: int) -> None:
        self.folder, self.key, self.arbiter_pid = folder, key, arbiter_pid
        self.unit = 0
        self.restarts = False  # whether calls that end in PREEMPTED are made again
        self._arbiter = os.pidfd_open(arbiter_pid)
        self._context = zmq.Context()
        self._local = threading.local()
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
        if len(message) > messages.MAX_MESSAGE_BYTES:
            raise UsageError(f"the call takes {len(message):,} bytes, over the limit of {messages.MAX_MESSAGE_BYTES:,}")
        try:
            socket = self._socket()
            socket.send(message)
            reply = self._await_reply(socket, ticket)
        except zmq.ZMQError:
            raise RunEndedError("the run has ended") from None
        except BaseException:  # Ctrl-C or cancelling: the robot must not go on for a caller who has left
            with contextlib.suppress(zmq.ZMQError):
                self._socket().send(encode_plain((0, self.key, messages.Abandon(ticket))), zmq.NOBLOCK)
            raise
        if reply.event:
            raise Escalation(*reply.event)
        if reply.error is not None:
            raise UsageError(reply.error)
        return reply.value

    def _socket(self) -> zmq.Socket[bytes]:
        if not hasattr(self._local, "socket"):
            socket = self._local.socket = self._context.socket(zmq.DEALER)
            socket.linger, socket.rcvtimeo = 0, _CHECK_MS
            socket.connect(endpoint(self.folder))
        own: zmq.Socket[bytes] = self._local.socket
        return own

    def _await_reply(self, socket: zmq.Socket[bytes], ticket: int) -> messages.Reply:
        while True:
            try:
                reply = messages.decode_reply(socket.recv())
            except zmq.Again:
                if self.has_ended:
                    raise
            else:
                if reply.ticket == ticket:  # any other belongs to a call that was abandoned
                    return reply

    @property
    def has_ended(self) -> bool:
        poller = select.poll()
        poller.register(self._arbiter)
        return self._context.closed or bool(poller.poll(0))

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_description(self.request(messages.Describe()))

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.layout, self.folder)

    def close(self) -> None:
        if not self._context.closed:
            self._context.destroy(linger=0)
            os.close(self._arbiter)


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
