"""The driver for a chain of position servos on one bus."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import DeviceError, UsageError, unknown_name
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.servos.bus import Bus
from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.family import RADIANS_PER_TICK, TICKS_PER_TURN, TIMEOUT_UNIT_MS, VOLTS_PER_UNIT, Family
from reflexarc.drivers.servos.feetech import FEETECH
from reflexarc.drivers.servos.joint import JOINT_SIGNALS, Joint
from reflexarc.drivers.servos.monitor import MEASURED, Monitor, measured_block, no_answer
from reflexarc.drivers.servos.options import Options
from reflexarc.drivers.settings import checked_settings

_USUAL_HZ, _USUAL_WATCHDOG_MS = 100, 150
_LONGEST_TIMEOUT_UNITS = 127
_STRAY_TICKS = 64  # how far past its limits a joint may rest, and be drawn back when torque comes on
_GOAL_TOLERANCE_TICKS = 4  # while torque is off, a servo may keep its goal at its present position
_EASING_SECONDS = 0.1


class ServoChain(Driver):
    """Each joint is an input and a signal of the same name, in radians. `Options` lists the settings."""

    family: ClassVar[Family]
    reflexes: ClassVar[str] = ""

    def __init__(self, port: str = "", **options: Any) -> None:
        if not port:
            raise UsageError("name the servos' serial port after the driver and a colon, as in feetech:/dev/ttyUSB0")
        self.port = str(port)  # public, so that a run can tell two chains apart when they are given as objects
        self._options = checked_settings(options, Options, "servo setting", strict=False)

    def open(self) -> None:
        with contextlib.ExitStack() as on_failure:
            self._bus, settings = self._find_servos()
            on_failure.callback(self._bus.close)
            self._joints = self._arrange([self._joint(servo, values) for servo, values in settings.items()])
            self._narrow_limits()
            self.profile = self._describe()
            self._units = np.array([_units(joint) for joint in self._joints]).T
            self._zeros = np.array([joint.zero for joint in self._joints])
            self._monitor = Monitor(self._bus, self._joints, self.profile.watchdog_seconds, self.emit)
            self._take_hold()
            on_failure.pop_all()

    def read(self) -> dict[str, Any]:
        self._monitor.poll()
        measured = np.array([*self._monitor.readings.values()], float).T
        measured[0] -= self._zeros
        measured *= self._units
        now = time.monotonic()
        state: dict[str, Any] = dict(zip(MEASURED, measured, strict=True))
        state["stale"] = [misses > 0 for misses in self._monitor.misses.values()]
        state["overload"] = overload = []
        for joint, (angle, velocity, load, _, celsius) in zip(self._joints, measured.T.tolist(), strict=True):
            state[joint.name] = angle
            is_overloaded = joint.is_overloaded(load, velocity, celsius, now)
            overload.append(int(np.sign(joint.angle(self._goals[joint.servo]) - angle)) if is_overloaded else 0)
        return state

    def write(self, command: dict[str, Any]) -> None:
        self._goals = {joint.servo: joint.goal(command[joint.name]) for joint in self._joints}
        self._goals |= self._monitor.wrapped  # a goal from before the wrap is now a whole turn away
        self._bus.write("goal", self._goals)

    def safe(self, state: Mapping[str, Any]) -> dict[str, float]:
        """Relieve the joints that are overloaded.

        Having this also keeps the bus going while nobody drives, so a stop that noise swallowed is sent again,
        and the servos' own timeout runs out only when the worker has died.
        """
        relieved = {}
        for joint, direction in zip(self._joints, state["overload"], strict=True):
            if direction:
                (low, high), angle = joint.limits, state[joint.name]
                if joint.keeps_grip:  # by degrees, so that it stops short of letting go
                    squeeze = joint.angle(self._goals[joint.servo]) - angle
                    angle += squeeze * max(0, 1 - self.profile.period / _EASING_SECONDS) - direction * RADIANS_PER_TICK
                if low <= angle <= high:
                    relieved[joint.name] = angle
        return relieved

    def close(self) -> None:
        """Leave every servo that can be reached holding or limp, and only then report those that could not."""
        silent = [servo for servo, misses in self._monitor.misses.items() if misses > 1]
        with contextlib.closing(self._bus):
            last_word = ("goal", self._goals) if self._options.on_exit == "hold" else ("torque", self._each(0))
            failed = self._bus.set(*last_word, excused=silent)
            if "timeout" in self.family.registers:  # once run out, it would bar the next program's goals
                self._bus.set("timeout", self._each(0), excused=silent + failed)
        if failed:
            raise DeviceError(f"{self._named(failed)} did not confirm the order to {self._options.on_exit} on exit")

    def _find_servos(self) -> tuple[Bus, dict[int, list[int]]]:
        """The bus at the first baud rate that gets an answer, and the settings of the servos on it."""
        bauds = [self._options.baud] if self._options.baud else self.family.bauds
        for baud in bauds:
            with contextlib.ExitStack() as on_failure:
                bus = on_failure.enter_context(contextlib.closing(Bus(self.family, self.port, baud)))
                servos = self._options.ids or bus.scan()
                if servos and (settings := bus.read(servos, self.family.block(*self.family.setting_names))):
                    if silent := [servo for servo in servos if servo not in settings]:
                        raise no_answer((f"{self._options.name_of(servo)} (id {servo})" for servo in silent), bus)
                    on_failure.pop_all()
                    return bus, settings
        rates = " or ".join(map(str, bauds))
        raise DeviceError(f"no {self.family.name} servo answers on {self.port} at {rates} baud; is their power on?")

    def _joint(self, servo: int, values: Sequence[int]) -> Joint:
        name = self._options.name_of(servo)
        try:
            settings = self.family.settings(dict(zip(self.family.setting_names, values, strict=True)))
            if not 0 <= settings.low < settings.high < TICKS_PER_TURN:
                raise ValueError(f"has position limits of {settings.low} to {settings.high}; set them within one turn")
        except ValueError as error:
            raise DeviceError(f"{name} (id {servo}) {error}") from None
        return Joint(name, servo, settings, settings.low, settings.high)

    def _arrange(self, joints: list[Joint]) -> list[Joint]:
        """A particular robot gives its joints their zeros, ranges and channels here."""
        return joints

    def _narrow_limits(self) -> None:
        joints = {joint.name: joint for joint in self._joints}
        for name, angles in self._options.limits.items():
            if name not in joints:
                raise UsageError(f"limits: {unknown_name('joint', name, joints)}")
            joints[name].narrow(*angles)

    def _describe(self) -> Profile:
        # A third of a period is left for the write, the adapter and a retry.
        busy_seconds = self._bus.read_seconds(len(self._joints), measured_block(self.family)[0])
        hz = self._options.hz or min(_USUAL_HZ, math.ceil(1 / (1.5 * busy_seconds)))
        watchdog_ms = self._options.watchdog_ms or max(_USUAL_WATCHDOG_MS, math.ceil(6000 / hz))
        timeout_units = min(math.ceil(2 * watchdog_ms / TIMEOUT_UNIT_MS), _LONGEST_TIMEOUT_UNITS)
        shape = (len(self._joints),)
        return Profile(
            max_hz=hz,
            watchdog_ms=watchdog_ms,
            hardware_timeout_ms=timeout_units * TIMEOUT_UNIT_MS if "timeout" in self.family.registers else None,
            reflexes=self.reflexes,
            state={joint.name: JOINT_SIGNALS["position"] for joint in self._joints}
            | {name: replace(signal, shape=shape) for name, signal in JOINT_SIGNALS.items()},
            inputs={joint.name: joint.input(self._options.max_speed) for joint in self._joints},
        )

    def _take_hold(self) -> None:
        """Turn torque on, but only once each servo has confirmed that its goal is where it already is."""
        self._goals = {}
        for joint in self._joints:
            position = self._monitor.readings[joint.servo][0]
            self._goals[joint.servo] = goal = joint.goal(joint.angle(position))
            if abs(goal - position) > _STRAY_TICKS:
                raise DeviceError(
                    f"{joint} is at tick {position}, outside its range of {joint.settings.low} to "
                    f"{joint.settings.high}; move it back by hand, or if its encoder has wrapped, calibrate it again"
                )
        self._arm_timeout(0)  # one that has run out bars new goals until it is cleared
        self._require("goal", self._goals, _GOAL_TOLERANCE_TICKS)
        if limp := self._bus.set("torque", self._each(1)):
            raise DeviceError(f"{self._named(limp[:1])} will not turn its torque on: {self._monitor.why_limp(limp[0])}")
        self._arm_timeout(self.profile.hardware_timeout_ms or 0)

    def _arm_timeout(self, milliseconds: float) -> None:
        if self.profile.hardware_timeout_ms:
            self._require("timeout", self._each(round(milliseconds / TIMEOUT_UNIT_MS)))

    def _require(self, name: str, values: Mapping[int, int], within: int = 0) -> None:
        if failed := self._bus.set(name, values, within):
            raise DeviceError(f"{self._named(failed)} did not accept a new {name}")

    def _each(self, value: int) -> dict[int, int]:
        return {joint.servo: value for joint in self._joints}

    def _named(self, servos: Sequence[int]) -> str:
        return ", ".join(str(joint) for joint in self._joints if joint.servo in servos)


def _units(joint: Joint) -> list[float]:
    """What one count of each measured register is worth."""
    signed = (RADIANS_PER_TICK, joint.settings.velocity_unit, joint.settings.load_unit)
    return [*(joint.direction * unit for unit in signed), VOLTS_PER_UNIT, 1]


class FeetechChain(ServoChain):
    family = FEETECH


class DynamixelChain(ServoChain):
    family = DYNAMIXEL
