"""MuJoCo steps a second: a whole run with a compiled controller, beside a bare Python loop.

Both balance the inverted pendulum that Gymnasium ships, with the same function.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from reflexarc.control.run import start
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.units.motion import get_state, prepare, run_controller

_MODEL = "inverted_pendulum.xml"
_SWAY = 0.3  # metres: the goal changes sides, so that the pole is never left at rest


def _balancer(goal: float) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    def balance(view: Mapping[str, Any]) -> dict[str, Any]:
        qpos, qvel = view["qpos"], view["qvel"]
        push = 0.5 * (qpos[0] - goal) + 6.0 * qpos[1] + 0.7 * qvel[0] + 0.9 * qvel[1]
        return {"ctrl": [max(-3.0, min(3.0, push))]}

    return balance


def measure_mujoco(turns: int = 10, steps: int = 2000) -> list[dict[str, Any]]:
    """One row, with each side's median steps a second, and ours as a share of the bare loop's."""
    gymnasium = importlib.util.find_spec("gymnasium")
    if not (gymnasium and gymnasium.origin and importlib.util.find_spec("mujoco")):
        raise UsageError('this bench needs MuJoCo and Gymnasium; in your clone, run: pip install ".[gym,mujoco]"')
    import mujoco

    file = Path(gymnasium.origin).parent / "envs" / "mujoco" / "assets" / _MODEL
    model = mujoco.MjModel.from_xml_path(str(file))
    data = mujoco.MjData(model)
    view = {"qpos": data.qpos, "qvel": data.qvel}
    ours, bare, is_compiled = [], [], True
    with start(f"mujoco:{file}", quiet=True):
        prepare(_balancer(_SWAY))
        for turn in range(turns):  # taking turns, so that both meet the same noise from the machine
            balance = _balancer(_SWAY if turn % 2 else -_SWAY)
            began = time.perf_counter()
            report = run_controller(balance, max_seconds=steps * model.opt.timestep)
            ours.append(report["steps"] / (time.perf_counter() - began))
            is_compiled &= report["compiled"]

            began = time.perf_counter()
            for _ in range(steps):
                data.ctrl = balance(view)["ctrl"]
                mujoco.mj_step(model, data)
            bare.append(steps / (time.perf_counter() - began))
        difference = float(abs(get_state()["qpos"] - data.qpos).max())
    if difference > 1e-6:
        raise DeviceError(f"the two did not do the same work: their last poses differ by {difference:g}")
    ours_rate, bare_rate = statistics.median(ours), statistics.median(bare)
    return [
        {
            "model": _MODEL,
            "steps": turns * steps,
            "compiled": is_compiled,
            "ours_steps_per_second": ours_rate,
            "bare_steps_per_second": bare_rate,
            "ratio": ours_rate / bare_rate,
            "times_real_time": ours_rate * model.opt.timestep,
        }
    ]
