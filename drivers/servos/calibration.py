"""Finds and reads the calibration files that LeRobot writes."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.servos.family import TICKS_PER_TURN
from reflexarc.drivers.servos.joint import Joint

FULL_TURN_JOINT = "wrist_roll"
_WIDEST_TRAVEL_TICKS = 3700  # the other joints meet their stops well short of this


class JointCalibration(msgspec.Struct, frozen=True):
    id: int
    drive_mode: Annotated[int, msgspec.Meta(ge=0, le=1)]
    homing_offset: int
    range_min: int
    range_max: int


Calibration = dict[str, JointCalibration]


def calibration_folder() -> Path:
    """Where LeRobot keeps them, by the same variables."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hugging_face = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    lerobot = Path(os.environ.get("HF_LEROBOT_HOME") or hugging_face / "lerobot")
    return Path(os.environ.get("HF_LEROBOT_CALIBRATION") or lerobot / "calibration").expanduser()


def calibration_files(wanted: str) -> list[Path]:
    """The file at a path; or those with a LeRobot id; or, if nothing is `wanted`, those of all SO arms."""
    path = Path(wanted).expanduser()
    if path.suffix.lower() == ".json" or len(path.parts) > 1:
        return [path]
    folder = calibration_folder() / "robots"
    if found := [file for file in sorted(folder.glob("so*/*.json")) if wanted in ("", file.stem)]:
        return found
    what = f"calibration called {wanted!r}" if wanted else "SO-101 calibration"
    raise UsageError(f'there is no {what} under {folder}; run lerobot-calibrate, or give calibration="FILE.json"')


def read_calibration(path: Path, names: Sequence[str]) -> Calibration:
    try:
        entries = msgspec.convert(json.loads(path.read_bytes()), dict[str, object])
    except OSError as error:
        raise UsageError(f"cannot read the calibration {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"the calibration {path} is not a JSON object: {error}") from None
    calibration = {}
    for name in names:
        try:
            calibration[name] = _checked(name, entries)
        except ValueError as error:
            raise UsageError(f"{path}: {name}: {error}") from None
    return calibration


def _checked(name: str, entries: Mapping[str, object]) -> JointCalibration:
    if name not in entries:
        raise ValueError("the joint is missing; calibrate again with a current LeRobot")
    entry = msgspec.convert(entries[name], JointCalibration, strict=False)
    low, high = entry.range_min, entry.range_max
    if low >= high:
        raise ValueError(f"its range of {low} to {high} is empty; calibrate again, moving it to both ends")
    if low < 0 or high >= TICKS_PER_TURN or (name != FULL_TURN_JOINT and high - low > _WIDEST_TRAVEL_TICKS):
        raise ValueError(
            f"its range of {low} to {high} shows that the encoder wrapped; "
            "calibrate again, starting with the joint in the middle of its travel"
        )
    return entry


def matching_calibration(files: Sequence[Path], joints: Sequence[Joint]) -> Calibration:
    """The calibration that these servos were given. LeRobot writes its offsets into them too, which shows it."""
    matches, objections = {}, []
    for path in files:
        try:
            calibration = read_calibration(path, [joint.name for joint in joints])
            for joint in joints:
                _check_against_servo(path, calibration[joint.name], joint)
            matches[path] = calibration
        except UsageError as error:
            objections.append(str(error))
    if not matches:
        raise UsageError("; ".join(objections))
    first, *others = matches.values()
    if any(other != first for other in others):
        raise UsageError(f'{" and ".join(map(str, matches))} all fit this arm; choose with calibration="FILE.json"')
    return first


def _check_against_servo(path: Path, entry: JointCalibration, joint: Joint) -> None:
    if entry.id != joint.servo:
        raise UsageError(f"{path}: {joint.name} has id {entry.id}, but on an SO-101 it is {joint.servo}")
    if entry.homing_offset != joint.settings.homing_offset:
        raise UsageError(
            f"{path} is for another arm or out of date: it has a homing offset of {entry.homing_offset} "
            f"for {joint}, and the servo has {joint.settings.homing_offset}"
        )
