"""The keys of the dicts that the public calls return, for editors and type checkers. They are plain dicts when run."""

from typing import Any, Literal, NotRequired, TypedDict

Status = Literal["running", "done", "failed", "cancelled"]


class Tier(TypedDict):
    """Whether the functions run as native code. If not, `reason` says why, and `line` where."""

    compiled: bool
    reason: NotRequired[str]
    line: NotRequired[int]
    awaits_compiling: NotRequired[bool]


class UnitReport(TypedDict):
    """How a unit ended."""

    ended: str
    done: bool | None
    returned: Any
    error: str | None
    seconds: float
    notices: list[dict[str, Any]]


class Report(UnitReport, Tier):
    """How an execution ended. One that is cut short raises `Escalation` instead."""

    steps: int
    interrupted_by: list[str]
    restarts: int
    lost_receipts: int


class EntryState(TypedDict):
    """A unit at one moment."""

    id: int
    name: str
    kind: str
    parent: int | None
    priority: int
    claims: list[str]
    pid: int | None
    status: Status
    result: Any
    error: str | None
    report: UnitReport | None


class NodeState(Tier):
    """A node of the tree at one moment. `fault` is there if it is a stop node whose condition has failed."""

    name: str
    holds: bool
    running: bool
    starts: int
    last: UnitReport | None
    does: Literal["nothing", "program", "controller", "tell", "stop"]
    priority: int
    children: int
    protected: bool
    fault: NotRequired[str]


class ChannelOwner(TypedDict):
    """The id of the unit that has a channel, and how it has it."""

    entry: int
    how: Literal["claimed", "driving", "holding"]


class Sensed(TypedDict):
    """What a sense last gave."""

    value: Any
    error: str | None


class SenseState(Sensed):
    """A sense, with its source."""

    name: str
    code: str


class MemoryItem(TypedDict):
    """Something that this run remembers, or an entry of its library."""

    scope: Literal["run", "library"]
    kind: str
    name: str
    text: str
    where: list[float] | str | None
    evidence: str
    source: str
    version: str
