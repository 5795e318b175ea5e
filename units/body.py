"""The calls with which a unit asks for channels and priority."""

import contextlib
from collections.abc import Iterable

from reflexarc.drivers.stop_line import press_all
from reflexarc.units import arguments, messages
from reflexarc.units.connection import Connection, RunEndedError, current
from reflexarc.units.replies import ChannelOwner


def claim(names: str | Iterable[str]) -> bool:
    """Take all of these channels or none, until `release` or the unit's end.

    If another unit has one, the result is `False` when a node answers `CHANNEL_CONFLICT`, and that is raised otherwise.
    """
    run = current()
    return bool(run.request(messages.Claim(arguments.channel_mask(run.layout, names))))


def release(names: str | Iterable[str] | None = None) -> None:
    """Give up the claims and the held inputs on these channels, or on all."""
    run = current()
    layout = run.layout
    run.request(messages.Release(layout.all_channels if names is None else arguments.channel_mask(layout, names)))


def channels() -> dict[str, ChannelOwner | None]:
    """For each channel, the id of the unit that has it (`entry`) and `how`: claimed, driving or holding."""
    owners: dict[str, ChannelOwner | None] = current().request(messages.GetChannels())
    return owners


def emergency_stop() -> None:
    """Make every device safe, end every execution, and refuse new ones until an operator resets it."""
    press_emergency_stop(current())


def press_emergency_stop(run: Connection) -> None:
    if not run.is_confined:  # confined code may write to no pipe of the run's
        press_all(run.folder, run.unit)
    run.request(messages.EmergencyStop())


class at_priority:
    """`with at_priority(n):` holds the body at priority `n` for the block. Wrap one action in it, not a program."""

    def __init__(self, priority: int) -> None:
        self._was_entered = True  # an argument that is refused is complaint enough
        self._priority = arguments.priority(priority)
        self._was_entered = False

    def __enter__(self) -> None:
        self._was_entered = True
        current().request(messages.AtPriority(self._priority))

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(RunEndedError):
            current().request(messages.AtPriority(None))

    def __del__(self) -> None:
        if not self._was_entered:
            print(f"at_priority({self._priority}) holds nothing outside a `with` statement")
