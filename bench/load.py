"""Whether a PID keeps its rate beside guards, while a unit hogs a core and new functions compile."""

import contextlib
import linecache
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from reflexarc.bench.figures import Figure
from reflexarc.bench.latency import set_guards
from reflexarc.bench.stopwatch import DRIVER, JOINTS, await_compiling
from reflexarc.control.run import start
from reflexarc.reflex_engine.cycle_cache import cycle_folder
from reflexarc.units.arguments import Command, Condition, Controller, View
from reflexarc.units.entries import spawn
from reflexarc.units.motion import prepare, run_controller
from reflexarc.units.reflexes import set_reflex


def make_pid(target: np.ndarray, kp: float = 20.0, ki: float = 2.0, kd: float = 0.002) -> Controller:
    integral, last_error = np.zeros(JOINTS), np.zeros(JOINTS)

    def pid(view: View) -> Command:
        error = target - view["q"]
        integral[:] += error * view["dt"]
        slope = (error - last_error) / view["dt"]
        last_error[:] = error
        return {"tau": np.clip(kp * error + ki * integral + kd * slope, -50, 50)}

    return pid


def _hog(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def _new_shape(number: int) -> Condition:
    terms = " + ".join(f'view["d"] {"*/"[number >> bit & 1]} view["v"]' for bit in range(10))
    source, name = f"lambda view: {terms} < 0\n", f"<shape {number}>"
    linecache.cache[name] = (len(source), None, [source], name)
    made: Condition = eval(compile(source, name, "eval"))
    return made


def _compile_shapes(seconds: float) -> int:
    end, count = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        set_reflex("new", _new_shape(count))
        await_compiling()
        count += 1
    return count


@contextlib.contextmanager
def _no_shapes_cached() -> Iterator[None]:
    cycles = cycle_folder().parent
    cycles.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
        Path(folder, "reflexarc").mkdir()
        Path(folder, "reflexarc", "cycles").symlink_to(cycles)
        yield


def measure(effort: float) -> Iterator[Figure]:
    seconds = 10 * effort
    with _no_shapes_cached(), start(DRIVER, quiet=True) as run:
        set_guards()
        pid = make_pid(np.linspace(-1, 1, JOINTS))
        prepare(pid)
        spawn(lambda: _hog(seconds))
        compiling = spawn(lambda: _compile_shapes(seconds))
        before = run.timing()
        report = run_controller(pid, max_seconds=seconds)
        timing = run.timing() - before
        shapes = compiling.wait()
    if not report["compiled"]:
        raise RuntimeError(f"the PID did not run compiled: {report['reason']}")
    commanded = 100 * report["steps"] / (timing.cycles + timing.missed)
    yield Figure(
        f"cycles made by a 7-joint PID beside a hog and {shapes} new shapes", commanded, "%", target=99, better="higher"
    )
