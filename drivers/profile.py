"""What a device says about itself: its signals, its inputs and its timing."""

import math
import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from reflexarc.drivers.errors import UsageError, unknown_name

RESERVED_SIGNALS = ("facts", "sensed", "was", "unchanged", "units", "time", "dt", "age", "elapsed", "command")
RESERVED_INPUTS = ("log", "priority")
MAX_INPUTS = 256
MAX_ELEMENTS = 1 << 30
DEFAULT_WATCHDOG_MS = 50.0
_SMALLEST_TIMING, _LARGEST_TIMING = 1e-6, 1e8  # so that each, in nanoseconds, is a 64-bit number above 0

_KINDS: dict[object, str] = {float: "float", int: "int", bool: "bool", str: "text"}


def _normalise(declaration: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(declaration, name, value)


def _check_types(declaration: object, texts: tuple[str, ...], flags: tuple[str, ...]) -> None:
    """A profile may come over a wire, where `"physical": null` must not pass for false."""
    for name in texts:
        _check_text(name, getattr(declaration, name))
    for name in flags:
        if (value := getattr(declaration, name)) not in (True, False):
            raise UsageError(f"{name} is True or False, not {value!r:.100}")
        _normalise(declaration, **{name: bool(value)})


def _check_text(what: str, value: object) -> None:
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise UsageError(f"{what} must be text, not {value!r:.100}")


def _checked_shape(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    lengths = (shape,) if isinstance(shape, int) else tuple(shape)
    if not all(isinstance(length, int | np.integer) and length > 0 for length in lengths):
        raise UsageError(f"a shape is made of positive whole numbers, not {shape!r}")
    if len(lengths) > 32 or math.prod(map(int, lengths)) > MAX_ELEMENTS:
        raise UsageError(f"the shape {shape!r:.100} is too large")
    return tuple(map(int, lengths))


@dataclass(frozen=True)
class Signal:
    """One value of a device's state.

    `kind` is `float`, `int`, `bool`, `str` or `"image"` (bytes, with a `shape`). `noise` is the smallest
    difference that counts as a change. NaN is a device fault unless `nan` is set. Text takes at most
    `max_bytes` of UTF-8.
    """

    kind: type | Literal["float", "int", "bool", "text", "image"] = float
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    unit: str = ""
    description: str = ""
    noise: float = 0.0
    nan: bool = False
    max_bytes: int = 120

    def __post_init__(self) -> None:
        _normalise(self, kind=_KINDS.get(self.kind, self.kind), shape=_checked_shape(self.shape))
        if self.kind not in (*_KINDS.values(), "image"):
            raise UsageError(f'a signal is a float, int, bool, str or "image", not {self.kind!r}')
        if self.kind == "text" and self.shape:
            raise UsageError("a text signal has no shape")
        if self.kind == "image" and len(self.shape) not in (2, 3):
            raise UsageError("an image needs shape=(height, width) or (height, width, colours)")
        if not 0 <= self.noise <= sys.float_info.max:
            raise UsageError(f"noise is 0 or more, not {self.noise!r}")
        if not (isinstance(self.max_bytes, int) and 0 < self.max_bytes <= MAX_ELEMENTS):
            raise UsageError(f"max_bytes is a whole number above 0, not {self.max_bytes!r:.100}")
        _check_types(self, ("unit", "description"), ("nan",))

    @property
    def slots(self) -> int:
        """How many 8-byte slots it takes in a state."""
        if self.kind == "text":
            return 1 + math.ceil(self.max_bytes / 8)
        return 1 if self.kind == "image" else math.prod(self.shape)


@dataclass(frozen=True)
class Input:
    """One value that a device can be commanded, with its limits.

    `safe` is its value while nobody drives it: a number, the name of a signal (sampled when driving stops),
    or `None` (the last value). `max_slew` is the most that it may change in a second. With `whole` it
    takes whole numbers only.
    """

    low: ArrayLike
    high: ArrayLike
    _: KW_ONLY
    safe: ArrayLike | str | None
    shape: tuple[int, ...] = ()
    channel: str | None = None
    max_slew: ArrayLike | None = None
    whole: bool = False
    unit: str = ""
    description: str = ""

    def __post_init__(self) -> None:
        shape = _checked_shape(self.shape) or _checked_shape(np.shape(self.low) or np.shape(self.high))
        _normalise(self, shape=shape)
        _check_types(self, ("unit", "description", *([] if self.channel is None else ["channel"])), ("whole",))
        low, high = self._numbers("low"), self._numbers("high")
        if not np.all(low <= high):
            raise UsageError(f"an input's low limit {low} must not be above its high limit {high}")
        if self.has_constant_safe:
            safe = self._numbers("safe")
            if not np.all((low <= safe) & (safe <= high) & np.isfinite(safe)):
                raise UsageError(f"the safe value {safe} is outside the limits {low} to {high}")
        if self.max_slew is not None and (self.whole or not np.all(self._numbers("max_slew") > 0)):
            raise UsageError(f"max_slew must be above 0, on an input that is not whole; it is {self.max_slew!r}")

    def _numbers(self, name: str) -> np.ndarray:
        value = getattr(self, name)
        try:
            numbers = np.asarray(value, float)
            np.broadcast_to(numbers, self.shape)
        except (TypeError, ValueError):
            raise UsageError(f"an input's {name} must be numbers of shape {self.shape}, not {value!r}") from None
        _normalise(self, **{name: numbers.tolist()})
        return numbers

    @property
    def slots(self) -> int:
        """How many 8-byte slots it takes in a command."""
        return math.prod(self.shape)

    @property
    def has_constant_safe(self) -> bool:
        return self.safe is not None and not isinstance(self.safe, str)

    def flat(self, name: Literal["low", "high", "safe", "max_slew"]) -> list[float]:
        """One of its numeric settings, with a value for each slot."""
        return [float(value) for value in np.broadcast_to(getattr(self, name), self.shape).flat]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A device's signals, inputs and timing. `docs/drivers.md` describes each setting."""

    state: Mapping[str, Signal] = field(default_factory=dict)
    inputs: Mapping[str, Input] = field(default_factory=dict)
    physical: bool = True
    max_hz: float | None = None
    step_seconds: float | None = None
    pauses: bool = False
    senses: bool = False
    reaction_delay_ms: float = 0.0
    watchdog_ms: float | None = None
    hardware_timeout_ms: float | None = None
    reflexes: str = ""
    actions: tuple[str, ...] = ()
    routines: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _normalise(self, actions=tuple(self.actions), routines=tuple(self.routines))
        _check_types(self, ("reflexes",), ("physical", "pauses", "senses"))
        for name in (*self.state, *self.inputs, *self.actions, *self.routines):
            _check_text("a name", name)
        _check_names(self.state, Signal, RESERVED_SIGNALS)
        _check_names(self.inputs, Input, RESERVED_INPUTS)
        self._check_inputs()
        self._check_timing()

    def _check_inputs(self) -> None:
        if len(self.inputs) > MAX_INPUTS:
            raise UsageError(f"{len(self.inputs)} inputs are over the limit of {MAX_INPUTS}; use arrays")
        without_channel = [name for name, entry in self.inputs.items() if entry.channel is None]
        if without_channel and self.channels:
            raise UsageError(f"give every input a channel, or none: {without_channel[0]!r} has none")
        for name, entry in self.inputs.items():
            if not isinstance(entry.safe, str):
                continue
            signal = self.state.get(entry.safe)
            if signal is None:
                raise UsageError(f"the safe value of {name!r}: {unknown_name('signal', entry.safe, self.state)}")
            if signal.shape != entry.shape or signal.kind in ("text", "image"):
                raise UsageError(f"the safe value of {name!r} must be a signal of numbers of shape {entry.shape}")

    def _check_timing(self) -> None:
        for name in ("max_hz", "step_seconds", "watchdog_ms", "hardware_timeout_ms"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
                raise UsageError(f"{name} must be a number above 0, not {value!r}")
            if value is not None and not _SMALLEST_TIMING <= value <= _LARGEST_TIMING:
                raise UsageError(f"{name} must be from {_SMALLEST_TIMING:g} to {_LARGEST_TIMING:g}, not {value!r:.100}")
        if not 0 <= self.reaction_delay_ms <= _LARGEST_TIMING:
            raise UsageError(f"reaction_delay_ms must be from 0 to {_LARGEST_TIMING:g}, not {self.reaction_delay_ms!r}")
        if self.reaction_delay_ms and not (self.max_hz or self.step_seconds):
            raise UsageError("reaction_delay_ms is counted in cycles, so it needs max_hz or step_seconds")
        if self.watchdog_seconds <= self.period:
            raise UsageError(f"watchdog_ms must be longer than a period, which is {self.period * 1000:g} ms")

    @property
    def channels(self) -> list[str]:
        return list(dict.fromkeys(entry.channel for entry in self.inputs.values() if entry.channel))

    @property
    def period(self) -> float:
        """Wall-clock seconds from one cycle to the next, or 0 if they are not paced."""
        return 1 / self.max_hz if self.max_hz else 0.0

    @property
    def watchdog_seconds(self) -> float:
        return self.watchdog_ms / 1000 if self.watchdog_ms else max(DEFAULT_WATCHDOG_MS / 1000, 3 * self.period)

    @property
    def is_stepped_simulation(self) -> bool:
        """Whether nothing can happen between commands, so that there is nothing for a watchdog to prevent."""
        return bool(self.step_seconds) and not self.physical

    @property
    def delay_cycles(self) -> int:
        if not self.reaction_delay_ms:
            return 0
        return math.ceil(round(self.reaction_delay_ms / 1000 / (self.step_seconds or self.period), 9))

    def describe(self) -> dict[str, Any]:
        """The profile as plain data."""
        return asdict(self)

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Self:
        state = {name: Signal(**entry) for name, entry in description.get("state", {}).items()}
        inputs = {name: Input(**entry) for name, entry in description.get("inputs", {}).items()}
        return cls(**{**description, "state": state, "inputs": inputs})


def _check_names(declared: Mapping[str, object], expected: type, reserved: tuple[str, ...]) -> None:
    for name, entry in declared.items():
        if not isinstance(name, str) or not isinstance(entry, expected):
            raise UsageError(f"{name!r} must be a name for {expected.__name__}(...), but it has {entry!r}")
        if name in reserved:
            raise UsageError(f"the name {name!r} is reserved; call this {expected.__name__.lower()} otherwise")
