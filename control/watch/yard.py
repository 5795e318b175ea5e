"""A map of the simulated rover's yard, in Braille dots."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from rich.text import Text

from reflexarc.control.watch.feed import Snapshot
from reflexarc.control.watch.panels import AMBER, BLUE, GREEN, GREY, RED
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.sim import rover

_BRAILLE = 0x2800
_DOT_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row and column within a character
_EAST_EDGE = rover.LEDGE_X + 1.0  # nothing happens beyond the ledge
_ARROWS = "→↗↑↖←↙↓↘"
_BROWN = "#b08968"

Cells = dict[tuple[int, int], tuple[str, str]]  # a character and its style, by row and column


def is_rover(profile: Profile) -> bool:
    return profile.state == rover.Rover().profile.state


class _Canvas:
    """Takes places in metres, as complex numbers. A character has one colour: that of what was drawn last."""

    def __init__(self, width: int, height: int) -> None:
        self.cells: Cells = {}
        length = _EAST_EDGE - rover.WEST_WALL
        self._dots_per_metre = min((2 * width - 1) / length, (4 * height - 1) / (2 * rover.SIDE_WALLS))
        self._left = (2 * width - 1 - length * self._dots_per_metre) // 2

    def _dot(self, place: complex) -> tuple[int, int]:
        down, across = rover.SIDE_WALLS - place.imag, place.real - rover.WEST_WALL
        return round(down * self._dots_per_metre), round(self._left + across * self._dots_per_metre)

    def plot(self, places: ArrayLike, style: str) -> None:
        for down, across in set(map(self._dot, np.ravel(places).tolist())):
            at = down // 4, across // 2
            before, old_style = self.cells.get(at, ("", ""))
            dots = ord(before) if old_style == style else _BRAILLE
            self.cells[at] = chr(dots | _DOT_BITS[down % 4][across % 2]), style

    def write(self, place: complex, text: str, style: str) -> None:
        down, across = self._dot(place)
        for offset, char in enumerate(text, -(len(text) // 2)):
            self.cells[down // 4, across // 2 + offset] = char, style


@functools.lru_cache(1)
def _scenery(width: int, height: int) -> Cells:
    canvas, side = _Canvas(width, height), 1j * rover.SIDE_WALLS
    corners = [rover.LEDGE_X + side, rover.WEST_WALL + side, rover.WEST_WALL - side, rover.LEDGE_X - side]
    for start, end in itertools.pairwise(corners):
        canvas.plot(np.linspace(start, end, 400), GREY)
    canvas.plot(np.linspace(corners[0], corners[-1], 400), RED)
    turns = np.exp(1j * np.linspace(0, math.tau, 40))
    canvas.plot(complex(*rover.MUD) + np.outer(np.linspace(0, rover.MUD_RADIUS, 8), turns), _BROWN)
    if min(width / 3, height) >= 10:
        canvas.write(complex(*rover.DOCK) - 0.8j, "dock", GREEN)
        canvas.write(complex(*rover.MUD) + 1.0 + 0.3j, "mud", _BROWN)
        canvas.write(rover.LEDGE_X + 0.65, "ledge", RED)
    return canvas.cells


def yard_lines(snapshot: Snapshot, width: int, height: int) -> Iterator[Text]:
    canvas = _Canvas(width, height)
    canvas.cells = dict(_scenery(width, height))
    if snapshot.states:
        state = snapshot.states[-1]
        here = complex(state["x"], state["y"])
        canvas.plot([complex(past["x"], past["y"]) for past in snapshot.states], BLUE)
        canvas.plot(_obstacles(here, state["heading"], state["scan"]), f"bold {AMBER}")
        canvas.write(complex(*rover.DOCK), "⌂", f"bold {GREEN}")
        arrow = _ARROWS[round(state["heading"] / math.tau * len(_ARROWS)) % len(_ARROWS)]
        canvas.write(here, arrow, f"bold #0d1117 on {GREEN}")
    for row in range(height):
        cells = (canvas.cells.get((row, column), (" ", "")) for column in range(width))
        runs = itertools.groupby(cells, key=lambda cell: cell[1])
        yield Text.assemble(*(("".join(char for char, _ in run), style) for style, run in runs))


def _obstacles(here: complex, heading: float, scan: np.ndarray) -> np.ndarray:
    """Where the scan meets something that is not a wall."""
    hits = here + (scan + rover.ROVER_RADIUS) * np.exp(1j * (rover.BEAMS + heading))
    to_walls = np.minimum(hits.real - rover.WEST_WALL, rover.SIDE_WALLS - np.abs(hits.imag))
    found: np.ndarray = hits[(scan > 0) & (scan < rover.SCAN_RANGE) & (to_walls > 0.05) & (hits.real < rover.LEDGE_X)]
    return found
