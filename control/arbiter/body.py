"""Who has the body, channel by channel. A body without channels is one channel."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from reflexarc.reflex_engine.tree import Node, Standing, plain_standing


@dataclass(eq=False)
class Holder:
    """A unit, as far as the body is concerned. Each of its masks has a bit for each channel."""

    id: int
    name: str
    priority: int = 0
    node: Node | None = None  # the node whose response it is
    is_model: bool = False
    is_protected: bool = False
    claims: int = 0
    kept: int = 0  # what it has driven stays out of reach of lower units until it ends
    blocks: list[int] = field(default_factory=list)  # the priorities of its `at_priority` blocks
    routine_priority: int | None = None
    has_held_back: bool = False  # in its present block
    is_yielding: bool = False  # to a node under its own
    has_commanded: bool = False
    uses: list["Use"] = field(default_factory=list)

    @property
    def own_standing(self) -> Standing:
        return self.node.standing if self.node else plain_standing(self.priority, self.is_protected)

    @property
    def standing(self) -> Standing:
        raised = [*self.blocks, *([] if self.routine_priority is None else [self.routine_priority])]
        return min(self.own_standing, plain_standing(max(raised), self.is_protected)) if raised else self.own_standing

    @property
    def is_raised(self) -> bool:
        return self.standing != self.own_standing

    @property
    def in_use(self) -> int:
        """What even its equals may not take."""
        channels = self.claims
        for use in self.uses:
            channels |= use.channels
        return channels

    @property
    def occupied(self) -> int:
        """What lower units may not take."""
        return 0 if self.is_yielding else self.kept | self.in_use


@dataclass(eq=False)
class Use:
    """An execution, as far as the body is concerned."""

    id: int
    holder: Holder
    wants: int
    is_hold: bool = False
    resumes: bool = False  # when the body is taken from it, it pauses and does not end
    channels: int = 0
    is_granted: bool = False
    is_paused: bool = False


class Verdict(Enum):
    GRANTED = auto()
    WAITING = auto()
    PAUSED = auto()
    PREEMPTED = auto()
    IN_CONFLICT = auto()


class Body:
    def __init__(self, all_channels: int, has_channels: bool) -> None:
        self.all_channels, self.has_channels = all_channels, has_channels
        self.holders: dict[int, Holder] = {}
        self.is_model_paused = False

    def contenders(self) -> list[Holder]:
        """The units that have or want any of the body, the highest first."""
        holders = [holder for holder in self.holders.values() if holder.uses or holder.claims or holder.kept]
        return sorted(holders, key=lambda holder: holder.standing)

    def owners(self) -> dict[int, dict[str, int | str]]:
        """Who has each channel that is in use, and how."""
        owners: dict[int, dict[str, int | str]] = {}
        for holder in reversed(self.contenders()):
            ways = [(holder.claims, "claimed")]
            ways += [(use.channels, "holding" if use.is_hold else "driving") for use in holder.uses]
            for (channels, how), bit in itertools.product(ways, range(self.all_channels.bit_length())):
                is_open_claim = holder.is_model and how == "claimed" and 1 << bit in owners
                if channels >> bit & 1 and not is_open_claim:
                    owners[1 << bit] = {"entry": holder.id, "how": how}
        return owners

    def claim_blockers(self, claimant: Holder, channels: int) -> list[Holder]:
        return [
            other
            for other in self.contenders()
            if (other.standing < claimant.standing and other.occupied & channels)
            or (other.standing == claimant.standing and _denied_by_equal(other, claimant) & channels)
        ]

    def share_out(self) -> Iterator[tuple[Verdict, Use, Holder | None]]:
        """Give each channel to the highest that wants it. Yields what has changed, and because of whom."""
        higher: list[Holder] = []
        for _, tier in itertools.groupby(self.contenders(), key=lambda holder: holder.standing):
            equals = list(tier)
            uses = [use for holder in equals for use in holder.uses]
            for use in sorted(uses, key=lambda use: (not use.channels, not use.is_paused, use.id)):
                yield from self._place(use, higher, equals)
            higher += equals

    def _place(
        self, use: Use, higher: list[Holder], equals: list[Holder]
    ) -> Iterator[tuple[Verdict, Use, Holder | None]]:
        holder = use.holder
        is_held_by_operator = self.is_model_paused and not (holder.node or holder.is_protected)
        blocker = next((other for other in higher if other.occupied & use.wants), None)
        if blocker or holder.is_yielding or is_held_by_operator:
            if use.is_granted:
                yield self._displace(use, must_pause=is_held_by_operator and not blocker), use, blocker
            return
        if use.is_granted and use.channels == use.wants:
            return
        rival = next((other for other in equals if _denied_by_equal(other, holder, use) & use.wants), None)
        if rival and self.has_channels and rival is not holder:
            holder.uses.remove(use)
            yield Verdict.IN_CONFLICT, use, rival
        elif not rival:
            use.channels, use.is_granted, use.is_paused = use.wants, True, False
            holder.kept |= use.wants
            yield Verdict.GRANTED, use, None

    @staticmethod
    def _displace(use: Use, must_pause: bool) -> Verdict:
        had_begun = use.channels != 0
        use.channels, use.is_granted = 0, False
        if not had_begun:
            return Verdict.WAITING
        if use.resumes or must_pause:
            use.is_paused = True
            return Verdict.PAUSED
        use.holder.uses.remove(use)
        return Verdict.PREEMPTED


def _denied_by_equal(other: Holder, holder: Holder, use: Use | None = None) -> int:
    """The channels that `other` keeps from an equal. The model's claims are open to its units."""
    channels = 0 if other is holder or other.is_model else other.claims
    for running in other.uses:
        shares = other is holder and (use is None or running is use or running.is_hold or use.is_hold)
        channels |= 0 if shares else running.channels
    return channels
