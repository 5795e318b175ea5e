"""The clean process from which units and interpreters are forked. It has no threads and no numba."""

import contextlib
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback
from typing import Any, Literal

import msgspec

from reflexarc.drivers.confinement import Walls, obstacles
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.kernel import end_with_parent, go_first_without_memory, name_process, wake_with_parent
from reflexarc.units import scratch

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_ROLES = {"unit": "reflexarc.units.unit_process", "interpreter": "reflexarc.reflex_engine.interpreter"}
_CALLS = ("body", "entries", "knowledge", "motion", "reflexes", "skills")


class Fork(msgspec.Struct, array_like=True):
    """The child calls its role's `serve` with the descriptors that came along, `arguments` and `walls`."""

    ticket: int
    role: Literal["unit", "interpreter"]
    arguments: list[Any]
    walls: Walls | None


class Child(msgspec.Struct, array_like=True):
    """A child has started, or if there is an `exit_code`, has ended."""

    ticket: int
    pid: int
    exit_code: int | None = None


def _import_all() -> None:
    # NumPy starts OpenBLAS's threads as it is imported, and a process with threads must not fork.
    users_own = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    for module in (*_ROLES.values(), *(f"reflexarc.units.{name}" for name in _CALLS)):
        importlib.import_module(module)
    del os.environ[_BLAS_THREADS]
    os.environ.update({_BLAS_THREADS: users_own} if users_own else {})
    gc.freeze()  # so that children's collections do not copy these pages


def _become(order: Fork, descriptors: list[int], servers_own: list[int]) -> None:
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in servers_own:
            os.close(descriptor)
        os.setsid()
        name_process(order.role)
        end_with_parent()
        go_first_without_memory(500)  # before a worker or the cycle
        sys.modules[_ROLES[order.role]].serve(*descriptors, *order.arguments, order.walls)
    except UsageError as error:
        print(error, file=sys.stderr)
        os._exit(1)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _reap(arbiter: socket.socket, tickets: dict[int, int]) -> None:
    while tickets and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        _kill_group(ended.si_pid)  # before it is reaped, while its number cannot be anybody else's
        code = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
        arbiter.send(msgspec.msgpack.encode(Child(tickets.pop(ended.si_pid), ended.si_pid, code)))


def _kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def main() -> None:
    name_process("forker")
    wake_with_parent()
    arbiter = socket.socket(fileno=int(sys.argv[1]))
    sys.path += [folder for folder in sys.argv[3:] if folder not in sys.path]
    _import_all()
    child_ended, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(bell)
    tickets: dict[int, int] = {}
    folder, check_at = "", 0.0  # the scratch folder, if its children are confined
    with contextlib.suppress(ConnectionError):
        while True:
            if folder and time.monotonic() >= check_at:
                scratch.ration(folder, tickets)
                check_at = time.monotonic() + scratch.CHECK_SECONDS
            ready = select.select([arbiter.fileno(), child_ended], [], [], scratch.CHECK_SECONDS if folder else None)[0]
            if child_ended in ready:
                os.read(child_ended, 4096)
                _reap(arbiter, tickets)
            if arbiter.fileno() not in ready:
                continue
            message, descriptors, _, _ = socket.recv_fds(arbiter, 1 << 16, 8)
            if not message:
                break
            order = msgspec.msgpack.decode(message, type=Fork)
            if order.walls:
                folder = order.walls.scratch
                obstacles()  # it loads the bindings, once for all children
            if not (pid := os.fork()):
                _become(order, descriptors, [arbiter.detach(), child_ended, bell])
            tickets[pid] = order.ticket
            for descriptor in descriptors:
                os.close(descriptor)
            arbiter.send(msgspec.msgpack.encode(Child(order.ticket, pid)))
    for pid in tickets:
        _kill_group(pid)
        os.waitpid(pid, 0)
    shutil.rmtree(sys.argv[2], ignore_errors=True)  # the run's folder: the arbiter and the script may both be dead
    os._exit(0)


if __name__ == "__main__":
    main()
