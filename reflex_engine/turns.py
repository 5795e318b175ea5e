"""Whose turn it is in the tree. There is no I/O here and no clock: the time is passed in.

There are four rules.

1. A node under another goes before it. While one below is responding, the one above does not act.
2. Among siblings, the earlier goes before the later.
3. A node is done only if its condition no longer holds when its program ends. If it is not, the turn passes
   to the later siblings, then to the parent, and if there are none, the model is told.
4. A node that tells the model has its turn like any other.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from reflexarc.reflex_engine.tree import Does, Node

AFTER_ERROR_SECONDS = 2.0
AFTER_NO_COMMAND_SECONDS = 0.1
_INSTANT = 1e-9


def goes_before(responder: Node, node: Node) -> bool:
    """Whether `node` has to wait while `responder` is responding: the first two rules."""
    if node.reflex.is_protected and not responder.reflex.is_protected:
        return False
    if responder.is_under(node):
        return True
    assert node.parent
    is_in_earlier_branch = responder.is_under(node.parent) and responder.place < node.place
    # For a node deeper in a sibling's branch, its own priority counts and not that of the sibling.
    return is_in_earlier_branch and responder.standing < node.standing


def relieves(other: Node, failed: Node) -> bool:
    """Whether `other` is one of those to whom a turn passes: the third rule."""
    assert failed.parent
    return other is failed.parent or (other.is_under(failed.parent) and other.place > failed.place)


class Ended(Enum):
    RETURNED = auto()
    FAILED = auto()
    DISPLACED = auto()  # through no fault of its own: it simply starts again at its turn


class Turn(Enum):
    RESPOND = auto()
    TELL = auto()
    ADMIT_FAILURE = auto()


@dataclass
class _Failure:
    """A node that has failed since it was last done."""

    has_passed: bool = True  # it waits while others try
    was_relieved: bool = False
    is_admitted: bool = False


class Turns:
    def __init__(self) -> None:
        self.responders: set[Node] = set()
        self._waiting: set[Node] = set()  # they hold, and have something to do
        self._told: set[Node] = set()
        self._failures: dict[Node, _Failure] = {}
        self._ready_at: dict[Node, float] = {}

    def note_condition(self, node: Node) -> None:
        """A node's condition has been judged, or has to be judged again."""
        if not node.holds:
            self._told.discard(node)
        if (failure := self._failures.get(node)) and failure.was_relieved:
            failure.has_passed = False  # the situation that it passed on is over
        acts = node.reflex.does in (Does.PROGRAM, Does.CONTROLLER, Does.TELL)
        if acts and node.holds and node.is_judged and node not in self._told:
            self._waiting.add(node)
        else:
            self._waiting.discard(node)

    def note_end(self, node: Node, ended: Ended, is_done: bool, has_commanded: bool, now: float) -> None:
        self.responders.discard(node)
        pause = AFTER_ERROR_SECONDS if ended is Ended.FAILED else 0.0 if has_commanded else AFTER_NO_COMMAND_SECONDS
        self._ready_at[node] = now + max(node.reflex.again_seconds, 0.0 if ended is Ended.DISPLACED else pause)
        if ended is Ended.RETURNED and is_done:
            self._failures.pop(node, None)
        elif ended is not Ended.DISPLACED:
            earlier = self._failures.get(node)
            self._failures[node] = _Failure(is_admitted=bool(earlier and earlier.is_admitted))

    def forget(self, node: Node) -> None:
        self._waiting.discard(node)
        self._told.discard(node)
        self._failures.pop(node, None)
        self._ready_at.pop(node, None)

    def has_turn(self, node: Node, now: float) -> bool:
        """Whether it would act now if its condition held."""
        failure = self._failures.get(node)
        if node in self.responders or (failure and failure.has_passed) or not self.is_ready(node, now):
            return False
        return not any(goes_before(responder, node) for responder in self.responders)

    def is_ready(self, node: Node, now: float) -> bool:
        return self._ready_at.get(node, 0) <= now + _INSTANT

    def must_yield(self, node: Node) -> bool:
        return any(responder.is_under(node) and goes_before(responder, node) for responder in self.responders)

    def next_ready(self, now: float, also: set[Node]) -> float:
        """When a waiting node, or one of `also`, is next allowed to start again."""
        times = (at for node, at in self._ready_at.items() if node in self._waiting or node in also)
        return min((at for at in times if at > now + _INSTANT), default=math.inf)

    def take(self, now: float, may_act: Callable[[Node], bool]) -> Iterator[tuple[Turn, Node]]:
        """All that is to happen now. `may_act` says whether anything outside the tree holds a node back."""
        yield from self._give_turns(now, may_act)
        if any(failure.has_passed for failure in self._failures.values()):
            yield from self._take_back_passed_turns()
            yield from self._give_turns(now, may_act)

    def _give_turns(self, now: float, may_act: Callable[[Node], bool]) -> Iterator[tuple[Turn, Node]]:
        for node in sorted(self._waiting, key=lambda node: node.place):
            if not self.has_turn(node, now):
                continue
            if node.reflex.does is Does.TELL:
                self._waiting.remove(node)
                self._told.add(node)
                yield Turn.TELL, node
            elif may_act(node):
                self.begin_responding(node)
                yield Turn.RESPOND, node

    def begin_responding(self, node: Node) -> None:
        self.responders.add(node)
        self._ready_at.pop(node, None)
        if node not in self._failures:  # one that keeps trying gives nobody a new turn to tell the model
            interrupted = {told for told in self._told if goes_before(node, told)}
            self._told -= interrupted
            self._waiting |= interrupted

    def _take_back_passed_turns(self) -> Iterator[tuple[Turn, Node]]:
        for node, failure in sorted(self._failures.items(), key=lambda item: item[0].place):
            if not failure.has_passed:
                continue
            if any(relieves(other, node) for other in self.responders):
                failure.was_relieved = True
                continue
            failure.has_passed = False
            if not (failure.was_relieved or failure.is_admitted or any(relieves(told, node) for told in self._told)):
                failure.is_admitted = True
                yield Turn.ADMIT_FAILURE, node
