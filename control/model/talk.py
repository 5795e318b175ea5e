"""What is said to a model and by it, in terms that belong to no one SDK."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

PICTURE_TYPE = "image/jpeg"


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, if the model got it right


@dataclass(frozen=True)
class Observation:
    """What the model is told."""

    text: str
    pictures: tuple[str, ...] = ()  # in base64
    is_error: bool = False
    ends_episode: bool = False


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[ToolCall, ...] = ()
    tokens: int = 0  # read and written, if the endpoint says
    is_cut_off: bool = False
    verbatim: Any = None  # the reply in the endpoint's own form, if it wants that back


@dataclass
class Exchange:
    """A reply, and an observation for each of its calls. A reply without calls has one all the same."""

    reply: Reply
    observations: list[Observation] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    system: str
    opening: str
    exchanges: Sequence[Exchange]
    tools: Sequence[ToolSpec]


class EndpointError(RuntimeError):
    """The model gave no reply, after the retries that its SDK makes."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Endpoint(Protocol):
    address: str
    keys: list[str]

    def reply(self, request: Request) -> Reply: ...

    def close(self) -> None: ...
