"""The body, the units that hold it, and their executions. A body without channels is one channel.

A set of channels is a mask, with a bit for each.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

from reflexarc.reflex_engine.tree import Node, Place, Standing

EVERY_CHANNEL = -1


@dataclass(eq=False)
class Holder:
    """A unit, as far as the body is concerned."""

    id: int
    name: str
    priority: int = 0
    node: Node | None = None  # the node whose response it is
    place: Place = ()  # that of the node whose program spawned it, so that the two are equals
    is_model: bool = False
    is_protected: bool = False
    uses: list["Use"] = field(default_factory=list)
    claims: int = 0
    kept: int = 0  # what it has taken stays out of reach of lower units until it ends
    blocks: list[int] = field(default_factory=list)  # the priorities of its `at_priority` blocks
    routine_priority: int = 0
    yields_to: Node | None = None  # a node under its own that is responding
    has_commanded: bool = False

    @property
    def own_standing(self) -> Standing:
        return Standing(self.is_protected, self.priority, self.node.place if self.node else self.place)

    @property
    def is_raised(self) -> bool:
        """Whether a block or a routine has it stand higher than it does by itself."""
        return self.routine_priority > self.priority or (bool(self.blocks) and max(self.blocks) > self.priority)

    @property
    def standing(self) -> Standing:
        if self.is_raised:
            return Standing(self.is_protected, max([self.routine_priority, *self.blocks]))
        return self.own_standing

    @property
    def driven(self) -> int:
        channels = 0
        for use in self.uses:
            channels |= use.channels
        return channels

    @property
    def occupied(self) -> int:
        """What lower units may not take."""
        return 0 if self.yields_to else self.claims | self.kept | self.driven

    def denies(self, equal: "Holder") -> int:
        """What an equal may not take. The model's claims are open to its units."""
        return 0 if equal is self else self.driven | (0 if self.is_model else self.claims)


@dataclass(eq=False)
class Use:
    """An execution, as far as the body is concerned."""

    id: int
    holder: Holder
    wants: int
    is_hold: bool = False
    resumes: bool = False  # when the body is taken from it, it pauses and does not end...
    unpausable: int = 0  # ...unless it wants one of these channels
    channels: int = 0
    is_granted: bool = False
    is_paused: bool = False

    def begin(self) -> None:
        self.holder.uses.append(self)

    def end(self) -> None:
        if self in self.holder.uses:
            self.holder.uses.remove(self)


class Body:
    def __init__(self, channels: dict[str, int], all_channels: int) -> None:
        self.channels, self.all_channels = channels, all_channels
        self.holders: dict[int, Holder] = {}
        self.is_halted = False
        self.is_model_paused = False
        self._ids = itertools.count(1)

    def add(self, name: str, **attributes: Any) -> Holder:
        holder = Holder(next(self._ids), name, **attributes)
        self.holders[holder.id] = holder
        return holder

    def contenders(self) -> list[Holder]:
        """The units that have or want any of the body, the highest first."""
        found = [holder for holder in self.holders.values() if holder.uses or holder.claims or holder.kept]
        return sorted(found, key=lambda holder: holder.standing, reverse=True) if len(found) > 1 else found

    def claim(self, claimant: Holder, channels: int) -> Holder | None:
        """Take all of the channels, or none, and then return who is in the way."""
        for other in self.contenders():
            if other.standing > claimant.standing and other.occupied & channels:
                return other
            if other.standing == claimant.standing and other.denies(claimant) & channels:
                return other
        claimant.claims |= channels
        return None

    def release(self, holder: Holder, channels: int) -> None:
        """A channel can be given back. A body without channels stays with the unit that took it over."""
        if self.channels:
            holder.claims &= ~channels
            holder.kept &= ~channels

    def enter_block(self, holder: Holder, priority: int) -> None:
        """A block holds the channels that it comes to use, and a body without channels from its first line."""
        holder.blocks.append(priority)
        if not self.channels:
            holder.kept = self.all_channels

    @staticmethod
    def leave_block(holder: Holder) -> None:
        del holder.blocks[-1:]

    def owners(self) -> dict[str, dict[str, object] | None]:
        """Who has each channel, and how."""
        units = sorted(self.contenders(), key=lambda holder: (holder.standing, not holder.is_model), reverse=True)
        ways = [(use.channels, holder, "driving") for holder in units for use in holder.uses if not use.is_hold]
        ways += [(use.channels, holder, "holding") for holder in units for use in holder.uses if use.is_hold]
        ways += [(holder.claims, holder, "claimed") for holder in units]
        return {
            name: next(({"entry": holder.id, "how": how} for channels, holder, how in ways if channels & bit), None)
            for name, bit in self.channels.items()
        }
