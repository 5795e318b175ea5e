"""The settings of a chain of servos, as the user gives them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.servos.family import SERVO_IDS
from reflexarc.drivers.servos.joint import JOINT_SIGNALS

ServoId = Annotated[int, msgspec.Meta(ge=SERVO_IDS[0], le=SERVO_IDS[-1])]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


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


def checked_options(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in Options.__struct_fields__:
            raise UsageError(unknown_name("servo setting", name, Options.__struct_fields__))
    try:
        return msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"the servos' settings: {error}") from None
