"""Keeps the latest reading of each servo, and notices those that are silent, limp, wrapped or in alarm."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.servos.bus import Bus
from reflexarc.drivers.servos.family import TICKS_PER_TURN, Block, Family
from reflexarc.drivers.servos.joint import Joint

SERVO_ALARM = "SERVO_ALARM"
MEASURED = ("position", "velocity", "load", "voltage", "temperature")
_TRIES = 4
_MAIN_SHARE, _EXTRA_SHARE = 1 / 4, 1 / 10  # of the patience, for one read: a whole poll must fit well within it
_MISSES_BEFORE_FAULT = 5
_POLLS_PER_CHECK = 10
_BELIEVABLE_STEP_TICKS = 100


def measured_block(family: Family) -> tuple[Block, Callable[[list[int]], tuple[int, ...]]]:
    """The block with what is measured each cycle, and what puts its values in the order of `MEASURED`."""
    names = sorted(MEASURED, key=family.registers.__getitem__)
    return family.block(*names), itemgetter(*map(names.index, MEASURED))


def no_answer(joints: Iterable[object], bus: Bus) -> DeviceError:
    return DeviceError(f"no answer from {', '.join(map(str, joints))} on {bus.port}; check the power and the cables")


class Monitor:
    """`readings` has each servo's registers in the order of `MEASURED`, and `misses` counts the polls since.

    `wrapped` has the position of a servo whose encoder has wrapped.
    """

    def __init__(self, bus: Bus, joints: Sequence[Joint], patience: float, emit: Callable[..., None]) -> None:
        self._bus, self._patience, self._emit = bus, patience, emit
        self._joints = {joint.servo: joint for joint in joints}
        self._servos = list(self._joints)
        self._block, self._arrange = measured_block(bus.family)
        first = bus.read(self._servos, self._block)
        if silent := [joint for joint in joints if joint.servo not in first]:
            raise no_answer(silent, bus)
        self.readings = {servo: self._arrange(values) for servo, values in first.items()}
        self.misses = dict.fromkeys(self._servos, 0)
        self.wrapped: dict[int, int] = {}
        self._heard = dict.fromkeys(self._servos, time.monotonic())
        self._alarms = dict.fromkeys(self._servos, 0)
        self._checks = itertools.cycle(name for name in ("torque", "alarm", "timeout") if name in bus.family.registers)
        self._polls = 0

    def poll(self) -> None:
        """Read every servo. One that does not answer keeps its last reading, until patience runs out."""
        fresh = self._measure(self._servos, _MAIN_SHARE)
        # A one-byte checksum passes some damaged replies, and holding a false position would throw the arm.
        if doubted := [servo for servo in fresh if self._step(servo, fresh[servo]) > _BELIEVABLE_STEP_TICKS]:
            fresh = {servo: fresh[servo] for servo in fresh if servo not in doubted} | self._measure(doubted)
        self._take(fresh, doubted)
        self._polls += 1
        if self._polls % _POLLS_PER_CHECK == 0:
            self._check(next(self._checks))

    def _read(self, servos: Sequence[int], block: Block, share: float = _EXTRA_SHARE) -> dict[int, list[int]]:
        return self._bus.read(servos, block, share * self._patience, _TRIES)

    def _measure(self, servos: Sequence[int], share: float = _EXTRA_SHARE) -> dict[int, tuple[int, ...]]:
        return {servo: self._arrange(values) for servo, values in self._read(servos, self._block, share).items()}

    def _step(self, servo: int, reading: tuple[int, ...]) -> int:
        return abs(reading[0] - self.readings[servo][0])

    def _take(self, fresh: dict[int, tuple[int, ...]], doubted: list[int]) -> None:
        now, lost = time.monotonic(), []
        for servo in doubted:
            if servo in fresh and self._step(servo, fresh[servo]) > TICKS_PER_TURN / 2:
                ticks = f"from tick {self.readings[servo][0]} to {fresh[servo][0]}"
                self.wrapped[servo] = fresh[servo][0] % TICKS_PER_TURN
                raise DeviceError(
                    f"the encoder of {self._joints[servo]} wrapped {ticks}; "
                    "set its homing offset so that its travel does not cross that point"
                )
        self.readings.update(fresh)
        for servo in self._servos:
            if servo in fresh:
                self.misses[servo], self._heard[servo] = 0, now
                continue
            self.misses[servo] += 1
            if self.misses[servo] >= _MISSES_BEFORE_FAULT and now - self._heard[servo] > self._patience:
                lost.append(self._joints[servo])
        if lost:
            raise no_answer(lost, self._bus)

    def _check(self, name: str) -> None:
        """Look at a register that says whether goals still have an effect, as a sync write gets no reply."""
        block = self._bus.family.block(name)
        answering = [servo for servo in self._servos if not self.misses[servo]]
        for servo, (value,) in self._read(answering, block).items():
            is_as_expected = value == self._alarms[servo] if name == "alarm" else value > 0
            if is_as_expected or self._read([servo], block).get(servo) != [value]:
                continue
            joint = self._joints[servo]
            if name == "torque":
                raise DeviceError(f"{joint} has lost its torque: {self.why_limp(servo)}")
            if name == "timeout":
                raise DeviceError(f"{joint} stopped by its own timeout, as the bus fell silent")
            self._alarms[servo] = value
            if value:
                self._emit(SERVO_ALARM, joint=joint.name, causes=self._causes(value))

    def why_limp(self, servo: int) -> str:
        (alarm,) = self._read([servo], self._bus.family.block("alarm")).get(servo, [0])
        if causes := self._causes(alarm):
            return f"it reports {' and '.join(causes)}; remove the cause, then switch its power off and on"
        return "its power may have dipped"

    def _causes(self, alarm: int) -> list[str]:
        return [cause for bit, cause in self._bus.family.alarms.items() if alarm & bit]
