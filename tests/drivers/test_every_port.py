"""One suite for the local port, ZeroMQ and the serial line."""

import contextlib
import math
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from waiting import escalates, eventually, named, processes
from wires import PORTS, NullModem, cart_on, free_address, listening_worker

import reflexarc
from reflexarc import DeviceError, act, get_state, hold, profile, run_controller, set_reflex, sleep, spawn

# Once connected, ipc:// and loopback are the same code.
on_every_port = pytest.mark.parametrize("port", [port for port in PORTS if port != "ipc"])


@contextlib.contextmanager
def run_on(port, cart, **settings):
    with cart_on(port, cart, **settings) as (robot, args), reflexarc.start(robot, quiet=True, **args) as run:
        yield run


def drive():
    return run_controller(lambda view: {"speed": 0.5})


def once_moving(cart, order):
    spawn(lambda: (eventually(lambda: cart.is_moving), cart.order(order)))


@pytest.mark.parametrize("port", PORTS)
def test_states_commands_and_refusals_cross_the_port(port, cart):
    with run_on(port, cart):
        assert profile().inputs["tau"].high == [5, 6, 7]
        assert act({"speed": 1, "tau": [1, 2, 3]})["steps"] == 1
        state = get_state()
        assert (state["x"], state["door"], state["alarm"], type(state["n"])) == (0.01, "shut", False, int)
        assert state["q"].tolist() == [0.01, 0.02, 0.03]

        for command, reason in [
            ({"speed": 1.5}, "speed = 1.5 is above its limit of 1"),
            ({"speed": 0.5, "tau": [0, -5.5, 0]}, "tau[1] = -5.5 is below its limit of -5"),
            ({"speed": math.nan}, "speed = nan is not a finite number"),
            ({"speed": -math.inf}, "speed = -inf is not a finite number"),
            ({"sped": 0.5}, "did you mean 'speed'"),
            ({"tau": np.zeros(2)}, "tau takes numbers of shape (3,)"),
            ({"speed": "fast"}, "speed takes a number, not 'fast'"),
        ]:
            for send in (act, lambda command: run_controller(lambda view: command)):
                with escalates("COMMAND_REFUSED") as refused:
                    send(command)
                assert reason in refused.value.detail["reason"]
    assert [speed for speed in cart.speeds if speed] == [1]


@on_every_port
def test_a_stop_replaces_the_command_of_the_very_cycle_whose_state_made_it_true(port, cart):
    # At this rate a reply is back long before the next state, even from a loaded machine's pty.
    with run_on(port, cart, max_hz=4):
        guards = {"compiled": lambda view: view["alarm"], "interpreted": lambda view: sorted([view["alarm"]])[0]}
        reflexarc.prepare(guards["compiled"])
        for name, guard in guards.items():
            set_reflex("guard", guard, "brake")
            assert reflexarc.reflexes()[0]["compiled"] is (name == "compiled")
            already = len(cart.speeds)
            once_moving(cart, "alarm")
            with escalates("STOPPED") as stopped:
                drive()
            assert stopped.value.detail["by"] == "guard"
            eventually(lambda: not cart.is_moving)
            *moving, last = cart.entries("speed")[already:]
            assert not any(write["alarm"] for write in moving)
            assert last["alarm"]
            if name == "compiled":
                assert last["n"] == moving[-1]["n"] + 1
            assert eventually(lambda n=last["n"]: [entry for entry in cart.entries("braked") if entry["n"] == n])
            cart.withdraw("alarm")
            reflexarc.wait_until(lambda view: not view["alarm"])


@on_every_port
def test_a_device_that_fails_ends_the_execution_goes_safe_and_comes_back_still(port, cart):
    with run_on(port, cart, watchdog_ms=400) as run:
        causes = {"raise": "the encoder is on fire", "nan": "NaN", "hang": "silent for 400 ms"}
        for count, (order, cause) in enumerate(causes.items(), 1):
            once_moving(cart, order)
            with escalates("DEVICE_FAULT") as fault:
                drive()
            assert cause in fault.value.detail["reason"]
            eventually(lambda count=count: len(named(run.events, "DEVICE_BACK")) >= count)
            opened = cart.entries("opened")[-1]["at"]
            assert [write["speed"] for write in cart.entries("speed") if write["at"] > opened] == [0]
        assert act({"speed": 0.1})["steps"] == 1


@on_every_port
def test_the_watchdog_makes_the_device_safe_and_no_late_command_moves_it_again(port, cart):
    with run_on(port, cart, watchdog_ms=400):
        hold({"speed": 0.5})
        eventually(lambda: cart.is_moving)
        (reactive,) = processes("reactive")
        reactive.suspend()
        eventually(lambda: not cart.is_moving)
        stopped_at = len(cart.speeds)
        reactive.resume()
        with escalates("DEVICE_FAULT") as fault:
            sleep(60)
        assert "watchdog" in fault.value.detail["reason"]
        assert not any(cart.speeds[stopped_at:])


@on_every_port
def test_the_device_goes_safe_when_its_link_closes(port, cart):
    with cart_on(port, cart, watchdog_ms=100_000) as (robot, args):
        script = f"import reflexarc as r\nwith r.start({robot!r}, **{args!r}): r.hold({{'speed': 0.5}}); r.sleep(100)"
        with subprocess.Popen([sys.executable, "-P", "-c", script], stderr=subprocess.DEVNULL) as host:
            eventually(lambda: cart.is_moving)
            processes("arbiter", host.pid)[0].kill()
            eventually(lambda: not cart.is_moving)


def test_a_lost_receipt_is_reported_and_the_command_is_not_sent_again(cart):
    with (
        contextlib.closing(NullModem()) as line,
        listening_worker(cart.driver, line.device_address, folder=cart.folder, watchdog_ms=400),
        reflexarc.start(line.run_address, quiet=True),
    ):
        line.to_device.tamper = lambda data: data.replace(
            b"\xe0\x3f", b"\xe8\x3f"
        )  # 0.5 becomes 0.75, and its CRC fails
        with escalates("DEVICE_FAULT") as fault:
            act({"speed": 0.5})
        assert "receipt" in fault.value.detail["reason"]
        assert not any(cart.speeds)
        assert act({"speed": 0.25})["lost_receipts"] == 0


def test_a_repeated_command_is_dropped_also_after_a_reconnect(cart):
    heard = []
    with (
        contextlib.closing(NullModem()) as line,
        listening_worker(cart.driver, line.device_address, folder=cart.folder),
    ):
        with reflexarc.start(line.run_address, quiet=True):
            line.to_device.tamper = lambda data: heard.append(data) or data + data
            act({"speed": 0.5})
            line.to_device.tamper = lambda data: data
        with reflexarc.start(line.run_address, quiet=True):
            line.to_device.tamper = lambda data: b"".join(heard) + data
            act({"speed": 0.25})
    assert [speed for speed in cart.speeds if speed] == [0.5, 0.25]


def test_a_listening_worker_obeys_one_run_and_is_safe_when_it_is_ended(cart):
    address = free_address()
    with listening_worker(cart.driver, address, folder=cart.folder) as worker, reflexarc.start(address, quiet=True):
        hold({"speed": 0.5})
        with pytest.raises(DeviceError, match="another run is using it"):
            reflexarc.start(address)
        sleep(0.1)
        eventually(lambda: cart.is_moving)
        os.kill(worker.pid, signal.SIGTERM)
        assert worker.wait() == 0
        assert not cart.is_moving
        assert cart.entries("closed")
