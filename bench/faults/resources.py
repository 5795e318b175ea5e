"""Runs short of each resource in turn, while a device moves, and sees whether a guard still stops it in time."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reflexarc.bench.faults import programs
from reflexarc.bench.faults.bed import Bed, StuckError, clear_away, descendants, wait_for
from reflexarc.bench.faults.cases import Promise
from reflexarc.bench.faults.finding import Finding
from reflexarc.bench.faults.hardships import HARDSHIPS, Hardship
from reflexarc.bench.faults.lane import Work, as_lane
from reflexarc.bench.faults.processes import WATCHDOG_MS, note_on, outcomes_from, start_lane
from reflexarc.bench.faults.scratch import scratch_folder
from reflexarc.bench.faults.stalls import watching_for_stalls
from reflexarc.bench.faults.trial import ACTIVITIES, PAUSED, Order, Outcome, outcome_of
from reflexarc.bench.faults.verdict import Verdict, judge
from reflexarc.bench.faults.witness import Alarm
from reflexarc.units.connection import RunEndedError

_LATEST_ALARM_SECONDS = 0.3
_WATCHING_SECONDS = 0.05
_MOST_ARBITER_BYTES = 1 << 30


def carry_out(
    rounds: int, seed: int, hardships: Sequence[Hardship] = HARDSHIPS, watchdog_ms: float = WATCHDOG_MS
) -> Iterator[Outcome]:
    chance, moving = random.Random(seed), [activity for activity in ACTIVITIES if activity != PAUSED]
    lanes = [[one for one in hardships if not one.setting], *([one] for one in hardships if one.setting)]
    with scratch_folder() as folder, watching_for_stalls(folder / "stalls"):
        for number, lane in enumerate(filter(None, lanes)):
            cases = [HARDSHIPS.index(hardship) for hardship in lane for _ in range(rounds)]
            orders = [Order(case, chance.choice(moving), chance.getrandbits(32)) for case in cases]
            work = Work(orders, str(folder / str(number)), watchdog_ms, str(folder / "stalls"))
            with start_lane(work, "resources") as process:
                try:
                    yield from outcomes_from(process)
                finally:
                    process.terminate()


def sum_up(outcomes: list[Outcome]) -> Iterator[Finding]:
    for number, hardship in enumerate(HARDSHIPS):
        if own := [outcome for outcome in outcomes if outcome.order.case == number]:
            times = [outcome.ms_to_safe for outcome in own if outcome.ms_to_safe is not None]
            notes = [note_on(outcome) for outcome in own if outcome.trouble or outcome.ms_late]
            if early := sum(not (outcome.by_guard or outcome.trouble) for outcome in own):
                notes.append(f"in {early} of the trials the device went safe before any guard held")
            unsafe = sum(outcome.is_unsafe for outcome in own)
            finding = Finding.of(hardship.failure, hardship.outcome, len(own), unsafe, times, notes)
            yield replace(finding, how_soon=Promise.GUARDS.value)


def _try(order: Order, bed: Bed, watchdog: float) -> Verdict:
    chance, device = random.Random(order.seed), bed.device
    wait_for(lambda: bed.is_online() and bed.complete(programs.set_guards, chance.random() < 0.5), "no guard was set")
    first = len(device.entries)
    unit = bed.start(ACTIVITIES[order.activity])
    wait_for(lambda: device.is_moving or bed.state_of(unit)["report"], "the robot did not move")
    time.sleep(chance.uniform(0, _LATEST_ALARM_SECONDS))
    alarm_at = device.sound(chance.choice(list(Alarm)))
    wait_for(lambda: not device.is_moving, "the device was not made safe")
    device.sound(None)
    time.sleep(_WATCHING_SECONDS)
    entries = list(itertools.dropwhile(lambda entry: not entry.speed, device.entries[first:]))
    bed.cancel(unit)
    verdict = judge(entries, Promise.GUARDS, watchdog, alarm_at, alarm_at) if entries else Verdict()
    return verdict if verdict.by_guard else Verdict(verdict.trouble)


def _endure(hardship: Hardship, orders: list[Order], bed: Bed, work: Work) -> Iterator[Outcome]:
    if hardship.befall:
        hardship.befall(bed)
    flood = bed.start(hardship.flood) if hardship.flood else None
    (arbiter,) = (process for process, role in descendants().items() if role == "arbiter")
    for order in orders:
        verdict = _try(order, bed, work.watchdog_ms / 1000)
        if (taken := arbiter.memory_info().rss) > _MOST_ARBITER_BYTES:
            raise StuckError(f"the arbiter has grown to {taken >> 20:,} MB")
        if flood and (report := bed.state_of(flood)["report"]):
            raise StuckError(f"the flood ended: {report['error']}")
        yield outcome_of(order, verdict, Path(work.stall_log))
    if flood:
        bed.cancel(flood)


def _carry_out(work: Work) -> Iterator[Outcome]:
    if setting := HARDSHIPS[work.orders[0].case].setting:
        setting(Path(work.folder))
    bed = None
    for case, group in itertools.groupby(work.orders, key=lambda order: order.case):
        orders = list(group)
        try:
            bed = bed or Bed(Path(work.folder), work.watchdog_ms, is_remote=False, is_confined=False)
            yield from _endure(HARDSHIPS[case], orders, bed, work)
        except (RunEndedError, StuckError) as error:
            yield Outcome(orders[0], str(error))
            bed = None
            clear_away()


if __name__ == "__main__":
    as_lane(_carry_out)
