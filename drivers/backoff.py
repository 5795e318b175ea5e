"""How long to wait before a device's process is started again."""

import time

_STEADY_SECONDS = 5.0
_STEP_SECONDS, _LONGEST_SECONDS = 0.1, 2.0


class Backoff:
    """No wait after a first failure, since only the replacement can go safe. More while they keep failing."""

    def __init__(self) -> None:
        self._started_at = self._seconds = 0.0

    def note_start(self) -> None:
        self._started_at = time.monotonic()

    def next_wait(self) -> float:
        was_steady = time.monotonic() - self._started_at > _STEADY_SECONDS
        seconds = 0.0 if was_steady else self._seconds
        self._seconds = min(2 * seconds + _STEP_SECONDS, _LONGEST_SECONDS)
        return seconds
