"""Whichever process fails, another makes the robot safe."""

import functools
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from waiting import escalates, eventually, named, processes

import reflexarc
from reflexarc import act, facts, hold, prepare, reflexes, run_controller, sense, set_reflex, sleep, spawn


@pytest.fixture
def run(cart):
    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True) as started:
        yield started


def set_off(cart):
    hold({"speed": 0.5})
    eventually(lambda: cart.is_moving)


@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_reactive_process_that_dies_or_hangs_is_started_again_with_the_tree(how, cart, run):
    facts.set("limit", 0.7)
    set_reflex("limit", lambda view: view["command"]["speed"] > view["facts"]["limit"], "stop")
    eventually(lambda: reflexes()[0]["compiled"])
    set_off(cart)
    getattr(processes("reactive")[0], how)()
    with escalates("REACTIVE_FAULT"):
        sleep(60)
    eventually(lambda: named(run.events, "DEVICE_BACK") and reflexes()[0]["compiled"])
    assert not cart.is_moving
    with escalates("STOPPED"):
        act({"speed": 0.8})
    assert act({"speed": 0.6})["steps"] == 1
    assert 0.8 not in cart.speeds


@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_worker_that_dies_or_hangs_is_replaced_by_one_that_goes_safe_first(how, cart, run):
    set_off(cart)
    getattr(processes("worker")[0], how)()
    with escalates("DEVICE_FAULT"):
        sleep(60)
    eventually(lambda: named(run.events, "DEVICE_BACK"))
    assert len(cart.entries("opened")) == 2
    assert not cart.is_moving


def test_a_frozen_arbiter_ends_every_execution(cart, run):
    set_off(cart)
    (arbiter,) = processes("arbiter")
    arbiter.suspend()
    try:
        eventually(lambda: not cart.is_moving)
    finally:
        arbiter.resume()
    with escalates("REACTIVE_FAULT") as fault:
        sleep(60)
    assert "arbiter" in fault.value.detail["reason"]
    assert not cart.is_moving


def test_a_spare_takes_over_from_a_dead_interpreter_with_nobody_at_fault(cart, run):
    set_reflex("guard", lambda view: sorted([view["alarm"]])[0], "stop")
    set_off(cart)
    processes("interpreter")[0].kill()
    commands = len(cart.speeds)
    eventually(lambda: len(cart.speeds) > commands + 20)
    assert cart.is_moving
    cart.order("alarm")
    with escalates("STOPPED"):
        sleep(60)
    assert not named(run.events, "REACTIVE_FAULT")


def test_a_controller_does_not_go_on_with_memory_that_was_lost_with_the_interpreter(cart, run):
    seen = []

    def remembers(view):
        seen.append(view["n"])
        return {"speed": 0.5}

    driving = spawn(lambda: run_controller(remembers))
    eventually(lambda: cart.is_moving)
    processes("interpreter")[0].kill()
    with escalates("ENTRY_FAILED"):
        driving.wait()
    assert driving.report["ended"] == "REACTIVE_FAULT"


def test_units_can_be_started_again_after_the_fork_server_has_died(cart, run):
    driving = spawn(lambda: act({"speed": 0.5}, seconds=100))
    eventually(lambda: cart.is_moving)
    processes("forker")[0].kill()
    eventually(lambda: driving.status == "failed" and not cart.is_moving)
    assert spawn(lambda: run_controller(lambda view: {"speed": sorted([0.1])[0]}, max_seconds=0.05)).wait()["steps"]


def test_an_interpreter_that_hangs_ends_the_controllers_and_untils_that_need_it_for_good(cart):
    with reflexarc.start(cart.driver, folder=cart.folder, watchdog_ms=500, quiet=True):
        interpreter = processes("interpreter")[0]
        prepare(compiled := lambda view: {"speed": 0.5})
        for controller, until in [
            (lambda view: {"speed": sorted([0.5])[0]}, None),
            (compiled, lambda view: sorted([view["n"]])[0] < 0),
        ]:
            driving = spawn(functools.partial(run_controller, controller, until))
            eventually(lambda: cart.is_moving)
            interpreter.suspend()
            eventually(lambda: not cart.is_moving)
            interpreter.resume()
            with escalates("ENTRY_FAILED"):
                driving.wait(60)
            assert "did not answer in time" in driving.error
            assert not cart.is_moving


def test_a_guard_that_reads_a_sense_holds_while_that_is_late_and_is_sound_again_afterwards(cart):
    with reflexarc.start(cart.driver, folder=cart.folder, senses=True, quiet=True) as run:
        sense("alarm", "state['alarm']")
        set_reflex("guard", lambda view: view["sensed"]["alarm"], "stop")
        set_off(cart)
        (senses,) = processes("senses")
        senses.suspend()
        with escalates("STOPPED"):
            sleep(60)
        senses.resume()
        eventually(lambda: not reflexes()[0]["holds"])
        processes("worker")[0].kill()
        eventually(lambda: named(run.events, "DEVICE_BACK") and not reflexes()[0]["holds"])
        assert not named(run.events, "REACTIVE_FAULT")


def test_units_can_be_started_again_after_their_spares_or_the_fork_server_have_hung(run):
    spares = eventually(lambda: len(found := processes("unit")) == 2 and found)
    for process in (*processes("forker"), *spares):
        process.suspend()
    units = [spawn(lambda: 1) for _ in spares]
    eventually(lambda: all(unit.status != "running" for unit in units))
    assert units[0].status == "failed"  # the other spare may not have been ready, and then was given nothing
    assert spawn(lambda: 1).wait(60) == 1


@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_run_that_ends_on_its_workers_failure_still_leaves_the_device_safe(how, cart):
    with reflexarc.start(cart.driver, folder=cart.folder, physical=True, watchdog_ms=500, quiet=True):
        set_off(cart)
        getattr(processes("worker")[0], how)()
    assert not cart.is_moving


@pytest.mark.parametrize("victim", ["script", "arbiter"])
def test_no_process_or_file_outlives_a_run_that_is_killed(victim, cart, own_runs):
    script = f"""
import reflexarc as r
with r.start({cart.driver!r}, folder={str(cart.folder)!r}):
    r.spawn(lambda: r.act({{"speed": 0.5}}, seconds=100)).wait()
"""
    with subprocess.Popen([sys.executable, "-P", "-c", script], stderr=subprocess.DEVNULL) as host:
        eventually(lambda: cart.is_moving)
        family = psutil.Process(host.pid).children(recursive=True)
        (host if victim == "script" else processes("arbiter", host.pid)[0]).kill()
    eventually(lambda: not any(map(_is_alive, family)))
    assert not cart.is_moving
    assert list(Path(own_runs).glob("run-*")) == []


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
