"""The reflex tree's shape: its nodes, their order, and what may be set where."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.reflex_engine.plan import MAX_NODES, MAX_RESPONSES

MAX_DEPTH = 100


class Seniority(NamedTuple):
    """Among siblings, the greater goes first."""

    is_protected: bool
    priority: int
    age: int


# The way down from the root. The greater goes first, which puts a node after its earlier siblings and those under it.
Place = tuple[Seniority, ...]


class Standing(NamedTuple):
    """Of two that want the body, the greater gets it. A unit with no place is below every node of its priority."""

    is_protected: bool = False
    priority: int = 0
    place: Place = ()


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

    @property
    def takes_turns(self) -> bool:
        """A stop node needs no turn, and an event is answered when it comes."""
        return self.does not in (Does.NOTHING, Does.STOP) and not self.answers

    @property
    def is_guard(self) -> bool:
        return self.does is Does.STOP and not self.answers


@dataclass(eq=False)
class Node:
    reflex: Reflex
    serial: int
    parent: "Node" = field(init=False, repr=False)  # the root has none
    children: dict[str, "Node"] = field(default_factory=dict, repr=False)
    standing: Standing = field(default=Standing(), repr=False)
    set_by: int = 0  # a unit
    holds: bool = False
    is_judged: bool = False  # `holds` is up to date
    is_broken: bool = False
    starts: int = 0
    times_done: int = 0
    times_not_done: int = 0
    last: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.reflex.name

    @property
    def place(self) -> Place:
        return self.standing.place

    def is_under(self, other: "Node") -> bool:
        depth = len(other.place)
        return len(self.place) > depth and self.place[:depth] == other.place

    def lineage(self) -> Iterator["Node"]:
        """It and the nodes above it, without the root."""
        node = self
        while node.place:
            yield node
            node = node.parent

    def branch(self) -> list["Node"]:
        """It and all the nodes under it, each before its children."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.children.values())
        return nodes


def in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.place, reverse=True)


class Tree:
    def __init__(self) -> None:
        self.root = Node(Reflex(""), 0, holds=True)
        self.nodes: dict[str, Node] = {}
        self.controllers: set[Node] = set()
        self.answerers: dict[str, set[Node]] = {}  # by event
        self._serials = itertools.count(1)

    def __contains__(self, node: Node) -> bool:
        return self.nodes.get(node.name) is node

    def find(self, name: str | None) -> Node:
        """The node of that name, or for `None` the root."""
        if name is None:
            return self.root
        if name not in self.nodes:
            raise UsageError(unknown_name("reflex", name, itertools.islice(self.nodes, 1000)))
        return self.nodes[name]

    def set(self, reflex: Reflex) -> Node:
        """Add a node, or give a new reflex to the one of that name, which keeps its age and the nodes under it."""
        self.check(reflex)
        if node := self.nodes.get(reflex.name):
            self.remove(node)
            node.reflex, node.is_broken = reflex, False
        else:
            node = Node(reflex, next(self._serials))
        self.nodes[reflex.name] = node
        if reflex.does is Does.CONTROLLER:
            self.controllers.add(node)
        if reflex.answers:
            self.answerers.setdefault(reflex.answers, set()).add(node)
        self._hang(node, self.find(reflex.under))
        return node

    def move(self, node: Node, parent: Node) -> None:
        del node.parent.children[node.name]
        self._hang(node, parent)

    def remove(self, node: Node) -> None:
        """Take out this one node."""
        del self.nodes[node.name], node.parent.children[node.name]
        self.controllers.discard(node)
        if event := node.reflex.answers:
            self.answerers[event].remove(node)
            if not self.answerers[event]:
                del self.answerers[event]

    @staticmethod
    def _hang(top: Node, parent: Node) -> None:
        top.parent, parent.children[top.name] = parent, top
        for node in top.branch():
            is_protected, priority = node.reflex.is_protected, node.reflex.priority
            place = (*node.parent.place, Seniority(is_protected, priority, age=-node.serial))
            node.standing = Standing(is_protected, priority, place)

    # What may be set where.

    def check(self, reflex: Reflex) -> None:
        old, parent = self.nodes.get(reflex.name), self.find(reflex.under)
        _check_protection(reflex, old, parent)
        if parent.reflex.answers or (reflex.answers and old and old.children):
            raise UsageError("only a node with a condition can have nodes under it, not one that answers an event")
        if old and (parent is old or parent.is_under(old)):
            raise UsageError(f"{reflex.name!r} cannot be set under itself")
        levels_below = len(old.branch()[-1].place) - len(old.place) if old else 0
        if len(parent.place) + 1 + levels_below > MAX_DEPTH:
            raise UsageError(f"the tree would be deeper than its limit of {MAX_DEPTH}")
        if not old and len(self.nodes) >= MAX_NODES:
            raise UsageError(f"the tree is at its limit of {MAX_NODES:,} nodes")
        if reflex.does is Does.CONTROLLER and old not in self.controllers and len(self.controllers) >= MAX_RESPONSES:
            raise UsageError(f"the tree is at its limit of {MAX_RESPONSES:,} controller(...) responses")


def check_unprotected(node: Node) -> None:
    if node.reflex.is_protected:
        raise UsageError(f"{node.name!r} is the operator's reflex: it cannot be dropped or replaced")


def operators_guard_over(node: Node) -> Node | None:
    """The nearest of the operator's stop nodes among this one and those above it."""
    return next((above for above in node.lineage() if above.reflex.is_protected and above.reflex.is_guard), None)


def _check_protection(reflex: Reflex, old: Node | None, parent: Node) -> None:
    if reflex.is_protected:
        if parent.place and not parent.reflex.is_protected:
            raise UsageError(f"the operator's {reflex.name!r} cannot be set under {parent.name!r}, which is not")
        return
    if old:
        check_unprotected(old)
    if guard := operators_guard_over(parent):  # it would spare this node's program
        raise UsageError(f"{guard.name!r} is the operator's stop node: nothing may be set under it")
