"""A bound on the time for which a block of a program may move the robot and wait."""

import contextlib
import itertools

from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError, current
from reflexarc.units.outcomes import OutOfTime

_numbers = itertools.count(1)


class TimeLimit:
    """The seconds count down inside `with`. When they run out, the call under way ends and the block is left."""

    def __init__(self, seconds: float | None) -> None:
        self._left, self._number = seconds, next(_numbers)

    @property
    def has_run_out(self) -> bool:
        return self._left is not None and self._left <= 0

    def __enter__(self) -> None:
        if self._left is not None:
            current().request(messages.BeginLimit(self._number, self._left))

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if self._left is not None:
            with contextlib.suppress(RunEndedError):
                self._left = current().request(messages.EndLimit(self._number))
        return isinstance(error, OutOfTime) and error.limit == self._number
