"""The SO-101 arm: six Feetech servos, calibrated with LeRobot."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.servos.calibration import JointCalibration, calibration_files, matching_calibration
from reflexarc.drivers.servos.chain import FeetechChain
from reflexarc.drivers.servos.joint import HOT_CELSIUS, WARM_CELSIUS, Joint

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
SERVOS = (1, 2, 3, 4, 5, 6)
_PRESSING_RADIANS = 0.005
_HEAT_SECONDS = 0.2  # these servos give a single wild temperature now and then


class SO101(FeetechChain):
    """`calibration` is a LeRobot file or id. Without it, the file that fits the servos is found."""

    reflexes = f"{__name__}:set_reflexes"

    def __init__(self, port: str = "", *, calibration: str | Path = "", **options: Any) -> None:
        if options.keys() & {"ids", "names"}:
            raise UsageError("an SO-101's ids and names are fixed; for other servos use feetech:PORT")
        super().__init__(port, ids=SERVOS, names=JOINTS, **options)
        self._files = calibration_files(str(calibration))

    def _arrange(self, joints: list[Joint]) -> list[Joint]:
        calibration = matching_calibration(self._files, joints)
        return [_calibrated(joint, calibration[joint.name]) for joint in joints]


def _calibrated(joint: Joint, entry: JointCalibration) -> Joint:
    """The homing offset plays no part, because the servo has already applied it."""
    low, high = entry.range_min, entry.range_max
    joint = replace(joint, low=low, high=high, direction=-1 if entry.drive_mode else 1)
    if joint.name == "gripper":
        return replace(joint, zero=high if entry.drive_mode else low, channel="gripper", keeps_grip=True)
    return replace(joint, zero=(low + high) / 2, channel="arm")


def set_reflexes(set_reflex: Callable[..., object], stop: Callable[[str], object], prefix: str) -> None:
    overload, temperature = prefix + "overload", prefix + "temperature"
    for index, joint in enumerate(JOINTS):
        channel = prefix + ("gripper" if joint == "gripper" else "arm")
        set_reflex(f"{prefix}{joint}_overload", _presses_on(overload, index, prefix + joint), stop(channel))
    set_reflex(f"{prefix}overheated", _reaches(temperature, HOT_CELSIUS), "stop", for_seconds=_HEAT_SECONDS)
    set_reflex(f"{prefix}overloaded", lambda view: view[overload].any(), "OVERLOAD")
    set_reflex(f"{prefix}warm", _reaches(temperature, WARM_CELSIUS), "OVERHEATING", for_seconds=_HEAT_SECONDS)


def _presses_on(overload: str, index: int, joint: str) -> Callable[[Mapping[str, Any]], Any]:
    """A command that backs away from the obstacle is let through."""
    return lambda view: view[overload][index] * (view["command"][joint] - view[joint]) > _PRESSING_RADIANS


def _reaches(temperature: str, celsius: float) -> Callable[[Mapping[str, Any]], Any]:
    return lambda view: view[temperature].max() >= celsius
