import math
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from waiting import escalates, eventually, named

import reflexarc
from reflexarc import Input, Profile, Signal, act, facts, prepare, reflexes, run_controller, set_reflex
from reflexarc.testing import Rig

PROFILE = Profile(
    max_hz=100,
    state={"x": Signal(noise=0.1), "n": Signal(int), "ok": Signal(bool), "door": Signal(str), "q": Signal(shape=(2,))},
    inputs={"speed": Input(-100, 100, safe=0.0)},
)


def holding():
    return {node["name"] for node in reflexes() if node["holds"]}


def both_ways(name, condition):
    set_reflex(name, condition)
    set_reflex(f"{name}, interpreted", lambda view: sorted([condition(view)])[0])
    return {name, f"{name}, interpreted"}


def shapes():
    return set(Path(os.environ["XDG_CACHE_HOME"], "reflexarc", "shapes").rglob("*.py"))


def test_the_view_has_the_state_its_history_and_the_time_alike_compiled_and_interpreted():
    with Rig(PROFILE, door="shut", x=1.0) as rig:
        facts.set("limits", {"low": [1, 2]})
        expected = (
            both_ways("types", lambda view: view["ok"] is False and view["n"] == 3 and view["door"] == "open")
            | both_ways("was", lambda view: view["was"]["door"] == "shut" and view["was"]["x"] == 1.0)
            | both_ways("noise", lambda view: abs(view["unchanged"]["x"] - 0.05) < 1e-9 and view["x"] == 1.25)
            | both_ways(
                "time", lambda view: math.isclose(view["time"], 0.15) and view["dt"] == 0.01 and view["age"]["x"] == 0
            )
            | both_ways(
                "facts", lambda view: view["facts"]["limits"]["low"][1] == 5 and view["facts"].get("none", True)
            )
            | both_ways("command", lambda view: view["command"]["speed"] == 7)
        )
        assert holding() == {"was", "was, interpreted"}  # before any change, it is the first value
        assert all(node["compiled"] is ("interpreted" not in node["name"]) for node in reflexes())
        rig.set(x=1.06)  # noise
        rig.advance(0.1)
        rig.set(x=1.2, door="open", n=3)
        rig.set(x=1.25)  # noise again, measured from the last change that counted
        facts.set("limits", {"low": [1, 5]})
        act({"speed": 7}, seconds=0.05)
        assert holding() == expected


def test_the_view_lists_the_running_units_and_is_read_only():
    with Rig(PROFILE) as rig:
        reflexarc.spawn(reflexarc.receive, name="listener", priority=3)
        rig.advance(0.5)
        wanted = {"name": "listener", "kind": "program", "reflex": None, "priority": 3, "seconds": 0.5}
        set_reflex("units", lambda view: wanted in view["units"])
        assert holding() == {"units"}
        set_reflex("assigns", lambda view: view.__setitem__("x", 1))
        set_reflex("fills", lambda view: view["q"].fill(1))
        rig.advance(0.01)
        assert {event.detail["reflex"] for event in named(rig.events, "REACTIVE_FAULT")} == {"assigns", "fills"}


def test_what_does_not_compile_runs_interpreted_and_says_where_and_why():
    def median_speed(view):
        middle = sorted([1, view["x"], 3])[1]
        return {"speed": middle}

    line = median_speed.__code__.co_firstlineno + 1
    with Rig(PROFILE, x=2.0) as rig:
        report = run_controller(median_speed, max_seconds=0.02)
        assert (report["compiled"], report["line"], report["steps"]) == (False, line, 2)
        assert "sorted" in report["reason"]
        assert rig.commands == [{"speed": 2}] * 2
        with pytest.raises(ValueError, match=f"sorted.*line {line}"):
            prepare(median_speed)
        with pytest.raises(ValueError, match="sped"):
            prepare(lambda view: {"sped": 1})
        set_reflex("no source", eval("lambda view: view['x'] == 2"))
        assert holding() == {"no source"}


