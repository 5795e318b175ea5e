"""What the arbiter's rules ask to have done."""

from dataclasses import dataclass, field
from typing import Any

from reflexarc.control.arbiter.body import Holder, Use
from reflexarc.reflex_engine.tree import Node


@dataclass(frozen=True)
class Event:
    name: str
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Start:
    """Run a node's response as the unit `holder`."""

    node: Node
    holder: Holder
    event: Event | None = None


@dataclass(frozen=True)
class Cancel:
    holder: Holder


@dataclass(frozen=True)
class Probe:
    """Judge a node afresh, and say when that is done."""

    node: Node


@dataclass(frozen=True)
class Moved:
    """A stop node has lost the nodes above it, or its own condition, and now always holds."""

    node: Node


@dataclass(frozen=True)
class Removed:
    node: Node


@dataclass(frozen=True)
class Arm:
    """Let a controller(...) response start by itself on these channels. The higher `rank` wins among such."""

    node: Node
    may_take: int
    rank: int


@dataclass(frozen=True)
class Act:
    """A stop node has answered an event and ended an execution: call the driver's action, if it names one."""

    node: Node


@dataclass(frozen=True)
class Grant:
    use: Use


@dataclass(frozen=True)
class Suspend:
    """Take the body from an execution that will go on. It is paused if it had begun, else it waits to begin."""

    use: Use
    by: str


@dataclass(frozen=True)
class Cut:
    use: Use
    event: Event


@dataclass(frozen=True)
class Tell:
    """Tell the model."""

    event: Event


@dataclass(frozen=True)
class Settled:
    """The event that was raised with `ticket` has been answered by a node, or there is none left to answer it."""

    ticket: int
    is_answered: bool


Effect = Start | Cancel | Probe | Moved | Removed | Arm | Act | Grant | Suspend | Cut | Tell | Settled
