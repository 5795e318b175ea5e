"""Feetech's STS and SMS servos."""

from collections.abc import Mapping

from reflexarc.drivers.servos.family import RADIANS_PER_TICK, Family, Register, Settings

_POSITION_MODE = 0
_FINE_VELOCITY = 0b100  # in the phase register: velocity counts single ticks a second, and not fifties

_REGISTERS = {
    "model": Register(3, "H"),
    "low": Register(9, "H"),
    "high": Register(11, "H"),
    "phase": Register(18, "B"),
    "homing_offset": Register(31, "H", sign_bit=11),
    "mode": Register(33, "B"),
    "torque": Register(40, "B"),
    "goal": Register(42, "H"),
    "position": Register(56, "H", sign_bit=15),
    "velocity": Register(58, "H", sign_bit=15),
    "load": Register(60, "H", sign_bit=10),
    "voltage": Register(62, "B"),
    "temperature": Register(63, "B"),
    "alarm": Register(65, "B"),
}
_ALARMS = {1: "voltage", 2: "encoder", 4: "overheating", 8: "overcurrent", 32: "overload"}


class Feetech(Family):
    name = "Feetech"
    bauds = (1_000_000, 115_200)
    header = b"\xff\xff"
    reply_mark = b""
    number_size = 1
    registers = _REGISTERS
    setting_names = ("low", "high", "phase", "homing_offset", "mode")
    alarms = _ALARMS

    def check(self, packet: bytes) -> bytes:
        return bytes([~sum(packet[2:]) & 0xFF])

    def settings(self, values: Mapping[str, int]) -> Settings:
        if values["mode"] != _POSITION_MODE:
            raise ValueError(f"is in operating mode {values['mode']}; set it to position mode, {_POSITION_MODE}")
        velocity_unit = RADIANS_PER_TICK * (1 if values["phase"] & _FINE_VELOCITY else 50)
        return Settings(values["low"], values["high"], values["homing_offset"], velocity_unit, 0.001)


FEETECH = Feetech()
