"""A limit of rate, for what is slowed and not refused."""

import time


class Pace:
    """A second's worth may come at once."""

    def __init__(self, bytes_a_second: int) -> None:
        self._rate, self._paid_until = bytes_a_second, 0.0

    def take(self, size: int) -> float:
        """Returns how long its sender must now wait."""
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - 1) + size / self._rate
        return max(0.0, self._paid_until - now)
