"""Whether paired scores show a gain beyond chance: an exact one-sided sign test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

ALPHA = 0.05
FEWEST_PAIRS = 5  # with fewer, even winning them all could be chance
_TIE = 1e-9


@dataclass(frozen=True)
class Pair:
    """An episode that failed scores minus infinity."""

    with_it: float
    without_it: float
    was_used: bool

    @property
    def gain(self) -> float:
        """A gain that came without using the version is not the version's. A loss counts either way."""
        if math.isclose(self.with_it, self.without_it, rel_tol=_TIE):
            return 0.0
        gain = self.with_it - self.without_it
        return gain if self.was_used else min(gain, 0.0)


def p_value(wins: int, losses: int) -> float:
    """The chance of so many wins or more, if each pair that is not a tie were a coin's toss."""
    tosses = wins + losses
    return sum(math.comb(tosses, count) for count in range(wins, tosses + 1)) / (1 << tosses)


@dataclass(frozen=True)
class Verdict:
    pairs: Sequence[Pair]
    planned: int

    @property
    def wins(self) -> int:
        return sum(pair.gain > 0 for pair in self.pairs)

    @property
    def losses(self) -> int:
        return sum(pair.gain < 0 for pair in self.pairs)

    @property
    def mean_gain(self) -> float:
        """Of the pairs in which both episodes have a score."""
        gains = [pair.gain for pair in self.pairs if math.isfinite(pair.gain)]
        return sum(gains) / len(gains) if gains else 0.0

    @property
    def is_hopeless(self) -> bool:
        """Stopping for this reason can only withhold a validation, so it leaves the test's level as it is."""
        return p_value(self.wins + self.planned - len(self.pairs), self.losses) > ALPHA

    @property
    def is_better(self) -> bool:
        """Many small wins do not make up for a few large losses."""
        return len(self.pairs) == self.planned and not self.is_hopeless and self.mean_gain >= 0

    def __str__(self) -> str:
        done, used = len(self.pairs), sum(pair.was_used for pair in self.pairs)
        said = f"used in {used} of {done} pairs, better in {self.wins}, worse in {self.losses}"
        if done < self.planned:
            return f"{said}; the other {self.planned - done} could not have made that significant"
        return f"{said}; mean gain {self.mean_gain:.3g}, p = {p_value(self.wins, self.losses):.2g}"
