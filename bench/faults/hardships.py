"""Each want of a resource that the bench can bring about without root."""

import ctypes
import os
import random
import resource
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from reflexarc.bench.faults import floods, programs
from reflexarc.bench.faults.bed import Bed, StuckError, descendants, wait_for
from reflexarc.drivers.folders import runs_folder
from reflexarc.reflex_engine.code_store import cache_folder
from reflexarc.reflex_engine.cycle_cache import cycle_folder, cycle_name

_PR_CAPBSET_DROP, _CAP_SYS_NICE = 24, 23


@dataclass(frozen=True)
class Hardship:
    """One with a `setting` has a run of its own, which is started after that has been called with a spare folder."""

    failure: str
    outcome: str
    flood: Callable[[], None] | None = None
    setting: Callable[[Path], None] | None = None
    befall: Callable[[Bed], None] | None = None


def _lose_realtime(_: Path) -> None:
    resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
    resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
    ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_SYS_NICE)  # for root, whom those limits do not bind


def _keep_one_core(_: Path) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def _lose_home(_: Path) -> None:
    """Nothing can be made under a device's file, whoever asks. The cycle is copied only to save compiling it."""
    if cycle_folder().exists():
        shutil.copytree(cycle_folder(), runs_folder() / "compiled" / cycle_name())
    os.environ.update(dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"], os.devnull))


def _damage_cache(folder: Path) -> None:
    """A copy of it. One bit is turned in the machine code of the cycle and of each shape."""
    for name in (cycle_name(), "shapes"):
        if (cache_folder() / name).exists():
            shutil.copytree(cache_folder() / name, folder / "reflexarc" / name)
    os.environ["XDG_CACHE_HOME"] = str(folder)
    for file in folder.rglob("*.nbc"):
        code = bytearray(file.read_bytes())
        code[code.index(b"\x7fELF") + random.Random(0).randrange(64, 256)] ^= 1
        file.write_bytes(code)


def _fill_trace(bed: Bed) -> None:
    for process, role in descendants().items():
        if role == "recorder":
            process.rlimit(resource.RLIMIT_FSIZE, (1, 1))
    bed.complete(programs.set_guards, False)
    wait_for(lambda: "recorder" not in descendants().values(), "the trace did not end")


def _start_second_run(bed: Bed) -> None:
    openings = sum(entry.is_opening for entry in bed.device.entries)
    second = subprocess.run(bed.host.args, capture_output=True, text=True, timeout=120)
    if "another run is using it" not in second.stderr or sum(e.is_opening for e in bed.device.entries) > openings:
        raise StuckError(f"a second run was not refused: {second.stderr[-200:]}")


HARDSHIPS = [
    Hardship("a unit prints without end", "its printing is slowed", floods.print_without_end),
    Hardship("a unit eats 512 MB, again and again", "the run goes on", floods.eat_memory),
    Hardship("conditions chatter in every cycle", "the oldest events are forgotten", floods.chatter),
    Hardship("a flood of facts", "`facts.set` is slowed", floods.flood_facts),
    Hardship("a flood of events", "the oldest are forgotten", floods.flood_events),
    Hardship("a flood of messages", "`send` is refused", floods.flood_messages),
    Hardship("a flood of results", "the oldest are forgotten", floods.flood_results),
    Hardship("a second run on the device", "it is refused, and never opens the device", befall=_start_second_run),
    Hardship("the trace cannot be written", "`TRACE_FAILED`, and the run goes on", befall=_fill_trace),
    Hardship("no real-time rights", "the run goes on at ordinary priority", setting=_lose_realtime),
    Hardship("one core, and a busy unit", "the run goes on", floods.eat_memory, _keep_one_core),
    Hardship("a home that cannot be written", "compiled code is kept in memory", setting=_lose_home),
    Hardship("a damaged compile cache", "it is compiled again, and never run", setting=_damage_cache),
]
