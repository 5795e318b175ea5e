"""Starting units, and the handles with which they are watched, told and cancelled."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.parcel import pack_condition
from reflexarc.units import arguments, messages
from reflexarc.units.arguments import Condition
from reflexarc.units.connection import current
from reflexarc.units.outcomes import ENTRY_FAILED, Escalation
from reflexarc.units.replies import EntryState, Status, UnitReport
from reflexarc.units.values import Value

MAX_OUTPUT_CHARS = 30_000


@dataclass(frozen=True)
class Entry:
    """A unit's handle. It can be passed to other units."""

    id: int

    def state(self) -> EntryState:
        """All of its properties at one moment."""
        return self._known(messages.Inspect(self.id))

    def _known(self, request: messages.Request) -> EntryState:
        state: EntryState | None = vars(self).get("_final")
        if state is None:
            state, result = current().request(request)
            assert state is not None
            if result and state["report"]:
                state["result"] = state["report"]["returned"] = Value(*result).open()
            if state["status"] != "running":  # it stays readable when the run has forgotten it, or has ended
                vars(self)["_final"] = state
        return state.copy()

    @property
    def name(self) -> str:
        """What it is called in events and traces."""
        return self.state()["name"]

    @property
    def kind(self) -> str:
        """What sort of unit it is, such as `program`."""
        return self.state()["kind"]

    @property
    def parent(self) -> int | None:
        """The id of the model's unit, to which it belongs."""
        return self.state()["parent"]

    @property
    def priority(self) -> int:
        """The priority that its executions have."""
        return self.state()["priority"]

    @property
    def claims(self) -> list[str]:
        """The channels that it has claimed."""
        return list(self.state()["claims"])

    @property
    def pid(self) -> int | None:
        """Its process, or `None` until it has one."""
        return self.state()["pid"]

    @property
    def status(self) -> Status:
        """Whether it still runs, or how it ended."""
        return self.state()["status"]

    @property
    def result(self) -> Any:
        """What it returned, or `None` until then."""
        return self.state()["result"]

    @property
    def error(self) -> str | None:
        """Why it failed, if it did."""
        return self.state()["error"]

    @property
    def report(self) -> UnitReport | None:
        """How it ended, or `None` while it runs."""
        return self.state()["report"]

    def wait(self, timeout: float | None = None) -> Any:
        """Its result, or `None` if it was cancelled or still runs.

        If it failed, this raises `ENTRY_FAILED`, or `EPISODE_ENDED` if that is what ended it.
        """
        state = self._known(messages.Join(self.id, arguments.optional_seconds("timeout", timeout)))
        if state["status"] == "failed" and (report := state["report"]):
            event, how = ENTRY_FAILED, f"failed: {state['error']}"
            if report["ended"] == EPISODE_ENDED:  # or a caller would try again, in the next episode
                event, how = EPISODE_ENDED, "ended with the episode"
            raise Escalation(event, {"reason": f"{state['name']} {how}", "entry": self.id, "report": report})
        return state["result"]

    def output(self, chars: int = 2000) -> str:
        """The last so many characters that it has printed, up to 30,000."""
        return str(current().request(messages.GetOutput(self.id, max(0, min(int(chars), MAX_OUTPUT_CHARS)))))

    def send(self, message: Any) -> None:
        """Give it a message, which it reads with `receive`."""
        run = current()
        run.request(messages.Send(self.id, Value.of(message, "the message", run.is_confined)))

    def cancel(self, timeout: float = 5.0) -> Status:
        """End its execution and raise `Cancelled` in it. If it has not ended after `timeout`, it is killed."""
        return self._known(messages.Cancel(self.id, arguments.seconds("timeout", timeout)))["status"]

    def receive(self, timeout: float | None = None) -> Any:
        """The same as `receive`, for a unit's own handle."""
        if self != current_entry():
            raise UsageError("only a unit itself can receive its messages")
        return receive(timeout)


def spawn(
    fn: Callable[[], Any],
    name: str | None = None,
    claims: str | Iterable[str] | None = None,
    until: Condition | None = None,
    priority: int | None = None,
    restart: bool = False,
    max_seconds: float | None = None,
) -> Entry:
    """Run `fn()` as a unit in a process of its own, with copies of what it captures.

    `until` is its completion condition, which is judged when it ends. With `restart`, a call of its that a
    higher unit cuts short is made again. After `max_seconds` it is cancelled, and ends as `timeout`.
    """
    run = current()
    if not callable(fn):
        raise UsageError(f"spawn takes a function, not {fn!r:.80}: pass it without calling it")
    name = arguments.name("a unit", getattr(fn, "__name__", type(fn).__name__) if name is None else name)
    arguments.check_program(f"the unit {name!r}", fn)
    request = messages.Spawn(
        messages.Program(ship(fn, f"the unit {name!r}")),
        name,
        0 if claims is None else arguments.channel_mask(run.layout, claims),
        None if until is None else pack_condition(run.layout, "until", until),
        None if priority is None else arguments.priority(priority),
        bool(restart),
        arguments.optional_seconds("max_seconds", max_seconds),
    )
    return Entry(run.request(request))


def current_entry() -> Entry:
    """The handle of the unit that calls it."""
    return Entry(current().unit)


def until(condition: Condition) -> None:
    """Say what this unit is for. Its report's `done` is whether `condition(view)` holds when it ends."""
    run = current()
    run.request(messages.SetUntil(pack_condition(run.layout, "until", condition)))


def receive(timeout: float | None = None) -> Any:
    """The oldest message that was sent to this unit, or `None` if none comes within `timeout`."""
    message = current().request(messages.Receive(arguments.optional_seconds("timeout", timeout)))
    return None if message is None else Value(*message).open()
