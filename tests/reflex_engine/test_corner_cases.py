"""Slow drivers, slow functions and late answers, where they meet."""

import itertools
import math
import threading
import time

import numpy as np
from cart import Cart, CartLog
from waiting import escalates, eventually, processes

import reflexarc
from reflexarc import act, drop_reflex, facts, get_state, hold, prepare, reflexes, run_controller, set_reflex


class SlowToRead(Cart):
    def read(self):
        time.sleep(0.01)
        return super().read()


class StuckSensor(Cart):
    def read(self):
        while (self.folder / "stuck").exists():
            time.sleep(0.01)
        return super().read()


def spend(seconds):
    """Use the processor, in a way that is never compiled."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return False


def test_commands_do_not_queue_up_behind_a_read_that_takes_longer_than_the_period(cart):
    with reflexarc.start(SlowToRead, folder=cart.folder, quiet=True):
        set_reflex("far", lambda view: view["n"] >= 300, "stop")
        with escalates("STOPPED"):
            run_controller(lambda view: {"speed": view["n"] / 1000})
        eventually(lambda: not cart.is_moving, 10)
    lags = [entry["n"] - round(entry["speed"] * 1000) for entry in cart.entries("speed") if entry["speed"]]
    assert min(lags[-50:]) <= 1


def test_a_new_worker_goes_safe_even_if_its_first_read_hangs_too(cart):
    with reflexarc.start(StuckSensor, folder=cart.folder, watchdog_ms=300, quiet=True):
        hold({"speed": 0.5})
        eventually(lambda: cart.is_moving, 10)
        cart.order("stuck")
        try:
            eventually(lambda: not cart.is_moving, 10)
        finally:
            cart.withdraw("stuck")


def test_a_warning_in_a_condition_is_no_fault(cart):
    with reflexarc.start(Cart, folder=cart.folder, quiet=True):
        set_reflex("near", lambda view: spend(0) or np.mean(view["q"][view["q"] > 9]) < 0.2, "stop")
        assert run_controller(lambda view: {"speed": 0.5}, max_seconds=0.2)["steps"]


def test_a_late_answer_may_close_a_branch_from_which_a_node_has_been_dropped(cart):
    with reflexarc.start(Cart, folder=cart.folder, max_hz=2, reactive_budget_ms=1000, quiet=True) as run:
        facts.set("is_open", True)
        set_reflex("above", lambda view: view["facts"]["is_open"] or spend(0.3))
        set_reflex("below", lambda view: view["alarm"], "ALARM", under="above")
        eventually(lambda: reflexes()[0]["holds"], 10)
        facts.set("is_open", False)
        cycles = run.timing().cycles
        eventually(lambda: run.timing().cycles > cycles, 10)
        drop_reflex(["below"])
        eventually(lambda: not reflexes()[0]["holds"], 10)
        assert [event.name for event in run.events] == []


def test_a_guards_late_answer_does_not_pass_a_command_that_was_decided_since(tmp_path):
    slow, fast = CartLog(tmp_path / "slow"), CartLog(tmp_path / "fast")
    robot = tmp_path / "robot.toml"
    robot.write_text("reactive_budget_ms = 50\n")
    for name, log, hz in (("slow", slow, 20), ("fast", fast, 200)):
        log.folder.mkdir()
        with robot.open("a") as file:
            file.write(f'[devices.{name}]\ndriver = "{log.driver}"\nprefix = "{name}_"\n')
            file.write(f'args = {{ folder = "{log.folder}", max_hz = {hz} }}\n')
    with reflexarc.start(str(robot), quiet=True):
        set_reflex("too_fast", lambda view: spend(0.012) or view["command"]["slow_speed"] > 0.5, "stop")
        for _ in range(6):
            with escalates("STOPPED"):
                run_controller(lambda view: {"slow_speed": 0.9 if view["elapsed"] > 0.2 else 0.1}, max_seconds=5)
    assert max(slow.speeds) == 0.1


def test_slow_waits_do_not_keep_a_guard_from_being_judged(cart):
    def wait():
        reflexarc.wait_until(lambda view: spend(0.006) or view["n"] < 0 or view["alarm"])

    with reflexarc.start(Cart, folder=cart.folder, reactive_budget_ms=50, quiet=True):
        set_reflex("far", lambda view: spend(0) or view["n"] < 0, "stop")
        waits = [threading.Thread(target=wait, daemon=True) for _ in range(2)]
        for thread in waits:
            thread.start()
        time.sleep(0.5)
        try:
            assert run_controller(lambda view: {"speed": spend(0) or 0.5}, max_seconds=1)["steps"] > 0
        finally:
            cart.order("alarm")
            for thread in waits:
                thread.join()


def test_the_watchdog_brings_back_computed_safe_values_after_a_command_of_the_declared_ones(cart):
    class HoldsItselfUp(Cart):
        def safe(self, state):
            return {"speed": 0.25}

    with reflexarc.start(HoldsItselfUp, folder=cart.folder, watchdog_ms=300, quiet=True):
        hold({"speed": 0.0})
        eventually(lambda: not cart.is_moving)
        frozen = [*processes("arbiter"), *processes("reactive")]
        for process in frozen:
            process.suspend()
        try:
            eventually(lambda: cart.is_moving, 10)
        finally:
            for process in frozen:
                process.resume()


def test_stepped_time_waits_for_a_slow_interpreted_controller(cart):
    with reflexarc.start(Cart, folder=cart.folder, max_hz=None, step_seconds=1.0, reactive_budget_ms=1000):
        run_controller(lambda view: {"speed": spend(0.15) or 0.5}, max_seconds=3)
    assert cart.speeds[:3] == [0.5, 0.5, 0.5]


def test_compiled_guards_that_overspend_the_budget_together_take_turns(cart):
    def is_far(view):
        total = 0.0
        for turn in range(50_000):
            total += math.sin(turn + view["n"])
        return total > 1e9

    with reflexarc.start(Cart, folder=cart.folder, max_hz=100, watchdog_ms=5000, quiet=True):
        prepare(is_far)
        for number in range(30):
            set_reflex(f"far {number}", is_far, "stop")
        assert act({"speed": 0.5}, seconds=1)["steps"] > 0


def test_a_guard_that_was_late_once_still_stops_the_command_of_the_next_cycle(cart):
    def is_far(view):
        return spend(0.015 if view["n"] == view["facts"]["last"] else 0) or view["n"] > view["facts"]["last"]

    with reflexarc.start(Cart, folder=cart.folder, max_hz=5, reactive_budget_ms=10, quiet=True):
        facts.set("last", last := get_state()["n"] + 6)
        set_reflex("far", is_far, "stop")
        with escalates("STOPPED"):
            act({"speed": 0.5}, seconds=30)
    assert max(entry["n"] for entry in cart.entries("speed") if entry["speed"]) <= last


def test_one_step_on_a_slow_device_lasts_until_that_devices_next_state(cart):
    (cart.folder / "fast").mkdir()
    (cart.folder / "robot.toml").write_text(f"""
[devices.slow]
driver = "{cart.driver}"
args = {{ folder = ".", max_hz = 4 }}

[devices.fast]
driver = "{cart.driver}"
prefix = "fast_"
args = {{ folder = "fast" }}
""")
    with reflexarc.start(cart.folder / "robot.toml", quiet=True):
        assert reflexarc.act({"speed": 1})["steps"] == 1
        eventually(lambda: not cart.is_moving)
    driven, safe = next(pair for pair in itertools.pairwise(cart.entries("speed")) if pair[0]["speed"])
    assert safe["n"] > driven["n"]
