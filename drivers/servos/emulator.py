"""A bus of emulated servos on a pseudo-terminal, byte for byte.

`python -m reflexarc.drivers.servos.emulator so101` serves an arm to try programs on.
"""

import argparse
import contextlib
import os
import random
import select
import signal
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import msgspec

from reflexarc.drivers.servos.bus import wire_seconds
from reflexarc.drivers.servos.calibration import FULL_TURN_JOINT, JointCalibration
from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.emulated_servo import EmulatedServo
from reflexarc.drivers.servos.family import TICKS_PER_TURN, Family, Instruction
from reflexarc.drivers.servos.feetech import FEETECH
from reflexarc.drivers.servos.so101 import JOINTS, SERVOS

FAMILIES = {"feetech": FEETECH, "dynamixel": DYNAMIXEL, "so101": FEETECH}
_BAUD = 1_000_000
_ADAPTER_SECONDS = 0.001  # a USB adapter at its quickest


class EmulatedBus:
    """Serves at `port` while it is plugged in. `corruption` is the share of bytes that are damaged, both ways."""

    def __init__(self, family: Family, port: Path, servos: Iterable[int] = SERVOS) -> None:
        self.family, self.port = family, port
        self.servos = {servo: EmulatedServo(family) for servo in servos}
        self.corruption = 0.0
        self._random = random.Random(0)
        self._plugged = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.plug()
        return self

    def __exit__(self, *_: object) -> None:
        self.unplug()

    def plug(self) -> None:
        """Like a stable device name, `port` is a link to a terminal that is new each time."""
        ours, theirs = os.openpty()
        bell = os.eventfd(0)
        for descriptor in (ours, theirs, bell):
            self._plugged.callback(os.close, descriptor)
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        server = threading.Thread(target=self._serve, args=(ours, bell), daemon=True)
        server.start()
        self._plugged.callback(server.join)
        self._plugged.callback(os.eventfd_write, bell, 1)
        self.port.symlink_to(os.ttyname(theirs))
        self._plugged.callback(self.port.unlink)

    def unplug(self) -> None:
        self._plugged.close()

    def calibrate_as_so101(self, file: Path) -> None:
        """Do what LeRobot's calibration does: set each servo's offset and range, and write them to a file."""
        calibration = {}
        for name, number in zip(JOINTS, SERVOS, strict=True):
            low, high = {FULL_TURN_JOINT: (0, TICKS_PER_TURN - 1), "gripper": (2000, 3300)}.get(name, (848, 3248))
            servo, offset = self.servos[number], 300 * number - 1000
            servo["homing_offset"], servo["low"], servo["high"] = offset, low, high
            calibration[name] = JointCalibration(number, 0, offset, low, high)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.format(msgspec.json.encode(calibration), indent=4))

    def _serve(self, line: int, bell: int) -> None:
        unfinished = b""
        while bell not in select.select([line, bell], (), ())[0]:
            received, now = os.read(line, 4096), time.monotonic()
            requests, unfinished = self.family.split(unfinished + self._damaged(received))
            replies = b"".join(reply for request in requests for reply in self._answer(*request, now))
            if replies:
                due = now + wire_seconds(len(received) + len(replies), _BAUD) + _ADAPTER_SECONDS
                time.sleep(max(0, due - time.monotonic()))
                with contextlib.suppress(BlockingIOError):  # nobody is reading
                    os.write(line, self._damaged(replies))

    def _damaged(self, data: bytes) -> bytes:
        if not self.corruption:
            return data
        dice = self._random
        return bytes(byte ^ dice.randrange(1, 256) if dice.random() < self.corruption else byte for byte in data)

    def _answer(self, addressee: int, body: bytes, now: float) -> Iterator[bytes]:
        alive = {number: servo for number, servo in self.servos.items() if not servo.is_dead}
        for servo in alive.values():
            servo.hear_packet(now)
        width = self.family.number_size
        address, size = (int.from_bytes(body[at : at + width], "little") for at in (1, 1 + width))
        entries = body[1 + 2 * width :]
        match body[0]:
            case Instruction.PING if addressee in alive:
                model = self.family.registers["model"].pack(alive[addressee]["model"])
                yield self._reply(addressee, model + b"\x2e" if self.family is DYNAMIXEL else b"")
            case Instruction.READ if addressee in alive:
                yield self._reply(addressee, alive[addressee].read(address, size))
            case Instruction.WRITE if addressee in alive:
                alive[addressee].write(address, body[1 + width :])
                yield self._reply(addressee, b"")
            case Instruction.SYNC_READ:
                for number in entries:
                    if number not in alive:
                        return  # each waits for the one before it
                    yield self._reply(number, alive[number].read(address, size))
            case Instruction.SYNC_WRITE:
                for at in range(0, len(entries) - size, size + 1):
                    if entries[at] in alive:
                        alive[entries[at]].write(address, entries[at + 1 : at + 1 + size])

    def _reply(self, servo: int, data: bytes) -> bytes:
        return self.family.packet(servo, self.family.reply_mark + b"\0" + data)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve six emulated servos until interrupted.")
    parser.add_argument("kind", choices=FAMILIES)
    kind = parser.parse_args().kind
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        tempfile.TemporaryDirectory(prefix="servos-") as folder,
        EmulatedBus(FAMILIES[kind], Path(folder, "port")) as bus,
    ):
        setting = ""
        if kind == "so101":
            bus.calibrate_as_so101(Path(folder, "robots", "so101_follower", "emulated.json"))
            setting = f"HF_LEROBOT_CALIBRATION={folder} "
        print(f"{setting}reflexarc run PROGRAM.py --robot {kind}:{bus.port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()


if __name__ == "__main__":
    main()
