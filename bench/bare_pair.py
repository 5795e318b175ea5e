"""The peer for round trips: two Python processes that exchange msgspec messages, and check nothing."""

import contextlib
import os
import sys
import tempfile
import time
import tty
from collections.abc import Callable, Iterator
from functools import partial
from subprocess import PIPE
from typing import Literal

import msgspec
import zmq

from reflexarc.bench.devices import FOLLOWING, JOINTS, changing_state
from reflexarc.bench.figures import microseconds
from reflexarc.drivers.kernel import (
    SHARED_DEVICE_PRIORITY,
    end_with_parent,
    enter_realtime,
    limit_realtime_bursts,
    start_module,
)

Transport = Literal["pyzmq", "pty"]
Send = Callable[[bytes], object]
Receive = Callable[[], bytes]


@contextlib.contextmanager
def bare_pair(transport: Transport, hz: int, is_tuned: bool = False) -> Iterator[Callable[[int], list[float]]]:
    """Gives a function that times so many round trips, in microseconds. Tuned, they get our priority and one core."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        ends = os.openpty() if transport == "pty" else ()
        for end in ends:
            cleanup.callback(os.close, end)
            tty.setraw(end)
        for role, place in zip(("controller", "device"), ends[::-1] or [f"ipc://{folder}/pair"] * 2, strict=True):
            process = start_module("bench.bare_pair", role, place, hz, int(is_tuned), fds=ends, stdin=PIPE, stdout=PIPE)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
        orders, answers = process.stdin, process.stdout
        assert orders and answers

        def round_trips(count: int) -> list[float]:
            orders.write(b"%d\n" % count)
            orders.flush()
            return microseconds(msgspec.json.decode(answers.readline(), type=list[int]))

        round_trips(50)
        yield round_trips


def _control(send: Send, receive: Receive) -> None:
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    while True:
        state = decode(receive())
        send(encode({"speed": FOLLOWING * state["d"]}))


def _be_device(send: Send, receive: Receive, hz: int) -> None:
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    for line in sys.stdin:
        trips = []
        for cycle in range(int(line)):
            time.sleep(1 / hz - time.monotonic() % (1 / hz))
            state = changing_state(cycle) | {"q": [0.1] * JOINTS}
            began = time.perf_counter_ns()
            send(encode(state))
            decode(receive())
            trips.append(time.perf_counter_ns() - began)
        print(trips, flush=True)


def _open(role: str, place: str) -> tuple[Send, Receive]:
    if place.isdecimal():  # one short message is under way at a time, so it needs no framing
        return partial(os.write, int(place)), partial(os.read, int(place), 4096)
    socket = zmq.Context().socket(zmq.PAIR)
    (socket.bind if role == "device" else socket.connect)(place)
    return socket.send, socket.recv


def main() -> None:
    end_with_parent()
    role, place, hz, is_tuned = sys.argv[1:]
    send, receive = _open(role, place)
    if int(is_tuned):
        time.sleep(0.1)  # for ZeroMQ's own thread to have started
        limit_realtime_bursts()
        enter_realtime(SHARED_DEVICE_PRIORITY, max(os.sched_getaffinity(0)))
    _be_device(send, receive, int(hz)) if role == "device" else _control(send, receive)


if __name__ == "__main__":
    main()
