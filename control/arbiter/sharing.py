"""Shares the body out: each channel goes to the highest unit that wants it."""

import itertools
from collections.abc import Iterator

from reflexarc.control.arbiter.body import EVERY_CHANNEL, Body, Holder, Use
from reflexarc.control.arbiter.effects import Cut, Effect, Event, Grant, Suspend
from reflexarc.reflex_engine.tree import Standing
from reflexarc.units.outcomes import CHANNEL_CONFLICT, PREEMPTED

_LOWEST = Standing()


def share_out(body: Body, contenders: list[Holder]) -> Iterator[Effect]:
    higher: list[Holder] = []
    for standing, tier in itertools.groupby(contenders, key=lambda holder: holder.standing):
        equals = list(tier)
        for use in sorted([use for holder in equals for use in holder.uses], key=_order_among_equals):
            if effect := _place(body, use, higher, equals):
                yield effect
        for holder in equals:
            # The lowest have taken nothing over, and what they once drove must not rise with their next block.
            holder.kept = holder.kept | holder.driven if standing > _LOWEST else 0
        higher += equals


def _order_among_equals(use: Use) -> tuple[bool, bool, int]:
    """Those that have the body, then those that had it, then the rest in order of arrival."""
    return not use.channels, not use.is_paused, use.id


def _place(body: Body, use: Use, higher: list[Holder], equals: list[Holder]) -> Effect | None:
    holder = use.holder
    if taker := holder.yields_to or next((other for other in higher if other.occupied & use.wants), None):
        return _displace(use, taker.name, use.resumes and not use.wants & use.unpausable)
    if body.is_model_paused and not (holder.node or holder.is_protected):
        return _displace(use, "the operator", resumes=True)
    if use.is_granted and use.channels == use.wants:
        return None
    rival = next((other for other in equals if _is_in_the_way(other, use)), None)
    if rival is None:
        use.channels, use.is_granted, use.is_paused = use.wants, True, False
        return Grant(use)
    if body.channels and rival is not holder:
        return cut(use, conflict(body, holder, use.wants, rival))
    return None  # it waits for its turn


def _is_in_the_way(equal: Holder, use: Use) -> bool:
    if equal is use.holder:  # its holds go along with its executions, but those of two threads take turns
        others = [other for other in equal.uses if other is not use and not other.is_hold]
        return not use.is_hold and any(other.channels & use.wants for other in others)
    is_awaited = not use.is_paused and any(other.is_paused and other.wants & use.wants for other in equal.uses)
    return is_awaited or bool(equal.denies(use.holder) & use.wants)


def _displace(use: Use, by: str, resumes: bool) -> Effect | None:
    if not use.is_granted:
        return None
    has_begun = use.channels != 0
    if has_begun and not resumes:
        return preempt(use, by)
    use.channels, use.is_granted, use.is_paused = 0, False, has_begun
    return Suspend(use, by)


def cut(use: Use, event: Event) -> Cut:
    use.end()
    return Cut(use, event)


def cut_all(body: Body, event: Event, channels: int = EVERY_CHANNEL) -> list[Cut]:
    """With every channel, this also takes the executions that have yet to show which they want."""
    is_whole_body = channels in (EVERY_CHANNEL, body.all_channels)
    uses = [use for holder in body.holders.values() for use in holder.uses if is_whole_body or use.wants & channels]
    return [cut(use, event) for use in uses]


def preempt(use: Use, by: str) -> Cut:
    return cut(use, Event(PREEMPTED, {"reason": f"{by} took the body", "by": by}))


def conflict(body: Body, holder: Holder, channels: int, rival: Holder) -> Event:
    theirs = rival.claims | rival.kept
    for use in rival.uses:
        theirs |= use.wants
    names = [name for name, bit in body.channels.items() if bit & channels & theirs]
    reason = f"{holder.name} wants {', '.join(names)}, which {rival.name} has"
    return Event(CHANNEL_CONFLICT, {"reason": reason, "by": rival.name, "channels": dict.fromkeys(names, rival.id)})
