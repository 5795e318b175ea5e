"""Judges a trial by the device's own log."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from reflexarc.bench.faults.cases import Promise
from reflexarc.bench.faults.witness import HZ, Entry

GRACE_SECONDS = 2 / HZ  # a condition waits for the next read, and a watchdog counts from the last command


class Verdict(NamedTuple):
    """`seconds` are from the last cause to the stop. `late` is the span that went past the promise, if one did."""

    trouble: str = ""
    seconds: float | None = None
    late: tuple[float, float, float] | None = None  # since, due, and when it was safe
    by_guard: bool = False


def judge(
    entries: Sequence[Entry], promise: Promise, watchdog: float, fault_at: float, alarm_at: float = math.inf
) -> Verdict:
    """`entries` begin while the device moves, and end before it is next told to."""
    writes = [entry for entry in entries if not entry.is_opening]
    safe_at = next((entry.at for entry in writes if not entry.speed), None)
    if safe_at is None:
        return Verdict("the device was never made safe")
    if again := next((entry for entry in writes if entry.speed and entry.at > safe_at), None):
        return Verdict(f"the device moved again, {(again.at - safe_at) * 1000:.0f} ms after it was safe")
    limits = [(fault_at, promise.seconds(watchdog)), (alarm_at, promise.guard_seconds(watchdog))]
    if promise is Promise.REPLACEMENT:
        limits = [(entry.at, watchdog) for entry in entries if entry.is_opening] or [(fault_at, math.inf)]
    since, seconds = min(limits, key=sum)
    due, by_guard = since + seconds + GRACE_SECONDS, alarm_at < safe_at
    late = (since, due, safe_at) if safe_at > due else None
    return Verdict("", max(0.0, safe_at - (alarm_at if by_guard else fault_at)), late, by_guard)


def judge_stillness(entries: Sequence[Entry]) -> Verdict:
    """For a device that was paused."""
    return Verdict("the device moved while it was paused" if any(entry.speed for entry in entries) else "")
