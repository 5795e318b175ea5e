"""The reactive process: the cycle on a thread of its own, and beside it the loading of compiled code."""

import contextlib
import gc
import mmap
import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from reflexarc.drivers.kernel import (
    CYCLE_PRIORITY,
    end_with_parent,
    enter_realtime,
    give_back_memory,
    limit_realtime_bursts,
    name_process,
)
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.binder import COMPILER_IDLE_SECONDS, Binder
from reflexarc.reflex_engine.cycle.entry import load_cycle
from reflexarc.reflex_engine.cycle_cache import is_cycle_compiled
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.reflex_engine.plan import Plan
from reflexarc.reflex_engine.translator.loader import spare_scipy


def _run_cycle(
    cycle: Callable[[Any], None], plans: Any, setup: orders.Setup, arbiter: MessageSocket, started: threading.Event
) -> None:
    arbiter.send(orders.Started(setup.is_realtime and enter_realtime(CYCLE_PRIORITY, setup.core)))
    started.set()
    try:
        cycle(plans)
    finally:
        os._exit(0)


def _bind_functions(binder: Binder, arbiter: MessageSocket) -> None:
    while not arbiter.is_closed:
        sockets = [arbiter, binder.compiler] if binder.compiler else [arbiter]
        ready = select.select(sockets, [], [], 0 if binder.has_work else COMPILER_IDLE_SECONDS)[0]
        if binder.compiler in ready:
            binder.hear_compiler()
        if arbiter in ready:
            for order in arbiter.receive():
                binder.obey(order)
        binder.rest()
        if binder.has_work:
            binder.translate_one()


def main() -> None:
    end_with_parent()
    name_process("reactive")
    limit_realtime_bursts()
    orders_socket, plan_socket, recorder_socket, *shared = map(int, sys.argv[1:])
    spare_scipy()
    gc.disable()  # numba makes a great many objects as it loads, and keeps them all
    is_first, cycle = not is_cycle_compiled(), load_cycle()
    if is_first:  # compiling has left 200 MB of garbage
        give_back_memory()
    gc.freeze()
    gc.enable()

    plans = np.frombuffer(mmap.mmap(-1, Plan.dtype.itemsize, mmap.MAP_PRIVATE), Plan.dtype)
    exchanges = [np.frombuffer(mmap.mmap(file, 0), np.uint8) for file in shared[::3]]
    lanes = plans["lanes"][0]
    lanes["exchange"] = [exchange.ctypes.data for exchange in exchanges]
    lanes["question_bell"], lanes["answer_bell"] = shared[1::3], shared[2::3]
    plans["arbiter_socket"] = plan_socket

    arbiter = MessageSocket(socket.socket(fileno=orders_socket), orders.ToReactive)
    arbiter.send(orders.Loaded())
    received: list[Any] = []
    while not received:
        select.select([arbiter], [], [])
        received = arbiter.receive()
        if arbiter.is_closed:
            return
    setup, *rest = received
    plans["recorder_socket"] = recorder_socket
    if setup.tape:
        tape = np.fromfile(setup.tape, np.uint8)
        plans["tape"], plans["tape_bytes"] = tape.ctypes.data, len(tape)
    started = threading.Event()
    threading.Thread(target=_run_cycle, args=(cycle, plans, setup, arbiter, started), name="cycle", daemon=True).start()
    started.wait()
    binder = Binder(Layout.from_description(setup.layout), arbiter.send)
    for order in rest:
        binder.obey(order)
    with contextlib.suppress(ConnectionError):
        _bind_functions(binder, arbiter)
    threading.Event().wait()  # the cycle ends the process, when it has handed over the last of its tape


if __name__ == "__main__":
    main()
