"""What we ask of Linux: real-time scheduling, timers that kill, and children that end with their parent."""

import contextlib
import ctypes
import fcntl
import gc
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A lone device goes before the cycle, so that a command is written the moment that it is sent. Among
# several, none may delay the cycle, and so the others.
LONE_DEVICE_PRIORITY, CYCLE_PRIORITY, SHARED_DEVICE_PRIORITY, INTERPRETER_PRIORITY = 42, 41, 40, 20

_ALL_CORES = os.sched_getaffinity(0)
_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_TIMERSLACK = 29
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_LONGEST_REALTIME_BURST_US = 100_000


def enter_realtime(priority: int, core: int | None = None) -> bool:
    """Run the calling thread under SCHED_FIFO, on `core` if given. If that is refused, it runs as before."""
    _libc.prctl(_PR_SET_TIMERSLACK, 1)
    try:
        for thread in (0, *_zeromq_threads()):
            os.sched_setscheduler(thread, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
            if core is not None:
                os.sched_setaffinity(thread, {core})
    except PermissionError:
        return False
    return True


def limit_realtime_bursts() -> None:
    """Have the kernel end this process if a real-time thread of it spins, before it freezes the computer."""
    _, ceiling = resource.getrlimit(resource.RLIMIT_RTTIME)
    hard = 5 * _LONGEST_REALTIME_BURST_US if ceiling == resource.RLIM_INFINITY else ceiling
    resource.setrlimit(resource.RLIMIT_RTTIME, (min(_LONGEST_REALTIME_BURST_US, hard), hard))
    # At the soft limit the main thread steps down, so that a slow driver or a large job is not fatal.
    signal.signal(signal.SIGXCPU, lambda *_: leave_realtime())


def leave_realtime() -> None:
    os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
    os.sched_setaffinity(0, _ALL_CORES)


def _zeromq_threads() -> list[int]:
    found = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # a thread may end meanwhile
            if (task / "comm").read_text().startswith("ZMQbg/IO"):
                found.append(int(task.name))
    return found


# Python's own calls for the next two are left out of builds for old systems, such as conda's.


def open_process(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


def memory_file(name: str, least_bytes: int = 0) -> int:
    """The descriptor of a file in memory. With `least_bytes` it never shrinks, which would crash whoever maps it."""
    descriptor = _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))
    if least_bytes:
        os.truncate(descriptor, least_bytes)
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
    return descriptor


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def give_back_memory() -> None:
    """After a large job: the C library would keep what it has freed."""
    gc.collect()
    _libc.malloc_trim(0)


def name_process(role: str) -> None:
    """Show in `top` and `ps -e` which of a run's processes this is."""
    _libc.prctl(_PR_SET_NAME, f"arc-{role}".encode())


def go_first_without_memory(eagerness: int) -> None:
    """When memory runs out, have the kernel count this process as larger, by so many thousandths of all there is."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(eagerness))


def end_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, how)


def wake_with_parent() -> None:
    """For a process that clears up when its parent has gone: if it is stopped then, nobody else is left to end it."""
    end_with_parent(signal.SIGCONT)


def start_module(module: str, *arguments: object, fds: Iterable[int] = (), **options: Any) -> subprocess.Popen[bytes]:
    """Run one of our modules as a process of its own, out of reach of the terminal's Ctrl-C."""
    command = [sys.executable, "-P", "-m", f"reflexarc.{module}", *map(str, arguments)]
    # OpenBLAS's threads would spin from the moment that NumPy is imported, and after each job. This has them sleep.
    options["env"] = {"OPENBLAS_THREAD_TIMEOUT": "4", **options.get("env", os.environ)}
    return subprocess.Popen(command, pass_fds=tuple(fds), start_new_session=True, **options)


def describe_exit(code: int) -> str:
    return f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),  # 0 is SIGEV_SIGNAL
        ("padding", ctypes.c_char * 48),
    )


class SignalTimer:
    """Sends this process a signal when it runs out. SIGKILL also ends a process that is frozen or stuck in C."""

    def __init__(self, sends: signal.Signals, clock: int = time.CLOCK_MONOTONIC) -> None:
        self._timer = ctypes.c_void_p()
        self._setting = (ctypes.c_long * 4)()
        if _libc.timer_create(clock, ctypes.byref(_SignalEvent(signal=sends)), ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "cannot create a timer")

    def set(self, seconds: float) -> None:
        """Start it again. 0 stops it."""
        self._setting[2:] = [*divmod(int(seconds * 1e9), 1_000_000_000)]
        _libc.timer_settime(self._timer, 0, self._setting, None)
