"""Whose turn it is in the tree. There is no I/O here and no clock: the time is passed in.

There are four rules.

1. A node under another goes before it. While one below is responding, the one above does not act.
2. Among siblings, the earlier goes before the later.
3. A node is done only if its condition no longer holds when its program ends. If it is not, the turn passes
   to the later siblings, then to the parent, and if there are none, the model is told.
4. A node that tells the model has its turn like any other.

The operator's nodes never wait for anybody else's.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto

from reflexarc.reflex_engine.tree import Does, Node, in_order

AFTER_ERROR_SECONDS = 2.0
AFTER_NO_COMMAND_SECONDS = 0.1
_INSTANT = 1e-9  # sums of steps are not exact


def yields_to(node: Node, responder: Node) -> bool:
    """The first rule."""
    return responder.is_under(node) and _may_keep_waiting(responder, node)


def comes_after(node: Node, responder: Node) -> bool:
    """The second rule. Deeper in an earlier sibling's branch, a node counts with its own priority."""
    is_in_earlier_branch = responder.is_under(node.parent) and responder.place > node.place
    return is_in_earlier_branch and responder.standing > node.standing


def waits_for(node: Node, responder: Node) -> bool:
    return yields_to(node, responder) or comes_after(node, responder)


def relieves(node: Node, failed: Node) -> bool:
    """The third rule: whether the turn that `failed` gives up may pass to `node`."""
    is_in_later_branch = node.is_under(failed.parent) and node.place < failed.place
    return (is_in_later_branch or node is failed.parent) and _may_keep_waiting(node, failed)


def _may_keep_waiting(responder: Node, node: Node) -> bool:
    return responder.reflex.is_protected or not node.reflex.is_protected


def has_come(moment: float, now: float) -> bool:
    return moment <= now + _INSTANT


class Turn(Enum):
    RESPOND = auto()
    TELL = auto()
    ADMIT_FAILURE = auto()


class Turns:
    def __init__(self) -> None:
        self.responding: set[Node] = set()
        self.undecided: set[Node] = set()  # their parents hold, and they have yet to be judged
        self._wanting: set[Node] = set()  # they hold, and have something to do
        self._told: set[Node] = set()  # they have told the model in their present turn
        self._ready_at: dict[Node, float] = {}

        self._passing: set[Node] = set()  # they have just failed
        self._relieved: set[Node] = set()  # they have failed, and wait while another tries
        self._undone: set[Node] = set()  # they have failed since they were last done
        self._admitted: set[Node] = set()  # and the model has been told of it

    # What has happened.

    def note_condition(self, node: Node) -> None:
        """A node's condition has been judged, or has to be judged again."""
        if not node.holds:
            self._told.discard(node)
        self._relieved.discard(node)  # the situation that it passed on is over
        wants_turn = node.reflex.takes_turns and node.holds and node.is_judged and node not in self._told
        _keep(self._wanting, node, wants_turn)
        for other in (node, *node.children.values()):
            _keep(self.undecided, other, other.parent.holds and not other.is_judged)

    def note_done(self, node: Node) -> None:
        self._undone.discard(node)
        self._admitted.discard(node)

    def note_failure(self, node: Node) -> None:
        self._undone.add(node)
        self._passing.add(node)

    def rest(self, node: Node, seconds: float, now: float) -> None:
        """Its response has ended, and the next may begin after so long, or after its own `again_seconds`."""
        self._ready_at[node] = now + max(seconds, node.reflex.again_seconds)

    def forget(self, node: Node) -> None:
        """It has been dropped or replaced. It is responding until its unit has ended."""
        for nodes in (self.undecided, self._wanting, self._told, self._passing, self._relieved):
            nodes.discard(node)
        self._ready_at.pop(node, None)
        self.note_done(node)

    # Whose turn it is.

    @property
    def standing_aside(self) -> set[Node]:
        return self._passing | self._relieved

    def is_ready(self, node: Node, now: float) -> bool:
        return node not in self.responding and has_come(self._ready_at.get(node, 0), now)

    def has_turn(self, node: Node, now: float) -> bool:
        """Whether it would act now if its condition held."""
        if not self.is_ready(node, now) or node in self._passing or node in self._relieved:
            return False
        return not any(waits_for(node, responder) for responder in self.responding)

    def next_ready(self, nodes: Iterable[Node], now: float) -> float:
        """When the first of these nodes ends its rest."""
        times = [at for node in nodes if not has_come(at := self._ready_at.get(node, 0), now)]
        return min(times) if times else math.inf

    def next_turn(self, now: float) -> float:
        return self.next_ready(self._wanting, now)

    def take(self, now: float, may_respond: Callable[[Node], bool]) -> Iterator[tuple[Turn, Node]]:
        """All that is to happen now. `may_respond` says whether anything outside the tree holds a node back."""
        if self._wanting:
            yield from self._give_turns(now, may_respond)
        if self._passing or self._relieved:
            yield from self._take_back_turns()
            yield from self._give_turns(now, may_respond)

    def _give_turns(self, now: float, may_respond: Callable[[Node], bool]) -> Iterator[tuple[Turn, Node]]:
        for node in in_order(self._wanting):
            if not self.has_turn(node, now) or self._is_too_early(node):
                continue
            if not all(above.holds for above in node.lineage()):  # its branch has just been moved under a quiet node
                continue
            if node.reflex.does is Does.TELL:
                self._wanting.remove(node)
                self._told.add(node)
                yield Turn.TELL, node
            elif may_respond(node):
                self.responding.add(node)
                self._interrupt_tellers(node)
                yield Turn.RESPOND, node

    def _is_too_early(self, node: Node) -> bool:
        """Whether a node that goes before it may be about to respond: once it is judged, or by trying again."""
        if any(yields_to(node, below) for below in self.undecided):
            return True
        is_behind_failure = any(waits_for(node, failed) for failed in self._passing)
        return is_behind_failure and not any(relieves(node, failed) for failed in self.standing_aside)

    def _interrupt_tellers(self, responder: Node) -> None:
        """The fourth rule: their turn ends, and will come again. Trying once more is no news, though."""
        if responder not in self._undone:
            interrupted = {teller for teller in self._told if waits_for(teller, responder)}
            self._told -= interrupted
            self._wanting |= interrupted

    def _take_back_turns(self) -> Iterator[tuple[Turn, Node]]:
        """A node that nobody relieves, or nobody does any longer, tries again."""
        just_failed = in_order(self._passing)
        self._relieved = {failed for failed in self.standing_aside if _any_relieves(self.responding, failed)}
        self._passing.clear()
        for failed in just_failed:
            if not (failed in self._relieved or failed in self._admitted or _any_relieves(self._told, failed)):
                self._admitted.add(failed)
                yield Turn.ADMIT_FAILURE, failed


def _any_relieves(nodes: Iterable[Node], failed: Node) -> bool:
    return any(relieves(node, failed) for node in nodes)


def _keep(nodes: set[Node], node: Node, belongs: bool) -> None:
    if belongs:
        nodes.add(node)
    else:
        nodes.discard(node)
