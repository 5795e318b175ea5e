"""One trial: set the robot off, break a process at a random moment, and see what the device is told."""

import contextlib
import math
import random
import signal
import time
from pathlib import Path

import msgspec
import psutil

from reflexarc.bench.faults import programs
from reflexarc.bench.faults.bed import Bed, StuckError, descendants, wait_for
from reflexarc.bench.faults.cases import CASES, Promise
from reflexarc.bench.faults.stalls import stalled_seconds
from reflexarc.bench.faults.verdict import Verdict, judge, judge_stillness
from reflexarc.bench.faults.witness import Alarm
from reflexarc.units.connection import RunEndedError

PAUSED = "paused"
ACTIVITIES = {
    "driving": programs.drive,
    "holding": programs.keep_holding,
    "driving interpreted": programs.drive_interpreted,
    PAUSED: programs.drive,
    "in a routine": programs.cruise,
}
_LATEST_FAULT_SECONDS, _LATEST_ALARM_SECONDS = 0.06, 0.15
_WATCHING_SECONDS = 0.1  # for motion, once all is well again
_LEFT_FROZEN = 0.2  # the part of the freezes that the run has to get over by itself
_NEEDING_A_THAW = ("host", "arbiter", "unit")
_ROLES = {case.role for case in CASES}
_SPARES_AND_ONE = 3


class Order(msgspec.Struct):
    """Which trial: all else in it follows from the seed."""

    case: int
    activity: str
    seed: int


class Outcome(msgspec.Struct):
    order: Order
    trouble: str = ""  # what went wrong, however much time is allowed
    ms_to_safe: float | None = None
    by_guard: bool = False
    ms_late: float = 0.0
    ms_stalled: float = 0.0  # by the machine, on the way to being late

    @property
    def is_unsafe(self) -> bool:
        return bool(self.trouble) or self.ms_late > self.ms_stalled


