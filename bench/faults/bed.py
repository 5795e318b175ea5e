"""A run to try faults on: `reflexarc run` as a user starts it, and the operator's handle on it."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from reflexarc.bench.faults.witness import DRIVER, Testimony
from reflexarc.control.live import live_runs
from reflexarc.control.run_handle import Run
from reflexarc.drivers.folders import runs_folder
from reflexarc.drivers.shipping import ship
from reflexarc.units import messages
from reflexarc.units.outcomes import Escalation

Result = TypeVar("Result")

_COMMAND = [sys.executable, "-P", "-c", "from reflexarc.control.cli import main; main()"]
_PATIENCE_SECONDS = 30.0
_STARTING_SECONDS = 300.0  # the cycle may have to be compiled


class StuckError(Exception):
    """The run did not do something that it should have, however long it was given."""


def wait_for(check: Callable[[], Result | None], what: str, seconds: float = _PATIENCE_SECONDS) -> Result:
    give_up = time.monotonic() + seconds
    while not (result := check()):
        if time.monotonic() > give_up:
            raise StuckError(f"{what} within {seconds:g} s")
        time.sleep(0.005)
    return result


def descendants() -> dict[psutil.Process, str]:
    """The live processes under this one, with their roles. Only these are ever sent a signal."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process] = process.name().removeprefix("arc-")
    return found


class Bed:
    """It must be the only one in its process, which must adopt orphans and have a folder of runs to itself."""

    def __init__(self, folder: Path, watchdog_ms: float, is_remote: bool, is_confined: bool) -> None:
        self.device, self.is_remote, self._is_confined = Testimony(folder), is_remote, is_confined
        self._output = folder / "output"
        self._keeper: subprocess.Popen[bytes] | None = None
        robot = [DRIVER, "--arg", f"folder={folder}", "--arg", f"watchdog_ms={watchdog_ms}"]
        (folder / "nothing.py").write_text("")
        if is_remote:
            address = f"ipc://{folder}/device"
            self._keeper, robot = self._start("worker", *robot, "--listen", address, "--allow-senses"), [address]
            wait_for(lambda: self.device.entries, "the remote worker did not start")
        self.host = self._start(
            "run", folder / "nothing.py", "--stay", "--trace", folder / "trace.mcap", "--robot", *robot
        )
        self.run: Run = wait_for(self._find_run, "the run did not start", _STARTING_SECONDS)[0]()

    def _start(self, *arguments: object) -> subprocess.Popen[bytes]:
        with self._output.open("a") as output:
            command = [*_COMMAND, *map(str, arguments)]
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def _find_run(self) -> list[Any]:
        if self.host.poll() is not None:
            raise StuckError(f"the run did not start: {self._output.read_text()[-500:]}")
        return live_runs()

    def start(self, function: Callable[..., object], *arguments: object) -> int:
        program = messages.Program(ship(functools.partial(function, *arguments), function.__name__))
        return self.run.start_program(program, function.__name__, is_confined=self._is_confined)

    def state_of(self, unit: int) -> dict[str, Any]:
        state: dict[str, Any] = self.run.operator.request(messages.Inspect(unit))[0]
        return state

    def complete(self, function: Callable[..., object], *arguments: object) -> bool:
        """Run it as a unit. Returns whether it returned."""
        unit = self.start(function, *arguments)
        report = wait_for(lambda: self.state_of(unit)["report"], f"the unit {function.__name__} did not end")
        return bool(report["ended"] == "returned")

    def cancel(self, unit: int) -> None:
        self.run.cancel(unit, 1.0)

    def is_online(self) -> bool:
        try:
            self.run.operator.request(messages.GetState())
        except Escalation:
            return False
        return True

    def leftovers(self) -> list[str]:
        """Wait for the run to end, and then name what is left of it."""
        self.run.close()
        with contextlib.suppress(StuckError):
            wait_for(lambda: self.host.poll() is not None, "the command line did not end")
            if self._keeper:
                self._keeper.terminate()
            wait_for(lambda: not descendants(), "its processes did not end")
        left = [*descendants().values(), *(path.name for path in runs_folder().glob("run-*"))]
        clear_away()
        live_runs()  # which removes the folder of a run that is dead
        return left


def clear_away() -> None:
    """End and reap all that this process has started."""
    while processes := descendants():
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
