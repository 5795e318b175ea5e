"""The process that stands for a device: a worker with its driver, or a relay to a worker elsewhere."""

import contextlib
import gc
import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import filelock
import msgspec

from reflexarc.drivers import frames
from reflexarc.drivers.attachment import Attachment, load_driver
from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import DeviceError, UsageError, explain
from reflexarc.drivers.folders import runs_folder
from reflexarc.drivers.kernel import (
    LONE_DEVICE_PRIORITY,
    SHARED_DEVICE_PRIORITY,
    end_with_parent,
    enter_realtime,
    limit_realtime_bursts,
    name_process,
    start_module,
    wake_with_parent,
)
from reflexarc.drivers.mailbox import Mailbox
from reflexarc.drivers.ports.local import LocalPort
from reflexarc.drivers.ports.port import LinkClosedError, Port
from reflexarc.drivers.ports.wire import open_wire
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.relay import relay
from reflexarc.drivers.slots import decode_array, encode_plain
from reflexarc.drivers.worker import Worker

_SLOWEST_REALTIME_PERIOD = 0.02
USAGE_STATUS = 2


class Assignment(msgspec.Struct):
    """What a device's process is to do: serve a run through the `sockets`, or whoever comes to `listen`."""

    attachment: Attachment
    sockets: tuple[int, int] | None = None
    stop_line: int | None = None
    folder: str = ""
    core: int | None = None  # given only to a robot's lone device
    listen: str = ""
    bell: int | None = None  # an eventfd, which a worker that listens rings once it is serving
    allow_senses: bool = True
    path: list[str] = []
    is_replacement: bool = False  # an earlier process may have left the device moving


def start_device_process(assignment: Assignment) -> Popen[bytes]:
    fds = [fd for fd in (*(assignment.sockets or ()), assignment.stop_line, assignment.bell) if fd is not None]
    process = start_module("drivers.device_process", fds=fds, stdin=PIPE)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError), process.stdin:
        process.stdin.write(encode_plain(assignment))
    return process


def _reserve_core(cleanup: contextlib.ExitStack) -> int | None:
    """For a worker that listens, so that ZeroMQ's thread wakes no other core. The last is left to a run's cycle."""
    for core in sorted(os.sched_getaffinity(0))[:-1]:
        with contextlib.suppress(filelock.Timeout):
            cleanup.enter_context(filelock.FileLock(runs_folder() / f"core-{core}.lock").acquire(blocking=False))
            return core
    return None


def _enter_realtime(assignment: Assignment, core: int | None) -> None:
    gc.freeze()  # a full collection of all that was imported would take many periods
    limit_realtime_bursts()
    is_shared = assignment.core is None and not assignment.listen
    enter_realtime(SHARED_DEVICE_PRIORITY if is_shared else LONE_DEVICE_PRIORITY, core)


def _work(assignment: Assignment, port: Port) -> None:
    os.chdir(assignment.attachment.folder or ".")
    driver = load_driver(assignment.attachment)
    mailbox = driver._listener = Mailbox()
    with contextlib.ExitStack() as cleanup:
        lock = filelock.FileLock(runs_folder() / f"device-{assignment.attachment.identity}.lock")
        if _may_be_physical(driver):
            try:
                cleanup.enter_context(lock.acquire(timeout=1))
            except filelock.Timeout:
                raise DeviceError("another run is using it") from None
        driver.open()
        cleanup.callback(driver.close)
        if not _may_be_physical(driver):
            lock.release()
        images = None if assignment.listen else (Path(assignment.folder), assignment.attachment.name)
        worker = Worker(driver, mailbox, port, images, assignment.allow_senses)
        cleanup.callback(worker.end)
        cleanup.callback(signal.signal, signal.SIGTERM, signal.SIG_IGN)  # nothing interrupts going safe
        worker.begin(assignment.is_replacement)
        if assignment.bell is not None:
            with contextlib.suppress(OSError):  # a closed terminal must not keep a replacement from serving
                print(f"serving {assignment.attachment.name} on {assignment.listen}", flush=True)
            os.eventfd_write(assignment.bell, 1)
        if 0 < worker.profile.period <= _SLOWEST_REALTIME_PERIOD:  # one that is not paced would spin
            _enter_realtime(assignment, _reserve_core(cleanup) if assignment.listen else assignment.core)
        with contextlib.suppress(LinkClosedError) if assignment.sockets else contextlib.nullcontext():
            worker.serve()


def _may_be_physical(driver: Driver) -> bool:
    return bool(getattr(getattr(driver, "profile", None), "physical", True))


def _relay(assignment: Assignment, run: Port) -> None:
    def on_profile(profile: Profile) -> None:
        if profile.max_hz:
            _enter_realtime(assignment, assignment.core)

    relay(assignment.attachment.driver, run, on_profile)


def _open_port(assignment: Assignment) -> Port:
    if assignment.sockets:
        wake_with_parent()
        return LocalPort(*assignment.sockets, assignment.stop_line)
    end_with_parent(signal.SIGTERM)
    return open_wire(assignment.listen, is_run=False)


def main() -> int:
    assignment = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Assignment, ext_hook=decode_array)
    name_process("relay" if assignment.attachment.is_remote else "worker")
    sys.path += [folder for folder in assignment.path if folder not in sys.path]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    port = None
    try:
        port = _open_port(assignment)
        (_relay if assignment.attachment.is_remote else _work)(assignment, port)
    except Exception as error:
        reason = str(error) if isinstance(error, LinkClosedError) else explain(error)
        is_usage = isinstance(error, UsageError)
        if port:
            port.send(frames.fault_frame(0, reason, is_usage and not assignment.listen))
        if assignment.listen:
            print(f"{assignment.attachment.name}: {reason}", file=sys.stderr)
        return USAGE_STATUS if is_usage else 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is leaving already
        if port:
            port.close()
    return 0


if __name__ == "__main__":
    sys.exit(main())
