"""The peer for state-to-command time: two Python processes that exchange msgspec messages over pyzmq."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from subprocess import PIPE

import msgspec
import zmq

from reflexarc.drivers.kernel import end_with_parent, enter_realtime, limit_realtime_bursts, start_module


@contextlib.contextmanager
def bare_pair(hz: int, is_tuned: bool) -> Iterator[Callable[[int], list[int]]]:
    """Gives a function that times so many round trips, in nanoseconds. Tuned, they get our priority and one core."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        roles = ("controller", "device")
        processes = [
            start_module("bench.bare_zeromq", role, folder, hz, int(is_tuned), stdin=PIPE, stdout=PIPE)
            for role in roles
        ]
        for process in processes:
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
        orders, answers = processes[1].stdin, processes[1].stdout
        assert orders and answers

        def round_trips(count: int) -> list[int]:
            orders.write(b"%d\n" % count)
            orders.flush()
            return msgspec.json.decode(answers.readline(), type=list[int])

        round_trips(100)
        yield round_trips


def _control(socket: zmq.Socket[bytes]) -> None:
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    while True:
        state = decode(socket.recv())
        socket.send(encode({"speed": 0.5 * state["d"]}))


def _be_device(socket: zmq.Socket[bytes], hz: int) -> None:
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    for line in sys.stdin:
        trips = []
        for cycle in range(int(line)):
            time.sleep(1 / hz - time.monotonic() % (1 / hz))
            state = {"d": 0.5 + cycle * 1e-4, "v": 0.25, "q": [0.1] * 7, "alarm": False}
            began = time.perf_counter_ns()
            socket.send(encode(state))
            decode(socket.recv())
            trips.append(time.perf_counter_ns() - began)
        print(trips, flush=True)


def main() -> None:
    end_with_parent()
    role, folder, hz, is_tuned = sys.argv[1:]
    socket = zmq.Context().socket(zmq.PAIR)
    (socket.bind if role == "device" else socket.connect)(f"ipc://{folder}/pair")
    if int(is_tuned):
        time.sleep(0.1)  # for ZeroMQ's own thread to have started
        limit_realtime_bursts()
        enter_realtime(40, max(os.sched_getaffinity(0)))
    _be_device(socket, int(hz)) if role == "device" else _control(socket)


if __name__ == "__main__":
    main()
