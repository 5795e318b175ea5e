"""Joins the tree's turns to the body's owners, and takes each event to those who may answer it."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from reflexarc.control.arbiter import effects
from reflexarc.control.arbiter.body import Body, Holder, Use, Verdict
from reflexarc.control.arbiter.effects import Effect, Event
from reflexarc.reflex_engine.tree import Does, Node, Reflex, Tree
from reflexarc.reflex_engine.turns import Ended, Turn, Turns

MAX_QUEUED_EVENTS = 100
_PREEMPTED = "PREEMPTED"


@dataclass
class _Offer:
    """An event on its way round the nodes that answer it."""

    event: Event
    answerers: deque[Node]
    ticket: int
    tells_model: bool


@dataclass
class _Response:
    """A node's unit, from its start until it is known whether it is done."""

    holder: Holder
    offer: _Offer | None = None
    is_outdated: bool = False  # the node has been replaced meanwhile
    report: dict[str, Any] = field(default_factory=dict)


class Arbiter:
    """Tell it what has happened, then call `settle` for what is to be done."""

    def __init__(self, channels: dict[str, int], all_channels: int) -> None:
        self.tree, self.turns = Tree(), Turns()
        self.body = Body(all_channels, has_channels=bool(channels))
        self.is_halted = False
        self.wake_at = math.inf  # when something is to start
        self.rearm_at = math.inf  # when a response may start by itself again: that is no reason to step time on
        self._channels = channels
        self._unit_ids = itertools.count(1)
        self._effects: list[Effect] = []
        self._responses: dict[Node, _Response] = {}
        self._offers: dict[Node, deque[_Offer]] = {}
        self._temporary: dict[Holder, list[Node]] = {}
        self._armed: dict[Node, tuple[int, int]] = {}
        self._ranked: list[Node] | None = None

    # The tree.

    def set_reflex(self, reflex: Reflex, by: Holder) -> Node:
        is_new = reflex.name not in self.tree.nodes
        node = self.tree.set(reflex)
        node.set_by = by.id
        self._retire(node)
        if reflex.answers:
            node.holds = False
        if is_new and by.node:
            self._temporary.setdefault(by, []).append(node)
        return node

    def drop_reflexes(self, names: list[str] | None, by: Holder) -> None:
        everything = [node for node in self.tree.nodes.values() if by.is_protected or not node.reflex.is_protected]
        nodes = everything if names is None else [self.tree.find(name) for name in names]
        for node in () if by.is_protected else nodes:
            self.tree.check_unprotected(node)
        for node in nodes:
            self._drop_branch(node)

    def fault(self, node: Node, event: Event) -> None:
        """A node's function has failed. It goes with those under it, except for stop nodes, which now hold."""
        assert node.parent
        above, branch = node.parent, node.branch()
        guards = [below for below in branch if below.reflex.does is Does.STOP and not below.reflex.answers]
        for guard in guards:
            self.tree.move(guard, above)
            guard.is_broken = True
            self._effects.append(effects.Moved(guard))
        for other in branch:
            if not other.is_broken:
                self._drop_branch(other)
        self.raise_event(event)

    def note_edge(self, node: Node, holds: bool) -> None:
        node.holds = holds
        if holds:
            self.turns.note_condition(node)
        else:
            self.note_judged(node)

    def note_judged(self, node: Node) -> None:
        node.is_judged = True
        self.turns.note_condition(node)

    def is_responding(self, node: Node) -> bool:
        return node in self._responses

    def _drop_branch(self, top: Node) -> None:
        for node in reversed(top.branch()) if top in self.tree else ():
            self.tree.remove(node)
            self._retire(node)
            self._effects.append(effects.Removed(node))

    def _retire(self, node: Node) -> None:
        """End what a node's old reflex had begun."""
        self.turns.forget(node)
        if self._armed.pop(node, None) or node.reflex.does is Does.CONTROLLER or node.children:
            self._ranked = None
        for offer in self._offers.pop(node, ()):
            self._pass_on(offer)
        if (response := self._responses.get(node)) and not response.is_outdated:
            response.is_outdated = True
            if not response.report:
                self._effects.append(effects.Cancel(response.holder))

    # Units and the body.

    def add_unit(self, name: str, **attributes: Any) -> Holder:
        holder = Holder(next(self._unit_ids), name, **attributes)
        self.body.holders[holder.id] = holder
        return holder

    def end_unit(self, holder: Holder, report: dict[str, Any]) -> None:
        """All that it held is free from now. A node's `report` gets its `done` once the node has been judged."""
        self.body.holders.pop(holder.id, None)
        for node in self._temporary.pop(holder, ()):
            if node.set_by == holder.id:
                self._drop_branch(node)
        if holder.node:
            self._responses[holder.node].report = report
            if holder.node.holds and holder.node in self.tree:
                holder.node.is_judged = False
                self.turns.note_condition(holder.node)
                self._effects.append(effects.Probe(holder.node))

    def begin(self, use: Use) -> None:
        use.holder.uses.append(use)

    def finish(self, use: Use) -> None:
        if use in use.holder.uses:
            use.holder.uses.remove(use)

    def claim(self, holder: Holder, channels: int) -> Event | None:
        """Take all of the channels, or say why none are taken."""
        if blockers := self.body.claim_blockers(holder, channels):
            return self._conflict(holder, channels, blockers[0])
        holder.claims |= channels
        return None

    def release(self, holder: Holder, channels: int) -> None:
        holder.claims &= ~channels
        holder.kept &= ~channels | (0 if self.body.has_channels or not holder.blocks else channels)

    def enter_block(self, holder: Holder, priority: int) -> None:
        holder.blocks.append(priority)
        if len(holder.blocks) == 1:
            holder.has_held_back = False
            holder.kept = holder.in_use | (holder.kept if holder.own_standing[1] else 0)
        holder.kept |= 0 if self.body.has_channels else self.body.all_channels

    def leave_block(self, holder: Holder) -> None:
        del holder.blocks[-1:]

    def cut_all(self, event: Event, channels: int = -1) -> None:
        for holder in self.body.holders.values():
            for use in [use for use in holder.uses if use.wants & channels or channels == -1]:
                holder.uses.remove(use)
                self._effects.append(effects.Cut(use, event))

    def _conflict(self, holder: Holder, channels: int, rival: Holder) -> Event:
        names = [name for name, bit in self._channels.items() if bit & channels & (rival.kept | rival.in_use)]
        reason = f"{holder.name} wants {', '.join(names)}, which {rival.name} has"
        return Event(
            "CHANNEL_CONFLICT", {"reason": reason, "by": rival.name, "channels": dict.fromkeys(names, rival.id)}
        )

    # Events.

    def raise_event(
        self, event: Event, origin: Holder | None = None, ticket: int = 0, tells_model: bool = True
    ) -> None:
        """Offer an event to the nodes that answer it, the `origin` unit's own first."""
        answerers = [node for node in self.tree.answerers.get(event.name, ()) if not origin or node is not origin.node]
        answerers.sort(
            key=lambda node: (not node.reflex.is_protected, not origin or node.set_by != origin.id, node.standing)
        )
        self._pass_on(_Offer(event, deque(answerers), ticket, tells_model))

    def _pass_on(self, offer: _Offer) -> None:
        while offer.answerers:
            node = offer.answerers.popleft()
            assert node.parent
            if node in self.tree and node.parent.holds and node.reflex.answers == offer.event.name:
                if node.reflex.does is not Does.PROGRAM:
                    return self._answer_at_once(node, offer)
                if len(queue := self._offers.setdefault(node, deque())) < MAX_QUEUED_EVENTS and not self.is_halted:
                    return queue.append(offer)
        if offer.tells_model:
            self._effects.append(effects.Tell(offer.event))
        return self._close(offer, is_answered=False)

    def _answer_at_once(self, node: Node, offer: _Offer) -> None:
        node.starts += 1
        if node.reflex.does is Does.STOP:
            stopped = Event("STOPPED", {"reason": f"{node.name!r} answered {offer.event.name}", "by": node.name})
            self.cut_all(stopped, node.reflex.stops)
        elif node.reflex.does is Does.TELL:
            self._effects.append(effects.Tell(Event(node.reflex.tells, {"reflex": node.name, **offer.event.detail})))
        self._close(offer, is_answered=True)

    def _close(self, offer: _Offer, is_answered: bool) -> None:
        if offer.ticket:
            self._effects.append(effects.Settled(offer.ticket, is_answered))

    # What follows from it all.

    def settle(self, now: float) -> list[Effect]:
        for node, response in list(self._responses.items()):
            if response.report and (node.is_judged or not node.holds or response.is_outdated):
                self._conclude(node, response, now)
        self._take_turns(now)
        self._answer_events(now)
        self._share_out_body()
        self._arm_responses(now)
        queued = {node for node, queue in self._offers.items() if queue}
        self.wake_at = self.turns.next_ready(now, queued)
        self.rearm_at = self.turns.next_ready(now, self.tree.responses)
        settled, self._effects = self._effects, []
        return settled

    def _conclude(self, node: Node, response: _Response, now: float) -> None:
        del self._responses[node]
        node.last = report = response.report
        if response.offer:
            is_answered = report["ended"] == "returned" and report["returned"] is not False
            self._close(response.offer, True) if is_answered else self._pass_on(response.offer)
        else:
            report["done"] = not node.holds
        if response.is_outdated:
            self.turns.responders.discard(node)
            return
        ended = {"returned": Ended.RETURNED, "cancelled": Ended.RETURNED, _PREEMPTED: Ended.DISPLACED}
        if response.offer:  # each event is a new situation, so only `again_seconds` holds the next one up
            self.turns.note_end(node, Ended.DISPLACED, True, True, now)
        else:
            self.turns.note_end(
                node, ended.get(report["ended"], Ended.FAILED), not node.holds, response.holder.has_commanded, now
            )

    def _take_turns(self, now: float) -> None:
        for turn, node in self.turns.take(now, lambda node: not self._is_held_back(node, tell=True)):
            if turn is Turn.RESPOND:
                self._start(node, None)
            elif turn is Turn.TELL:
                node.starts += 1
                self.raise_event(Event(node.reflex.tells, {"reflex": node.name}))
            else:
                self.raise_event(Event("REFLEX_FAILED", {"reflex": node.name, "report": node.last}))

    def _answer_events(self, now: float) -> None:
        for node, queue in list(self._offers.items()):
            if not queue:
                del self._offers[node]
            elif (
                node not in self._responses
                and self.turns.is_ready(node, now)
                and not self._is_held_back(node, tell=True)
            ):
                self.turns.begin_responding(node)
                self._start(node, queue.popleft())

    def _start(self, node: Node, offer: _Offer | None) -> None:
        reflex = node.reflex
        holder = self.add_unit(reflex.name, priority=reflex.priority, node=node, is_protected=reflex.is_protected)
        node.starts += 1
        self._responses[node] = _Response(holder, offer)
        self._armed.pop(node, None)
        self._effects.append(effects.Start(node, holder, offer.event if offer else None))

    def _is_held_back(self, node: Node, tell: bool) -> bool:
        """On a body with channels it starts, and is held back only if it wants a channel that a block holds."""
        if self.is_halted or self.body.has_channels:
            return self.is_halted
        for holder in self.body.contenders():
            if (
                holder.occupied
                and holder.standing < node.standing
                and (holder.is_raised and not holder.own_standing < node.standing)
            ):
                if tell:
                    self._tell_held_back(node.name, holder)
                return True
        return False

    def _tell_held_back(self, name: str, holder: Holder) -> None:
        if not holder.has_held_back:
            holder.has_held_back = True
            self.raise_event(Event("HELD_BACK", {"reflex": name, "by": holder.name, "priority": -holder.standing[1]}))

    def _share_out_body(self) -> None:
        for node, response in self._responses.items():
            response.holder.is_yielding = bool(node.children) and self.turns.must_yield(node)
        for verdict, use, rival in self.body.share_out():
            by = rival.name if rival else self._reason_to_wait(use.holder)
            if verdict is Verdict.GRANTED:
                self._effects.append(effects.Grant(use))
            elif verdict is Verdict.PREEMPTED:
                self._effects.append(effects.Cut(use, Event(_PREEMPTED, {"reason": f"{by} took the body", "by": by})))
            elif rival and verdict is Verdict.IN_CONFLICT:
                self._effects.append(effects.Cut(use, self._conflict(use.holder, use.wants, rival)))
            else:
                self._effects.append(effects.Suspend(use, by))
        raised = [holder for holder in self.body.holders.values() if holder.blocks and not holder.has_held_back]
        for holder, (node, response) in itertools.product(raised, self._responses.items()):
            is_outranked = holder.standing < node.standing < holder.own_standing
            if is_outranked and any(use.wants & holder.occupied for use in response.holder.uses):
                self._tell_held_back(node.name, holder)

    def _reason_to_wait(self, holder: Holder) -> str:
        below = [node.name for node in self._responses if holder.node and node.is_under(holder.node)]
        return below[0] if below else "the operator"

    def _arm_responses(self, now: float) -> None:
        if self._ranked is None:
            self._ranked = sorted(self.tree.responses, key=lambda node: node.standing, reverse=True)
        contenders = self.body.contenders() if self._ranked else []
        for rank, node in enumerate(self._ranked):
            if node in self._responses or node not in self.tree.responses:
                continue
            may_take = self.body.all_channels if self.turns.has_turn(node, now) and not self.is_halted else 0
            for holder in contenders:
                if holder.standing < node.standing and not (
                    holder.node and node.is_under(holder.node) and not holder.is_raised
                ):
                    may_take &= ~holder.occupied
            if self._armed.get(node) != (may_take, rank):
                self._armed[node] = (may_take, rank)
                self._effects.append(effects.Arm(node, may_take, rank))
