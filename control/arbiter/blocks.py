"""While a block or a routine raises a unit, lower nodes are held back, and the model is told so once."""

from collections.abc import Iterable

from reflexarc.control.arbiter.body import Body, Holder
from reflexarc.control.arbiter.effects import Effect, Event
from reflexarc.control.arbiter.events import Events
from reflexarc.control.arbiter.responses import Response
from reflexarc.control.arbiter.sharing import preempt
from reflexarc.reflex_engine.tree import Node
from reflexarc.reflex_engine.turns import yields_to

HELD_BACK = "HELD_BACK"


class Blocks:
    def __init__(self, body: Body, events: Events, effects: list[Effect]) -> None:
        self._body, self._events, self._effects = body, events, effects
        self.raised: list[Holder] = []
        self._reported: set[Holder] = set()
        self._wanted: dict[Node, int] = {}  # the channels that a response asked for when it was put off

    def find_raised(self) -> None:
        holders = self._body.holders.values()
        self.raised = [holder for holder in holders if (holder.blocks or holder.routine_priority) and holder.is_raised]
        self._reported.intersection_update(self.raised)
        if not self.raised:
            self._wanted.clear()

    def blocker(self, node: Node) -> Holder | None:
        """Who keeps a node from starting. Which channels it needs is not known until it has asked for them."""
        wants = self._wanted.get(node, 0) if self._body.channels else self._body.all_channels
        for holder in self.raised:
            would_make_it_yield = holder.node is not None and yields_to(holder.node, node)
            if holder.standing > node.standing and (holder.occupied & wants or would_make_it_yield):
                return holder
        return None

    def holds_back(self, node: Node) -> bool:
        if blocker := self.blocker(node):
            self._report(node, blocker)
        return blocker is not None

    def put_off(self, responses: Iterable[Response]) -> None:
        """A response that runs into a block before it has moved anything ends, so that it is judged again after."""
        for response in responses:
            node, holder = response.node, response.holder
            for blocker in self.raised:
                uses = [use for use in holder.uses if use.wants & blocker.occupied]
                if not (uses and blocker.standing > holder.standing):
                    continue
                self._report(node, blocker)
                known = self._wanted.get(node, 0)
                if not holder.kept and uses[0].wants & ~known:  # one that catches this and asks again just waits
                    self._wanted[node] = known | uses[0].wants
                    self._effects += [preempt(use, blocker.name) for use in uses]

    def _report(self, node: Node, blocker: Holder) -> None:
        if blocker not in self._reported:
            self._reported.add(blocker)
            detail = {"reflex": node.name, "by": blocker.name, "priority": blocker.standing.priority}
            self._events.offer(Event(HELD_BACK, detail))
