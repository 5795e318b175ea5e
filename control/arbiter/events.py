"""Takes each event round the nodes that answer it, and to the model if none does."""

from collections import deque
from dataclasses import dataclass

from reflexarc.control.arbiter.body import Body, Holder
from reflexarc.control.arbiter.effects import Act, Effect, Event, Settled, Tell
from reflexarc.control.arbiter.sharing import cut_all
from reflexarc.reflex_engine.tree import Does, Node, Tree
from reflexarc.units.outcomes import STOPPED

MAX_QUEUED_EVENTS = 100


@dataclass(eq=False)
class Offer:
    """An event on its way round."""

    event: Event
    answerers: deque[Node]  # those that have yet to see it
    ticket: int
    tells_model: bool


class Events:
    def __init__(self, tree: Tree, body: Body, effects: list[Effect]) -> None:
        self._tree, self._body, self._effects = tree, body, effects
        self.queues: dict[Node, deque[Offer]] = {}  # a node's program answers one event at a time

    def offer(self, event: Event, origin: Holder | None = None, ticket: int = 0, tells_model: bool = True) -> None:
        """The operator's nodes see it first, then those that its `origin` has set, then the rest."""

        def precedence(node: Node) -> tuple[object, ...]:
            return node.reflex.is_protected, origin is not None and node.set_by == origin.id, node.standing

        answerers = self._tree.answerers.get(event.name, set())
        if origin and not tells_model:  # it is raised in that unit, whose own node could keep starting itself on it
            answerers = answerers - {origin.node}
        self.pass_on(Offer(event, deque(sorted(answerers, key=precedence, reverse=True)), ticket, tells_model))

    def pass_on(self, offer: Offer) -> None:
        while offer.answerers:
            node = offer.answerers.popleft()
            if not (node in self._tree and node.parent.holds and node.reflex.answers == offer.event.name):
                continue
            if node.reflex.does is not Does.PROGRAM:
                self._answer_at_once(node, offer.event)
                return self.close(offer, is_answered=True)
            if len(self.queues.get(node, ())) < MAX_QUEUED_EVENTS and not self._body.is_halted:
                return self.queues.setdefault(node, deque()).append(offer)
        if offer.tells_model:
            self._effects.append(Tell(offer.event))
        return self.close(offer, is_answered=False)

    def close(self, offer: Offer, is_answered: bool) -> None:
        if offer.ticket:
            self._effects.append(Settled(offer.ticket, is_answered))

    def take(self, node: Node) -> Offer:
        offer = self.queues[node].popleft()
        if not self.queues[node]:
            del self.queues[node]
        return offer

    def put_back(self, node: Node, offer: Offer) -> None:
        self.queues.setdefault(node, deque()).appendleft(offer)

    def withdraw_from(self, node: Node) -> None:
        for offer in self.queues.pop(node, ()):
            self.pass_on(offer)

    def _answer_at_once(self, node: Node, event: Event) -> None:
        node.starts += 1
        if node.reflex.does is Does.TELL:
            self._effects.append(Tell(Event(node.reflex.tells, {**event.detail, "reflex": node.name})))
        elif node.reflex.does is Does.STOP:
            stopped = Event(STOPPED, {"reason": f"{node.name!r} answered {event.name}", "by": node.name})
            cuts = cut_all(self._body, stopped, node.reflex.stops)
            self._effects += cuts
            if any(cut.use.channels for cut in cuts):
                self._effects.append(Act(node))
