"""An emulated arm under a whole run."""

import time

import numpy as np
import pytest

import reflexarc
from reflexarc import Escalation, act, get_state, run_controller, wait_until

PATIENT_MS = 1000


@pytest.fixture
def run(arm):
    with reflexarc.start(f"so101:{arm.port}", watchdog_ms=PATIENT_MS) as started:
        yield started


def move(joint, angle):
    return run_controller(
        lambda view: {joint: angle}, until=lambda view: abs(view[joint] - angle) < 0.01, max_seconds=30
    )


def move_once_reconnected(joint, angle):
    while True:
        try:
            return move(joint, angle)
        except Escalation as cut:
            assert cut.event == "DEVICE_FAULT"
            time.sleep(0.1)


def test_the_arm_moves_through_noise_and_holds_when_the_run_ends(arm):
    arm.corruption = 0.01
    with reflexarc.start(f"so101:{arm.port}", watchdog_ms=PATIENT_MS):
        move("elbow_flex", 0.6)
        move("gripper", 0.4)
    assert arm.servos[3]["goal"] == pytest.approx(2048 + 391, abs=10)
    assert [servo["torque"] for servo in arm.servos.values()] == [1] * 6


def test_a_dead_servo_and_an_unplugged_adapter_are_named_and_recovered_from(arm, run):
    arm.servos[4].is_dead = True
    with pytest.raises(Escalation, match=r"DEVICE_FAULT.*no answer from wrist_flex \(id 4\)"):
        act({"shoulder_pan": 0.1}, seconds=30)
    arm.servos[4].is_dead = False
    move_once_reconnected("wrist_flex", 0.2)

    arm.unplug()
    with pytest.raises(Escalation, match=f"DEVICE_FAULT.*{arm.port}"):
        act({"shoulder_pan": 1.0}, seconds=30)
    arm.plug()
    move_once_reconnected("wrist_flex", -0.2)
    assert get_state()["shoulder_pan"] == pytest.approx(0.1, abs=0.1)  # the move that was cut short stayed so


def test_an_overload_stops_the_push_relieves_the_joint_and_lets_it_back_out(arm, run):
    arm.servos[2].walls = (0, 2100)
    with pytest.raises(Escalation, match=r"STOPPED.*shoulder_lift_overload"):
        move("shoulder_lift", 1.0)
    wait_until(lambda view: abs(view["load"][1]) < 0.1, max_seconds=30)
    assert "OVERLOAD" in [event.name for event in run.events]

    target = np.array([1.0])

    def press_then_back_out(view):
        if view["overload"][1]:
            target[0] = -0.3
        return {"shoulder_lift": target[0]}

    run_controller(press_then_back_out, until=lambda view: view["shoulder_lift"] < -0.29, max_seconds=30)


def test_a_hot_servo_gives_warning_and_then_stops_the_arm(arm, run):
    arm.servos[2]["temperature"] = 61
    while "OVERHEATING" not in [event.name for event in run.events]:
        time.sleep(0.05)
    move("elbow_flex", 0.1)
    arm.servos[2]["temperature"] = 66
    with pytest.raises(Escalation, match=r"STOPPED.*overheated"):
        act({"elbow_flex": 0.2}, seconds=30)
