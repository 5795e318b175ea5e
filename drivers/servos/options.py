"""The settings of a chain of servos, as the user gives them."""

from typing import Annotated, Literal

import msgspec

from reflexarc.drivers.servos.family import SERVO_IDS
from reflexarc.drivers.servos.joint import JOINT_SIGNALS
from reflexarc.drivers.settings import Positive

ServoId = Annotated[int, msgspec.Meta(ge=SERVO_IDS[0], le=SERVO_IDS[-1])]


class Options(msgspec.Struct, frozen=True):
    """`docs/servos.md` describes each."""

    ids: tuple[ServoId, ...] = ()
    names: tuple[str, ...] = ()
    baud: Annotated[int, msgspec.Meta(gt=0)] | None = None
    hz: Positive | None = None
    watchdog_ms: Positive | None = None
    max_speed: Positive = 2.0
    limits: dict[str, tuple[float, float]] = {}
    on_exit: Literal["hold", "limp"] = "hold"

    def __post_init__(self) -> None:
        if self.names and len(self.names) != len(self.ids):
            raise ValueError(f"{len(self.names)} names need as many ids, not {len(self.ids)}")
        if repeated := [entry for group in (self.ids, self.names) for entry in group if group.count(entry) > 1]:
            raise ValueError(f"{repeated[0]!r} is given twice")
        if taken := JOINT_SIGNALS.keys() & self.names:
            raise ValueError(f"a joint cannot be called {taken.pop()!r}, which is a signal of them all")

    def name_of(self, servo: int) -> str:
        return self.names[self.ids.index(servo)] if self.names else f"servo{servo}"
