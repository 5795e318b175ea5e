"""How a device is named, and how its driver is found."""

import hashlib
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import msgspec

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.extras import missing_extra
from reflexarc.drivers.ports.addresses import checked_address
from reflexarc.drivers.ports.serial_line import split_address, stable_name
from reflexarc.drivers.shipping import ship

ENTRY_POINTS = "reflexarc.drivers"

# In `NAME:TEXT`, the text is the driver's first argument.
BUILT_IN = {
    "camera": "reflexarc.drivers.camera:Camera",
    "dynamixel": "reflexarc.drivers.servos.chain:DynamixelChain",
    "feetech": "reflexarc.drivers.servos.chain:FeetechChain",
    "gym": "reflexarc.drivers.sim.gym_environment:GymEnvironment",
    "mujoco": "reflexarc.drivers.sim.mujoco_model:mujoco_model",
    "so101": "reflexarc.drivers.servos.so101:SO101",
    "sim": "reflexarc.drivers.sim:simulator",
}
_STABLE_CAMERA_NAMES = Path("/dev/v4l/by-id")
_EXTRAS = ("camera", "gym", "mujoco")  # each of these built-ins needs the extra of its name


class Attachment(msgspec.Struct, frozen=True):
    """One device of a robot, as the user named it. `pickled` is a driver that was given as an object."""

    name: str
    driver: str
    args: dict[str, Any] = {}
    prefix: str = ""
    optional: bool = False
    folder: str = ""  # where relative paths among its arguments start
    pickled: bytes | None = None
    twin: int = 0  # how many earlier devices of its robot have the same driver and arguments

    @property
    def is_remote(self) -> bool:
        return self.driver.startswith(("serial:", "tcp://", "ipc://"))

    @property
    def port(self) -> str | None:
        """The path at which a built-in driver finds the device."""
        name, _, path = self.driver.partition(":")
        return path.partition("@")[0] if name in (*BUILT_IN, "serial") and path.startswith("/") else None

    @property
    def identity(self) -> str:
        """The same for the same device in every run. What is at a port is one device, whatever its settings."""
        named = self.port or repr((self.driver, sorted(self.args.items()), self.twin))
        return hashlib.sha256(named.encode(errors="surrogateescape")).hexdigest()[:24]


def resolved(driver: str, folder: Path) -> str:
    """A driver's name in the form that means the same in any process and after replugging."""
    if driver.startswith("serial:"):
        port, baud = split_address(driver)
        return f"serial:{stable_name(port)}@{baud}"
    if driver.startswith(("tcp://", "ipc://")):
        return checked_address(driver)
    name, _, port = driver.partition(":")
    if name == "camera" and (port.isdecimal() or port.startswith("/dev/video")):
        return "camera:" + stable_name("/dev/video" + port.removeprefix("/dev/video"), _STABLE_CAMERA_NAMES)
    if port.startswith("/dev/tty"):
        return f"{name}:{stable_name(port)}"
    file, _, class_name = driver.rpartition(":") if ".py:" in driver.lower() else (driver, "", "")
    if not file.lower().endswith(".py"):
        return driver
    path = (folder / Path(file).expanduser()).resolve()
    if not path.is_file():
        raise UsageError(f"the driver's file {path} does not exist")
    if not class_name:
        raise UsageError(f"name the driver's class too, as in {file}:MyDriver")
    return f"{path}:{class_name}"


def attach(robot: str | Driver | type[Driver], args: dict[str, Any]) -> Attachment:
    """The one device that a name, a driver class or a driver stands for."""
    if isinstance(robot, str):
        return Attachment(robot, resolved(robot, Path.cwd()), args)
    kind = robot if isinstance(robot, type) else type(robot)
    if not issubclass(kind, Driver):
        raise UsageError(f"a robot is a name, a Driver class or a Driver, not {robot!r:.100}")
    file = getattr(inspect.getmodule(kind), "__file__", "")
    if robot is not kind:  # its settings tell it from other devices of its class
        args = {name: value for name, value in vars(robot).items() if isinstance(value, str | int | Path)}
    pickled = ship((robot, args), "the driver")
    return Attachment(kind.__name__, f"{file}:{kind.__qualname__}", {"settings": repr(args)}, pickled=pickled)


def load_driver(attachment: Attachment) -> Driver:
    """Make the driver, which runs the user's code: only a worker does this."""
    if attachment.pickled:
        given, args = pickle.loads(attachment.pickled)
        driver = _make(given, [], args) if isinstance(given, type) else given
    else:
        driver = _make(*_find(attachment.driver), attachment.args)
    if not isinstance(driver, Driver):
        raise UsageError(f"{attachment.driver} is not a subclass of reflexarc.Driver")
    return driver


def _make(make: Any, text: list[str], args: dict[str, Any]) -> Any:
    if not callable(make):
        raise UsageError(f"a driver is a subclass of reflexarc.Driver, not {make!r:.100}")
    signature = inspect.signature(make)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    for name in args:
        if name not in signature.parameters and not takes_any:
            raise UsageError(unknown_name("argument", name, signature.parameters))
    try:
        signature.bind(*text, **args)
    except TypeError as error:
        raise UsageError(f"the driver's arguments: {error}") from None
    return make(*text, **args)


def _find(name: str) -> tuple[Any, list[str]]:
    file, _, member = name.rpartition(":")
    if file.lower().endswith(".py"):
        return _member(_run_file(Path(file)), member), []
    sys.path.append(os.fspath(Path.cwd()))  # for the user's modules, such as one that registers an environment
    first, _, rest = name.partition(":")
    installed = BUILT_IN
    if first not in BUILT_IN:
        installed = BUILT_IN | {
            entry.name: entry.value for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)
        }
    if first in installed:
        return _load_installed(first, installed[first]), [rest] if rest else []
    if not (rest and first.partition(".")[0].isidentifier() and importlib.util.find_spec(first.partition(".")[0])):
        raise UsageError(unknown_name("driver or module", first, installed))
    if not importlib.util.find_spec(first):
        raise UsageError(f"there is no module {first!r}")
    return _member(importlib.import_module(first), rest), []


def _load_installed(name: str, place: str) -> Any:
    try:
        return importlib.metadata.EntryPoint(name, place, ENTRY_POINTS).load()
    except ModuleNotFoundError as error:
        if name not in _EXTRAS:
            raise
        raise missing_extra(name, error.name) from None


def _run_file(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_driver"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _member(module: Any, name: str) -> Any:
    if not hasattr(module, name):
        classes = [member for member, value in vars(module).items() if isinstance(value, type)]
        raise UsageError(f"{module.__file__}: {unknown_name('class', name, classes)}")
    return getattr(module, name)
