"""How soon the tree responds, and what an idle unit costs."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from reflexarc.bench.figures import Figure
from reflexarc.bench.stopwatch import DRIVER, await_compiling, take_laps
from reflexarc.control.run import start
from reflexarc.control.run_handle import Run
from reflexarc.units import messages
from reflexarc.units.entries import receive, spawn
from reflexarc.units.motion import act, sleep
from reflexarc.units.reflexes import Response, controller, drop_reflex, set_reflex

_PAUSE_SECONDS = 0.05  # between trials, so that each finds the run at rest


def _reactions(run: Run, response: Response, trials: int) -> list[int]:
    set_reflex("alarm", lambda view: view["alarm"], response)
    await_compiling()
    for _ in range(trials):
        run.operator.request(messages.Invoke("sound_alarm", {}))
        sleep(_PAUSE_SECONDS)
    drop_reflex()
    return take_laps().reactions


def _idle_unit_mb() -> float:
    unit = spawn(receive)
    sleep(0.3)
    lines = Path(f"/proc/{unit.pid}/smaps_rollup").read_text().splitlines()
    unit.cancel()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


def measure(effort: float) -> Iterator[Figure]:
    trials = max(5, int(60 * effort))
    with start(DRIVER, quiet=True) as run:
        cycles = _reactions(run, controller(lambda view: {"speed": -0.5}), trials)
        yield Figure("a controller(...) response reaches the device, worst", max(cycles), "cycles", target=0)
        cycles = _reactions(run, lambda: act({"speed": -0.5}), trials)
        yield Figure("a node's program reaches the device, median", statistics.median(cycles), "cycles", target=3)
        yield Figure("an idle unit's own memory", _idle_unit_mb(), "MB", target=10)
