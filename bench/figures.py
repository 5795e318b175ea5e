"""A measured figure, beside its peer's and its target."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

Name = TypeVar("Name")


@dataclass(frozen=True)
class Figure:
    """With a `peer`, `target` is how many times better ours has to be; without one, it is a bound on ours."""

    name: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float = 0.0
    target: float | None = None
    better: Literal["lower", "higher"] = "lower"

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
            return self.ratio >= self.target
        return self.ours <= self.target if self.better == "lower" else self.ours >= self.target


def interleaved(contenders: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, float]:
    """Each contender's median, taking turns, so that all meet the same noise."""
    results = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*results, strict=True)), strict=True))
