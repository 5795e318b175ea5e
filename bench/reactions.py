"""How soon the tree responds, and what units and their calls cost."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from reflexarc.bench.figures import Figure
from reflexarc.bench.judging import condition
from reflexarc.bench.stopwatch import DRIVER, ask, await_compiling
from reflexarc.control.run import Run, start
from reflexarc.units.entries import receive, spawn
from reflexarc.units.knowledge import facts
from reflexarc.units.motion import act, get_state, sleep
from reflexarc.units.reflexes import Response, controller, drop_reflex, set_reflex

_PAUSE_SECONDS = 0.05  # between trials, so that each finds the run at rest


def _reactions(run: Run, response: Response, trials: int) -> list[int]:
    set_reflex("alarm", lambda view: view["alarm"], response)
    await_compiling()
    for _ in range(trials):
        ask(run, "sound_alarm")
        sleep(_PAUSE_SECONDS)
    drop_reflex()
    cycles: list[int] = ask(run, "take_reactions")
    return cycles


def _spawn_ms() -> float:
    sleep(_PAUSE_SECONDS)
    began = time.monotonic()
    return float(spawn(lambda: time.monotonic()).wait() - began) * 1000


def _call_ms(call: Callable[[int], object], trials: int) -> float:
    taken = []
    for trial in range(trials):
        time.sleep(0.002)
        began = time.perf_counter()
        call(trial)
        taken.append(time.perf_counter() - began)
    return statistics.median(taken) * 1000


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

        set_reflex("keeps the cycle running", condition(0))
        spawns = [_spawn_ms() for _ in range(trials)]
        yield Figure("spawn to the unit's first line, median", statistics.median(spawns), "ms", target=1)
        setting = _call_ms(lambda trial: set_reflex(f"node {trial}", condition(trial)), 3 * trials)
        yield Figure("set_reflex, median", setting, "ms", target=1)
        yield Figure("get_state, median", _call_ms(lambda _: get_state(), 3 * trials), "ms")
        yield Figure("facts.set, median", _call_ms(lambda trial: facts.set("gain", trial), 3 * trials), "ms")
        yield Figure("an idle unit's own memory", _idle_unit_mb(), "MB", target=10)
