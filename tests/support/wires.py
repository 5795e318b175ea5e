"""A `Cart` behind each of the three ports."""

import contextlib
import os
import subprocess

from waiting import COMMAND

from reflexarc.bench.faults.cables import NullModem, free_port

PORTS = ["local", "ipc", "tcp", "serial"]


@contextlib.contextmanager
def listening_worker(driver, listen, *options, **args):
    pairs = [f"--arg={name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in args.items()]
    command = [COMMAND, "worker", driver, "--listen", listen, *pairs, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stdout.readline().startswith("serving")
            yield worker
        finally:
            worker.terminate()


def free_address():
    return f"tcp://127.0.0.1:{free_port()}"


@contextlib.contextmanager
def cart_on(port, cart, **settings):
    """Gives what `start` takes: the robot, and its arguments."""
    args = {"folder": str(cart.folder), **settings}
    if port == "local":
        yield cart.driver, args
    elif port == "serial":
        with (
            contextlib.closing(NullModem()) as line,
            listening_worker(cart.driver, line.device_address, **args),
        ):
            yield line.run_address, {}
    else:
        address = free_address() if port == "tcp" else f"ipc://{os.environ['REFLEXARC_RUNS']}/cart"
        with listening_worker(cart.driver, address, **args):
            yield address, {}
