"""The servo driver on an emulated bus, with no run."""

import math
import time
from types import SimpleNamespace

import pytest

from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.servos.chain import FeetechChain
from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.emulator import EmulatedBus
from reflexarc.drivers.servos.feetech import FEETECH

only_feetech = pytest.mark.parametrize("family", [FEETECH], ids=["Feetech"])
only_dynamixel = pytest.mark.parametrize("family", [DYNAMIXEL], ids=["Dynamixel"])
TICK = math.tau / 4096


def read_until(driver, condition=lambda state: False):
    while not condition(state := driver.read()):
        pass
    return state


def all_at(angle):
    return {f"servo{servo}": angle for servo in range(1, 7)}


def registers(bus, name):
    return [servo[name] for servo in bus.servos.values()]


def test_readings_are_in_si_units(bus, open_driver):
    bus.servos[2].position, bus.servos[2]["voltage"], bus.servos[2]["temperature"] = 1024, 74, 41
    bus.servos[3].walls = (2048, 2048)
    driver = open_driver(bus)
    driver.write(all_at(0) | {"servo2": -math.pi / 2, "servo3": -30 * TICK, "servo4": 3})
    state = read_until(driver, lambda state: state["load"][2] and not any(state["stale"]))
    assert state["servo2"] == state["position"][1] == pytest.approx(-math.pi / 2)
    assert (state["voltage"][1], state["temperature"][1], state["load"][2]) == pytest.approx((7.4, 41, -0.5))
    assert state["velocity"][3] == pytest.approx(3000 * TICK, rel=0.01) or state["servo4"] > 2.99


@only_feetech
def test_feetechs_coarse_velocity_unit_is_recognised(family):
    values = dict.fromkeys(family.setting_names, 0)
    assert family.settings(values).velocity_unit == pytest.approx(0.732 * math.tau / 60, rel=1e-3)
    assert family.settings(values | {"phase": 12}).velocity_unit == pytest.approx(0.0146 * math.tau / 60, rel=1e-2)


def test_ids_are_found_by_ping(family, tmp_path, open_driver):
    with EmulatedBus(family, tmp_path / "port", [0, 7, 200]) as bus:
        assert list(open_driver(bus, ids=[]).profile.inputs) == ["servo0", "servo7", "servo200"]


def test_limits_are_the_servos_own_narrowed_by_the_users(bus, open_driver):
    bus.servos[1]["low"], bus.servos[1]["high"] = 1024, 3072
    inputs = open_driver(bus, ids=[1, 2], names=["pan", "tilt"], limits={"pan": [-1, 2]}).profile.inputs
    assert (inputs["pan"].low, inputs["pan"].high) == pytest.approx((-1, math.pi / 2))
    assert -math.pi < inputs["tilt"].low < -3.1


def test_a_slow_baud_rate_lowers_the_rate(bus, open_driver):
    assert open_driver(bus, baud=57_600).profile.max_hz < 35


@pytest.mark.parametrize("corruption", [0, 0.01])
def test_torque_comes_on_without_a_jump_to_an_old_goal(bus, open_driver, corruption):
    bus.corruption = corruption
    for servo in bus.servos.values():
        servo.position, servo["goal"] = 1500, 3000
    open_driver(bus).read()
    assert registers(bus, "torque") == [1] * 6
    assert [servo.position for servo in bus.servos.values()] == [1500] * 6


def test_a_joint_resting_just_past_its_limit_is_held_at_the_limit(bus, open_driver):
    bus.servos[1]["low"], bus.servos[1]["goal"] = 2060, 3000
    open_driver(bus)
    assert bus.servos[1]["goal"] == 2060


@pytest.mark.parametrize(
    ("register", "value", "message"),
    [
        ("low", 3000, r"servo4 \(id 4\) is at tick 2048, outside its range of 3000 to 4095"),
        ("mode", 1, r"servo4 \(id 4\) is in operating mode 1"),
        ("high", 0, r"servo4 \(id 4\) has position limits of 0 to 0"),
    ],
)
def test_a_servo_that_cannot_be_driven_is_named_and_nothing_is_powered(bus, open_driver, register, value, message):
    bus.servos[4][register] = value
    with pytest.raises(DeviceError, match=message):
        open_driver(bus)
    assert registers(bus, "torque") == [0] * 6


@pytest.mark.parametrize(("options", "torque"), [({}, 1), ({"on_exit": "limp"}, 0)])
def test_it_holds_on_exit_unless_told_to_go_limp(bus, open_driver, options, torque):
    open_driver(bus, **options).close()
    assert registers(bus, "torque") == [torque] * 6


def test_a_last_goal_that_noise_swallowed_is_sent_again_on_exit(bus, open_driver):
    driver = open_driver(bus)
    for servo in bus.servos.values():
        servo["goal"] = 100
    bus.corruption = 0.01
    driver.close()
    assert registers(bus, "goal") == [2048] * 6


