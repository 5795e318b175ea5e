"""Makes a stepped run repeatable: its units take turns, and time moves only while all of them are waiting."""

import heapq
import itertools

from reflexarc.control.service.reactor import Callback, Timer, Timers

LONGEST_TURN_SECONDS = 2.0


class Turnstile:
    """It lets everything straight through until `is_locked` is set."""

    def __init__(self, wall: Timers) -> None:
        self.is_locked = False
        self._wall = wall
        self._busy: dict[int, Timer | None] = {}
        self._queue: list[tuple[int, int, Callback]] = []
        self._order = itertools.count()

    def admit(self, unit: int, wake: Callback) -> None:
        """Wake a unit when its turn comes."""
        if self.is_locked:
            heapq.heappush(self._queue, (-unit, next(self._order), wake))
        else:
            wake()

    def occupy(self, unit: int, is_capped: bool = True) -> None:
        """A unit is at work. One that takes too long, or waits for something else, is left behind."""
        if self.is_locked:
            self.rest(unit)
            self._busy[unit] = self._wall.after(LONGEST_TURN_SECONDS, lambda: self.rest(unit)) if is_capped else None

    def rest(self, unit: int) -> None:
        if timer := self._busy.pop(unit, None):
            timer.cancel()

    def leave(self, unit: int) -> None:
        self.rest(unit)
        self._queue = sorted(entry for entry in self._queue if entry[0] != -unit)

    def turn(self) -> None:
        """Wake the newest unit, so that the oldest, the model's, finds all else settled when it goes on."""
        if self._queue and not self._busy:
            negated_unit, _, wake = heapq.heappop(self._queue)
            self.occupy(-negated_unit)
            wake()

    def unlock(self) -> None:
        self.is_locked = False
        self._busy.clear()
        while self._queue:
            heapq.heappop(self._queue)[2]()

    @property
    def is_settled(self) -> bool:
        return not (self._busy or self._queue)
