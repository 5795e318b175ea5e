"""Our packets, register tables and emulated bus, against the makers' own SDKs."""

import contextlib
import random
import re
from importlib.resources import files

import dynamixel_sdk
import pytest
import scservo_sdk

from reflexarc.bench import servo_bus
from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.family import Block, Register
from reflexarc.drivers.servos.feetech import FEETECH

only_feetech = pytest.mark.parametrize("family", [FEETECH], ids=["Feetech"])
only_dynamixel = pytest.mark.parametrize("family", [DYNAMIXEL], ids=["Dynamixel"])


class Sdk:
    """A maker's SDK on a port, keeping what it sends. It waits as long as a busy machine needs."""

    def __init__(self, family, port):
        self.module = scservo_sdk if family is FEETECH else dynamixel_sdk
        self.line = line = self.module.PortHandler(str(port))
        line.setBaudRate(1_000_000)
        line.setPacketTimeout = lambda _: line.setPacketTimeoutMillis(10_000)
        self.sent, write = [], line.writePort
        line.writePort = lambda packet: self.sent.append(bytes(packet)) or write(packet)
        self.handler = scservo_sdk.sms_sts(line) if family is FEETECH else dynamixel_sdk.PacketHandler(2.0)
        self.link = [self.handler] if family is FEETECH else [line, self.handler]


@pytest.fixture
def sdk(bus):
    maker = Sdk(bus.family, bus.port)
    with contextlib.closing(maker.line.ser):
        yield maker


def test_our_requests_are_the_sdks_byte_for_byte(family, sdk):
    dice, goal = random.Random(0), family.registers["goal"]
    for _ in range(50):
        goals = {servo: dice.randrange(4096) for servo in dice.sample(range(253), dice.randint(1, 12))}
        block = Block(Register(dice.randrange(200), f"{dice.randint(1, 30)}s"))
        writer = sdk.module.GroupSyncWrite(*sdk.link, goal.address, goal.size)
        reader = sdk.module.GroupSyncRead(*sdk.link, block.address, block.size)
        for servo, value in goals.items():
            writer.addParam(servo, list(value.to_bytes(goal.size, "little")))
            reader.addParam(servo)
        writer.txPacket()
        reader.txPacket()
        sdk.line.is_using = False
        assert sdk.sent[-2:] == [family.sync_write(goal, goals), family.sync_read(list(goals), block)]


def test_the_sdk_pings_the_emulator_as_we_do(family, sdk):
    model, result, _ = sdk.handler.ping(*sdk.link[:-1], 3)
    assert (model, result) == (777 if family is FEETECH else 1060, sdk.module.COMM_SUCCESS)
    assert sdk.sent[0] == family.ping(3)


def test_the_sdk_sync_reads_what_our_driver_wrote(bus, open_driver):
    driver = open_driver(bus)
    driver.write({f"servo{servo}": 0.1 * servo for servo in bus.servos})
    driver.close()
    bus.unplug()  # which drops any reply that is still on its way
    bus.plug()
    sdk, goal = Sdk(bus.family, bus.port), (42, 2) if bus.family is FEETECH else (116, 4)
    reader = sdk.module.GroupSyncRead(*sdk.link, *goal)
    for servo in bus.servos:
        reader.addParam(servo)
    with contextlib.closing(sdk.line.ser):
        assert reader.txRxPacket() == sdk.module.COMM_SUCCESS
    assert [reader.getData(servo, *goal) for servo in bus.servos] == [2113, 2178, 2244, 2309, 2374, 2439]


@only_feetech
def test_feetechs_sdk_moves_the_emulator_and_reads_its_signs(bus, sdk):
    sdk.handler.WritePosEx(2, 1234, 0, 0)
    sdk.handler.write1ByteTxRx(2, scservo_sdk.SMS_STS_TORQUE_ENABLE, 1)
    while (reading := sdk.handler.ReadPosSpeed(2))[0] != 1234:
        assert reading[0] > 1234
        assert reading[1] == -3000
    bus.servos[2]["homing_offset"] = -700
    assert sdk.handler.scs_tohost(sdk.handler.read2ByteTxRx(2, scservo_sdk.SMS_STS_OFS_L)[0], 11) == -700


