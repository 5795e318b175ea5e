"""The reflex tree's shape: its nodes, their order, and what may be set where."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.reflex_engine.plan import MAX_NODES, MAX_RESPONSES

MAX_DEPTH = 100

Place = tuple[tuple[float, ...], ...]
Standing = tuple[bool, int, bool, Place]  # the lesser takes the body from the greater


def plain_standing(priority: int, is_protected: bool = False) -> Standing:
    """That of a unit which is no node's: below every node of its priority."""
    return (not is_protected, -priority, True, ())


class Does(Enum):
    NOTHING = "nothing"
    PROGRAM = "program"
    CONTROLLER = "controller"
    TELL = "tell"
    STOP = "stop"


@dataclass(frozen=True)
class Reflex:
    """What `set_reflex` said. A reflex with `answers` has that event in place of a condition."""

    name: str
    does: Does = Does.NOTHING
    under: str | None = None
    priority: int = 0
    again_seconds: float = 0.0
    answers: str | None = None
    tells: str = ""
    stops: int = 0  # channels
    is_protected: bool = False


@dataclass(eq=False)
class Node:
    reflex: Reflex
    serial: int
    parent: "Node | None" = None
    children: dict[str, "Node"] = field(default_factory=dict)
    place: Place = ()  # sorts a node after those under it and its earlier siblings
    set_by: int = 0  # a unit
    holds: bool = False
    is_judged: bool = False  # since it was set, or its program ended
    is_broken: bool = False
    starts: int = 0
    last: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.reflex.name

    @property
    def standing(self) -> Standing:
        return (not self.reflex.is_protected, -self.reflex.priority, False, self.place)

    def ancestors(self) -> Iterator["Node"]:
        """The nodes above it, nearest first, without the root."""
        above = self.parent
        while above and above.parent:
            yield above
            above = above.parent

    def is_under(self, other: "Node") -> bool:
        depth = len(other.place) - 1
        return len(self.place) > depth + 1 and self.place[:depth] == other.place[:depth]

    def branch(self) -> list["Node"]:
        """It and all the nodes under it, each before its children."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.children.values())
        return nodes


class Tree:
    def __init__(self) -> None:
        self.root = Node(Reflex(""), 0, place=((math.inf,),), holds=True)
        self.nodes: dict[str, Node] = {}
        self.responses: set[Node] = set()
        self.answerers: dict[str, set[Node]] = {}
        self._serials = itertools.count(1)

    def find(self, name: str) -> Node:
        if name not in self.nodes:
            raise UsageError(unknown_name("reflex", name, itertools.islice(self.nodes, 1000)))
        return self.nodes[name]

    def check(self, reflex: Reflex) -> None:
        """Refuse a reflex that may not be set."""
        old = self.nodes.get(reflex.name)
        parent = self.root if reflex.under is None else self.find(reflex.under)
        if old and not reflex.is_protected:
            self.check_unprotected(old)
        if parent.reflex.answers or (reflex.answers and old and old.children):
            raise UsageError("only a node with a condition can have nodes under it, not one that answers an event")
        if old and (parent is old or parent.is_under(old)):
            raise UsageError(f"{reflex.name!r} cannot be set under itself")
        for above in (parent, *parent.ancestors()):
            if above.reflex.is_protected and above.reflex.does is Does.STOP and not reflex.is_protected:
                raise UsageError(f"{above.name!r} is the operator's stop node: nothing may be set under it")
        if reflex.is_protected and parent.parent and not parent.reflex.is_protected:
            raise UsageError(f"the operator's {reflex.name!r} cannot be set under {parent.name!r}, which is not")
        height = max(len(node.place) for node in old.branch()) - len(old.place) if old else 0
        if len(parent.place) + height > MAX_DEPTH:
            raise UsageError(f"the tree would be deeper than its limit of {MAX_DEPTH}")
        if not old and len(self.nodes) >= MAX_NODES:
            raise UsageError(f"the tree is at its limit of {MAX_NODES:,} nodes")
        if reflex.does is Does.CONTROLLER and old not in self.responses and len(self.responses) >= MAX_RESPONSES:
            raise UsageError(f"the tree is at its limit of {MAX_RESPONSES:,} controller(...) responses")

    @staticmethod
    def check_unprotected(node: Node) -> None:
        if node.reflex.is_protected:
            raise UsageError(f"{node.name!r} is the operator's reflex: it cannot be dropped or replaced")

    def set(self, reflex: Reflex) -> Node:
        """Add a node, or give a new reflex to the one of that name, which keeps its age and the nodes under it."""
        self.check(reflex)
        if node := self.nodes.get(reflex.name):
            self.remove(node)
            node.reflex, node.is_judged, node.is_broken = reflex, False, False
        else:
            node = Node(reflex, next(self._serials))
        self.nodes[reflex.name] = node
        if reflex.does is Does.CONTROLLER:
            self.responses.add(node)
        if reflex.answers:
            self.answerers.setdefault(reflex.answers, set()).add(node)
        self.move(node, self.root if reflex.under is None else self.nodes[reflex.under])
        return node

    def move(self, node: Node, parent: Node) -> None:
        if node.parent:
            node.parent.children.pop(node.name, None)
        node.parent, parent.children[node.name] = parent, node
        for moved in node.branch():
            assert moved.parent
            among_siblings = (not moved.reflex.is_protected, -moved.reflex.priority, moved.serial)
            moved.place = (*moved.parent.place[:-1], among_siblings, (math.inf,))

    def remove(self, node: Node) -> None:
        """Take out this one node."""
        assert node.parent
        del self.nodes[node.name], node.parent.children[node.name]
        self.responses.discard(node)
        self.answerers.get(node.reflex.answers or "", set()).discard(node)

    def __contains__(self, node: Node) -> bool:
        return self.nodes.get(node.name) is node
