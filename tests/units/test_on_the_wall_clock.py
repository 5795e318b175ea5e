"""What shows only on a device that does not wait. Nothing here depends on how long anything takes."""

import threading

import psutil
import pytest
from rigs import node
from waiting import escalates, eventually, named

import reflexarc
from reflexarc import (
    Driver,
    Profile,
    Signal,
    act,
    controller,
    emergency_stop,
    facts,
    get_state,
    hold,
    prepare,
    receive,
    run_controller,
    sense,
    set_reflex,
    sleep,
    spawn,
    wait_until,
)


def alarm(view):
    return view["alarm"]


def start(cart, **settings):
    return reflexarc.start(cart.driver, folder=cart.folder, quiet=True, **settings)


def test_a_controller_response_takes_the_body_in_the_cycle_that_sees_its_condition(cart):
    def flinch(view):
        return {"speed": -1, "tau": [view["n"] % 5, 0, 0]}

    def cruise(view):
        return {"speed": 0.5}

    with start(cart, max_hz=50, pauses=True):
        for function in (alarm, flinch, cruise):
            prepare(function)
        set_reflex("flinch", alarm, controller(flinch))
        eventually(lambda: node("flinch")["compiled"])
        driver = spawn(lambda: run_controller(cruise))
        eventually(lambda: cart.is_moving)
        lags = []
        for _ in range(5):
            before = len(cart.speeds)
            cart.order("alarm")
            eventually(lambda: cart.speeds[-1] == -1 and node("flinch")["running"])
            cart.withdraw("alarm")
            eventually(lambda: cart.speeds[-1] == 0.5)
            first = next(entry for entry in cart.entries("speed")[before:] if entry["alarm"])
            lags.append((first["speed"], (first["n"] - first["tau"][0]) % 5))
        # A stall of the machine can bring an older command after a newer state, but not every time.
        assert (-1, 0) in lags
        assert [entry["paused"] for entry in cart.entries("paused")] == ["flinch"] * 5
        assert driver.status == "running"


def test_a_parent_waits_for_an_interpreted_child_to_be_judged(cart):
    with start(cart) as run:
        set_reflex("wide", alarm, "UNANSWERED")
        set_reflex("narrow", lambda view: len(view["units"]) > 0, receive, under="wide")
        eventually(lambda: node("wide")["compiled"])
        cart.order("alarm")
        eventually(lambda: node("narrow", "wide")["running"])
        assert (node("narrow", "wide")["compiled"], run.events) == (False, [])
        set_reflex("narrow", lambda view: len(view["units"]) == 0, receive, under="wide")
        eventually(lambda: named(run.events, "UNANSWERED"))


def test_holds_waits_and_restarts_go_by_the_wall_clock_and_units_end_with_the_run(cart):
    with start(cart):
        before = get_state()["time"]
        sleep(0.05)
        wait_until(lambda view: view["time"] > before + 0.1)
        with escalates("TIMED_OUT"):
            wait_until(alarm, max_seconds=0.02)
        set_reflex("again", lambda view: True, lambda: None, again_seconds=0.15)
        eventually(lambda: node("again")["starts"] >= 3)
        assert get_state()["time"] > before + 0.39

        holder = spawn(lambda: (hold({"speed": 0.5}), receive()))
        eventually(lambda: cart.is_moving)
        psutil.Process(holder.pid).kill()
        eventually(lambda: not cart.is_moving)

        def lingers():
            try:
                facts.set("lingering", True)
                receive()
            finally:
                (cart.folder / "finally").touch()

        unit = spawn(lingers)
        eventually(lambda: facts.get("lingering"))
        pid = unit.pid
        with pytest.raises(ValueError, match="no senses"):
            sense("far", "state['x'] > 1")
    assert (cart.folder / "finally").exists()
    eventually(lambda: not psutil.pid_exists(pid))


def test_the_emergency_stop_of_a_physical_device_outlasts_the_run(cart):
    with start(cart, physical=True):
        driver = spawn(lambda: act({"speed": 1}, 1000))
        eventually(lambda: cart.is_moving)
        emergency_stop()
        eventually(lambda: not cart.is_moving and driver.report)
        assert driver.report["ended"] == "STOPPED"
    with start(cart, physical=True) as run:
        with escalates("STOPPED"):
            act({"speed": 1})
        run.reset()
        assert act({"speed": 0.5}, 0.05)["ended"] == "returned"


class Doorbell(Driver):
    """Its next cycle is most of a minute away. It is pressed when a file appears."""

    profile = Profile(physical=False, max_hz=0.02, state={"pressed": Signal(bool)})

    def __init__(self, file):
        self.file, self.is_pressed = file, False

    def open(self):
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self):
        self.is_pressed = eventually(self.file.exists)
        self.changed()
        self.emit("RUNG", times=1)

    def read(self):
        return {"pressed": self.is_pressed}


def test_a_device_reports_a_change_and_an_event_between_cycles(tmp_path):
    with reflexarc.start(Doorbell(tmp_path / "press"), quiet=True) as run:
        set_reflex("door", lambda view: view["pressed"], "VISITOR")
        (tmp_path / "press").touch()
        eventually(lambda: {event.name for event in run.events} == {"RUNG", "VISITOR"}, seconds=40)
