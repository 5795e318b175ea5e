"""The emergency stop reaches a device without the arbiter. No watchdog here runs out while a test waits."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from waiting import escalates, eventually, named, processes
from wires import cart_on

import reflexarc
from reflexarc import act, emergency_stop, hold, sleep

PATIENT = {"watchdog_ms": 200_000, "physical": True}


@contextlib.contextmanager
def frozen(*roles):
    victims = [process for role in roles for process in processes(role)]
    try:
        for victim in victims:
            victim.suspend()
        eventually(lambda: all(victim.status() == psutil.STATUS_STOPPED for victim in victims))
        yield
    finally:
        for victim in victims:
            victim.resume()


@pytest.mark.parametrize("port", ["local", "tcp"])
def test_it_stops_the_device_while_the_arbiter_and_the_cycle_are_frozen(cart, port):
    with cart_on(port, cart, **PATIENT) as (robot, args), reflexarc.start(robot, quiet=True, **args) as run:
        hold({"speed": 1})
        eventually(lambda: cart.is_moving)
        with ThreadPoolExecutor() as pool, frozen("reactive", "arbiter"):
            pressing = pool.submit(run.emergency_stop)
            eventually(lambda: not cart.is_moving)
            assert not pressing.done()
        with escalates("STOPPED"):
            sleep(60)
        assert [event.detail["by"] for event in named(run.events, "EMERGENCY_STOP")] == ["the operator"]
        run.reset()


def test_a_device_that_reads_a_press_only_after_its_reset_does_not_stop_the_run_again(cart):
    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True, **PATIENT) as run:
        with frozen("worker"):
            emergency_stop()
            run.reset()
        assert act({"speed": 1}, 0.05)["ended"] == "returned"
        assert len(named(run.events, "EMERGENCY_STOP")) == 1
