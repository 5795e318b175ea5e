"""A device that has whatever state it is given, and remembers its commands."""

from collections import deque
from functools import partial
from typing import Any

import numpy as np

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import DeviceError, UsageError, unknown_name
from reflexarc.drivers.frames import MAX_FRAME_BYTES
from reflexarc.drivers.profile import Profile, Signal
from reflexarc.drivers.slots import encode_plain
from reflexarc.drivers.state_writer import StateWriter

_TYPES = {"float": float, "int": int, "bool": bool, "image": np.uint8}


def _zero(signal: Signal) -> Any:
    return "" if signal.kind == "text" else np.zeros(signal.shape, _TYPES[str(signal.kind)])[()]


def _check(name: str, signal: Signal, value: Any) -> None:
    """A state that its worker refused would end that worker, and all that the puppet remembers with it."""
    fits = np.shape(value) == signal.shape and isinstance(value, str) == (signal.kind == "text")
    if not fits or (signal.kind == "image" and getattr(value, "dtype", None) != np.uint8):
        raise UsageError(f"{name} is a {signal.kind} signal of shape {signal.shape}, so it cannot be {value!r:.80}")
    if signal.kind != "image":
        try:
            StateWriter(Profile(state={name: signal}), None).write({name: value})
        except DeviceError as error:
            raise UsageError(f"{name} cannot be {value!r:.80}: {error.__context__}; fault() fails the device") from None


class Puppet(Driver):
    def __init__(self, profile: Profile, initial: dict[str, Any]) -> None:
        self.profile = profile
        self._state = {name: _zero(signal) for name, signal in profile.state.items()}
        self._commands: deque[dict[str, Any]] = deque()
        for name in profile.actions:
            setattr(self, name, partial(self.emit, "ACTION", action=name))
        self.set(initial)

    def read(self) -> dict[str, Any]:
        return self._state

    def write(self, command: dict[str, Any]) -> None:
        self._commands.append(command)

    def set(self, signals: dict[str, Any]) -> None:
        for name, value in signals.items():
            if name not in self._state:
                raise UsageError(unknown_name("signal", name, self._state))
            _check(name, self.profile.state[name], value)
        self._state = self._state | signals
        self.changed()

    def raise_event(self, event: str, detail: dict[str, Any]) -> None:
        self.emit(event, **detail)

    def take_commands(self) -> list[dict[str, Any]]:
        """The oldest that have not been taken, as many as fit in a frame."""
        fitting = max(1, MAX_FRAME_BYTES // 2 // len(encode_plain(self._commands[0]))) if self._commands else 0
        return [self._commands.popleft() for _ in range(min(fitting, len(self._commands)))]
