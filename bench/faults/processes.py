"""Kills and freezes every process of a run, at seeded moments, in a few lanes side by side."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import msgspec

from reflexarc.bench.faults.cases import CASES, Case
from reflexarc.bench.faults.finding import Finding
from reflexarc.bench.faults.lane import Work
from reflexarc.bench.faults.scratch import scratch_folder
from reflexarc.bench.faults.stalls import watching_for_stalls
from reflexarc.bench.faults.trial import ACTIVITIES, Order, Outcome
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.kernel import describe_exit, start_module

WATCHDOG_MS = 50.0  # a device's default


def draw_orders(count: int, seed: int, cases: Sequence[Case] = CASES) -> list[Order]:
    """Every case in turn, each with every activity in turn. Those that cost a run sit out two laps in three."""
    chance, activities = random.Random(seed), list(ACTIVITIES)
    turns = (
        Order(CASES.index(case), activities[(seed + lap + place) % len(activities)], chance.getrandbits(32))
        for lap in itertools.count()
        for place, case in enumerate(cases)
        if not (lap % 3 and case.costs_a_run)
    )
    orders = list(itertools.islice(turns, count))
    chance.shuffle(orders)
    return orders


def carry_out(
    orders: list[Order], lanes: int = 1, watchdog_ms: float = WATCHDOG_MS, on_outcome: Callable[[Outcome], object] = id
) -> list[Outcome]:
    orders = sorted(orders, key=lambda order: CASES[order.case].is_remote)  # those need a run of another kind

    def listen(lane: Popen[bytes]) -> Iterator[Outcome]:
        for outcome in outcomes_from(lane):
            on_outcome(outcome)
            yield outcome

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        stack.enter_context(watching_for_stalls(folder / "stalls"))
        pool, started = stack.enter_context(ThreadPoolExecutor(lanes)), []
        for number in range(lanes):
            work = Work(orders[number::lanes], str(folder / str(number)), watchdog_ms, str(folder / "stalls"))
            started.append(stack.enter_context(start_lane(work)))
            stack.callback(started[-1].terminate)
        return [outcome for heard in pool.map(lambda lane: list(listen(lane)), started) for outcome in heard]


def outcomes_from(lane: Popen[bytes]) -> Iterator[Outcome]:
    for line in lane.stdout or ():
        yield msgspec.json.decode(line, type=Outcome)
    if lane.wait():
        raise DeviceError(f"the fault bench {describe_exit(lane.returncode)}")


def start_lane(work: Work, module: str = "lane") -> Popen[bytes]:
    Path(work.folder).mkdir()
    Path(work.folder, "work").write_bytes(msgspec.json.encode(work))
    return start_module(f"bench.faults.{module}", Path(work.folder, "work"), stdin=DEVNULL, stdout=PIPE)


def sum_up(outcomes: list[Outcome]) -> Iterator[Finding]:
    """Where the robot should stop by itself, the times are of that alone, and not of a guard that came first."""
    for number, case in enumerate(CASES):
        if own := [outcome for outcome in outcomes if outcome.order.case == number]:
            timed = [outcome for outcome in own if case.promise.needs_a_guard or not outcome.by_guard]
            times = [outcome.ms_to_safe for outcome in timed if outcome.ms_to_safe is not None]
            notes = [note_on(outcome) for outcome in own if outcome.trouble or outcome.ms_late]
            unsafe = sum(outcome.is_unsafe for outcome in own)
            finding = Finding.of(case.failure, case.outcome, len(own), unsafe, times, notes)
            yield replace(finding, how_soon=case.promise.value)


def note_on(outcome: Outcome) -> str:
    lateness = f"safe {outcome.ms_late:.1f} ms late, while the machine stalled for {outcome.ms_stalled:.1f} ms"
    blame = "UNSAFE" if outcome.is_unsafe else "the machine's doing"
    return f"{blame}, {outcome.order.activity}: {outcome.trouble or lateness}"
