"""When the serving of a device ends, and its worker has died without going safe, one more is started to do that."""

import sys
from subprocess import Popen, TimeoutExpired

from msgspec.structs import replace

from reflexarc.drivers.device_process import Assignment, start_device_process
from reflexarc.drivers.ports.local import frame_sockets

_OPENING_SECONDS = 10.0


def start_last_worker(assignment: Assignment) -> Popen[bytes]:
    """Its link is closed from the start, so it opens the device, goes safe and exits."""
    ours, theirs = frame_sockets()
    with ours, theirs, theirs.dup() as other:
        sockets = (theirs.fileno(), other.fileno())
        return start_device_process(replace(assignment, sockets=sockets, listen="", bell=None, is_replacement=True))


def await_last_worker(process: Popen[bytes], device: str) -> None:
    try:
        process.wait(_OPENING_SECONDS)
    except TimeoutExpired:
        process.kill()
    if process.wait():
        print(f"reflexarc: the last worker of {device} failed, so the device may still be moving", file=sys.stderr)
