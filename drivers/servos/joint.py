"""One servo as a joint: its limits and units, and how hard it is pushing. It has no clock and no I/O."""

import math
from dataclasses import dataclass

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.profile import Input, Signal
from reflexarc.drivers.servos.family import RADIANS_PER_TICK, TICKS_PER_TURN, Settings

OVERLOAD = 0.8
OVERLOAD_SECONDS = 0.5
WARM_CELSIUS, HOT_CELSIUS = 60, 65  # as they come, the servos cut their own torque at 70 or above
_LOAD_WHILE_HOT = 0.25
_STALLED_RADIANS_PER_SECOND = 0.5
_SEAM_TICKS = 16  # kept clear, so that an overshoot does not carry the encoder from its last tick to its first

# Each is an array with a value for every joint.
JOINT_SIGNALS = {
    "position": Signal(unit="rad", noise=2.5 * RADIANS_PER_TICK),
    "velocity": Signal(unit="rad/s", noise=0.1),
    "load": Signal(noise=0.02, description="share of full effort, from -1 to 1"),
    "voltage": Signal(unit="V", noise=0.25),
    "temperature": Signal(unit="°C"),
    "overload": Signal(int, description="1 or -1: the way in which it is pushing too hard without moving; else 0"),
    "stale": Signal(bool, description="it did not answer this cycle, so its values are older"),
}


@dataclass
class Joint:
    """`low`, `high` and `zero` are in ticks. `direction` is -1 if angles grow as ticks fall."""

    name: str
    servo: int
    settings: Settings
    low: float
    high: float
    zero: float = TICKS_PER_TURN / 2
    direction: int = 1
    channel: str | None = None
    keeps_grip: bool = False
    _allowed: tuple[float, float] = (-math.inf, math.inf)
    _strained_since: float = math.inf

    def __str__(self) -> str:
        return f"{self.name} (id {self.servo})"

    def angle(self, ticks: float) -> float:
        return self.direction * (ticks - self.zero) * RADIANS_PER_TICK

    def goal(self, angle: float) -> int:
        """The nearest tick that the servo accepts: it would answer any other by keeping an older goal."""
        ticks = round(self.zero + self.direction * angle / RADIANS_PER_TICK)
        return min(max(ticks, self.settings.low), self.settings.high)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest angle that may be commanded."""
        first = self.angle(max(self.low, self.settings.low, _SEAM_TICKS))
        last = self.angle(min(self.high, self.settings.high, TICKS_PER_TURN - 1 - _SEAM_TICKS))
        return max(min(first, last), self._allowed[0]), min(max(first, last), self._allowed[1])

    def narrow(self, low: float, high: float) -> None:
        least, greatest = self.limits
        if not max(low, least) < min(high, greatest):
            raise UsageError(f"limits: {low} to {high} leaves {self} none of its {least:.3f} to {greatest:.3f} rad")
        self._allowed = low, high

    def input(self, max_speed: float) -> Input:
        safe = None if self.keeps_grip else self.name
        return Input(*self.limits, safe=safe, channel=self.channel, max_slew=max_speed, unit="rad")

    def is_overloaded(self, load: float, velocity: float, celsius: float, now: float) -> bool:
        """Whether, with this reading, it has been pushing too hard for too long without getting anywhere."""
        allowed = OVERLOAD if celsius < HOT_CELSIUS else _LOAD_WHILE_HOT
        is_strained = abs(load) > allowed and abs(velocity) < _STALLED_RADIANS_PER_SECOND
        self._strained_since = min(self._strained_since, now) if is_strained else math.inf
        return now - self._strained_since >= OVERLOAD_SECONDS