def test_captured_values_are_copied_at_the_call_and_new_ones_compile_nothing(monkeypatch, tmp_path):
    cycles = Path(os.environ["XDG_CACHE_HOME"], "reflexarc", "cycles")
    cycles.mkdir(parents=True, exist_ok=True)
    (tmp_path / "reflexarc").mkdir()
    (tmp_path / "reflexarc" / "cycles").symlink_to(cycles)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def use(limit, target):
        facts.set("gain", limit)
        set_reflex(f"past {limit}", lambda view: view["x"] > limit)
        return run_controller(
            lambda view: {"speed": view["facts"]["gain"] * (target - view["q"]).sum()}, max_seconds=0.01
        )

    with Rig(PROFILE, x=2.0) as rig:
        target = np.array([1.0, 2.0])
        use(1.5, target)
        compiled = shapes()
        assert len(compiled) == 2
        target[:] = 5
        assert use(2.5, target)["compiled"]
        assert shapes() == compiled
        assert holding() == {"past 1.5"}
        assert rig.commands == [{"speed": 4.5}, {"speed": 25}]


def test_a_fact_may_change_its_type_under_a_compiled_condition():
    with Rig(PROFILE) as rig:
        set_reflex("set", lambda view: view["facts"].get("goal", 0) != 0)
        for value, holds in [(1, True), (0.0, False), ("far", True), ([1, 2], True), (False, False)]:
            facts.set("goal", value)
            rig.advance(0)
            assert bool(holding()) is holds, value
        facts.drop("goal")
        rig.advance(0)
        assert not holding()
        assert facts.get("goal", "gone") == "gone"
        with pytest.raises(ValueError, match="not plain data"):
            facts.set("lock", threading.Lock())


def test_a_controller_and_its_until_share_their_variables():
    count = 0

    def step(view):
        nonlocal count
        count += 1
        return {"speed": count}

    with Rig(PROFILE) as rig:
        run_controller(step, until=lambda view: count == 3, max_seconds=1)
        assert [command["speed"] for command in rig.commands] == [1, 2, 3]
    assert count == 0


def test_memory_is_kept_across_the_change_to_compiled_code(cart, monkeypatch):
    count, arm = 0, np.zeros(3)

    def step(view):
        nonlocal count
        count += 1
        arm[0] += 1
        return {"speed": count * 1e-6, "tau": arm * 1e-6}

    with reflexarc.start(cart.driver, folder=cart.folder, max_hz=100):
        set_reflex("counting", lambda view: not view["alarm"], reflexarc.controller(step))
        eventually(lambda: cart.is_moving and reflexes()[0]["compiled"])
        interpreted = len(cart.speeds)
        eventually(lambda: len(cart.speeds) > interpreted + 20)
        cart.order("alarm")
        assert eventually(lambda: reflexes()[0]["last"])["returned"]["compiled"]
    counts = [
        (round(write["speed"] * 1e6), round(write["tau"][0] * 1e6)) for write in cart.entries("speed") if write["speed"]
    ]
    # A late interpreter's last command is sent again, so a count may stand twice; none is lost or set back.
    assert list(dict.fromkeys(counts)) == [(n, n) for n in range(1, counts[-1][0] + 1)]
    assert counts == sorted(counts)


def test_a_misspelt_signal_is_an_error_at_the_call_with_the_nearest_name():
    with Rig(PROFILE):
        for call in (
            lambda: set_reflex("a", lambda view: view["Door"] == "open"),
            lambda: run_controller(lambda view: {"speed": 1}, until=lambda view: view["was"]["dor"] == "open"),
            lambda: reflexarc.wait_until(lambda view: view["doors"]),
        ):
            with pytest.raises(ValueError, match="did you mean 'door'"):
                call()
        assert reflexes() == []


def test_a_controller_that_fails_ends_its_execution_with_the_users_line():
    def divide(view):
        return {"speed": 1 / view["n"]}

    with Rig(PROFILE), escalates("REACTIVE_FAULT") as fault:
        run_controller(divide)
    assert "ZeroDivisionError" in fault.value.detail["reason"]
    assert f"line {divide.__code__.co_firstlineno + 1})" in fault.value.detail["reason"]
