"""A differential-drive rover in a small yard, with a dock, a ledge, a patch of mud and a cat."""

import math
import time
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from reflexarc.drivers.driver import Driver, routine
from reflexarc.drivers.profile import Input, Profile, Signal

# The yard, in metres. The rover starts at the origin, facing along x.
WEST_WALL, EAST_WALL, SIDE_WALLS = -1.5, 7.0, 2.5
LEDGE_X = 4.0
DOCK = (-0.6, 0.0)
MUD, MUD_RADIUS = (2.0, 1.5), 0.3
CAT_X, CAT_RADIUS = 2.0, 0.15
ROVER_RADIUS = 0.15
LEDGE_LOOKAHEAD = 0.25
SCAN_RANGE = 4.0

BEAMS = np.linspace(-math.pi, math.pi, 36, endpoint=False)
_AHEAD = slice(15, 22)  # 30 degrees to each side
_STEP_SECONDS = 0.01
_DRAIN_PER_METRE, _CHARGE_PER_SECOND = 0.04, 0.5


class Cat:
    """It waits beside the path until the rover comes near, steps in its way, sits a moment and walks on."""

    SPEED, SITS_SECONDS = 1.2, 1.2

    def __init__(self) -> None:
        self.y = 0.8
        self._roused = False
        self._sat = 0.0

    def advance(self, rover_x: float, rover_y: float, seconds: float) -> None:
        self._roused |= abs(rover_x - CAT_X) < 1.1 and abs(rover_y) < 0.5
        if self.y <= 0 and self._sat < self.SITS_SECONDS:
            self._sat += seconds
        elif self._roused and self.y > -2.0:
            self.y -= self.SPEED * seconds


class Rover(Driver):
    """It runs at `hz` on the wall clock, or if `stepped`, 10 ms a command."""

    def __init__(self, *, stepped: bool = False, hz: float = 1000, battery: float = 1.0) -> None:
        self.profile = Profile(
            physical=False,
            pauses=True,
            senses=True,
            max_hz=None if stepped else hz,
            step_seconds=_STEP_SECONDS if stepped else None,
            watchdog_ms=250,  # nothing can be harmed, so a busy desktop's stalls are let pass
            state={
                "x": Signal(unit="m", noise=0.005),
                "y": Signal(unit="m", noise=0.005),
                "heading": Signal(unit="rad", noise=0.01, description="0 is along x, anticlockwise"),
                "scan": Signal(shape=BEAMS.shape, unit="m", description="free space all round, from behind"),
                "distance": Signal(unit="m", description="free space ahead"),
                "ground_ahead": Signal(bool, description="false at a ledge"),
                "battery": Signal(description="from 0 to 1"),
                "docked": Signal(bool, description="it charges while this holds"),
                "bumped": Signal(bool),
                "fallen": Signal(bool),
            },
            inputs={
                "speed": Input(-1, 1, safe=0.0, unit="m/s"),
                "turn": Input(-3, 3, safe=0.0, unit="rad/s"),
            },
        )
        self._x = self._y = self._heading = self._speed = self._turn = 0.0
        self._battery = battery
        self._bumped = False
        self._cat = Cat()
        self._clock = time.monotonic()

    def read(self) -> dict[str, Any]:
        self._catch_up()
        scan = self._scan()
        return {
            "x": self._x,
            "y": self._y,
            "heading": self._heading,
            "scan": scan,
            "distance": min(scan[_AHEAD].tolist()),
            "ground_ahead": self._x + LEDGE_LOOKAHEAD * math.cos(self._heading) < LEDGE_X,
            "battery": self._battery,
            "docked": self._is_docked,
            "bumped": self._bumped,
            "fallen": self._x > LEDGE_X,
        }

    def write(self, command: dict[str, Any]) -> None:
        self._catch_up()
        self._speed, self._turn = command["speed"], command["turn"]
        if self.profile.step_seconds:
            self._advance(self.profile.step_seconds)

    @routine
    def dock(self) -> Generator[Mapping[str, float], Mapping[str, Any], bool]:
        """Drive straight to the dock."""
        while math.dist((self._x, self._y), DOCK) > 0.05:
            bearing = math.atan2(DOCK[1] - self._y, DOCK[0] - self._x)
            error = math.remainder(bearing - self._heading, math.tau)
            yield {"speed": 0.9 if abs(error) < 0.3 else 0.0, "turn": max(-3.0, min(3.0, 6 * error))}
        return True

    @property
    def _is_docked(self) -> bool:
        return math.dist((self._x, self._y), DOCK) < 0.1

    def _catch_up(self) -> None:
        if not self.profile.step_seconds:
            now = time.monotonic()
            self._advance(now - self._clock)
            self._clock = now

    def _advance(self, seconds: float) -> None:
        self._cat.advance(self._x, self._y, min(seconds, 0.1))
        if self._is_docked:
            self._battery = min(1.0, self._battery + _CHARGE_PER_SECOND * seconds)
        if self._battery <= 0 or self._x > LEDGE_X:
            return
        self._heading = math.remainder(self._heading + self._turn * seconds, math.tau)
        travel = self._speed * seconds
        self._battery = max(0.0, self._battery - _DRAIN_PER_METRE * abs(travel))
        here = (self._x, self._y)
        there = (self._x + travel * math.cos(self._heading), self._y + travel * math.sin(self._heading))
        self._bumped = self._clearance(*there) < min(0.0, self._clearance(*here))
        is_bogged = self._speed > 0 and math.dist(there, MUD) < min(MUD_RADIUS, math.dist(here, MUD))
        if not (self._bumped or is_bogged):
            self._x, self._y = there

    def _clearance(self, x: float, y: float) -> float:
        to_cat = math.dist((x, y), (CAT_X, self._cat.y)) - CAT_RADIUS
        return min(x - WEST_WALL, EAST_WALL - x, SIDE_WALLS - abs(y), to_cat) - ROVER_RADIUS

    def _scan(self) -> np.ndarray:
        angles = BEAMS + (self._heading + 1e-9)  # no beam is exactly parallel to a wall
        along_x, along_y = np.cos(angles), np.sin(angles)
        to_ends = np.maximum((EAST_WALL - self._x) / along_x, (WEST_WALL - self._x) / along_x)
        to_sides = np.maximum((SIDE_WALLS - self._y) / along_y, (-SIDE_WALLS - self._y) / along_y)
        cat_x, cat_y = CAT_X - self._x, self._cat.y - self._y
        nearest = cat_x * along_x + cat_y * along_y
        half_chord_squared = nearest * nearest - (cat_x * cat_x + cat_y * cat_y - CAT_RADIUS**2)
        hits_cat = (half_chord_squared > 0) & (nearest > 0)
        to_cat = np.where(hits_cat, nearest - np.sqrt(np.abs(half_chord_squared)), math.inf)
        free = np.minimum(np.minimum(to_ends, to_sides), to_cat) - ROVER_RADIUS
        ranges: np.ndarray = np.minimum(np.maximum(free, 0.0), SCAN_RANGE)
        return ranges
