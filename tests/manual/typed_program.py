"""A user's program, for mypy alone. Strict mode fails on an ignored error that does not occur."""

from collections.abc import Generator
from typing import Any, assert_type

import numpy as np

import reflexarc
from reflexarc import ClosedLoop, Driver, Input, Profile, Report, Signal, View, routine
from reflexarc.testing import Rig


class Arm(Driver):
    profile = Profile(
        max_hz=100,
        state={"q": Signal(shape=(2,)), "touching": Signal(bool), "mode": Signal(str)},
        inputs={"goal": Input([-1, -1], np.ones(2), safe="q"), "grip": Input(0, 1, safe=None)},
    )

    def read(self) -> dict[str, Any]:
        return {"q": np.zeros(2), "touching": False, "mode": "idle"}

    @routine
    def home(self) -> Generator[dict[str, Any], View, None]:
        yield {"goal": [0, 0]}


class Grasp(ClosedLoop):
    width: float

    def do(self) -> None:
        reflexarc.act({"grip": self.width}, 0.5)


def is_touching(view: View) -> bool:
    return bool(view["touching"])


with reflexarc.start(Arm) as run:
    reflexarc.set_reflex("touched", is_touching, reflexarc.controller(lambda view: {"grip": 0.0}))
    report = assert_type(reflexarc.run_controller(lambda view: {"grip": 1.0}, until=is_touching), Report)
    assert_type(report["steps"], int)
    report["step"]  # type: ignore[typeddict-item]
    assert_type(reflexarc.reflexes()[0]["holds"], bool)
    assert_type(reflexarc.spawn(lambda: 1).state()["pid"], int | None)
    assert_type(reflexarc.recall("door")[0]["text"], str)
    assert_type(run.events[0].name, str)
    assert_type(run.timing().missed, int)
    assert_type(Grasp(0.04).ok, bool)
    with reflexarc.stream(hz=30, timeout=0.5) as policy:
        policy.send({"goal": np.zeros((10, 2))})
    reflexarc.set_reflex("late", is_touching, prioirty=2)  # type: ignore[call-arg]
    reflexarc.set_relfex  # type: ignore[attr-defined]  # noqa: B018

with Rig(Arm.profile, touching=True) as rig:
    assert_type(rig.commands[-1], dict[str, Any])