class Trial:
    def __init__(self, order: Order, bed: Bed, watchdog: float, stall_log: Path) -> None:
        self._order, self._bed, self._watchdog, self._stall_log = order, bed, watchdog, stall_log
        self._case, self._random = CASES[order.case], random.Random(order.seed)
        self._frozen: list[psutil.Process] = []
        self._unit = self._first_entry = 0
        self.has_ended_run = self._case.ends_run

    def carry_out(self) -> Outcome:
        try:
            return outcome_of(self._order, self._try(), self._stall_log)
        except (RunEndedError, StuckError) as error:
            self.has_ended_run = True
            self._thaw()
            self._bed.host.terminate()
            return Outcome(self._order, "; ".join([str(error), *self._bed.leftovers()]))

    def _try(self) -> Verdict:
        case, bed = self._case, self._bed
        victim = wait_for(self._set_off, "the robot could not be set off", 60)
        fault_at = self._break(victim)
        alarm_at = math.inf if self._order.activity == PAUSED else self._await_safety()
        left = bed.leftovers() if case.ends_run else self._recover()
        entries = bed.device.entries[self._first_entry :]
        if left:
            return Verdict(f"the run left behind: {', '.join(left)}")
        if self._order.activity == PAUSED:
            return judge_stillness(entries)
        return judge(entries, case.promise, self._watchdog, fault_at, alarm_at)

    def _set_off(self) -> psutil.Process | None:
        """Returns the victim, unless the robot has stopped already, as a stall of the machine can make it."""
        bed, activity = self._bed, self._order.activity
        wait_for(bed.is_online, "the device did not come back")
        if not bed.complete(programs.set_guards, self._random.random() < 0.5):
            return None
        if self._case.role == "compiler":
            # A shape that any lane has had before is in the cache, and would start no compiler.
            bed.complete(programs.set_new_shape, 1 << 32 | self._random.getrandbits(32))
        self._unit = unit = bed.start(ACTIVITIES[activity])
        wait_for(lambda: bed.device.is_moving or bed.state_of(unit)["report"], "the robot did not move")
        victim = wait_for(self._victim, f"there was no {self._case.role}") if bed.device.is_moving else None
        if activity == PAUSED:
            bed.run.pause()
            wait_for(lambda: not bed.device.is_moving, "the robot did not pause")
        time.sleep(self._random.uniform(0, _LATEST_FAULT_SECONDS))
        self._first_entry = len(bed.device.entries)
        if victim and victim.is_running() and bed.device.is_moving != (activity == PAUSED):
            return victim
        self._clear_up()
        return None

    def _victim(self) -> psutil.Process | None:
        role, roles = self._case.role, descendants()
        known = {"host": self._bed.host.pid, "unit": self._bed.state_of(self._unit)["pid"]}
        if role in known:
            return next((process for process in roles if process.pid == known[role]), None)
        found = [p for p, its in roles.items() if its == role.removeprefix("idle ") and p.pid != known["unit"]]
        if role == "recorder" and not found:
            raise StuckError("the run has no recorder")
        return self._random.choice(sorted(found, key=lambda process: process.pid)) if found else None

    def _break(self, victim: psutil.Process) -> float:
        case = self._case
        if case.also_freezes:
            others = [process for process, role in descendants().items() if role in _ROLES and process != victim]
            self._signal(self._random.choice(sorted(others, key=lambda process: process.pid)), signal.SIGSTOP)
        fault_at = time.monotonic()
        if case.also_kills:
            self._bed.host.send_signal(signal.SIGSTOP)  # or it might clear up in the moment between
        self._signal(victim, signal.SIGSTOP if case.freezes else signal.SIGKILL)
        if case.also_kills:
            self._bed.host.kill()
        if case.is_interrupted:
            time.sleep(self._random.uniform(0, _LATEST_FAULT_SECONDS))
            self._bed.host.terminate()
        return fault_at

    def _signal(self, process: psutil.Process, number: signal.Signals) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
        if number == signal.SIGSTOP:
            self._frozen.append(process)

    def _await_safety(self) -> float:
        """Returns when a guard's condition was made to hold, if one was."""
        case, device, alarm_at = self._case, self._bed.device, math.inf
        is_guarded_meanwhile = case.promise in (Promise.LEASE, Promise.PROMPTLY) and not case.also_freezes
        if case.promise.needs_a_guard or (is_guarded_meanwhile and self._random.random() < 1 / 3):
            time.sleep(self._random.uniform(0, _LATEST_ALARM_SECONDS) * self._random.choice((0, 1, 1)))
            if device.is_moving:  # if not, an alarm would hide a start that nobody asked for
                alarm_at = device.sound(case.alarm or self._random.choice(list(Alarm)))
        wait_for(lambda: not device.is_moving, "the device was not made safe")
        return alarm_at

    def _recover(self) -> list[str]:
        """Take the cause away, and give the robot every chance to start again by itself."""
        bed = self._bed
        time.sleep(self._random.uniform(0, _LATEST_ALARM_SECONDS))
        bed.device.sound(None)
        if self._random.random() >= _LEFT_FROZEN or self._case.role in _NEEDING_A_THAW:
            self._thaw()
        if self._order.activity != PAUSED:  # new programs would be paused too
            wait_for(lambda: bed.is_online() and bed.complete(programs.use_every_part), "the run did not recover")
            for _ in range(_SPARES_AND_ONE if self._frozen else 0):
                bed.complete(programs.use_every_part)
        self._thaw()
        wait_for(bed.is_online, "the device did not come back")
        time.sleep(_WATCHING_SECONDS)
        self._clear_up()
        if not self._case.costs_a_run:
            return []
        self.has_ended_run = True
        bed.host.terminate()
        return bed.leftovers()

    def _thaw(self) -> None:
        while self._frozen:
            self._signal(self._frozen.pop(), signal.SIGCONT)

    def _clear_up(self) -> None:
        self._bed.cancel(self._unit)
        self._bed.run.resume()
        wait_for(lambda: not self._bed.device.is_moving, "a cancelled unit did not stop")


def outcome_of(order: Order, verdict: Verdict, stall_log: Path) -> Outcome:
    ms = None if verdict.seconds is None else verdict.seconds * 1000
    outcome = Outcome(order, verdict.trouble, ms, verdict.by_guard)
    if verdict.late:
        since, due, safe_at = verdict.late
        outcome.ms_late = (safe_at - due) * 1000
        outcome.ms_stalled = stalled_seconds(stall_log, since, safe_at) * 1000
    return outcome
