"""The simulated rover's fixtures and held-out task. A host takes them up with `fixtures = ["rover"]`."""

import contextlib
import math
import random
from collections.abc import Callable

from reflexarc.control.library.fixtures import fixture, task
from reflexarc.units.library import library
from reflexarc.units.motion import act, get_state, sleep
from reflexarc.units.outcomes import Escalation

ROBOT = "sim:stepped-rover"


def _distance_to(x: float, y: float) -> float:
    state = get_state()
    return math.dist((state["x"], state["y"]), (x, y))


def _require(holds: bool, complaint: str) -> None:
    if not holds:  # `python -O` would drop an assert, and with it the verdict
        raise AssertionError(complaint)


@fixture("drive_to", robot=ROBOT)
def arrives(drive_to: Callable[[float, float], object]) -> None:
    """drive_to(x, y) brings the rover to rest within 0.1 m of that point, across open ground, in under 20 s."""
    for x, y in ((0.6, 0.5), (-0.3, -0.8)):
        began = get_state()["time"]
        drive_to(x, y)
        _require(get_state()["time"] - began < 20, f"it took over 20 s to reach ({x}, {y})")
        sleep(0.3)
        _require(_distance_to(x, y) < 0.1, f"it ended {_distance_to(x, y):.2f} m from ({x}, {y})")


@fixture("ledge_guard", robot=ROBOT, kind="reactive")
def keeps_off_the_ledge() -> None:
    """The rover cannot be driven over the ledge, but can be driven up to it and back away."""
    for _ in range(8):
        with contextlib.suppress(Escalation):
            act({"speed": 1.0}, 1.0)
    reached = get_state()["x"]
    _require(not get_state()["fallen"], "the rover fell over the ledge")
    _require(reached > 3.0, f"the rover was held at x = {reached:.2f}, far from the ledge")
    act({"speed": -0.5}, 0.5)
    _require(get_state()["x"] < reached - 0.1, "the rover could not back away from the ledge")


@task(robot=ROBOT)
def fetch_from_a_point(seed: int) -> float:
    """Get close to a point that no fixture has. Without `drive_to`, it can only drive straight ahead."""
    chance = random.Random(seed)
    x, y = chance.uniform(0.2, 0.8), chance.choice((-1, 1)) * chance.uniform(0.6, 1.2)
    with contextlib.suppress(Escalation):
        if "drive_to" in library.skills:
            library.skills.drive_to(x, y)
        else:
            act({"speed": 0.5}, 2 * x)
    return -_distance_to(x, y)