@only_dynamixel
def test_a_dead_servo_does_not_keep_the_others_from_shutting_down(bus, open_driver):
    driver = open_driver(bus, on_exit="limp")
    bus.servos[2].is_dead = True
    with pytest.raises(DeviceError, match=r"^servo2 \(id 2\) did not confirm the order to limp"):
        driver.close()
    assert registers(bus, "torque") == [0, 1, 0, 0, 0, 0]


def test_one_percent_of_corrupt_bytes_gives_no_fault_and_no_wild_reading(bus, open_driver):
    driver = open_driver(bus)
    bus.corruption = 0.01
    states = [driver.read() for _ in range(80)]
    assert max(abs(state["position"]).max() for state in states) <= 100 * TICK
    assert sum(any(state["stale"]) for state in states) < 40


@only_feetech
def test_a_false_position_that_passes_the_checksum_is_not_believed(bus, open_driver, monkeypatch):
    driver, servo = open_driver(bus), bus.servos[1]
    lies, read = [bytes([0, 15, 0, 0, 0, 0, 120, 30])], servo.read
    monkeypatch.setattr(servo, "read", lambda address, size: lies.pop() if lies and size == 8 else read(address, size))
    assert driver.read()["servo1"] == 0


def test_a_dead_servo_is_stale_and_then_alone_is_named(bus, open_driver):
    driver = open_driver(bus)
    bus.servos[3].is_dead = True
    read_until(driver, lambda state: state["stale"] == [False, False, True, False, False, False])
    with pytest.raises(DeviceError, match=r"no answer from servo3 \(id 3\) on"):
        read_until(driver)


def test_a_servo_that_lost_its_torque_is_named_with_the_cause(bus, open_driver):
    driver = open_driver(bus)
    bus.servos[5]["alarm"], bus.servos[5]["torque"] = 32, 0
    with pytest.raises(DeviceError, match=r"servo5 \(id 5\) has lost its torque: it reports overload"):
        read_until(driver)


def test_an_alarm_is_an_event_once(bus, open_driver):
    driver, events = open_driver(bus), []
    driver._listener = SimpleNamespace(emit=lambda *event: events.append(event))
    bus.servos[1]["alarm"] = 1 | 4
    read_until(driver, lambda _: events)
    for _ in range(40):
        driver.read()
    assert events == [("SERVO_ALARM", {"joint": "servo1", "causes": ["voltage", "overheating"]})]


def test_a_wrapped_encoder_is_a_fault_and_does_not_send_the_joint_round(bus, open_driver):
    bus.servos[1].position = 4090
    driver = open_driver(bus)
    held = driver.read()
    bus.servos[1].walls, bus.servos[1].position = (3, 3), 3
    with pytest.raises(DeviceError, match=r"the encoder of servo1 \(id 1\) wrapped from tick 4090 to 3"):
        read_until(driver)
    driver.write(held)
    driver.close()
    assert bus.servos[1]["goal"] == 3


def test_an_unplugged_adapter_is_named(bus, open_driver):
    driver = open_driver(bus)
    bus.unplug()
    with pytest.raises(DeviceError, match=f"the serial port {bus.port} has gone"):
        driver.read()


@only_dynamixel
def test_the_servos_own_timeout_is_armed_noticed_and_cleared(bus, open_driver):
    driver = open_driver(bus)
    assert registers(bus, "timeout") == [driver.profile.hardware_timeout_ms / 20] * 6 == [120] * 6
    bus.servos[1]["timeout"] = 1
    time.sleep(0.05)
    with pytest.raises(DeviceError, match=r"servo1 \(id 1\) stopped by its own timeout"):
        read_until(driver)
    driver._bus.close()  # as when its process is killed
    successor = open_driver(bus)
    successor.write(all_at(0.1))
    read_until(successor, lambda state: state["servo1"] > 0.09)
    successor.close()
    assert registers(bus, "timeout") == [0] * 6


@only_feetech
def test_a_chain_without_a_timeout_of_its_own_says_so(bus, open_driver):
    assert open_driver(bus).profile.hardware_timeout_ms is None


@only_feetech
def test_an_unpowered_bus_is_one_clear_message(bus, open_driver):
    bus.servos.clear()
    with pytest.raises(DeviceError, match=r"no Feetech servo answers on .* at 1000000 baud; is their power on"):
        open_driver(bus, ids=[1], baud=1_000_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": [1]}, "did you mean 'ids'"),
        ({"ids": [1, 1]}, "1 is given twice"),
        ({"ids": [254]}, r"<= 252 - at `ids\[0\]`"),
        ({"names": ["pan"]}, "1 names need as many ids, not 0"),
        ({"ids": [1], "names": ["load"]}, "cannot be called 'load'"),
        ({"on_exit": "drop"}, "'drop'"),
        ({"max_speed": math.nan}, "max_speed"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        FeetechChain("port", **options)
