"""One emulated servo: its registers, and a motor that moves toward its goal until something is in the way."""

import math
import time

from reflexarc.drivers.servos.family import RADIANS_PER_TICK, TICKS_PER_TURN, TIMEOUT_UNIT_MS, Family

_TICKS_PER_SECOND = 3000
_FULL_LOAD_TICKS = 60  # how far from its goal it pushes with all its strength
_TIMED_OUT = -1
_AT_REST = {"high": TICKS_PER_TURN - 1, "voltage": 120, "temperature": 30}
_AS_SOLD = {"Feetech": {"model": 777, "phase": 12}, "Dynamixel": {"model": 1060, "mode": 3}}


class EmulatedServo:
    """Its registers are its items. `position` and the `walls` that it cannot pass are in ticks."""

    def __init__(self, family: Family, position: float = TICKS_PER_TURN / 2) -> None:
        self._family = family
        self.memory = bytearray(256)
        self.position = position
        self.walls = (-math.inf, math.inf)
        self.is_dead = False
        self._clock = time.monotonic()
        for name, value in (_AT_REST | _AS_SOLD[family.name]).items():
            self[name] = value
        settings = family.settings({name: self[name] for name in family.setting_names})
        self._velocity_unit, self._load_unit = settings.velocity_unit, settings.load_unit

    def __getitem__(self, name: str) -> int:
        block = self._family.block(name)
        return block.unpack(self.read(block.address, block.size))[0]

    def __setitem__(self, name: str, value: int) -> None:
        register = self._family.registers[name]
        self.memory[register.address : register.address + register.size] = register.pack(value)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.memory[address : address + size])

    def write(self, address: int, data: bytes) -> None:
        goal = self["goal"]
        self.memory[address : address + len(data)] = data
        if self._timeout == _TIMED_OUT or not self["low"] <= self["goal"] <= self["high"]:
            self["goal"] = goal
        if self["alarm"] and address == self._family.registers["torque"].address:
            self["torque"] = 0

    @property
    def _timeout(self) -> int:
        return self["timeout"] if "timeout" in self._family.registers else 0

    def hear_packet(self, now: float) -> None:
        """Catch up with the time since the last packet, whoever that was for."""
        seconds, self._clock = now - self._clock, now
        is_on, patience = self["torque"], self._timeout * TIMEOUT_UNIT_MS / 1000
        times_out = is_on and 0 < patience < seconds
        way = min(max(self["goal"], self.walls[0]), self.walls[1]) - self.position if is_on else 0
        step = min(abs(way), _TICKS_PER_SECOND * (patience if times_out else seconds))
        self.position += math.copysign(step, way)
        if times_out:
            self["timeout"], self["goal"] = _TIMED_OUT, round(self.position)
        speed = math.copysign(_TICKS_PER_SECOND, way) if abs(way) - step >= 0.5 and not times_out else 0
        effort = min(max((self["goal"] - self.position) / _FULL_LOAD_TICKS, -1), 1) if is_on else 0
        self["position"] = round(self.position)
        self["velocity"] = round(speed * RADIANS_PER_TICK / self._velocity_unit)
        self["load"] = round(effort / self._load_unit)
