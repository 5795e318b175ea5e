import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from simulators import EXAMPLES, draw_in_software, require_virtual_screen
from waiting import escalates, eventually, processes

import reflexarc
from reflexarc import DeviceError, UsageError, act, get_state, run_controller, sleep, wait_until
from reflexarc.bench import mujoco_steps
from reflexarc.drivers.attachment import attach, load_driver

HEAD = f"mujoco:{EXAMPLES / 'pan_tilt.xml'}"
POSE = f"0.3 {np.cos(0.2)} {np.sin(0.2)} 0 0"  # the hinge at 0.3, and the ball turned by 0.4 about x


@pytest.fixture
def model(tmp_path):
    def written(actuators="", sensors=""):
        (tmp_path / "model.xml").write_text(f"""
            <mujoco>
              <option gravity="0 0 0" integrator="implicitfast"/>
              <worldbody>
                <body><joint name="hinge" damping="0.1"/><geom size="0.1"/><site name="tip"/></body>
                <body pos="1 0 0"><joint name="ball" type="ball"/><geom size="0.1"/></body>
              </worldbody>
              <actuator>{actuators}</actuator>
              <sensor>{sensors}</sensor>
              <keyframe><key name="turned" qpos="{POSE}"/></keyframe>
            </mujoco>""")
        return f"mujoco:{tmp_path / 'model.xml'}"

    return written


@contextlib.contextmanager
def opened(name, **settings):
    with contextlib.closing(load_driver(attach(name, settings))) as driver:
        driver.open()
        yield driver


@pytest.mark.parametrize(
    ("actuator", "rest"),
    [
        ('<motor joint="hinge"/>', [0]),
        ('<velocity joint="hinge"/>', [0]),
        ('<intvelocity joint="hinge" actrange="-1 1"/>', [0]),
        ('<damper joint="hinge" ctrlrange="0 1"/>', [0]),
        ('<cylinder joint="hinge" bias="0 -1 0"/>', [0]),
        ('<muscle joint="hinge" lengthrange="-1 1" ctrlrange="0 1"/>', [0]),
        ('<motor joint="hinge" ctrlrange="2 5"/>', [2]),
        ('<dcmotor joint="hinge" motorconst="1" resistance="1"/>', [0]),
        ('<position joint="hinge" kp="9"/>', [0.3]),
        ('<position joint="hinge" gear="2" timeconst="0.1"/>', [0.6]),
        ('<position joint="hinge" ctrlrange="-0.1 0.1"/>', [0.1]),
        ('<general joint="hinge" biastype="affine" gainprm="2" biasprm="1 -40 0"/>', [5.5]),
        ('<pid joint="hinge" input="pos vel ff"/>', [0.3, 0, 0]),
        ('<dcmotor joint="hinge" motorconst="1" resistance="1" input="pos" controller="1 0 0 0 0 0"/>', [0.3]),
        ('<pid joint="hinge" input="vel"/>', [0]),
        ('<orientation joint="ball"/><motor joint="hinge"/><position joint="hinge"/>', [0.4, 0, 0, 0, 0.3]),
        ('<orientation joint="ball" input="quat"/>', [np.cos(0.2), np.sin(0.2), 0, 0]),
    ],
)
def test_each_kind_of_actuator_has_its_own_safe_value(model, actuator, rest):
    with opened(model(actuator), keyframe="turned") as driver:
        safe = driver.profile.inputs["ctrl"].safe
        assert (driver.read()[safe] if isinstance(safe, str) else safe) == pytest.approx(rest)


def test_the_profile_has_the_models_ranges_and_each_sensor_by_name(model):
    sensors = '<jointpos name="angle" joint="hinge"/><gyro name="gyro" site="tip"/><clock name="time"/><clock/>'
    with opened(model('<motor joint="hinge" ctrlrange="-2 3"/><motor joint="hinge"/>', sensors), hz=100) as driver:
        ctrl = driver.profile.inputs["ctrl"]
        assert (ctrl.low, ctrl.high) == ([-2, -np.inf], [3, np.inf])
        assert {name: signal.shape for name, signal in driver.profile.state.items()} == {
            "qpos": (5,), "qvel": (4,), "actuator_force": (2,),
            "angle": (), "gyro": (3,), "sensor_time": (), "sensor3": (),
        }  # fmt: skip
        driver.write({"ctrl": np.array([1.0, 0.0])})
        state = driver.read()
        assert state["sensor_time"] == pytest.approx(0.01) == driver.profile.step_seconds
        assert state["angle"] == state["qpos"][0] > 0  # the sensors are not a step behind


