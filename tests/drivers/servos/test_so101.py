"""The SO-101 and its calibration file, with no run."""

import json
import math

import pytest

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.servos.joint import Joint
from reflexarc.drivers.servos.so101 import JOINTS, SO101

TICK = math.tau / 4096


def edit(file, joint, **changes):
    entries = json.loads(file.read_text())
    entries[joint] |= changes
    file.write_text(json.dumps(entries))


def test_angles_count_from_the_middle_of_the_range_without_applying_the_offset_twice(arm, open_driver):
    edit(arm.file, "elbow_flex", range_min=1000, range_max=3000)
    driver = open_driver(arm, SO101)
    state, inputs = driver.read(), driver.profile.inputs
    assert (state["shoulder_pan"], state["elbow_flex"], state["gripper"]) == pytest.approx((0, 48 * TICK, 48 * TICK))
    assert (inputs["elbow_flex"].low, inputs["elbow_flex"].high) == pytest.approx((-1000 * TICK, 1000 * TICK))
    assert (tuple(inputs), inputs["gripper"].low, inputs["gripper"].safe) == (JOINTS, 0, None)


def test_a_reversed_joint_is_read_and_driven_the_other_way(arm, open_driver):
    edit(arm.file, "wrist_flex", drive_mode=1)
    arm.servos[4].position = 2148
    driver = open_driver(arm, SO101)
    state = driver.read()
    driver.write(state | {"wrist_flex": 200 * TICK})
    driver.close()
    assert (state["wrist_flex"], arm.servos[4]["goal"]) == pytest.approx((-100 * TICK, 1848))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(arm, open_driver, encoding):
    arm.file.write_text(arm.file.read_text(), encoding, newline="\r\n")
    assert open_driver(arm, SO101, calibration=arm.file).profile.inputs["gripper"].high == pytest.approx(1300 * TICK)


def test_among_several_files_the_one_that_fits_the_servos_is_used(arm, open_driver):
    other = arm.file.with_stem("another")
    other.write_bytes(arm.file.read_bytes())
    edit(other, "gripper", homing_offset=5, range_max=2500)
    with pytest.raises(UsageError, match=r"another\.json is for another arm .* 5 for gripper \(id 6\)"):
        open_driver(arm, SO101, calibration="another")
    assert open_driver(arm, SO101).profile.inputs["gripper"].high == pytest.approx(1300 * TICK)


def test_two_different_files_that_both_fit_are_not_guessed_between(arm, open_driver):
    arm.file.with_stem("another").write_bytes(arm.file.read_bytes())
    edit(arm.file, "gripper", range_max=2500)
    with pytest.raises(UsageError, match=r"another\.json and .*mine\.json all fit"):
        open_driver(arm, SO101)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"range_min": 2, "range_max": 4093}, "elbow_flex: its range of 2 to 4093 shows that the encoder wrapped"),
        ({"range_min": -300}, "the encoder wrapped"),
        ({"range_min": 2047, "range_max": 2047}, "elbow_flex: its range of 2047 to 2047 is empty"),
        ({"range_max": None}, "elbow_flex: .*range_max"),
        ({"id": 4}, "elbow_flex has id 4, but on an SO-101 it is 3"),
    ],
)
def test_a_spoilt_calibration_is_refused_before_torque_comes_on(arm, open_driver, changes, message):
    edit(arm.file, "elbow_flex", **changes)
    with pytest.raises(UsageError, match=message):
        open_driver(arm, SO101)
    assert not any(servo["torque"] for servo in arm.servos.values())


@pytest.mark.parametrize(("text", "message"), [("", "not a JSON"), ("[]", "not a JSON"), ("{}", "joint is missing")])
def test_a_file_that_is_no_calibration_is_named(arm, open_driver, text, message):
    arm.file.write_text(text)
    with pytest.raises(UsageError, match=message) as caught:
        open_driver(arm, SO101)
    assert str(arm.file) in str(caught.value)


def test_without_a_calibration_it_says_where_it_looked(arm):
    arm.file.unlink()
    with pytest.raises(UsageError, match=r"no SO-101 calibration under .*lerobot/calibration/robots"):
        SO101(arm.port)


def test_only_a_lasting_load_without_movement_is_an_overload():
    def verdicts(load, velocity, celsius):
        joint = Joint("elbow", 3, None, 0, 4095)
        return [joint.is_overloaded(load, velocity, celsius, now) for now in (0, 0.4, 0.6)]

    assert verdicts(-0.9, 0, 30) == verdicts(0.4, 0, 66) == [False, False, True]
    assert verdicts(0.9, 2, 30) == verdicts(0.4, 0, 30) == [False] * 3


def test_a_gripper_that_squeezes_too_hard_eases_off_but_keeps_its_grip(arm, open_driver):
    arm.servos[6].position, arm.servos[6].walls = 2500, (2500, 4095)
    driver = open_driver(arm, SO101)
    command = driver.read() | {"gripper": 0}
    driver.write(command)
    while not (state := driver.read())["overload"][5]:
        pass
    assert state["overload"] == [0, 0, 0, 0, 0, -1]
    while eased := driver.safe(state):
        driver.write(command | eased)
        while (state := driver.read())["stale"][5]:
            pass
    assert -0.8 <= state["load"][5] < -0.2
