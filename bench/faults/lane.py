"""A process that carries out trials one after another, and uses each run for as long as it lives."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from reflexarc.bench.faults.bed import Bed, clear_away
from reflexarc.bench.faults.cases import CASES
from reflexarc.bench.faults.trial import Order, Outcome, Trial
from reflexarc.drivers.confinement import obstacles
from reflexarc.drivers.kernel import end_with_parent

_PR_SET_CHILD_SUBREAPER = 36


class Work(msgspec.Struct):
    orders: list[Order]
    folder: str
    watchdog_ms: float
    stall_log: str


def _end_run(bed: Bed, last: Outcome) -> None:
    bed.host.terminate()
    if left := bed.leftovers():
        last.trouble += f"the run later left behind: {', '.join(left)}"


def _carry_out(work: Work) -> Iterator[Outcome]:
    bed = None
    for order, following in zip(work.orders, [*work.orders[1:], None], strict=True):
        is_confined = order.seed % 2 == 1 and not obstacles()  # as a model's programs are, on processes of their own
        bed = bed or Bed(Path(work.folder), work.watchdog_ms, CASES[order.case].is_remote, is_confined)
        trial = Trial(order, bed, work.watchdog_ms / 1000, Path(work.stall_log))
        outcome = trial.carry_out()
        if trial.has_ended_run:
            bed = None
        elif not following or CASES[following.case].is_remote != bed.is_remote:
            _end_run(bed, outcome)
            bed = None
        yield outcome


def as_lane(carry_out: Callable[[Work], Iterator[Outcome]]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    end_with_parent(signal.SIGTERM)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that what outlives its run is still a descendant
    work = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Work)
    os.environ["REFLEXARC_RUNS"] = str(Path(work.folder, "runs"))
    try:
        for outcome in carry_out(work):
            print(msgspec.json.encode(outcome).decode(), flush=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        clear_away()


if __name__ == "__main__":
    as_lane(_carry_out)