def test_feetech_addresses_and_alarms_are_the_sdks():
    theirs = {
        "model": "MODEL_L", "low": "MIN_ANGLE_LIMIT_L", "high": "MAX_ANGLE_LIMIT_L", "homing_offset": "OFS_L",
        "mode": "MODE", "torque": "TORQUE_ENABLE", "goal": "GOAL_POSITION_L", "position": "PRESENT_POSITION_L",
        "velocity": "PRESENT_SPEED_L", "load": "PRESENT_LOAD_L", "voltage": "PRESENT_VOLTAGE",
        "temperature": "PRESENT_TEMPERATURE",
    }  # fmt: skip
    for ours, name in theirs.items():
        register = FEETECH.registers[ours]
        assert (register.address, register.size) == (getattr(scservo_sdk, f"SMS_STS_{name}"), 1 + name.endswith("_L"))
    bits = [getattr(scservo_sdk, f"ERRBIT_{name}") for name in ("VOLTAGE", "ANGLE", "OVERHEAT", "OVERELE", "OVERLOAD")]
    assert list(FEETECH.alarms) == bits


@only_dynamixel
def test_dynamixel_byte_stuffing_agrees_with_the_sdk(bus, sdk):
    data = b"\xff\xff\xfd\x00\xff\xff\xfd\xfd\x01"
    bus.servos[1].memory[224:233] = data
    assert bytes(sdk.handler.readTxRx(sdk.line, 1, 224, len(data))[0]) == data
    unstuffed = [0] * 5 + [len(data) + 2, 0, *data, 0, 0]
    assert DYNAMIXEL.packet(0, data)[5:-2] == bytes(sdk.handler.addStuffing(unstuffed)[5:-2])


def test_every_dynamixel_model_that_we_accept_has_our_registers():
    theirs = {
        "model": "model number", "mode": "operating mode", "homing_offset": "homing offset",
        "high": "max position limit", "low": "min position limit", "torque": "torque enable",
        "alarm": "hardware error status", "timeout": "bus watchdog", "goal": "goal position",
        "velocity": "present velocity", "position": "present position", "voltage": "present input voltage",
        "temperature": "present temperature",
    }  # fmt: skip
    tables, accepted = files("dynamixel_easy_sdk") / "control_table", 0
    for number, file in re.findall(r"(\d+)\s+(\S+)", (tables / "dynamixel.model").read_text()):
        values = dict.fromkeys(DYNAMIXEL.setting_names, 3) | {"model": int(number)}
        try:
            settings = DYNAMIXEL.settings(values)
        except ValueError:
            assert not file.startswith(("mx", "2x", "xc", "xd", "xh", "xm", "xw"))
            continue
        accepted += 1
        text = (tables / file).read_text().lower()
        effort = {"load": "present load"}
        if settings.load_unit != 0.001:
            effort = {"load": "present current", "current_limit": "current limit"}
        for ours, name in (theirs | effort).items():
            assert f"\n{DYNAMIXEL.registers[ours].address}\t{DYNAMIXEL.registers[ours].size}\t{name}\n" in text, file
        assert settings.velocity_unit == pytest.approx(float(re.search(r"present velocity\t(\S+)", text)[1]), rel=1e-3)
    assert accepted > 30


def test_the_bench_finds_that_we_sleep_where_the_sdks_spin():
    figures = list(servo_bus.measure(effort=0.04))
    assert [figure.peer for figure in figures] == ["scservo_sdk"] * 2 + ["dynamixel_sdk"] * 2
    assert all(processor.ours < wall.ours / 2 for wall, processor in (figures[:2], figures[2:]))
