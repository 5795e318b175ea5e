"""A `Cart` behind each of the three ports."""

import contextlib
import os
import select
import socket
import subprocess
import threading
import tty

from waiting import COMMAND

PORTS = ["local", "ipc", "tcp", "serial"]


class NullModem:
    """Two ptys joined back to back. `tamper` may change or swallow what goes to the device."""

    def __init__(self):
        (self._host, host_end), (self._device, device_end) = os.openpty(), os.openpty()
        self._ends = [host_end, device_end]
        for end in self._ends:
            tty.setraw(end)
        self.host_port, self.device_port = map(os.ttyname, self._ends)
        self.tamper = lambda data: data
        self._is_closed = False
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def _carry(self):
        for master in (self._host, self._device):
            os.set_blocking(master, False)
        while not self._is_closed:
            for source in select.select([self._host, self._device], [], [], 0.05)[0]:
                data = os.read(source, 65536)
                with contextlib.suppress(BlockingIOError):
                    os.write(*((self._device, self.tamper(data)) if source == self._host else (self._host, data)))

    def close(self):
        self._is_closed = True
        self._thread.join()
        for descriptor in (self._host, self._device, *self._ends):
            os.close(descriptor)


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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def cart_on(port, cart, **settings):
    """Gives what `start` takes: the robot, and its arguments."""
    args = {"folder": str(cart.folder), **settings}
    if port == "local":
        yield cart.driver, args
    elif port == "serial":
        with (
            contextlib.closing(NullModem()) as line,
            listening_worker(cart.driver, f"serial:{line.device_port}", **args),
        ):
            yield f"serial:{line.host_port}", {}
    else:
        address = free_address() if port == "tcp" else f"ipc://{os.environ['REFLEXARC_RUNS']}/cart"
        with listening_worker(cart.driver, address, **args):
            yield address, {}
