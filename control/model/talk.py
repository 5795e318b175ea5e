"""What is said to a model and by it, in terms that belong to no one SDK."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

PICTURE_TYPE = "image/jpeg"


def picture_url(picture: str) -> str:
    return f"data:{PICTURE_TYPE};base64,{picture}"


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

    @property
    def sound_arguments(self) -> str:
        """Servers parse the calls of earlier turns, so one that was garbled would fail every later request."""
        try:
            return self.arguments if isinstance(json.loads(self.arguments), dict) else "{}"
        except (RecursionError, ValueError):
            return "{}"


@dataclass(frozen=True)
class Observation:
    """What the model is told."""

    text: str
    pictures: tuple[str, ...] = ()  # in base64
    is_error: bool = False
    ends_episode: bool = False


def not_done(why: object) -> Observation:
    return Observation(f"That was not done: {why}", is_error=True)


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[ToolCall, ...] = ()
    tokens: int = 0  # read and written, if the endpoint says
    is_cut_off: bool = False
    thoughts: Sequence[Any] = ()  # its reasoning and what goes with that, in the form that the endpoint wants back


@dataclass(frozen=True)
class Exchange:
    """A reply, and an observation for each of its calls. A reply without calls has one all the same."""

    reply: Reply
    observations: list[Observation] = field(default_factory=list)
    is_in_place: bool = True  # whether all that came before it is still as the model saw it

    @property
    def keeps_thoughts(self) -> bool:
        """Signed thoughts are taken back only whole, and after all that led to them."""
        return bool(self.reply.thoughts) and self.is_in_place and not self.reply.is_cut_off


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


class DeclinedError(Exception):
    """The model, or its maker's filter, will not go on with this talk. The argument is the reason, if there is one."""


class Endpoint(Protocol):
    address: str
    keys: list[str]

    def reply(self, request: Request) -> Reply: ...

    def close(self) -> None: ...