def test_a_model_without_actuators_is_stepped_by_waiting(model):
    with reflexarc.start(model(sensors='<clock name="clock"/>')):
        sleep(0.1)
        assert get_state()["clock"] == pytest.approx(0.1)


def test_let_go_a_servo_stays_and_a_motor_rests_and_a_blow_up_is_a_fault(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with reflexarc.start(model('<position joint="hinge" kp="20" dampratio="1"/><motor joint="ball" gear="1 0 0"/>')):
        run_controller(lambda view: {"ctrl": [1.0, 0.01]}, until=lambda view: view["qpos"][0] > 0.5)
        sleep(1)
        assert get_state()["qpos"][0] == pytest.approx(0.5, abs=0.03)
        assert get_state()["actuator_force"][1] == 0
        with escalates("DEVICE_FAULT") as raised:
            act({"ctrl": [0.0, 1e9]}, seconds=10)
        assert "The simulation is unstable" in raised.value.detail["reason"]
    assert not list(tmp_path.glob("MUJOCO_LOG*"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keyframe": "turn"}, "did you mean 'turned'"),
        ({"camera": "front"}, "no camera 'front'"),
        ({"pace": True}, "did you mean 'paced'"),
        ({"hz": 0}, "hz"),
        ({"viewer": True}, "the viewer needs a screen"),
    ],
)
def test_a_wrong_setting_is_named(model, settings, message, monkeypatch):
    monkeypatch.setenv("DISPLAY", "")
    monkeypatch.setenv("WAYLAND_DISPLAY", "")
    with pytest.raises(UsageError, match=message), opened(model(), **settings):
        pass


def test_a_model_that_is_missing_or_wrong_is_named(model):
    with pytest.raises(UsageError, match=r"nowhere\.xml does not exist"):
        load_driver(attach("mujoco:nowhere.xml", {}))
    with pytest.raises(UsageError, match=r"cannot load .*model\.xml: .*'elbow'"):
        load_driver(attach(model('<motor joint="elbow"/>'), {}))


@pytest.mark.parametrize(("extra", "package"), [("mujoco", "mujoco"), ("gym", "gymnasium"), ("camera", "cv2")])
def test_a_missing_extra_gets_the_line_that_installs_it(extra, package, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("reflexarc.drivers") and extra in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf'{package} is not installed.*pip install "reflexarc\[{extra}\]"'):
        load_driver(attach(f"{extra}:anything", {}))


def test_a_paced_model_moves_on_while_its_camera_is_stuck(monkeypatch):
    draw_in_software(monkeypatch)
    with reflexarc.start(HEAD, paced=True, hz=100, camera="eye", watchdog_ms=5000, quiet=True):
        first = get_state()["image"]
        assert first.shape == (480, 640, 3)
        assert (first[..., 0] > 2 * first[..., 2].astype(int)).any()  # the red ball
        wait_until(lambda view: view["qpos"][2] < 0, max_seconds=60)  # it swings with nobody driving
        assert (get_state()["image"] != first).any()

        [display] = processes("display")
        display.send_signal(signal.SIGSTOP)
        run_controller(lambda view: {"ctrl": [1.0, 0.0]}, until=lambda view: view["qpos"][0] > 0.3, max_seconds=60)
        display.kill()
        with escalates("DEVICE_FAULT") as raised:
            act({"ctrl": [0.0, 0.0]}, seconds=60)
        assert "the camera cannot draw" in raised.value.detail["reason"]


def test_a_camera_without_opengl_says_what_to_install(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.raises(DeviceError, match=r"cannot draw .*libosmesa6"), opened(HEAD, camera="free"):
        pass


def test_the_viewer_paces_the_model_which_outlives_its_window(monkeypatch):
    require_virtual_screen()
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE) as screen:
        try:
            monkeypatch.setenv("DISPLAY", f":{int(screen.stdout.readline())}")
            monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
            with opened(HEAD, viewer=True) as driver:
                assert (driver.profile.max_hz, driver.profile.step_seconds) == (500, None)
                [window] = processes("display")
                os.kill(window.pid, signal.SIGKILL)
                assert eventually(lambda: driver.read()["qvel"][2] < -0.03)
        finally:
            screen.terminate()


def test_the_bench_does_the_same_work_on_both_sides():
    [figure] = mujoco_steps.measure(effort=0.01)
    assert figure.ratio == figure.ours / figure.theirs > 0
