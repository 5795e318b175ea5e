"""A replacement worker's first read, which may hang as the last worker's did while the device is still moving."""

import contextlib
import signal
from collections.abc import Callable

from reflexarc.drivers.kernel import SignalTimer
from reflexarc.drivers.profile import Profile

_GIVING_UP_SECONDS = 10.0


class _Overdue(BaseException):
    """Not an `Exception`, which a driver's own retries would swallow."""


def read_first(profile: Profile, read: Callable[[], None], write_safe: Callable[[], None]) -> bool:
    """Read, but write the constant safe values without waiting long for it. Returns whether all inputs are safe."""
    constant = [entry.has_constant_safe for entry in profile.inputs.values()]
    hang_timer, is_safe = SignalTimer(signal.SIGKILL), False
    hang_timer.set(_GIVING_UP_SECONDS + 2 * profile.watchdog_seconds)
    try:
        # An input that holds a measured value has none yet, so its driver gets `None` only as a last resort.
        if any(constant) and not all(constant) and _ends_in_time(read, profile.watchdog_seconds):
            return False
        if any(constant):
            with contextlib.suppress(Exception):  # a driver may count on a read first
                write_safe()
                is_safe = all(constant)
        read()
        return is_safe
    finally:
        hang_timer.set(0)


def _ends_in_time(work: Callable[[], None], seconds: float) -> bool:
    def interrupt(*_: object) -> None:
        raise _Overdue

    timer = SignalTimer(signal.SIGRTMIN)
    signal.signal(signal.SIGRTMIN, interrupt)
    with contextlib.suppress(_Overdue):
        try:
            timer.set(seconds)
            work()
            return True
        finally:
            signal.signal(signal.SIGRTMIN, signal.SIG_IGN)
            timer.set(0)
    return False
