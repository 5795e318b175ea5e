"""Test trees and skills with no device, in stepped time, and write the fixtures and tasks that judge learned code."""

from dataclasses import replace
from typing import Any, ClassVar, Self

from reflexarc.control.library.fixtures import fixture as fixture
from reflexarc.control.library.fixtures import task as task
from reflexarc.control.run import start
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.sim.puppet import Puppet
from reflexarc.units import messages
from reflexarc.units.motion import sleep
from reflexarc.units.outcomes import Event

DEFAULT_STEP_SECONDS = 0.01


def _let_tree_respond() -> None:
    sleep(0)
    sleep(0)  # stop nodes are judged last, so the nodes under them come a round later


class Rig:
    """A run on a device whose signals the test sets, and whose commands it reads. Use it in a `with` statement.

    Signals start as `initial`, or else as zero, false or empty. Time moves only in `advance` and in the calls that
    wait, by one period of the profile a step. Everything else is real: the cycle, the worker and the units.
    """

    quiet: ClassVar[bool] = False  # whether to keep from printing the units' output and the events

    def __init__(self, profile: Profile, **initial: Any) -> None:
        if not isinstance(profile, Profile):
            raise UsageError(f"Rig takes a Profile, as in Rig(MyDriver.profile), not {profile!r:.80}")
        step = profile.step_seconds or profile.period or DEFAULT_STEP_SECONDS
        stepped = replace(profile, step_seconds=step, max_hz=None, physical=False, watchdog_ms=None)
        self.run = start(Puppet(stepped, initial), quiet=self.quiet)
        self._commands: list[dict[str, Any]] = []
        self._events: list[Event] | None = None  # kept when it closes

    def set(self, **signals: Any) -> None:
        """Change signals. The tree has judged them and begun to respond when this returns."""
        self._invoke("set", signals=signals)
        _let_tree_respond()

    def advance(self, seconds: float) -> None:
        """Let so much time pass, in steps."""
        sleep(seconds)

    def emit(self, event: str, **detail: Any) -> None:
        """Have the device raise an event."""
        self._invoke("raise_event", event=event, detail=detail)
        _let_tree_respond()

    def fault(self, reason: str = "the test made it fail") -> None:
        """Have the device fail, and come back with its signals as they were."""
        self.run.operator.request(messages.Disconnect(reason))
        _let_tree_respond()

    @property
    def commands(self) -> list[dict[str, Any]]:
        """Every command that the device has been given, oldest first: one a step."""
        while self._events is None and (more := self._invoke("take_commands")):
            self._commands += more
        return list(self._commands)

    @property
    def events(self) -> list[Event]:
        """What the model would have been told."""
        return self.run.events if self._events is None else self._events

    def _invoke(self, action: str, **arguments: Any) -> Any:
        return self.run.operator.request(messages.Invoke(action, arguments))

    def close(self) -> None:
        """End the run. `commands` and `events` stay readable."""
        try:
            self._commands, self._events = self.commands, self.events
        finally:
            self.run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
