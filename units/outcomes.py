"""The names of the events that end executions, and the exceptions that bring them to a program."""

from typing import Any

STOPPED = "STOPPED"
PREEMPTED = "PREEMPTED"
TIMED_OUT = "TIMED_OUT"
COMMAND_REFUSED = "COMMAND_REFUSED"
DEVICE_FAULT = "DEVICE_FAULT"
REACTIVE_FAULT = "REACTIVE_FAULT"
CHANNEL_CONFLICT = "CHANNEL_CONFLICT"
ENTRY_FAILED = "ENTRY_FAILED"
OUT_OF_TIME = "OUT_OF_TIME"  # no program sees this name


class Escalation(Exception):
    """An execution was cut short. `event` names what happened, and `detail` says by whom and how far it got."""

    def __init__(self, event: str, detail: dict[str, Any] | None = None) -> None:
        super().__init__(event, detail)
        self.event, self.detail = event, detail or {}

    def __str__(self) -> str:
        return f"{self.event}: {self.detail['reason']}" if "reason" in self.detail else self.event


class Cancelled(BaseException):
    """Raised in a unit that is cancelled. `except Exception` does not catch it, so the unit cannot carry on."""


class OutOfTime(Cancelled):
    """Cancels one try of a closed loop, whose time limit has the number `limit`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


def raised_for(event: str, detail: dict[str, Any]) -> BaseException:
    return OutOfTime(detail["limit"]) if event == OUT_OF_TIME else Escalation(event, detail)


class Event(dict[str, Any]):
    """What a node answers or the model is told: `name` and `detail`. It is also the dict of both."""

    def __init__(self, name: str, detail: dict[str, Any]) -> None:
        super().__init__({**detail, "event": name})
        self.name, self.detail = name, detail

    @property
    def event(self) -> str:
        """The same as `name`, so that an event reads like an `Escalation`."""
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return Event, (self.name, self.detail)
