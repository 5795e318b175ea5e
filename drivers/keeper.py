"""Keeps a worker listening for runs: if it fails, hangs or dies, another takes its place and goes safe."""

import signal
import sys
import time
from collections.abc import Callable
from subprocess import PIPE

from reflexarc.drivers.attachment import Attachment
from reflexarc.drivers.device_process import SERVING, Assignment, start_device_process
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.kernel import describe_exit

_STEADY_SECONDS = 5.0


def keep_serving(attachment: Attachment, listen: str, allow_senses: bool, on_serving: Callable[[], None]) -> int:
    """Serve until interrupted, unless the first worker cannot even start. Returns the exit status."""
    if attachment.is_remote:
        raise UsageError(f"{attachment.driver} is served by a worker already; name a driver")
    has_served, backoff = False, 0.0
    while True:
        started_at = time.monotonic()
        assignment = Assignment(attachment, listen=listen, allow_senses=allow_senses, is_replacement=has_served)
        worker = start_device_process(assignment, stdout=PIPE)
        assert worker.stdout
        try:
            for line in worker.stdout:
                if line.startswith(SERVING.encode()):
                    has_served = True
                    on_serving()
                print(line.decode(errors="replace"), end="", flush=True)
            status = worker.wait()
            if not has_served:
                return status if status > 0 else 1
            print(f"the worker {describe_exit(status)}; starting another", file=sys.stderr)
            if time.monotonic() - started_at > _STEADY_SECONDS:
                backoff = 0.0
            time.sleep(backoff)
            backoff = min(2 * backoff + 0.1, 2.0)
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            worker.terminate()
            worker.wait()
            return 0
