"""What the units of the fault bench run."""

from typing import Any

from reflexarc.bench.faults.witness import SPEED, Alarm
from reflexarc.units.knowledge import sense, senses
from reflexarc.units.motion import call, hold, prepare, run_controller, sleep, wait_until
from reflexarc.units.reflexes import set_reflex

_COMPILED, _INTERPRETED, _SENSED = map(int, Alarm)


def _define_sense() -> None:
    """A sense that its process died in is blamed for that, and has to be defined again."""
    if not senses() or senses()[0]["error"]:
        sense("alarm", "state['alarm']")


def set_guards(has_interpreted: bool) -> None:
    """Set one for each alarm. Without an interpreted guard, no command waits for the interpreter."""
    _define_sense()
    compiled = {
        "compiled": lambda view: view["alarm"] == _COMPILED,
        "sensed": lambda view: view["sensed"]["alarm"] == _SENSED,
    }
    for name, condition in compiled.items():
        prepare(condition)
        set_reflex(name, condition, "stop")
    if has_interpreted:
        set_reflex("interpreted", lambda view: sorted([view["alarm"]])[0] == _INTERPRETED, "stop")
    else:
        set_reflex("interpreted", lambda view: view["alarm"] == _INTERPRETED, "stop")


def _doubled(total: float) -> float:
    return total + total


def _halved(total: float) -> float:
    return total / 2


def set_new_shape(number: int) -> None:
    """Set a condition whose compiled code is that of no other number."""
    steps = tuple(_doubled if digit == "1" else _halved for digit in f"{number:b}")

    def condition(view: Any) -> Any:
        total = view["time"]
        for step in steps:
            total = step(total)
        return total < 0

    set_reflex("new shape", condition)


def drive() -> None:
    def controller(view: object) -> dict[str, float]:
        return {"speed": SPEED}

    prepare(controller)
    run_controller(controller)


def drive_interpreted() -> None:
    run_controller(lambda view: {"speed": sorted([SPEED])[0]})


def keep_holding() -> None:
    hold({"speed": SPEED})
    sleep(3600)


def cruise() -> None:
    call("cruise")


def use_every_part() -> None:
    """It returns only when the cycle, an interpreter and the senses all answer."""
    wait_until(lambda view: sorted([view["count"]])[0] > 0)
    _define_sense()
