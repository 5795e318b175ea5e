"""What the bus needs to know about a maker's servos: their packets, registers and units."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

TICKS_PER_TURN = 4096
RADIANS_PER_TICK = math.tau / TICKS_PER_TURN
VOLTS_PER_UNIT = 0.1
TIMEOUT_UNIT_MS = 20
SERVO_IDS = range(253)
BROADCAST = 0xFE
_LONGEST_PACKET = 1024  # as in the Dynamixel SDK


class Instruction(IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    SYNC_READ = 0x82
    SYNC_WRITE = 0x83


class Register(NamedTuple):
    """`code` is a format of `struct`. With `sign_bit`, the value is a sign and a magnitude."""

    address: int
    code: str
    sign_bit: int = 0

    @property
    def size(self) -> int:
        return struct.calcsize(self.code)

    def pack(self, value: int) -> bytes:
        return struct.pack("<" + self.code, -value | 1 << self.sign_bit if self.sign_bit and value < 0 else value)


class Block:
    """Registers, in the order of their addresses, that are read with one request."""

    def __init__(self, *registers: Register) -> None:
        self.address = end = registers[0].address
        layout = "<"
        for register in registers:
            layout += f"{register.address - end}x{register.code}"
            end = register.address + register.size
        self.size = end - self.address
        self._unpack = struct.Struct(layout).unpack
        self._signs = [(index, 1 << entry.sign_bit) for index, entry in enumerate(registers) if entry.sign_bit]

    def unpack(self, data: bytes) -> list[int]:
        values = list(self._unpack(data))
        for index, sign in self._signs:
            if values[index] & sign:
                values[index] = -(values[index] ^ sign)
        return values


class Settings(NamedTuple):
    """How one servo is set up. Positions are in ticks; the units turn its readings into rad/s and shares."""

    low: int
    high: int
    homing_offset: int
    velocity_unit: float
    load_unit: float


class Family(ABC):
    """A packet is a header, an id, a length, a body and a check.

    The body of a request is an instruction and its parameters. That of a reply is `reply_mark`, an error byte
    and the data.
    """

    name: str
    bauds: tuple[int, ...]  # the usual ones, in the order in which they are tried
    header: bytes
    reply_mark: bytes
    number_size: int  # bytes in a length, an address or a check
    registers: Mapping[str, Register]
    setting_names: tuple[str, ...]
    alarms: Mapping[int, str]

    @abstractmethod
    def check(self, packet: bytes) -> bytes:
        """The bytes that end a packet, given all those before them."""

    @abstractmethod
    def settings(self, values: Mapping[str, int]) -> Settings:
        """Interpret the registers in `setting_names`. A `ValueError` says why the servo cannot be driven."""

    def stuff(self, body: bytes) -> bytes:
        return body

    def unstuff(self, body: bytes) -> bytes:
        return body

    @cache  # noqa: B019 (a family lives as long as the process)
    def block(self, *names: str) -> Block:
        return Block(*(self.registers[name] for name in names))

    def number(self, value: int) -> bytes:
        return value.to_bytes(self.number_size, "little")

    def packet(self, servo: int, body: bytes) -> bytes:
        body = self.stuff(body)
        unchecked = self.header + bytes([servo]) + self.number(len(body) + self.number_size) + body
        return unchecked + self.check(unchecked)

    def ping(self, servo: int) -> bytes:
        return self.packet(servo, bytes([Instruction.PING]))

    def sync_read(self, servos: Sequence[int], block: Block) -> bytes:
        return self._to_all(Instruction.SYNC_READ, block.address, block.size, bytes(servos))

    def sync_write(self, register: Register, values: Mapping[int, int]) -> bytes:
        entries = b"".join([bytes([servo]) + register.pack(value) for servo, value in values.items()])
        return self._to_all(Instruction.SYNC_WRITE, register.address, register.size, entries)

    def _to_all(self, instruction: Instruction, address: int, size: int, entries: bytes) -> bytes:
        return self.packet(BROADCAST, bytes([instruction]) + self.number(address) + self.number(size) + entries)

    def reply_size(self, data_size: int) -> int:
        return len(self.header) + 1 + 2 * self.number_size + len(self.reply_mark) + 1 + data_size

    def split(self, stream: bytes) -> tuple[list[tuple[int, bytes]], bytes]:
        """The id and body of each sound packet in a stream, and the end of it that may yet become a packet."""
        packets, width, lead = [], self.number_size, len(self.header)
        start, unfinished = stream.find(self.header), None
        while start >= 0:
            body = start + lead + 1 + width
            end = body + int.from_bytes(stream[body - width : body], "little")
            resume = start + 1  # a damaged length must not hide the packets after it
            if end - start > _LONGEST_PACKET or stream[start + lead : start + lead + 1] > bytes([BROADCAST]):
                pass  # no servo sends that, so it is noise before a header, or a damaged length
            elif end > len(stream):
                unfinished = start if unfinished is None else unfinished
            elif end - width > body and self.check(stream[start : end - width]) == stream[end - width : end]:
                packets.append((stream[start + lead], self.unstuff(stream[body : end - width])))
                resume, unfinished = end, None
            start = stream.find(self.header, resume)
        if unfinished is not None:
            return packets, stream[unfinished:]
        tail = stream[1 - lead :]
        return packets, next((tail[at:] for at in range(len(tail)) if self.header.startswith(tail[at:])), b"")
