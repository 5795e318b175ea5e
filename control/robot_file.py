"""`robot.toml`: a robot's devices and its settings."""

import math
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from reflexarc.control.launch import DEFAULT_BUDGET_MS
from reflexarc.control.library.settings import LibrarySettings, read_table
from reflexarc.control.trace.notes import DEFAULT_TRACE_MB
from reflexarc.drivers.attachment import Attachment, attach, resolved
from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.settings import checked_settings
from reflexarc.drivers.slots import encode_plain

FORMAT_VERSION = 1

RobotName = str | Path | Driver | type[Driver]
Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Robot:
    devices: list[Attachment]
    reactive_budget_ms: float = DEFAULT_BUDGET_MS
    reflexes: Path | None = None  # the operator's
    trace_mb: float = DEFAULT_TRACE_MB
    library: LibrarySettings | None = None


class _DeviceTable(msgspec.Struct):
    driver: str
    args: dict[str, Any] = {}
    prefix: str = ""
    optional: bool = False


class _File(msgspec.Struct):
    devices: dict[str, Any] = {}
    version: int = FORMAT_VERSION
    reactive_budget_ms: float = DEFAULT_BUDGET_MS
    reflexes: str | None = None
    trace_mb: Annotated[float, msgspec.Meta(ge=1)] = DEFAULT_TRACE_MB
    library: dict[str, Any] | None = None


def find_robot(robot: RobotName, args: dict[str, Any]) -> Robot:
    """The robot that `--robot` names. `args` are for the driver of a single device."""
    name = str(robot) if isinstance(robot, Path) else robot
    if isinstance(name, str) and name.lower().endswith(".toml"):
        if args:
            raise UsageError(f"{name} gives its devices their arguments, so {next(iter(args))!r} has to go there")
        return read_robot_file(Path(name).expanduser())
    return Robot([_checked(attach(name, {key: str(v) if isinstance(v, Path) else v for key, v in args.items()}))])


def checked_budget(milliseconds: object) -> float:
    if not (isinstance(milliseconds, int | float) and 0 < milliseconds < math.inf):
        raise UsageError(f"reactive_budget_ms must be a number above 0, not {milliseconds!r}")
    return float(milliseconds)


def read_robot_file(path: Path) -> Robot:
    return read_toml(path, _parse)


def read_toml(path: Path, parse: Callable[[dict[str, Any], Path], Parsed]) -> Parsed:
    """`parse` is given the tables and the file's folder. Every mistake's message names the file."""
    try:
        return parse(_tables(path.read_text("utf-8-sig")), path.resolve().parent)
    except UnicodeDecodeError:
        raise UsageError(f"{path}: save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (RecursionError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else None
        raise UsageError(f"{error}: {line!r:.120}" if line else str(error)) from None  # repr shows what is invisible


def check_version(tables: dict[str, Any], known: int) -> None:
    if tables.get("version", known) != known:
        raise UsageError(f"it has version {tables['version']!r}, and this reflexarc reads version {known}")


def _parse(tables: dict[str, Any], folder: Path) -> Robot:
    check_version(tables, FORMAT_VERSION)
    file = checked_settings(tables, _File, "key")
    if not file.devices:
        raise UsageError("it names no device: add a [devices.NAME] table with a `driver`")
    devices: list[Attachment] = []
    for name, table in file.devices.items():
        devices.append(_told_apart(_device(name, table, folder), devices))
    reflexes = None if file.reflexes is None else folder / Path(file.reflexes).expanduser()
    if reflexes and not reflexes.is_file():
        raise UsageError(f"the reflexes file {reflexes} does not exist")
    return Robot(devices, checked_budget(file.reactive_budget_ms), reflexes, file.trace_mb, _library(file, folder))


def _library(file: _File, folder: Path) -> LibrarySettings | None:
    try:
        return None if file.library is None else read_table(file.library, folder)
    except UsageError as error:
        raise UsageError(f"in [library], {error}") from None


def _device(name: str, table: object, folder: Path) -> Attachment:
    try:
        _refuse_misplaced(table)
        device = checked_settings(table, _DeviceTable, "key")
        driver = resolved(device.driver, folder)
        return _checked(Attachment(name, driver, device.args, device.prefix, device.optional, str(folder)))
    except UsageError as error:
        raise UsageError(f"in [devices.{name}], {error}") from None


def _told_apart(device: Attachment, earlier: list[Attachment]) -> Attachment:
    for other in earlier:
        if device.port and device.port.startswith("/dev/") and device.port == other.port:
            raise UsageError(f"the devices {other.name!r} and {device.name!r} are both at {device.port}")
    twin = sum((other.driver, other.args) == (device.driver, device.args) for other in earlier)
    return msgspec.structs.replace(device, twin=twin)


def _refuse_misplaced(table: object) -> None:
    """TOML gives a key to the last table above it, which is easily not the one that was meant."""
    if not isinstance(table, dict):
        raise UsageError("each device is a table of its own: [devices.NAME], then its `driver`")
    for key in table:
        if key in _File.__struct_fields__:
            raise UsageError(f"{key!r} is a setting of the robot, so it goes above the first table")
        if key not in _DeviceTable.__struct_fields__:
            mistake = unknown_name("key", key, _DeviceTable.__struct_fields__)
            raise UsageError(f"{mistake} (a driver's own setting goes in args)")


def _checked(device: Attachment) -> Attachment:
    if device.is_remote and device.args:
        raise UsageError(f"{device.driver} is served by a worker elsewhere, so its arguments have to be given there")
    try:
        encode_plain(device.args)
    except TypeError as error:
        raise UsageError(f"an argument of {device.name} cannot be passed on: {error}") from None
    return device
