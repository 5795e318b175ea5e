"""The safety layer: what is written to a driver, whatever was commanded. It has no clock and no I/O."""

import math
from collections.abc import Mapping, Sequence
from operator import le
from typing import Any

import numpy as np

from reflexarc.drivers.profile import Input, Profile
from reflexarc.drivers.slots import command_numbers, offsets

_LARGEST = float(np.finfo(float).max)


class GuardedInput:
    """One input's limits, and the value that it has now."""

    def __init__(self, name: str, declared: Input, start: int) -> None:
        self.name, self.declared = name, declared
        self.span = slice(start, start + declared.slots)
        # Finite limits refuse infinity and NaN in the same comparison.
        self.low = [max(limit, -_LARGEST) for limit in declared.flat("low")]
        self.high = [min(limit, _LARGEST) for limit in declared.flat("high")]
        self.slew = declared.flat("max_slew") if declared.max_slew is not None else None
        self.constant_safe = tuple(declared.flat("safe")) if declared.has_constant_safe else None
        self.measured_by = declared.safe if isinstance(declared.safe, str) else name
        self.value: tuple[float, ...] = self.constant_safe or (math.nan,) * declared.slots
        self.driven = False

    def allows(self, numbers: Sequence[float]) -> bool:
        if self.declared.shape:
            within = all(map(le, self.low, numbers)) and all(map(le, numbers, self.high))
        else:
            within = self.low[0] <= numbers[0] <= self.high[0]
        return within and (not self.declared.whole or all(map(float.is_integer, numbers)))

    def first_offender(self, numbers: Sequence[float]) -> int:
        return next(
            index
            for index, number in enumerate(numbers)
            if not self.low[index] <= number <= self.high[index] or (self.declared.whole and number % 1)
        )

    def sample(self, state: Mapping[str, Any]) -> None:
        """Take its value from the signal that measures it, if that has one."""
        measured = np.asarray(state.get(self.measured_by, math.nan))
        if measured.dtype.kind in "fiub" and measured.shape == self.declared.shape and np.isfinite(measured).all():
            self.value = tuple(measured.astype(float).flat)

    def drive(self, target: tuple[float, ...], state: Mapping[str, Any], seconds: float) -> None:
        if self.slew:
            if not self.driven and self.constant_safe is None:
                self.sample(state)
            target = tuple(
                goal if math.isnan(now) else min(max(goal, now - rate * seconds), now + rate * seconds)
                for goal, now, rate in zip(target, self.value, self.slew, strict=True)
            )
        self.value, self.driven = target, True

    def let_go(self, state: Mapping[str, Any]) -> None:
        if self.constant_safe:
            self.value = self.constant_safe
        elif self.driven and self.declared.safe is not None:
            self.sample(state)
        self.driven = False

    def for_driver(self) -> Any:
        """Its value as `Driver.write` gets it. `None` stands for a last value that there has never been."""
        first = self.value[0]
        if first != first:
            return None
        if self.declared.shape:
            numbers = np.array(self.value, int if self.declared.whole else float)
            return numbers if len(self.declared.shape) == 1 else numbers.reshape(self.declared.shape)
        return int(first) if self.declared.whole else float(first)


class SafetyLayer:
    def __init__(self, profile: Profile, state: Mapping[str, Any]) -> None:
        self._declared = profile.inputs
        starts = offsets(profile.inputs)
        self._inputs = [GuardedInput(name, entry, starts[name]) for name, entry in profile.inputs.items()]
        for guarded in self._inputs:
            if guarded.constant_safe is None:
                guarded.sample(state)

    def refusal(self, values: Sequence[float], owners: Sequence[int]) -> tuple[int, int] | None:
        """The owner and the slot of the first value that may not be applied."""
        for guarded, owner in zip(self._inputs, owners, strict=True):
            if owner and not guarded.allows(values[guarded.span]):
                return owner, guarded.span.start + guarded.first_offender(values[guarded.span])
        return None

    def accept(
        self, values: tuple[float, ...], owners: Sequence[int], state: Mapping[str, Any], seconds: float
    ) -> None:
        """Take a command that was not refused, `seconds` after the last. Inputs with no owner go safe."""
        for guarded, owner in zip(self._inputs, owners, strict=True):
            if owner:
                guarded.drive(values[guarded.span], state, seconds)
            else:
                guarded.let_go(state)

    def go_safe(self, state: Mapping[str, Any]) -> None:
        for guarded in self._inputs:
            guarded.let_go(state)

    def use_computed_safe(self, computed: Mapping[str, Any]) -> None:
        """Give the inputs that nobody drives the values from the driver's `safe(state)`."""
        if not isinstance(computed, Mapping):
            raise ValueError(f"safe(state) must return a dict of inputs and their values, not {computed!r:.100}")
        checked = {name: tuple(command_numbers(self._declared, name, v).tolist()) for name, v in computed.items()}
        for guarded in self._inputs:
            if guarded.name in checked and not guarded.driven:
                numbers = checked[guarded.name]
                if not guarded.allows(numbers):
                    index = guarded.first_offender(numbers)
                    reason = describe_refusal(guarded.name, guarded.declared, index, numbers[index])
                    raise ValueError(f"safe(state) gave a value that is not allowed: {reason}")
                guarded.value = numbers

    def command(self) -> dict[str, Any]:
        return {guarded.name: guarded.for_driver() for guarded in self._inputs}

    def applied(self) -> list[float]:
        numbers: list[float] = []
        for guarded in self._inputs:
            numbers += guarded.value
        return numbers

    @property
    def is_driven(self) -> bool:
        return any(guarded.driven for guarded in self._inputs)

    @property
    def is_off_safe(self) -> bool:
        return any(guarded.driven and guarded.value != guarded.constant_safe for guarded in self._inputs)


def describe_refusal(name: str, declared: Input, index: int, value: float) -> str:
    """Why the `index`th number of an input may not be `value`."""
    low, high = declared.flat("low")[index], declared.flat("high")[index]
    if declared.shape:
        name += str([int(axis) for axis in np.unravel_index(index, declared.shape)])
    if not math.isfinite(value):
        return f"{name} = {value} is not a finite number between {low:g} and {high:g}"
    if low <= value <= high:
        return f"{name} = {value} is not a whole number"
    side, limit = ("below", low) if value < low else ("above", high)
    return f"{name} = {value} is {side} its limit of {limit:g}"
