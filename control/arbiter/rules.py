"""The arbiter's rules as a whole. They have no I/O and no clock: what has happened goes in, and effects come out."""

import math
from typing import Any

from reflexarc.control.arbiter import sharing
from reflexarc.control.arbiter.arming import Arming
from reflexarc.control.arbiter.blocks import Blocks
from reflexarc.control.arbiter.body import Body, Holder
from reflexarc.control.arbiter.effects import Effect, Event, Moved, Probe, Removed
from reflexarc.control.arbiter.events import Events, Offer
from reflexarc.control.arbiter.responses import Responses
from reflexarc.reflex_engine.tree import Node, Reflex, Tree, check_unprotected, operators_guard_over
from reflexarc.reflex_engine.turns import Turn, Turns

REFLEX_FAILED = "REFLEX_FAILED"


class Arbiter:
    """Tell it what has happened, then call `settle` for what is to be done, until there is no more."""

    def __init__(self, channels: dict[str, int], all_channels: int) -> None:
        self._effects: list[Effect] = []
        self.tree, self.turns, self.body = Tree(), Turns(), Body(channels, all_channels)
        self._events = Events(self.tree, self.body, self._effects)
        self._responses = Responses(self.body, self.turns, self._events, self._effects)
        self._blocks = Blocks(self.body, self._events, self._effects)
        self._arming = Arming(self.tree, self.turns, self.body, self._blocks, self._effects)
        self.wake_at = math.inf  # when something is to start

    @property
    def rearm_at(self) -> float:
        """When a response may start by itself again. Unlike `wake_at`, that is no reason to step time on."""
        return self._arming.due_at

    @property
    def is_halted(self) -> bool:
        return self.body.is_halted

    @is_halted.setter
    def is_halted(self, is_halted: bool) -> None:
        self.body.is_halted = is_halted

    # The tree changes.

    def set_reflex(self, reflex: Reflex, by: Holder) -> Node:
        is_new = reflex.name not in self.tree.nodes
        node = self.tree.set(reflex)
        node.set_by = by.id
        self._retire(node)
        if node.children and operators_guard_over(node):  # which would spare the programs of the nodes that it keeps
            for other in node.branch():
                if not other.reflex.is_protected:
                    self._drop_branch(other)
        if is_new and by.node:
            self._responses.by_node[by.node].added[node.name] = node
        if reflex.answers:
            self.note_edge(node, holds=False)
        else:
            self.judge_again(node)
        return node

    def drop_reflexes(self, names: list[str] | None, by: Holder) -> None:
        """With no names, all that `by` may drop."""
        if names is None:
            nodes = [node for node in self.tree.nodes.values() if by.is_protected or not node.reflex.is_protected]
        else:
            nodes = [self.tree.find(name) for name in names]
        if not by.is_protected:
            for node in nodes:
                check_unprotected(node)
        for node in nodes:
            self._drop_branch(node)

    def fault(self, node: Node, event: Event) -> None:
        """A node's condition has failed. It goes with those under it, except for stop nodes, which now hold."""
        above, branch = node.parent, node.branch()
        for guard in [other for other in branch if other.reflex.is_guard]:
            self.tree.move(guard, above)
            guard.is_broken = True
            self.turns.note_condition(guard)
            self._effects.append(Moved(guard))
        for other in branch:
            if not other.is_broken:
                self._drop_branch(other)
        self.raise_event(event)

    def _drop_branch(self, top: Node) -> None:
        if top in self.tree:
            for node in reversed(top.branch()):
                self.tree.remove(node)
                self._retire(node)
                self._effects.append(Removed(node))

    def _retire(self, node: Node) -> None:
        """End what a node's old reflex had begun."""
        self.turns.forget(node)
        self._arming.forget(node)
        self._events.withdraw_from(node)
        self._responses.cancel(node)

    # Conditions are judged.

    def judge_again(self, node: Node) -> None:
        """Until `note_judged`, neither it nor a node above it starts."""
        node.is_judged = False
        self.turns.note_condition(node)
        self._effects.append(Probe(node))

    def note_judged(self, node: Node) -> None:
        node.is_judged = True
        self.turns.note_condition(node)

    def note_edge(self, node: Node, holds: bool) -> None:
        node.holds = holds
        node.is_judged |= not holds  # a rise may be that of the condition that it has just replaced
        self.turns.note_condition(node)

    # Units and events.

    def end_unit(self, holder: Holder, report: dict[str, Any]) -> None:
        """All that it held is free from now. A node's `report` gets its `done` once the node has been judged."""
        del self.body.holders[holder.id]
        if node := holder.node:
            response = self._responses.by_node[node]
            response.report = report
            for added in response.added.values():
                if added.set_by == holder.id:
                    self._drop_branch(added)
            if node.holds and not response.is_outdated:
                self.judge_again(node)

    def claim(self, holder: Holder, channels: int) -> Event | None:
        """Take all of the channels, or say why none are taken."""
        rival = self.body.claim(holder, channels)
        return sharing.conflict(self.body, holder, channels, rival) if rival else None

    def cut_all(self, event: Event) -> None:
        self._effects += sharing.cut_all(self.body, event)

    def raise_event(
        self, event: Event, origin: Holder | None = None, ticket: int = 0, tells_model: bool = True
    ) -> None:
        """With a `ticket`, a `Settled` says in the end whether a node has answered it."""
        self._events.offer(event, origin, ticket, tells_model)

    # What follows from it all.

    def settle(self, now: float) -> list[Effect]:
        """Each phase rests on those before it: what has ended, what starts, who moves, and what may start next."""
        self._responses.conclude(now)
        self._blocks.find_raised()
        self._take_turns(now)
        if self._blocks.raised:
            self._blocks.put_off(self._responses.by_node.values())
        if self._events.queues:
            self._answer_events(now)
        self._responses.make_parents_yield()
        if contenders := self.body.contenders():
            self._effects += sharing.share_out(self.body, contenders)
        self._arming.update(contenders, now)
        self.wake_at = min(self.turns.next_turn(now), self.turns.next_ready(self._events.queues, now))
        effects = self._effects.copy()
        self._effects.clear()
        return effects

    def _take_turns(self, now: float) -> None:
        for turn, node in self.turns.take(now, self._may_respond):
            match turn:
                case Turn.RESPOND:
                    self._start(node)
                case Turn.TELL:
                    node.starts += 1
                    self.raise_event(Event(node.reflex.tells, {"reflex": node.name}))
                case Turn.ADMIT_FAILURE:
                    self.raise_event(Event(REFLEX_FAILED, {"reflex": node.name, "report": node.last}))

    def _answer_events(self, now: float) -> None:
        seen: set[Node] = set()
        # Holding one node back is an event itself, which another may answer.
        while node := next((node for node in self._events.queues if node not in seen), None):
            seen.add(node)
            if self.is_halted:
                self._events.withdraw_from(node)
            elif self.turns.is_ready(node, now) and self._may_respond(node):
                self._start(node, self._events.take(node))

    def _may_respond(self, node: Node) -> bool:
        return not (self.is_halted or self._blocks.holds_back(node))

    def _start(self, node: Node, offer: Offer | None = None) -> None:
        self._arming.disarm(node)
        self._responses.start(node, offer)
