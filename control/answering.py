"""The host's side of units' questions: each is answered on a thread of its own, by its topic's handler."""

import contextlib
import inspect
import threading
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from reflexarc.control.launch import Asker
from reflexarc.drivers.errors import UsageError, explain
from reflexarc.units import messages
from reflexarc.units.connection import Connection, RunEndedError

Handler = Callable[..., Any]


def answer_questions(operator: Connection, handlers: dict[str, Handler]) -> None:
    """Until the run ends."""
    with contextlib.suppress(RunEndedError):
        while True:
            number, asker, topic, arguments = operator.request(messages.AwaitQuestion())
            question = (operator, number, handlers.get(topic), topic, msgspec.convert(asker, Asker), arguments)
            threading.Thread(target=_answer, args=question, name=f"reflexarc {topic}", daemon=True).start()


def _answer(
    operator: Connection, number: int, handler: Handler | None, topic: str, asker: Asker, arguments: dict[str, Any]
) -> None:
    with contextlib.suppress(RunEndedError):
        try:
            if handler is None:
                raise UsageError(f"nothing in this run answers {topic}")
            operator.request(messages.Answer(number, handler(asker, **_checked(handler, topic, arguments))))
        except RunEndedError:
            raise
        except Exception as error:
            operator.request(messages.Answer(number, error=str(error) if type(error) is UsageError else explain(error)))


def _checked(handler: Handler, topic: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        inspect.signature(handler).bind(None, **arguments)
    except TypeError as error:
        raise UsageError(f"{topic}: {error}") from None
    types, checked = typing.get_type_hints(getattr(handler, "func", handler)), {}
    for name, value in arguments.items():
        try:
            checked[name] = msgspec.convert(value, types.get(name, Any), builtin_types=[bytes])  # or text is base64
        except msgspec.ValidationError as error:
            raise UsageError(f"{topic}: {name} cannot be used: {error}") from None
    return checked
