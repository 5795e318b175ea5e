"""State-to-command time at a worker behind ZeroMQ or a pty, beside a bare round trip on the same transport."""

import tempfile
from collections.abc import Iterator

from reflexarc.bench.figures import Figure
from reflexarc.bench.latency import beside_bare_pairs
from reflexarc.bench.launching import command_line, line_after
from reflexarc.bench.stopwatch import DRIVER

_TARGET = 1 / 1.25


def measure(effort: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/worker"
        with command_line("worker", DRIVER, "--listen", address) as (_, output):
            line_after(output, "serving")
            yield from beside_bare_pairs(address, "pyzmq", "state to command over ZeroMQ", _TARGET, None, effort)
    with command_line("worker", f"{DRIVER}OnPty", "--listen", "serial:/dev/ptmx") as (_, output):
        address = f"serial:/dev/pts/{line_after(output, '/dev/pts/')}"
        line_after(output, "serving")
        yield from beside_bare_pairs(address, "pty", "state to command over a pty", _TARGET, None, effort)
