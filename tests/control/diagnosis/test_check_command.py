import re
import subprocess
import sys
from pathlib import Path

import pytest
from cart import CartLog
from simulators import EXAMPLES, write_video
from waiting import command_line

from reflexarc import UsageError
from reflexarc.control.diagnosis.check import check_robot
from reflexarc.control.diagnosis.trials import MOVING
from reflexarc.control.robot_file import find_robot
from reflexarc.drivers.folders import latches_folder
from reflexarc.drivers.servos.emulator import FAMILIES, EmulatedBus

FAULTY = Path(__file__).with_name("faulty_devices.py")
PATIENT_MS = 700


@pytest.fixture
def check(capsys):
    """Gives each topic's verdict and text."""

    def checked(robot, may_move=False, **args):
        status = check_robot(find_robot(robot, args), may_move)
        found = re.findall(r"^  (\w+) +(.{18}) (.*)", capsys.readouterr().out, re.MULTILINE)
        findings = {topic.strip(): f"{verdict}: {text}" for verdict, topic, text in found}
        assert status == bool(failures(findings))
        return findings

    return checked


def failures(findings):
    return {topic: text for topic, text in findings.items() if text.startswith("FAILED")}


def assert_passes(findings):
    assert not failures(findings)
    assert all(findings[topic].startswith("ok") for topic in ("driving", "limits", "emergency stop", "reopening"))


@pytest.mark.parametrize(
    ("robot", "args"),
    [("sim:rover", {"hz": 40}), ("gym:CartPole-v1", {}), (f"mujoco:{EXAMPLES / 'two_link_arm.xml'}", {})],
    ids=["rover", "gym", "mujoco"],
)
def test_each_simulator_passes(check, robot, args):
    assert_passes(check(robot, **args))


def test_the_camera_passes(check, tmp_path):
    findings = check(f"camera:{write_video(tmp_path / 'clip.avi')}", watchdog_ms=5000)
    assert not failures(findings)
    assert findings["rate"].startswith("ok")


@pytest.mark.parametrize("name", FAMILIES)
def test_each_servo_driver_passes_on_the_emulator(check, name, tmp_path):
    with EmulatedBus(FAMILIES[name], tmp_path / "port") as bus:
        args = {"ids": [1, 2]}
        if name == "so101":
            args = {"calibration": tmp_path / "arm.json"}
            bus.calibrate_as_so101(args["calibration"])
        findings = check(f"{name}:{bus.port}", may_move=True, hz=40, watchdog_ms=PATIENT_MS, **args)
    assert_passes(findings)
    assert findings["watchdog"].startswith("ok")
    assert findings["hardware timeout"].startswith("ok" if name == "dynamixel" else "warning: there is none")


def test_a_physical_device_is_not_moved_unless_told_to_nor_while_its_stop_is_latched(check, tmp_path):
    cart, args = CartLog(tmp_path), {"folder": tmp_path, "physical": True, "max_hz": 40}
    assert "add --move" in check(cart.driver, **args)["moving"]
    latches_folder().mkdir(parents=True)
    (latches_folder() / find_robot(cart.driver, args).devices[0].identity).touch()
    assert "latched" in check(cart.driver, may_move=True, **args)["moving"]
    assert set(cart.speeds) == {0.0}


@pytest.mark.parametrize(
    ("driver", "topic", "says"),
    [
        ("Unplugged", "opening", r"no such port \(.*faulty_devices.py, line \d+\)"),
        ("Forgetful", "opening", "no value for the signal 'x'"),
        ("BreaksWhenDriven", "driving", "signal 'x': it is NaN"),
        ("ClosesBadly", "reopening", "the brake is stuck"),
    ],
)
def test_a_faulty_driver_fails_by_name(check, driver, topic, says):
    [(failed, text)] = failures(check(f"{FAULTY}:{driver}")).items()
    assert failed == topic
    assert re.search(says, text)


def test_a_driver_must_come_back_with_the_same_profile(check, tmp_path):
    assert "different profile" in failures(check(f"{FAULTY}:Fickle", marker=tmp_path / "opened"))["reopening"]


@pytest.mark.parametrize(
    "faults", [(), ("limits", "late commands", "receipts", "emergency stop"), ("new connection",)], ids=len
)
def test_a_remote_device_fails_just_where_it_breaks_the_protocol(check, faults, own_runs):
    address = f"ipc://{own_runs}/device"
    with subprocess.Popen([sys.executable, FAULTY, address, *faults], stdout=subprocess.PIPE) as device:
        try:
            assert device.stdout.readline() == b"serving\n"
            findings = check(address)
        finally:
            device.kill()
    never_goes_safe = {"watchdog", "emergency stop"} if "new connection" in faults else set()
    assert set(failures(findings)) == {*faults, *never_goes_safe}
    assert set(MOVING) <= set(findings)


def test_an_absent_optional_device_is_a_warning_and_a_wrong_name_a_usage_error(check, tmp_path):
    (tmp_path / "robot.toml").write_text(f'[devices.lidar]\ndriver = "{FAULTY}:Unplugged"\noptional = true')
    assert check(tmp_path / "robot.toml")["opening"].startswith("warning")
    with pytest.raises(UsageError, match="did you mean 'Sound'"):
        check(f"{FAULTY}:Sund")


def test_the_command_exits_with_1_for_a_driver_that_cannot_keep_its_rate():
    result = command_line("check", f"{FAULTY}:Slow")
    assert result.returncode == 1
    assert re.search(r"FAILED +rate +a cycle takes .* max_hz = 40 allows 25.0", result.stdout)
    assert result.stdout.endswith("It falls short on: rate.\n")
