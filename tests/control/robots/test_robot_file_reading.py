"""What a `robot.toml` may say, and how a driver is found."""

import sys
from pathlib import Path

import pytest

from reflexarc import UsageError
from reflexarc.control.robot_file import find_robot
from reflexarc.drivers.attachment import attach, load_driver

BASE = '[devices.base]\ndriver = "sim:rover"\n'
LAMP = """
from reflexarc import Driver

class Lamp(Driver):
    def __init__(self, port="none", *, watts=40):
        self.port, self.watts = port, watts

class Shade:
    pass
"""


@pytest.fixture
def read(tmp_path):
    def parsed(text, encoding="utf-8"):
        (tmp_path / "robot.toml").write_text(text, encoding)
        return find_robot(tmp_path / "robot.toml", {})

    return parsed


def test_paths_start_at_the_file_and_every_setting_is_read(read, tmp_path):
    (tmp_path / "lamp.py").touch()
    (tmp_path / "guards.py").touch()
    robot = read(
        'reactive_budget_ms = 2\r\nreflexes = "guards.py"\r\n[devices.lamp]\r\ndriver = "lamp.py:Lamp"\r\n'
        'args = { watts = 60 }\r\nprefix = "lamp_"\r\noptional = true\r\n',
        "utf-8-sig",
    )
    [lamp] = robot.devices
    assert (robot.reactive_budget_ms, robot.reflexes) == (2.0, tmp_path / "guards.py")
    assert (lamp.name, lamp.driver, lamp.folder) == ("lamp", f"{tmp_path / 'lamp.py'}:Lamp", str(tmp_path))
    assert (lamp.args, lamp.prefix, lamp.optional) == ({"watts": 60}, "lamp_", True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + 'prefx = "a"', r"in \[devices.base\], there is no key 'prefx'; did you mean 'prefix'"),
        ("reactive_budget = 1\n" + BASE, "did you mean 'reactive_budget_ms'"),
        ('[device.base]\ndriver = "sim:rover"', "did you mean 'devices'"),
        (BASE + 'reflexes = "guards.py"', "'reflexes' is a setting of the robot, so it goes above the first table"),
        (BASE + "hz = 100", r"no key 'hz'.* goes in args"),
        ('[devices]\ndriver = "sim:rover"', r"each device is a table of its own"),
        (BASE + 'optional = "yes"', "Expected `bool`, got `str` - at `optional`"),
        ("[devices.base]", "missing required field `driver`"),
        ("", "names no device"),
        (BASE + "optional =\u00a0true", r"line 3.*'optional =\\xa0true'"),
        ('[devices]\na.driver = "so101:/dev/arm"\nb.driver = "feetech:/dev/arm"', "'a' and 'b' are both at /dev/arm"),
        (BASE + BASE, "twice.*line 3"),
        ("version = 2\n" + BASE, "it has version 2"),
        ("reactive_budget_ms = nan\n" + BASE, "must be a number above 0"),
        ('reflexes = "gone.py"\n' + BASE, r"gone\.py does not exist"),
        ('[devices.base]\ndriver = "gone.py:Base"', r"in \[devices.base\], .*gone\.py does not exist"),
        ('[devices.base]\ndriver = "serial:/dev/null"\nargs = { hz = 5 }', "arguments have to be given there"),
    ],
)
def test_a_mistake_is_named_with_its_file(read, text, message):
    with pytest.raises(UsageError, match=rf"robot\.toml: .*{message}"):
        read(text)


def test_a_file_that_is_not_utf8_is_named(read):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read(BASE, "utf-16")


@pytest.fixture
def lamp_package(tmp_path, monkeypatch):
    """An installed package with a driver, which it registers as `lamp`."""
    for name, content in {
        "lighting/__init__.py": "",
        "lighting/lamps.py": LAMP,
        "lighting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lighting\nVersion: 1.0\n",
        "lighting-1.0.dist-info/entry_points.txt": "[reflexarc.drivers]\nlamp = lighting.lamps:Lamp\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("lighting", "lighting.lamps"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(("name", "port"), [("lamp", "none"), ("lamp:COM1", "COM1"), ("lighting.lamps:Lamp", "none")])
def test_a_driver_is_found_by_its_entry_point_or_its_module(lamp_package, name, port):
    lamp = load_driver(attach(name, {"watts": 60}))
    assert (type(lamp).__name__, lamp.port, lamp.watts) == ("Lamp", port, 60)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("lamb", {}, "did you mean 'lamp'"),
        ("lighting.lamps:Lmp", {}, "did you mean 'Lamp'"),
        ("lighting.lams:Lamp", {}, "there is no module 'lighting.lams'"),
        ("lighting.lamps:Shade", {}, "not a subclass of reflexarc.Driver"),
        ("lamp", {"wats": 1}, "no argument 'wats'; did you mean 'watts'"),
        ("lamp:COM1", {"port": "COM2"}, "multiple values for argument 'port'"),
    ],
)
def test_a_wrong_driver_or_argument_is_named(lamp_package, name, args, message):
    with pytest.raises(UsageError, match=message):
        load_driver(attach(name, args))


def test_what_is_at_a_port_is_one_device_whatever_its_driver_and_settings():
    names = [("so101:/dev/arm", {}), ("so101:/dev/arm", {"hz": 50}), ("feetech:/dev/arm", {}), ("serial:/dev/arm", {})]
    assert len({attach(*name).identity for name in names}) == 1
    assert attach("so101:/dev/other", {}).identity != attach(*names[0]).identity


def test_arguments_beside_a_robot_file_are_refused():
    with pytest.raises(UsageError, match="'hz' has to go there"):
        find_robot(Path("robot.toml"), {"hz": 5})
