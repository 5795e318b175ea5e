"""How the cycle has been doing, from its own counts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reflexarc.reflex_engine import reports

_HISTOGRAMS = ("deciding", "judging", "jitter")
_COUNTS = ("cycles", "missed", "commands", "withheld", "unrecorded")


@dataclass(frozen=True)
class Durations:
    """A histogram of durations, good to about 2%."""

    counts: NDArray[np.int64]

    def percentile(self, percent: float) -> float:
        """In seconds, or 0 if nothing has been counted."""
        if not self.counts.any():
            return 0.0
        bucket = np.searchsorted(self.counts.cumsum(), max(1.0, self.counts.sum() * percent / 100))
        return float(2 ** (bucket / reports.BUCKETS_PER_DOUBLING) / 1e9)


@dataclass(frozen=True)
class Timing:
    """Subtract an earlier one to get the counts for the time between."""

    cycles: int
    missed: int  # periods in which no cycle ran though one was due
    commands: int
    withheld: int  # cycles that sent nothing, because a stop node had not answered
    unrecorded: int  # records that the trace lacks, because its recorder was behind
    deciding: Durations  # from a state's arrival in the cycle to the command's departure
    judging: Durations  # spent on conditions in each cycle
    jitter: Durations  # how far each state came from one period after the last
    is_realtime: bool

    @classmethod
    def from_report(cls, payload: bytes, is_realtime: bool) -> Self:
        record = np.frombuffer(payload, reports.Timing.dtype)[0]
        cycles, missed, commands, withheld, unrecorded = (int(record[name]) for name in _COUNTS)
        deciding, judging, jitter = (Durations(record[name]) for name in _HISTOGRAMS)
        return cls(cycles, missed, commands, withheld, unrecorded, deciding, judging, jitter, is_realtime)

    def __sub__(self, earlier: Self) -> Self:
        counts: dict[str, Any] = {name: getattr(self, name) - getattr(earlier, name) for name in _COUNTS}
        histograms: dict[str, Any] = {
            name: Durations(getattr(self, name).counts - getattr(earlier, name).counts) for name in _HISTOGRAMS
        }
        return type(self)(**counts, **histograms, is_realtime=self.is_realtime)

    @property
    def made(self) -> float:
        """The part of the cycles that were due which ran."""
        return self.cycles / max(1, self.cycles + self.missed)

    def __str__(self) -> str:
        def spread(durations: Durations) -> str:
            return f"p50 {durations.percentile(50) * 1e6:.1f} µs, p99 {durations.percentile(99) * 1e6:.1f} µs"

        lines = [f"{self.cycles:,} cycles, {self.missed:,} missed ({self.made:.2%} made), {self.commands:,} commands"]
        lines.append(f"deciding a command: {spread(self.deciding)}")
        if self.jitter.counts.any():
            lines.append(
                f"jitter: {spread(self.jitter)}, {'with' if self.is_realtime else 'without'} real-time priority"
            )
        if self.unrecorded:
            lines.append(f"{self.unrecorded:,} records are missing from the trace")
        return "\n".join(lines)
