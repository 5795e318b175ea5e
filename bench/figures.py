"""A measured figure, beside its peer's and its target."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

Name = TypeVar("Name")
Samples = Sequence[float]


@dataclass(frozen=True)
class Figure:
    """With a `peer`, `target` is how many times better ours has to be; without one, it is a bound on ours.

    Where a figure is a median, its tail is the sample that only 1% are worse than.
    """

    name: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float = 0.0
    target: float | None = None
    better: Literal["lower", "higher"] = "lower"
    our_tail: float | None = None
    their_tail: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better ours is."""
        if not self.peer:
            return None
        return self.theirs / self.ours if self.better == "lower" else self.ours / self.theirs

    @property
    def is_met(self) -> bool | None:
        if self.target is None:
            return None
        if self.ratio is not None:
            return bool(self.ratio >= self.target)
        return bool(self.ours <= self.target if self.better == "lower" else self.ours >= self.target)


@dataclass(frozen=True)
class Skipped:
    """What could not be measured, and what to do about it."""

    name: str
    remedy: str


def compared(name: str, ours: Samples, peer: str, theirs: Samples, target: float | None = None) -> Figure:
    """The medians and tails of two sets of times in microseconds."""
    (our_median, our_tail), (median, tail) = (np.percentile(times, (50, 99)).tolist() for times in (ours, theirs))
    return Figure(name, our_median, "µs", peer, median, target, our_tail=our_tail, their_tail=tail)


def alone(
    name: str, samples: Samples, unit: str, target: float | None = None, better: Literal["lower", "higher"] = "lower"
) -> Figure:
    median, tail = np.percentile(samples, (50, 99 if better == "lower" else 1)).tolist()
    return Figure(name, median, unit, target=target, better=better, our_tail=tail)


def p99(samples: Samples) -> float:
    return float(np.percentile(samples, 99))


def microseconds(nanoseconds: Sequence[int]) -> list[float]:
    return [taken / 1000 for taken in nanoseconds]


def scaled(count: int, effort: float) -> int:
    return max(1, round(count * effort))


def amount(number: float, unit: str) -> str:
    digits = (
        f"{number:,.0f}"
        if abs(number) >= 999.5
        else f"{number:.4g}"
        if unit == "%" and number > 90
        else f"{number:.3g}"
    )
    return f"{digits}{unit}" if unit[:1] in "%x" else f"{digits} {unit}"


def pooled(contenders: Mapping[Name, Callable[[], Samples]], rounds: int) -> dict[Name, list[float]]:
    """All of each contender's samples, taking turns, so that all meet the same noise."""
    samples: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            samples[name] += measure()
    return samples


def interleaved(contenders: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, float]:
    """Each contender's median, taking turns, so that all meet the same noise."""
    results = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*results, strict=True)), strict=True))
