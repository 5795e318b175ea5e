"""The events that a model has yet to hear of. However many come, they take little room and wake it seldom."""

import threading
from dataclasses import dataclass

from reflexarc.units.outcomes import Event

MOST_LISTED = 12
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 60.0
_WAKES_IN_A_BURST, _SECONDS_PER_WAKE = 8, 10.0
_MOST_REMEMBERED = 1000
_ROUTINE = ("UNIT_ENDED", "skill_step")  # these make room for others

Source = tuple[str, str]


@dataclass
class Heard:
    """The latest of the events of one name from one source."""

    event: Event
    times: int = 1


class Inbox:
    """An event that keeps coming waits twice as long each time before it wakes the model. It is still told, with any
    other that does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard: dict[Source, Heard] = {}
        self._unlisted = 0
        self._has_woken = False
        self._pauses: dict[Source, tuple[float, float]] = {}  # until when, and how long it was
        self._rested_at = -float("inf")  # when a whole burst of wakes is allowed again

    def add(self, event: Event) -> None:
        detail = event.detail
        source = event.name, str(detail.get("reflex") or detail.get("entry") or detail.get("skill") or "")[:200]
        with self._lock:
            if heard := self._heard.get(source):
                heard.event, heard.times = event, heard.times + 1
                return
            self._heard[source] = Heard(event)
            if len(self._heard) > MOST_LISTED:
                least = max(reversed(self._heard), key=lambda known: (known[0] in _ROUTINE, known in self._pauses))
                self._unlisted += self._heard.pop(least).times

    def wakes(self, now: float) -> bool:
        with self._lock:
            is_rested = self._rested_at - now <= (_WAKES_IN_A_BURST - 1) * _SECONDS_PER_WAKE
            self._has_woken = is_rested and self._has_news(now)
            return self._has_woken

    def _has_news(self, now: float) -> bool:
        return any(s[0] != "skill_step" and now >= self._pauses.get(s, (now, 0))[0] for s in self._heard)

    def take(self, now: float) -> tuple[list[Heard], int]:
        """The events, and how many more there were."""
        with self._lock:
            if self._has_woken:
                self._has_woken, self._rested_at = False, max(self._rested_at, now) + _SECONDS_PER_WAKE
            for source in self._heard:
                until, pause = self._pauses.pop(source, (now, 0.0))
                is_chatter = pause and now < until + _LONGEST_PAUSE_SECONDS
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if is_chatter else _FIRST_PAUSE_SECONDS
                self._pauses[source] = now + pause, pause
            while len(self._pauses) > _MOST_REMEMBERED:
                del self._pauses[next(iter(self._pauses))]
            taken = list(self._heard.values()), self._unlisted
            self._heard, self._unlisted = {}, 0
            return taken
