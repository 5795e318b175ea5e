"""Each device's reaction delay is its own, whatever else the execution drives."""

import itertools

import pytest
from rigs import shared_run
from waiting import eventually

import reflexarc
from reflexarc import Driver, Input, Profile, Signal, act, get_state, run_controller

DELAY_CYCLES = 10


class Motor(Driver):
    """It tells the last value that moved it, and how many states it had given when that value first came."""

    def __init__(self, **settings):
        state = {name: Signal() for name in ("reads", "value", "came_at")}
        inputs = {"speed": Input(0, 1e6, safe=0.0)}
        self.profile = Profile(state=state, inputs=inputs, physical=False, watchdog_ms=5000, **settings)
        self.state = dict.fromkeys(state, 0)

    def read(self):
        self.state["reads"] += 1
        return self.state

    def write(self, command):
        if command["speed"] not in (0, self.state["value"]):
            self.state |= {"value": command["speed"], "came_at": self.state["reads"]}


@pytest.fixture(scope="module", autouse=True)
def shared(tmp_path_factory):
    settings = {"slow": "max_hz = 50, reaction_delay_ms = 200", "fast": "max_hz = 200", "unpaced": ""}
    robot = tmp_path_factory.mktemp("robot") / "robot.toml"
    robot.write_text(
        "".join(
            f'[devices.{name}]\ndriver = "{__file__}:Motor"\nprefix = "{name}_"\nargs = {{ {arguments} }}\n'
            for name, arguments in settings.items()
        )
    )
    with shared_run(lambda: reflexarc.start(robot, quiet=True)):
        yield


values = itertools.count(1)


@pytest.mark.parametrize("other", ["fast", "unpaced"])
@pytest.mark.parametrize("seconds", [None, 0.05])
def test_a_command_waits_for_the_delayed_device_though_another_is_quicker(other, seconds):
    value, reads = next(values), get_state()["slow_reads"]
    report = act({f"{other}_speed": value, "slow_speed": value}, seconds)
    state = eventually(lambda: (state := get_state())["slow_value"] == value and state)
    assert state["slow_came_at"] - reads >= DELAY_CYCLES
    assert state[f"{other}_value"] == value
    assert seconds or report["steps"] == 1


def test_the_other_device_does_not_wait_and_what_is_still_waiting_goes_with_its_execution():
    value = next(values)
    with pytest.raises(reflexarc.Escalation, match="ZeroDivisionError"):
        run_controller(lambda view: {"fast_speed": value / (view["fast_value"] != value), "slow_speed": value})
    assert get_state()["slow_value"] != value


def test_a_device_that_a_controller_turns_to_later_has_its_delay_too():
    def follows(view):
        return {"fast_speed": 0.5} | ({"slow_speed": view["slow_reads"]} if view["elapsed"] > 0.05 else {})

    before = get_state()["slow_value"]
    run_controller(follows, until=lambda view: view["slow_value"] != before)
    state = get_state()
    assert state["slow_came_at"] - state["slow_value"] >= DELAY_CYCLES
