"""MuJoCo steps a second: a whole run with a compiled controller, beside a bare Python loop.

Both balance the inverted pendulum that Gymnasium ships, with the same function.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reflexarc.bench.figures import Figure
from reflexarc.control.run import start
from reflexarc.drivers.errors import DeviceError
from reflexarc.units.motion import get_state, prepare, run_controller

_MODEL = "inverted_pendulum.xml"
_SWAY = 0.3  # metres: the goal changes sides, so that the pole is never left at rest


def _balancer(goal: float) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    def balance(view: Mapping[str, Any]) -> dict[str, Any]:
        qpos, qvel = view["qpos"], view["qvel"]
        push = 0.5 * (qpos[0] - goal) + 6.0 * qpos[1] + 0.7 * qvel[0] + 0.9 * qvel[1]
        return {"ctrl": [max(-3.0, min(3.0, push))]}

    return balance


def measure(effort: float) -> Iterator[Figure]:
    import gymnasium
    import mujoco

    turns, steps = 10, int(5000 * effort)
    file = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / _MODEL
    model = mujoco.MjModel.from_xml_path(str(file))
    data = mujoco.MjData(model)
    view = {"qpos": data.qpos, "qvel": data.qvel}
    ours, bare = [], []
    with start(f"mujoco:{file}", quiet=True):
        prepare(_balancer(_SWAY))
        for turn in range(turns):  # taking turns, so that both meet the same noise from the machine
            balance = _balancer(_SWAY if turn % 2 else -_SWAY)
            began = time.perf_counter()
            report = run_controller(balance, max_seconds=steps * model.opt.timestep)
            ours.append(report["steps"] / (time.perf_counter() - began))

            began = time.perf_counter()
            for _ in range(steps):
                data.ctrl = balance(view)["ctrl"]
                mujoco.mj_step(model, data)
            bare.append(steps / (time.perf_counter() - began))
        difference = float(abs(get_state()["qpos"] - data.qpos).max())
    if difference > 1e-6:
        raise DeviceError(f"the two did not do the same work: their last poses differ by {difference:g}")
    name, rates = "MuJoCo steps with a compiled controller", map(statistics.median, (ours, bare))
    yield Figure(name, next(rates), "/s", "bare Python loop", next(rates), better="higher")
