"""Dynamixel X and MX servos, on Protocol 2.0."""

import math
from collections.abc import Mapping

from reflexarc.drivers.servos.family import Family, Register, Settings

_POSITION_MODES = (3, 4, 5)  # plain, extended and current-based
_MODELS = frozenset({30, 311, 321, *range(1000, 2000)})
_MODELS_WITHOUT_CURRENT = frozenset({30, 1060, 1070, 1080, 1090, 1160})  # they report load in thousandths
_VELOCITY_UNIT = 0.229 * math.tau / 60
_HEADER_START = b"\xff\xff\xfd"

_REGISTERS = {
    "model": Register(0, "H"),
    "mode": Register(11, "B"),
    "homing_offset": Register(20, "i"),
    "current_limit": Register(38, "H"),
    "high": Register(48, "i"),
    "low": Register(52, "i"),
    "torque": Register(64, "B"),
    "alarm": Register(70, "B"),
    "timeout": Register(98, "b"),
    "goal": Register(116, "i"),
    "load": Register(126, "h"),
    "velocity": Register(128, "i"),
    "position": Register(132, "i"),
    "voltage": Register(144, "H"),
    "temperature": Register(146, "B"),
}
_ALARMS = {1: "voltage", 4: "overheating", 8: "encoder", 16: "electrical shock", 32: "overload"}


def _crc_of_byte(byte: int) -> int:
    crc = byte << 8
    for _ in range(8):
        crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


class Dynamixel(Family):
    name = "Dynamixel"
    bauds = (1_000_000, 57_600)
    header = _HEADER_START + b"\x00"
    reply_mark = b"\x55"
    number_size = 2
    registers = _REGISTERS
    setting_names = ("model", "mode", "homing_offset", "current_limit", "high", "low")
    alarms = _ALARMS

    def check(self, packet: bytes) -> bytes:
        crc = 0
        for byte in packet:
            crc = (crc & 0xFF) << 8 ^ _CRC_TABLE[crc >> 8 ^ byte]
        return self.number(crc)

    def stuff(self, body: bytes) -> bytes:
        return body.replace(_HEADER_START, _HEADER_START + b"\xfd")

    def unstuff(self, body: bytes) -> bytes:
        return body.replace(_HEADER_START + b"\xfd", _HEADER_START)

    def settings(self, values: Mapping[str, int]) -> Settings:
        if values["model"] not in _MODELS:
            raise ValueError(f"is model {values['model']}, which does not have the registers of the X and MX series")
        if values["mode"] not in _POSITION_MODES:
            raise ValueError(f"is in operating mode {values['mode']}; set it to position mode, {_POSITION_MODES[0]}")
        full_load = 1000 if values["model"] in _MODELS_WITHOUT_CURRENT else max(values["current_limit"], 1)
        return Settings(values["low"], values["high"], values["homing_offset"], _VELOCITY_UNIT, 1 / full_load)


DYNAMIXEL = Dynamixel()
