"""Keeps a worker listening for runs: if it fails, hangs or dies, another takes its place and goes safe."""

import os
import select
import signal
import sys
import time
from collections.abc import Callable
from subprocess import Popen

from msgspec.structs import replace

from reflexarc.drivers.attachment import Attachment
from reflexarc.drivers.backoff import Backoff
from reflexarc.drivers.device_process import Assignment, start_device_process
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.kernel import describe_exit, open_process
from reflexarc.drivers.last_worker import await_last_worker, start_last_worker


def keep_serving(attachment: Attachment, listen: str, allow_senses: bool, on_serving: Callable[[], None]) -> int:
    """Serve until interrupted, unless the first worker cannot even start. Returns the exit status."""
    if attachment.is_remote:
        raise UsageError(f"{attachment.driver} is served by a worker already; name a driver")
    bell, backoff = os.eventfd(0), Backoff()
    assignment = Assignment(attachment, listen=listen, bell=bell, allow_senses=allow_senses)
    while True:
        backoff.note_start()
        worker, has_served = start_device_process(assignment), False
        try:
            if has_served := _comes_to_serve(worker, bell):
                assignment = replace(assignment, is_replacement=True)
                on_serving()
            status = worker.wait()
            if not assignment.is_replacement:
                return status if status > 0 else 1
            print(f"the worker {describe_exit(status)}; starting another", file=sys.stderr)
            if status >= 0 or not has_served:  # or else it had no chance to go safe, and the next must not wait
                time.sleep(backoff.next_wait())
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            worker.terminate()
            if (worker.wait() or not has_served) and assignment.is_replacement:
                await_last_worker(start_last_worker(assignment), attachment.name)
            return 0


def _comes_to_serve(worker: Popen[bytes], bell: int) -> bool:
    """Its exit is watched and not a pipe's end, which a helper that the driver started would keep open."""
    exited = open_process(worker.pid)
    ready = select.select([bell, exited], (), ())[0]
    os.close(exited)
    return bell in ready and os.eventfd_read(bell) > 0
