import socket
import subprocess
import time
from time import sleep as nap

import pytest
from waiting import escalates, eventually, named

import reflexarc
from reflexarc import Profile, Signal, act, drop_reflex, prepare, reflexes, run_controller, set_reflex, spawn
from reflexarc.drivers.profile import Input
from reflexarc.testing import Rig

PROFILE = Profile(max_hz=100, state={"n": Signal(int)}, inputs={"speed": Input(-1, 1, safe=0.0)})


def spins(view):
    while True:
        pass
    return False


def spins_interpreted(view):
    while sorted([1]):
        pass
    return False


def swallows_its_abort(view):
    while True:
        try:
            return spins_interpreted(view)
        except BaseException:
            continue


def burn(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        pass
    return True


BROKEN = {
    "spins": (spins, "budget"),
    "spins interpreted": (spins_interpreted, "budget"),
    "swallows its abort": (swallows_its_abort, "budget"),
    "sums": (lambda view: sum(range(10**12)) > 0, "budget"),
    "one long call": (lambda view: sorted([max(range(10**12))]), "budget"),
    "opens": (lambda view: open(__file__), "may not open a file"),  # noqa: PTH123, SIM115
    "sleeps": (lambda view: time.sleep(1), "may not sleep"),
    "naps": (lambda view: nap(1), "may not sleep"),
    "connects": (lambda view: socket.socket(), "may not use the network"),
    "starts": (lambda view: subprocess.run(["true"]), "may not start a process"),
    "calls": (lambda view: reflexarc.get_state(), "may not call reflexarc"),
    "raises": (lambda view: [1][view["n"] + 1], "IndexError"),
}


def faults(run):
    return {event.detail["reflex"]: event.detail["reason"] for event in named(run.events, "REACTIVE_FAULT")}


def cruise(view):
    return {"speed": 0.5}


def test_each_kind_of_broken_condition_faults_while_a_compiled_controller_misses_no_state(cart):
    def drive():
        prepare(cruise)
        return run_controller(cruise, until=lambda view: view["alarm"])

    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True) as run:
        prepare(lambda view: view["alarm"])
        driving = spawn(drive)
        eventually(lambda: cart.is_moving or driving.wait(0))
        before = run.timing()
        for name, (condition, cause) in BROKEN.items():
            set_reflex(name, condition)
            set_reflex("under it", lambda view: True, under=name) if name == "spins" else None
            reason = eventually(lambda name=name: faults(run).get(name))
            assert cause in reason
            assert "test_budget.py, line" in reason
        timing = run.timing() - before
        assert reflexes() == []
        assert timing.commands == timing.cycles
        cart.order("alarm")
        assert driving.wait()["compiled"]


@pytest.mark.parametrize("name", ["spins", "one long call", "raises"])
def test_a_broken_guard_keeps_the_robot_still_until_it_is_set_again(name, cart):
    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True):
        set_reflex("guard", BROKEN[name][0], "stop")
        for _ in range(2):
            with escalates("STOPPED") as stopped:
                act({"speed": 1}, seconds=60)
            assert "is broken" in stopped.value.detail["reason"]
        assert [(node["name"], node["holds"]) for node in reflexes()] == [("guard", True)]
        assert not any(cart.speeds)
        set_reflex("guard", lambda view: False, "stop")
        assert act({"speed": 1})["steps"] == 1


def test_a_guard_whose_ancestor_faults_stays_and_holds():
    with Rig(PROFILE) as rig:
        set_reflex("ancestor", lambda view: 1 / (view["n"] - 1) > 5)
        set_reflex("guard", lambda view: False, "stop", under="ancestor")
        set_reflex("bystander", lambda view: False, "SEEN", under="ancestor")
        reflexarc.hold({"speed": 1})
        rig.advance(0.02)
        with escalates("STOPPED"):
            rig.set(n=1)
            rig.advance(0.02)
        assert [command["speed"] for command in rig.commands][:3] == [1, 1, 0]
        assert [(node["name"], node["holds"]) for node in reflexes()] == [("guard", True)]
        drop_reflex("guard")
        assert act({"speed": 1})["steps"] == 1


def test_one_overrun_is_noise_an_abort_keeps_the_old_result_and_three_in_a_row_are_a_fault():
    with Rig(PROFILE) as rig:
        set_reflex("slow", lambda view: burn(abs(view["n"])) and view["n"] > 0)
        for n, holds in [(8, True), (0, False), (9, True), (-8, False), (1, True)]:
            rig.set(n=n)
            assert reflexes()[0]["holds"] is holds
        assert not faults(rig)
        for n in (8, 9, 10):
            rig.set(n=n)
        assert "three times in a row" in faults(rig)["slow"]


def test_an_aborted_condition_keeps_its_result(cart):
    calls = []

    def stumbles_once(view):
        calls.append(1)
        return len(calls) != 5 or not burn(1000)

    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True) as run:
        set_reflex("steady", stumbles_once, "HOLDS")
        eventually(lambda: run.timing().cycles > 100)
        assert [event.name for event in run.events] == ["HOLDS"]


def test_nodes_beyond_the_budget_are_judged_in_later_cycles_and_none_is_at_fault(cart):
    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True) as run:
        for number in range(40):
            set_reflex(f"node {number}", lambda view: burn(0.5) and view["n"] > 0 and view["alarm"], f"EVENT_{number}")
        cart.order("alarm")
        eventually(lambda: len(run.events) >= 40)
        assert {event.name for event in run.events} == {f"EVENT_{number}" for number in range(40)}


def test_no_command_is_sent_before_a_slow_guard_has_answered_for_it(cart):
    def slow_limit(view):
        return burn(3) and view["command"]["speed"] > 0.5

    with reflexarc.start(cart.driver, folder=cart.folder, max_hz=1000, quiet=True) as run:
        set_reflex("limit", slow_limit, "stop")
        with escalates("STOPPED"):
            run_controller(lambda view: {"speed": min(1.0, 0.01 + view["x"] * 10)})
        assert 0.4 < max(cart.speeds) <= 0.5
        assert run.timing().withheld > 0


def test_a_quiet_branch_is_not_judged_and_a_condition_is_judged_only_when_what_it_reads_changes():
    with Rig(PROFILE) as rig:
        set_reflex("open", lambda view: view["n"] > 0)
        set_reflex("would fail", lambda view: 1 / view["n"] > 0, under="open")
        set_reflex("reads a clock", lambda view: view["n"] == 0 and time.perf_counter_ns() % 2_000 < 1_000, "FLIPPED")
        rig.advance(1)
        assert len(rig.events) <= 1
        rig.set(n=1)
        assert reflexes("open")[0]["holds"]
        assert not faults(rig)
