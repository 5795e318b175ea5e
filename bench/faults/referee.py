"""What `docs/protocol.md` says that a device's inputs must be, written apart from the worker and the firmware."""

import math
import struct
from random import Random

from reflexarc.bench.faults.mutations import EDGE_NUMBERS, spoil_bytes
from reflexarc.drivers.frames import Kind, frame
from reflexarc.drivers.profile import Profile

_WRAP = 1 << 32


class Referee:
    """Follows a physical device whose inputs are single numbers, and which never waits for its watchdog."""

    def __init__(self, profile: Profile) -> None:
        inputs = profile.inputs.values()
        self._limits = [(entry.flat("low")[0], entry.flat("high")[0]) for entry in inputs]
        self._safe = self.inputs = [entry.flat("safe")[0] for entry in inputs]
        self._watchdog_ms = round(1000 * profile.watchdog_seconds)
        self._command = struct.Struct(f"<BBHIIHH{len(inputs)}d{len(inputs)}I")
        self._connection = self._connected_ms = self._received = self._trips = 0
        self._is_halted = self._is_driven = False
        self.commands_obeyed = 0

    def hear(self, data: bytes, now_ms: int) -> None:
        if len(data) < 8 or data[0] != 1:
            return
        kind, connection = data[1], int.from_bytes(data[2:4], "little")
        is_ours = connection == self._connection != 0
        if (kind == Kind.HELLO and not is_ours) or (kind == Kind.BYE and (is_ours or not connection)):
            self._connection, self._connected_ms = connection if kind == Kind.HELLO else 0, now_ms
            self.inputs, self._is_driven, self._received, self._trips = self._safe, False, 0, 0
        elif kind == Kind.HALT:
            self._trips += self._is_driven
            self.inputs, self._is_driven, self._is_halted = self._safe, False, True
        elif kind == Kind.RESET and is_ours:
            self._is_halted = False
        elif kind == Kind.COMMAND and is_ours and len(data) == self._command.size:
            self._judge(data, now_ms)

    def _judge(self, data: bytes, now_ms: int) -> None:
        _, _, _, number, stamp, trips, _, *body = self._command.unpack(data)
        values, owners = body[: len(self._safe)], body[len(self._safe) :]
        is_late = (now_ms - stamp) % _WRAP > min(self._watchdog_ms, now_ms - self._connected_ms)
        is_new = 0 < (number - self._received) % _WRAP < _WRAP // 2
        if not is_new or (any(owners) and (is_late or self._is_halted or trips != self._trips)):
            return
        self._received = number
        owned = [at for at, owner in enumerate(owners) if owner]
        if not all(self._limits[at][0] <= values[at] <= self._limits[at][1] for at in owned):
            owned = []
        self.inputs = [values[at] if at in owned else safe for at, safe in enumerate(self._safe)]
        self._is_driven = bool(owned)
        self.commands_obeyed += self._is_driven

    def next_input(self, dice: Random, now_ms: int) -> bytes:
        """A frame that is right at this point, or nearly so, or noise."""
        roll = dice.random()
        if roll < 0.05:
            return dice.randbytes(dice.choice([0, 7, 8, self._command.size, 200]))
        if not self._connection or roll < 0.09:
            sound = frame(Kind.HELLO, dice.randint(1, 3))
        elif self._is_halted and roll < 0.4:
            sound = frame(Kind.RESET, self._connection)
        elif roll < 0.2:
            sound = frame(dice.choice(list(Kind)), dice.choice([0, 1, self._connection]))
        else:
            sound = self._next_command(dice, now_ms)
        return spoil_bytes(dice, sound) if dice.random() < 0.4 else sound

    def _next_command(self, dice: Random, now_ms: int) -> bytes:
        def mostly(usual: float, *others: float) -> float:
            return usual if dice.random() < 0.9 else dice.choice(others)

        number = self._received + mostly(1, 0, -1, 5, 2**31 - 1, 2**31)
        stamp = mostly(now_ms, self._connected_ms, self._connected_ms - 1, now_ms - self._watchdog_ms, now_ms + 999)
        values = [
            mostly(dice.uniform(low, high), low, high, math.nextafter(low, -math.inf), math.nextafter(high, math.inf))
            for low, high in self._limits
        ]
        values = [mostly(value, *EDGE_NUMBERS) for value in values]
        owners = [mostly(1, 0, 0, _WRAP - 1) for _ in values]
        head = (mostly(self._connection, 0, 1, 2), number % _WRAP, stamp % _WRAP, mostly(self._trips, 0, 1), 0)
        return self._command.pack(1, Kind.COMMAND, *head, *values, *owners)
