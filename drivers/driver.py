"""The class that a device's driver fills in."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.profile import Profile

Method = TypeVar("Method", bound=Callable[..., Any])

EMERGENCY_STOP = "EMERGENCY_STOP"
EPISODE_ENDED = "EPISODE_ENDED"
_ROLE = "_reflexarc_role"
_CALLED = ("open", "close", "read", "write", "pause", "resume", "safe")


def _check_runs_when_called(method: Any, may_yield: bool = False) -> None:
    """Or calling it would do nothing, without a word: a brake would not be applied."""
    is_async = inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
    if is_async or (inspect.isgeneratorfunction(method) and not may_yield):
        raise UsageError(f"{method.__name__}() cannot be async, and only a @routine may yield")


def action(method: Method) -> Method:
    """Mark a driver's method as an action: a node with its name for `do` stops the robot and calls it."""
    _check_runs_when_called(method)
    setattr(method, _ROLE, "action")
    return method


def routine(method: Method) -> Method:
    """Mark a driver's generator method as a routine, for programs to run with `call(name, **arguments)`.

    It yields a command each cycle and is sent the next state; what it returns is in the call's report.
    """
    _check_runs_when_called(method, may_yield=True)
    setattr(method, _ROLE, "routine")
    return method


def marked_methods(driver: "Driver", role: str) -> tuple[str, ...]:
    kind = type(driver)
    return tuple(name for name in dir(kind) if getattr(getattr(kind, name, None), _ROLE, None) == role)


class Listener(Protocol):
    def emit(self, event: str, detail: dict[str, Any]) -> None: ...
    def changed(self) -> None: ...


class Driver:
    """A device. Give it a `profile`, `read` and `write`; the rest is optional."""

    profile: Profile
    _listener: Listener | None = None

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        for name in _CALLED:
            _check_runs_when_called(getattr(cls, name))

    def open(self) -> None:
        """Connect to the hardware. It may set `self.profile`."""

    def close(self) -> None:
        """Let go of the hardware. The inputs have been made safe."""

    def read(self) -> Mapping[str, Any]:
        """Every signal's value, once a cycle."""
        raise NotImplementedError(f"{type(self).__name__} needs a read() method")

    def write(self, command: dict[str, Any]) -> None:
        """Apply a command. It has every input, already checked."""
        raise NotImplementedError(f"{type(self).__name__} needs a write(command) method")

    def pause(self, by: str) -> None:
        """The unit called `by` has taken the body from a call that will go on later."""

    def resume(self) -> None:
        """The paused call goes on."""

    def safe(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Safe values that depend on the state. A driver that has this is read and written every cycle."""
        return {}

    def emit(self, event: str, **detail: Any) -> None:
        """Raise a named event, from any thread. `"EMERGENCY_STOP"` latches the run's emergency stop."""
        if self._listener:
            self._listener.emit(event, detail)

    def changed(self) -> None:
        """Have the state read now and not at the next cycle, from any thread."""
        if self._listener:
            self._listener.changed()


def full_profile(driver: Driver, allow_senses: bool) -> Profile:
    """An open driver's profile, with its marked methods."""
    profile = getattr(driver, "profile", None)
    if not isinstance(profile, Profile):
        raise DeviceError(f"{type(driver).__name__} needs a `profile = Profile(...)`, or an open() that sets one")
    actions, routines = marked_methods(driver, "action") or profile.actions, marked_methods(driver, "routine")
    return replace(profile, actions=actions, routines=routines, senses=profile.senses and allow_senses)
