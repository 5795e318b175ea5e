"""How much an episode may take, and how it ended."""

import threading
import time
from dataclasses import dataclass
from typing import Any, Literal

from reflexarc.drivers.errors import UsageError

Ending = Literal["finished", "episode_ended", "stopped", "limit", "stalled", "endpoint_failed", "cancelled"]


@dataclass(frozen=True)
class Outcome:
    """How an episode ended. It is true if the model called `finish`, or the device ended the episode.

    `result` is what `finish` was given, or the detail of the device's `EPISODE_ENDED`.
    """

    ended: Ending
    reason: str
    result: Any = None
    turns: int = 0
    tokens: int = 0
    seconds: float = 0.0

    def __bool__(self) -> bool:
        return self.ended in ("finished", "episode_ended")


@dataclass(frozen=True)
class Limits:
    turns: int = 100
    seconds: float = 3600.0
    tokens: int = 3_000_000

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not (isinstance(limit, int | float) and limit > 0):
                raise UsageError(f"the limit on {name} must be a number above 0, not {limit!r}")


class Allowance:
    """What an episode has used. A model and its sub-agents share one, and the operator's pauses are not counted."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.turns = self.tokens = 0
        self.seconds = 0.0
        self._lock = threading.Lock()
        self._counted_to = time.monotonic()

    def count_time(self, is_paused: bool) -> Outcome | None:
        """Returns the end, if the time is up."""
        with self._lock:
            before, self._counted_to = self._counted_to, time.monotonic()
            self.seconds += 0 if is_paused else self._counted_to - before
            return _reached(f"{self.limits.seconds:g} seconds") if self.seconds >= self.limits.seconds else None

    def take_turn(self) -> Outcome | None:
        """Returns the end, if there is none to take."""
        with self._lock:
            if self.turns >= self.limits.turns:
                return _reached(f"{self.limits.turns:,} turns")
            if self.tokens >= self.limits.tokens:
                return _reached(f"{self.limits.tokens:,} tokens")
            self.turns += 1
            return None

    def count_tokens(self, tokens: int) -> None:
        with self._lock:
            self.tokens += tokens


def _reached(limit: str) -> Outcome:
    return Outcome("limit", f"the task was not finished within the limit of {limit}")
