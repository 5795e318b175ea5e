"""Says ahead of time what each controller(...) response may take, so that the cycle can start it unasked."""

import math

from reflexarc.control.arbiter.blocks import Blocks
from reflexarc.control.arbiter.body import Body, Holder
from reflexarc.control.arbiter.effects import Arm, Effect
from reflexarc.reflex_engine.plan import MAX_RESPONSES
from reflexarc.reflex_engine.tree import Node, Tree
from reflexarc.reflex_engine.turns import Turns, has_come, yields_to


class Arming:
    def __init__(self, tree: Tree, turns: Turns, body: Body, blocks: Blocks, effects: list[Effect]) -> None:
        self._tree, self._turns, self._body, self._blocks, self._effects = tree, turns, body, blocks, effects
        self.due_at = math.inf  # when one of them ends its rest
        self._ranked: list[Node] = []  # the highest first
        self._armed: dict[Node, Arm] = {}
        self._grounds: object = None  # all that the present arming rests on, apart from the time
        self._is_tree_changed = False

    def disarm(self, node: Node) -> None:
        """Its response has started, so the next has to be armed anew."""
        self._armed.pop(node, None)

    def forget(self, node: Node) -> None:
        """It has been set, replaced or dropped."""
        self.disarm(node)
        has_come_or_gone = node in self._tree.controllers or len(self._ranked) != len(self._tree.controllers)
        self._is_tree_changed |= has_come_or_gone or bool(node.children) or node in self._turns.responding

    def update(self, contenders: list[Holder], now: float) -> None:
        if self._is_tree_changed:
            self._ranked = sorted(self._tree.controllers, key=lambda node: node.standing, reverse=True)
            self._is_tree_changed, self._grounds, self.due_at = False, None, math.inf
        if not self._ranked:
            return
        rivals = [holder for holder in contenders if holder.standing > self._ranked[-1].standing]
        held = [(holder, holder.standing, holder.occupied) for holder in (*rivals, *self._blocks.raised)]
        grounds = (held, set(self._turns.responding), self._turns.standing_aside, self._body.is_halted)
        if grounds != self._grounds or has_come(self.due_at, now):
            self._grounds, self.due_at = grounds, self._turns.next_ready(self._ranked, now)
            self._arm(rivals, now)

    def _arm(self, rivals: list[Holder], now: float) -> None:
        for index, node in enumerate(self._ranked):
            if node in self._turns.responding:
                continue
            # Ranks count down from the top, so that a new node changes none above it.
            arm = Arm(node, self._may_take(node, rivals, now), rank=MAX_RESPONSES - index)
            if self._armed.get(node) != arm:
                self._armed[node] = arm
                self._effects.append(arm)

    def _may_take(self, node: Node, rivals: list[Holder], now: float) -> int:
        if self._body.is_halted or not self._turns.has_turn(node, now) or self._blocks.blocker(node):
            return 0
        channels = self._body.all_channels
        for rival in rivals:
            if rival.standing > node.standing and not (rival.node and yields_to(rival.node, node)):
                channels &= ~rival.occupied
        return channels
