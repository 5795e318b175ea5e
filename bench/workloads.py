"""The conditions and controllers that the bench runs. Peers are given these very functions."""

import math
import random
from collections.abc import Callable

import numpy as np

from reflexarc.bench.devices import BEAMS, FOLLOWING, JOINTS, LEG_JOINTS
from reflexarc.units.arguments import Command, Condition, Controller, View

GUARDS = 100

# Each takes two numbers from 0.3 to 0.7. On the bench's state its parts are true now and then, and the whole never is.
SHAPES: tuple[Callable[[float, float], Condition], ...] = (
    lambda a, b: lambda view: view["d"] < a and view["v"] > b + 0.2,
    lambda a, b: lambda view: view["d"] > a + b + 0.2,
    lambda a, b: lambda view: view["alarm"] and view["v"] > a,
    lambda a, b: lambda view: view["d"] < a - 0.5 or view["v"] > b + 0.2,
    lambda a, b: lambda view: abs(view["d"] - a) > b + 0.3,
    lambda a, b: lambda view: not a - 0.5 < view["d"] < b + 0.5,
    lambda a, b: lambda view: view["d"] - a * view["v"] < -b,
    lambda a, b: lambda view: view["v"] * view["v"] / (2 * a) > view["d"] + b,
    lambda a, b: lambda view: view["v"] > a - 0.2 and view["d"] / view["v"] < b - 0.2,
    lambda a, b: lambda view: min(view["d"], a) + view["v"] < b - 0.5,
    lambda a, b: lambda view: max(view["d"], view["v"], a) > b + 0.5,
    lambda a, b: lambda view: math.hypot(view["d"] - a, view["v"]) > b + 0.5,
    lambda a, b: lambda view: (view["v"] if view["d"] < a else -view["v"]) > b + 0.2,
    lambda a, b: lambda view: not view["alarm"] and view["d"] > a and view["v"] < -b,
    lambda a, b: lambda view: (view["d"] < a or view["v"] > b) and view["alarm"],
    lambda a, b: lambda view: math.sqrt(2 * a * view["d"]) + b < view["v"],
)


def conditions(count: int) -> list[Condition]:
    """Shapes and thresholds in a shuffled order, which is the same each time."""
    chance = random.Random(0)
    return [chance.choice(SHAPES)(chance.uniform(0.3, 0.7), chance.uniform(0.3, 0.7)) for _ in range(count)]


def follow(view: View) -> Command:
    return {"speed": FOLLOWING * view["d"]}


def nearest_beam(view: View) -> bool:
    return bool(view["scan"].min() < 0.3)


_BEAM_ANGLES = np.linspace(-math.pi, math.pi, BEAMS, endpoint=False)
_AHEAD, _ASIDE = np.cos(_BEAM_ANGLES), np.abs(np.sin(_BEAM_ANGLES))


def corridor_is_blocked(view: View) -> bool:
    ahead, aside = view["scan"] * _AHEAD, view["scan"] * _ASIDE
    return bool(np.count_nonzero((ahead > 0) & (ahead < 0.5) & (aside < 0.3)) > 3)


def make_pid(kp: float = 20.0, ki: float = 2.0, kd: float = 0.002) -> Callable[[View], Command]:
    target, integral, last_error = np.linspace(-1, 1, JOINTS), np.zeros(JOINTS), np.zeros(JOINTS)

    def pid(view: View) -> Command:
        error = target - view["q"]
        integral[:] += error * view["dt"]
        slope = (error - last_error) / view["dt"]
        last_error[:] = error
        return {"tau": np.clip(kp * error + ki * integral + kd * slope, -50, 50)}

    return pid


def make_following_pid() -> Controller:
    """The PID, with the speed by which the timing device knows which state a command answers."""
    pid = make_pid()
    return lambda view: {"tau": pid(view)["tau"], "speed": FOLLOWING * view["d"]}


def make_impedance_controller() -> Controller:
    """Springs and dampers at the feet, carried to 12 joints: five products of a 12 by 12 matrix and a vector."""
    chance = np.random.default_rng(0)
    jacobian, stiffness, damping = chance.normal(size=(3, LEG_JOINTS, LEG_JOINTS))
    stance, gravity = chance.normal(size=(2, LEG_JOINTS))

    def impedance(view: View) -> Command:
        force = stiffness @ (jacobian @ (stance - view["legs"])) - damping @ (jacobian @ view["legs_speed"])
        return {"legs_tau": np.clip(jacobian.T @ force + gravity, -50, 50)}

    return impedance
