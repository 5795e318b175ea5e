"""The requests that units and operators make of a run, and its replies."""

import os
from typing import Any, Literal

import msgspec

from reflexarc.drivers.slots import decode_array
from reflexarc.reflex_engine.parcel import Parcel
from reflexarc.units.values import Value


class Request(msgspec.Struct, tag=True, array_like=True):
    pass


class Program(msgspec.Struct, array_like=True):
    """What a unit runs: a pickled function, or the file at `path`."""

    pickled: bytes = b""
    path: str = ""
    arguments: list[str] = []


class Control(msgspec.Struct, array_like=True):
    """A controller with its `until`, or an `until` alone."""

    parcel: Parcel
    max_seconds: float | None = None
    resume: bool | None = None


# Executions. A `command` has the form of a controller's output.


class RunController(Request):
    control: Control


class WaitUntil(Request):
    control: Control


class Act(Request):
    command: bytes
    seconds: float | None


class Hold(Request):
    command: bytes


class Call(Request):
    name: str
    arguments: dict[str, Any]


class OpenStream(Request):
    hz: float
    timeout: float


class FeedStream(Request):
    stream: int
    rows: bytes
    at: float | None


class CloseStream(Request):
    stream: int


class Sleep(Request):
    seconds: float


class BeginLimit(Request):
    """After so many seconds, the calling thread's move or wait ends with `OUT_OF_TIME`."""

    number: int
    seconds: float


class EndLimit(Request):
    """The reply is the seconds that were left."""

    number: int


class Abandon(Request):
    """The caller no longer waits for the reply to `ticket`, so what it started ends."""

    ticket: int


class GetTime(Request):
    pass


class GetState(Request):
    pass


# The body.


class Claim(Request):
    channels: int


class Release(Request):
    channels: int


class GetChannels(Request):
    pass


class AtPriority(Request):
    """Enter a block, or with `None`, leave the innermost."""

    priority: int | None


class EmergencyStop(Request):
    pass


# The tree, facts and senses.


class SetReflex(Request):
    name: str
    when: Parcel | str
    does: Literal["nothing", "program", "controller", "tell", "stop"]
    under: str | None
    priority: int
    every: float
    again_seconds: float
    for_seconds: float
    program: Program | None = None
    control: Control | None = None
    tells: str = ""
    stops: int = 0
    action: str = ""


class DropReflexes(Request):
    names: list[str] | None


class ListReflexes(Request):
    under: str | None
    start: int


class Prepare(Request):
    parcel: Parcel


class SetFact(Request):
    name: str
    value: bytes


class GetFact(Request):
    name: str


class DropFact(Request):
    name: str


class ListFacts(Request):
    pass


class DefineSense(Request):
    name: str
    code: str
    pickled: bytes | None


class DropSense(Request):
    name: str


class ListSenses(Request):
    pass


# Units.


class Spawn(Request):
    program: Program
    name: str
    claims: int = 0
    until: Parcel | None = None
    priority: int | None = None
    restart: bool = False
    max_seconds: float | None = None
    kind: Literal["program", "agent", "skill"] = "program"  # the model is not told of a skill's end
    is_confined: bool = False  # even if its starter is not


class SetUntil(Request):
    until: Parcel


class Inspect(Request):
    unit: int


class Join(Request):
    unit: int
    timeout: float | None


class Cancel(Request):
    unit: int
    timeout: float


class GetOutput(Request):
    unit: int
    chars: int


class Send(Request):
    unit: int
    message: Value


class Receive(Request):
    timeout: float | None


class Tell(Request):
    name: str
    detail: dict[str, Any]


class Ask(Request):
    """A question for the host."""

    topic: str
    arguments: dict[str, Any]


class Ready(Request):
    """A process forked ahead of need has connected. The reply is its `Assignment`."""


class End(Request):
    ended: str
    returned: Any = None
    result: Value | None = None  # in full, where `returned` only shows it
    error: str | None = None


class Describe(Request):
    pass


class GetTiming(Request):
    pass


class GetEvents(Request):
    pass


# For the operator alone.


class OperatorRequest(Request):
    pass


class Enrol(OperatorRequest):
    """Make the calling process a unit, which stands for the model. The reply is its key."""

    name: str
    pid: int


class RunProgram(OperatorRequest):
    program: Program
    name: str
    is_protected: bool = False
    is_confined: bool = False
    max_seconds: float | None = None
    kind: str = "program"  # only this kind stands for the model


class AwaitReport(OperatorRequest):
    """Unlike `Join`, it waits on the wall clock."""

    unit: int
    timeout: float | None


class EndEpisode(OperatorRequest):
    reason: str


class AwaitQuestion(OperatorRequest):
    pass


class Answer(OperatorRequest):
    question: int
    value: Any = None
    error: str | None = None


class Record(OperatorRequest):
    topic: str
    fields: dict[str, Any]


class GetDigest(OperatorRequest):
    pass


class AwaitUnits(OperatorRequest):
    pass


class Listen(OperatorRequest):
    pass


class Reset(OperatorRequest):
    pass


class PauseModel(OperatorRequest):
    """The reply says whether it is paused now. `None` only asks that."""

    is_paused: bool | None
    pid: int = msgspec.field(default_factory=os.getpid)  # the caller's


class Invoke(OperatorRequest):
    action: str
    arguments: dict[str, Any]


class GetOverview(OperatorRequest):
    most_nodes: int
    news_seen: int


class PlayTape(OperatorRequest):
    pass


class Disconnect(OperatorRequest):
    """Treat the first device as failed, and reply when it is back."""

    reason: str


class Assignment(msgspec.Struct, array_like=True):
    unit: int
    program: Program
    event: tuple[str, dict[str, Any]] | None
    restart: bool


class Reply(msgspec.Struct, array_like=True):
    """A `value`, or a failure: `error` for a mistake in the call, and `event` for an `Escalation`."""

    ticket: int
    value: Any = None
    error: str | None = None
    event: tuple[str, dict[str, Any]] | None = None


def _all_requests() -> Any:
    kinds = [*Request.__subclasses__(), *OperatorRequest.__subclasses__()]
    union: Any = kinds[0]
    for kind in kinds[1:]:
        union |= kind
    return union


# A request travels as (ticket, the caller's key, request).
decode_request = msgspec.msgpack.Decoder(tuple[int, int, _all_requests()], ext_hook=decode_array).decode  # type: ignore[misc]
decode_reply = msgspec.msgpack.Decoder(Reply, ext_hook=decode_array).decode
