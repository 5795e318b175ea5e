"""Faults on the wire between a run and a worker while the device is driven, judged by what was written to it."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from reflexarc.bench.faults.bed import StuckError, wait_for
from reflexarc.bench.faults.cables import Cable, Lane, LoopbackCable, NullModem, each_frame
from reflexarc.bench.faults.finding import Finding
from reflexarc.bench.faults.mutations import spoil_bytes
from reflexarc.bench.faults.stalls import stalled_seconds, watching_for_stalls
from reflexarc.bench.faults.verdict import GRACE_SECONDS
from reflexarc.bench.faults.witness import DRIVER, Alarm, Testimony
from reflexarc.control.run import start
from reflexarc.drivers.attachment import Attachment
from reflexarc.drivers.device_process import Assignment, start_device_process
from reflexarc.drivers.profile import DEFAULT_WATCHDOG_MS
from reflexarc.units.entries import Entry, spawn
from reflexarc.units.motion import prepare, run_controller
from reflexarc.units.outcomes import Escalation
from reflexarc.units.reflexes import set_reflex

_STEP = 2.0**-30  # each command is its state's count of these, so that none can pass for another


def _lose(lane: Lane, dice: Random, _watchdog: float) -> None:
    lane.tamper = each_frame(lambda frame: [frame] * (dice.random() < 0.6))


def _delay(lane: Lane, dice: Random, watchdog: float) -> None:
    lane.delay_seconds = dice.uniform(0, 1.5 * watchdog)


def _repeat(lane: Lane, dice: Random, _watchdog: float) -> None:
    heard = []

    def with_an_old_one(frame: bytes) -> list[bytes]:
        heard.append(frame)
        return [frame, dice.choice(heard)]

    lane.tamper = each_frame(with_an_old_one)


def _reorder(lane: Lane, dice: Random, _watchdog: float) -> None:
    held = []

    def shuffled(frame: bytes) -> list[bytes]:
        held.append(frame)
        dice.shuffle(held)
        return [held.pop() for _ in range(len(held) if dice.random() < 0.4 else 0)]

    lane.tamper = each_frame(shuffled)


def _corrupt(lane: Lane, dice: Random, _watchdog: float) -> None:
    lane.tamper = lambda data: spoil_bytes(dice, data) if dice.random() < 0.4 else data


def _cut(lane: Lane, dice: Random, _watchdog: float) -> None:
    def last_gasp(data: bytes) -> bytes:
        lane.tamper = lambda _: b""
        return data[: dice.randrange(len(data))]

    lane.tamper = last_gasp


def _stick(lane: Lane, _dice: Random, _watchdog: float) -> None:
    lane.is_stuck = True


def _change_version(lane: Lane, _dice: Random, _watchdog: float) -> None:
    lane.tamper = each_frame(lambda frame: [b"\2" + frame[1:]])


@dataclass(frozen=True)
class Fault:
    """`spoil` befalls one direction or both; without it, the worker is killed and replaced."""

    name: str
    spoil: Callable[[Lane, Random, float], None] | None
    is_survivable: bool = False  # the robot may go on, so a guard is made to hold meanwhile
    befalls_tcp: bool = False

    @property
    def outcome(self) -> str:
        if self.is_survivable:
            return "no wrong or old command is written, and guards still stop it"
        return "safe, and still when the link is back"

    @property
    def how_soon(self) -> str:
        if self.is_survivable:
            return "twice `watchdog_ms`"
        return "`watchdog_ms`" if self.spoil else "as the new worker opens"


FAULTS = (
    Fault("lost frames", _lose, is_survivable=True),
    Fault("late frames", _delay, is_survivable=True, befalls_tcp=True),
    Fault("repeated frames", _repeat, is_survivable=True),
    Fault("reordered frames", _reorder, is_survivable=True),
    Fault("corrupt frames", _corrupt, is_survivable=True),
    Fault("a cut in mid-frame", _cut),
    Fault("a reader that stops reading", _stick, befalls_tcp=True),
    Fault("a peer of another version", _change_version),
    Fault("a worker that restarts", None, befalls_tcp=True),
)
CABLES: dict[str, type[Cable]] = {"serial": NullModem, "tcp": LoopbackCable}


def _ramp(view: Mapping[str, Any]) -> dict[str, float]:
    return {"speed": view["count"] * _STEP}


def _is_alarmed(view: Mapping[str, Any]) -> bool:
    return bool(view["alarm"] != 0)


def _drive() -> None:
    with contextlib.suppress(Escalation):
        run_controller(_ramp)


class _Bench:
    """A worker behind a cable."""

    def __init__(self, folder: Path, cable: Cable, watchdog_ms: float) -> None:
        self.cable, self.testimony, self.watchdog = cable, Testimony(folder), watchdog_ms / 1000
        device = Attachment("witness", DRIVER, {"folder": str(folder), "watchdog_ms": watchdog_ms})
        self._assignment = Assignment(device, listen=cable.device_address)
        self._worker = start_device_process(self._assignment)

    def close(self) -> None:
        self._worker.kill()
        self._worker.wait()

    def _set_moving(self) -> Entry | None:
        """The link may still be coming back from the last trial, which ends the first tries."""
        unit = spawn(_drive)
        wait_for(lambda: self.testimony.is_moving or unit.status != "running", "the drive did not begin")
        return unit if self.testimony.is_moving else None

    def attempt(self, fault: Fault, dice: Random) -> tuple[float, float, str]:
        """When the device had to stop, when it did, and what else was wrong."""
        testimony, lanes = self.testimony, [self.cable.to_device, self.cable.to_run]
        unit = wait_for(self._set_moving, "the device did not come back")
        first = len(testimony.entries) - 1
        time.sleep(dice.uniform(0, 0.03))
        if fault.spoil:
            for lane in dice.sample(lanes, dice.randint(1, 2)):
                fault.spoil(lane, dice, self.watchdog)
        else:
            self.close()
            self._worker = start_device_process(msgspec.structs.replace(self._assignment, is_replacement=True))
        due = time.monotonic()
        if fault.is_survivable:
            time.sleep(dice.uniform(0.02, 0.1))
            due = testimony.sound(Alarm.COMPILED)
        try:
            wait_for(lambda: not testimony.is_moving, "it did not stop")
            time.sleep(dice.uniform(0, self.watchdog))
            self.cable.mend()
            wait_for(lambda: unit.status != "running", "its execution did not end")
            wait_for(lambda: all(lane.is_empty for lane in lanes), "the cable did not empty")
        except StuckError as error:
            self.cable.mend()
            unit.cancel()
            return due, time.monotonic(), str(error)
        finally:
            testimony.sound(None)
        time.sleep(0.05)
        entries = testimony.entries[first:]
        due = max([due, *(entry.at for entry in entries if entry.is_opening)])
        writes = [entry for entry in entries if not entry.is_opening]
        moving = list(itertools.takewhile(lambda entry: entry.speed, writes))
        counts, after = [entry.speed / _STEP for entry in moving], writes[len(moving) :]
        if any(entry.speed for entry in after):
            return due, after[0].at, "it moved again"
        is_faithful = all(map(float.is_integer, counts)) and counts == sorted(set(counts))
        return due, after[0].at, "" if is_faithful else f"it was given {counts}"


def try_cable(kind: str, repeats: int, seed: int, watchdog_ms: float, is_timed: bool = True) -> Iterator[Finding]:
    """Each fault that can befall one kind of cable, so many times. Unless `is_timed`, a late stop is no failure."""
    dice = Random(f"{kind} {seed}")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        stalls = folder / "stalls"
        if is_timed:
            stack.enter_context(watching_for_stalls(stalls))
        cable = stack.enter_context(contextlib.closing(CABLES[kind]()))
        bench = stack.enter_context(contextlib.closing(_Bench(folder, cable, watchdog_ms)))
        wait_for(lambda: bench.testimony.entries, "the worker did not open")
        stack.enter_context(start(cable.run_address, quiet=True, trace=False))
        prepare(_ramp)
        prepare(_is_alarmed)
        set_reflex("alarm", _is_alarmed, "stop")
        for fault in (fault for fault in FAULTS if kind != "tcp" or fault.befalls_tcp):
            allowed = (1 + fault.is_survivable) * bench.watchdog + GRACE_SECONDS
            times, notes, unsafe = [], [], 0
            for number in range(repeats):
                due, stopped, wrong = bench.attempt(fault, dice)
                times.append(1000 * max(stopped - due, 0))
                if is_timed and not wrong and stopped - due > allowed:
                    stalled = stalled_seconds(stalls, due, stopped)
                    late = f"safe after {times[-1]:.0f} ms, of which the machine stalled for {1000 * stalled:.0f}"
                    if stopped - due - stalled > allowed:
                        wrong = late
                    else:
                        notes.append(f"trial {number}: {late}")
                if wrong:
                    unsafe += 1
                    notes.append(f"trial {number}, unsafe: {wrong}")
            finding = Finding.of(f"{kind}: {fault.name}", fault.outcome, repeats, unsafe, times, notes)
            yield replace(finding, how_soon=fault.how_soon)


def trials(count: int, seed: int) -> Iterator[Finding]:
    """Share about `count` trials among the faults, at the default watchdog time."""
    rows = len(FAULTS) + sum(fault.befalls_tcp for fault in FAULTS)
    for kind in CABLES:
        yield from try_cable(kind, max(1, round(count / rows)), seed, DEFAULT_WATCHDOG_MS)
