import pytest
from waiting import escalates, eventually

import reflexarc
from reflexarc import Driver, Input, Profile, Signal, act, facts, get_state, run_controller, set_reflex, sleep, spawn
from reflexarc.testing import Rig

SPEED = {"speed": Input(-1, 1, safe=0.0)}


def speeds(rig):
    return [command["speed"] for command in rig.commands]


def test_max_hz_paces_the_cycles(cart):
    with reflexarc.start(cart.driver, folder=cart.folder, max_hz=50):
        assert 0 < act({"speed": 0.1}, seconds=0.5)["steps"] <= 26


def test_without_max_hz_cycles_go_as_fast_as_the_device_answers():
    class Counter(Driver):
        profile = Profile(state={"writes": Signal(int)}, inputs=SPEED, physical=False, watchdog_ms=5000)
        writes = 0

        def read(self):
            return {"writes": self.writes}

        def write(self, command):
            self.writes += command["speed"] > 0

    with reflexarc.start(Counter):
        report = run_controller(lambda view: {"speed": 1}, until=lambda view: view["writes"] >= 2000)
        assert report["steps"] == get_state()["writes"] >= 2000


def test_in_stepped_time_durations_are_the_devices_and_a_timer_steps_with_safe_values():
    with Rig(Profile(step_seconds=10.0, inputs=SPEED)) as rig:
        act({"speed": 1}, seconds=30)
        sleep(20)
        with escalates("TIMED_OUT") as late:
            run_controller(lambda view: {"speed": view["elapsed"] / 100}, until=lambda view: False, max_seconds=30)
        assert speeds(rig) == [1, 1, 1, 0, 0, 0, 0.1, 0.2]
        assert (late.value.detail["steps"], late.value.detail["seconds"], get_state()["time"]) == (3, 30, 80)


def test_a_delayed_command_waits_its_cycles_and_can_be_vetoed_until_it_is_sent():
    with Rig(Profile(max_hz=100, reaction_delay_ms=25, inputs=SPEED)) as rig:
        assert act({"speed": 1})["steps"] == 1
        assert speeds(rig) == [0, 0, 0, 1]
        run_controller(lambda view: {"speed": 0.5 + view["elapsed"]}, max_seconds=0.02)
        assert speeds(rig)[4:] == pytest.approx([0, 0, 0, 0.5, 0.51])

        for taken_at in (0.02, 0.06):  # commands that a pause throws away are made up for
            sent = len(rig.commands)
            spawn(lambda seconds=taken_at: (sleep(seconds), act({"speed": 0.25})), priority=1)
            run_controller(lambda view: {"speed": 0.75}, max_seconds=0.05, resume=True)
            assert speeds(rig)[sent:].count(0.75) == 5

        facts.set("veto_at", get_state()["time"] + 0.015)
        set_reflex("veto", lambda view: view["time"] > view["facts"]["veto_at"], "stop")
        with escalates("STOPPED"):
            act({"speed": -1})
        rig.advance(0.1)
        assert -1 not in speeds(rig)


def test_safe_values_are_a_number_a_sampled_signal_or_the_last_value():
    inputs = SPEED | {"goal": Input(-1, 1, safe="angle"), "grip": Input(0, 1, safe=None)}
    with Rig(Profile(state={"angle": Signal()}, inputs=inputs), angle=0.1) as rig:
        rig.advance(0.01)
        act({"speed": 1, "goal": 0.9, "grip": 0.7})
        rig.set(angle=0.4)
        rig.advance(0.01)
        rig.set(angle=0.3)
        rig.advance(0.01)
    before, _, *after = rig.commands
    assert before == {"speed": 0, "goal": 0.1, "grip": None}
    assert after == [{"speed": 0, "goal": 0.4, "grip": 0.7}] * 2


def test_a_driver_that_computes_its_safe_values_is_written_every_cycle_with_no_program(tmp_path):
    class TorqueArm(Driver):
        profile = Profile(
            max_hz=200,
            physical=False,
            state={"n": Signal(int)},
            inputs={"tau": Input(0, 1e9, safe=0)},
            watchdog_ms=2000,
        )
        n = 0

        def read(self):
            self.n += 1
            return {"n": self.n}

        def safe(self, state):
            return {"tau": state["n"]}

        def write(self, command):
            if command["tau"] == 50:
                (tmp_path / "held").touch()

    with reflexarc.start(TorqueArm) as run:
        eventually((tmp_path / "held").exists)
        assert run.timing().cycles == 0


def test_with_no_node_and_no_execution_no_cycle_runs_and_the_device_is_not_read(cart):
    with reflexarc.start(cart.driver, folder=cart.folder) as run:
        first = get_state()["n"]
        sleep(0.3)
        assert get_state()["n"] == first + 1
        assert run.timing().cycles == 0

        set_reflex("watch", lambda view: view["x"] > 1)
        act({"speed": 0.1})
        reflexarc.drop_reflex()
        eventually(lambda: not cart.is_moving)
        cycles = run.timing().cycles
        sleep(0.3)
        assert run.timing().cycles == cycles > 0
