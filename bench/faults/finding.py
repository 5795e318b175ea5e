"""One row of the fault bench."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Finding:
    """What came of the trials of one fault. The times are None where the robot had no need to stop."""

    failure: str
    outcome: str
    trials: int
    unsafe: int
    worst_ms: float | None = None
    median_ms: float | None = None
    notes: tuple[str, ...] = ()
    """Each unsafe trial, and each that a stall of the machine delayed, in a line."""
    how_soon: str = ""

    @classmethod
    def of(
        cls,
        failure: str,
        outcome: str,
        trials: int,
        unsafe: int,
        ms_to_safe: Sequence[float] = (),
        notes: Sequence[str] = (),
    ) -> Self:
        """Sum up trials, given how long each that stopped the robot took to do so."""
        median = statistics.median(ms_to_safe) if ms_to_safe else None
        return cls(failure, outcome, trials, unsafe, max(ms_to_safe, default=None), median, tuple(notes))
