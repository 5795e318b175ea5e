"""A node's response, from the start of its unit until it is known whether the node is done."""

from dataclasses import dataclass, field
from typing import Any

from reflexarc.control.arbiter.body import Body, Holder
from reflexarc.control.arbiter.effects import Cancel, Effect, Start
from reflexarc.control.arbiter.events import Events, Offer
from reflexarc.reflex_engine.tree import Node
from reflexarc.reflex_engine.turns import AFTER_ERROR_SECONDS, AFTER_NO_COMMAND_SECONDS, Turns, yields_to
from reflexarc.units.outcomes import PREEMPTED


@dataclass(eq=False)
class Response:
    node: Node
    holder: Holder
    offer: Offer | None  # the event that it answers
    added: dict[str, Node] = field(default_factory=dict)  # the nodes that go when it ends
    is_outdated: bool = False  # its node has been dropped or replaced
    report: dict[str, Any] | None = None


class Responses:
    def __init__(self, body: Body, turns: Turns, events: Events, effects: list[Effect]) -> None:
        self._body, self._turns, self._events, self._effects = body, turns, events, effects
        self.by_node: dict[Node, Response] = {}

    def start(self, node: Node, offer: Offer | None = None) -> None:
        reflex = node.reflex
        holder = self._body.add(node.name, priority=reflex.priority, node=node, is_protected=reflex.is_protected)
        node.starts += 1
        self.by_node[node] = Response(node, holder, offer)
        self._turns.responding.add(node)
        self._effects.append(Start(node, holder, offer.event if offer else None))

    def cancel(self, node: Node) -> None:
        if (response := self.by_node.get(node)) and not response.is_outdated:
            response.is_outdated = True
            if response.report is None:
                self._effects.append(Cancel(response.holder))

    def make_parents_yield(self) -> None:
        """Also to a child that has been dropped, until its program has ended."""
        leaving = [node for node, response in self.by_node.items() if response.is_outdated]
        for node, response in self.by_node.items():
            candidates = self.by_node if node.children else leaving
            response.holder.yields_to = next((other for other in candidates if yields_to(node, other)), None)

    def conclude(self, now: float) -> None:
        """Close the responses that have ended, once their nodes have been judged again."""
        for node, response in list(self.by_node.items()):
            is_in_doubt = node.holds and not (node.is_judged or response.is_outdated)
            if response.report is None or is_in_doubt:
                continue
            del self.by_node[node]
            self._turns.responding.remove(node)
            node.last = response.report
            if response.offer:
                self._conclude_answer(response, response.offer, response.report, now)
            else:
                self._conclude_turn(response, response.report, now)

    def _conclude_turn(self, response: Response, report: dict[str, Any], now: float) -> None:
        node = response.node
        report["done"] = not node.holds
        if response.is_outdated:
            return
        has_erred = report["ended"] not in ("returned", "cancelled", PREEMPTED)
        self._turns.rest(node, AFTER_ERROR_SECONDS if has_erred else _rest_after(response), now)
        if report["done"] and not has_erred:
            node.times_done += 1
            self._turns.note_done(node)
        elif report["ended"] != PREEMPTED:  # that is no fault of its own: it starts again at its turn
            node.times_not_done += 1
            self._turns.note_failure(node)

    def _conclude_answer(self, response: Response, offer: Offer, report: dict[str, Any], now: float) -> None:
        starts_again = report["ended"] == PREEMPTED and not response.is_outdated
        if not response.is_outdated:  # the next event is a new situation, which need not wait
            self._turns.rest(response.node, _rest_after(response) if starts_again else 0.0, now)
        if starts_again:
            self._events.put_back(response.node, offer)
        elif report["ended"] == "returned" and report["returned"] is not False:
            response.node.times_done += 1
            self._events.close(offer, is_answered=True)
        else:
            response.node.times_not_done += 1
            self._events.pass_on(offer)


def _rest_after(response: Response) -> float:
    return 0.0 if response.holder.has_commanded else AFTER_NO_COMMAND_SECONDS
