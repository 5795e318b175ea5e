"""Closed loops, skill classes, and the rig that users test them on."""

import contextlib
import math
import os
import threading

import pytest
from rigs import CART, node, on, rig_fixtures
from waiting import escalates, named, processes

from reflexarc import (
    ClosedLoop,
    Input,
    Profile,
    Signal,
    Skill,
    Stop,
    act,
    facts,
    get_state,
    hold,
    receive,
    run_controller,
    set_reflex,
    skill,
    sleep,
    spawn,
    wait_until,
)
from reflexarc.testing import Rig

shared, rig = rig_fixtures(CART)


class Push(ClosedLoop):
    speed: float
    works_on_try: int = 1

    def confirm(self):
        self.detail.setdefault("steps", []).append("confirm")
        return not get_state()["a"] or "the way is blocked"

    def do(self):
        self.detail["steps"].append("do")
        act({"speed": self.speed}, 0.1)

    def check(self):
        return self.detail["steps"].count("do") >= self.works_on_try or "it has not moved"

    def recover(self, reason):
        self.detail["steps"].append(reason)


def test_a_closed_loop_tries_until_its_check_passes_and_tells_of_each_try(rig):
    result = Push(2, works_on_try=2)
    assert result
    assert (result.ok, result.reason, result.tries, result.seconds) == (True, None, 2, pytest.approx(0.2))
    assert result.detail == {"steps": ["confirm", "do", "it has not moved", "confirm", "do"]}
    steps = [(event["try"], event["ok"], event["reason"]) for event in named(rig.events, "skill_step")]
    assert (steps, rig.stretches()) == ([(1, False, "it has not moved"), (2, True, None)], [(2, 20)])
    assert spawn(lambda: Push(speed=1)).wait().tries == 1


def test_a_closed_loop_gives_up_after_its_tries_or_its_time(rig):
    class Hasty(Push):
        tries, max_seconds = 9, 0.15

    patient, hasty = Push(1, 9), Hasty(1, 9)
    assert not patient
    assert [(result.tries, result.reason) for result in (patient, hasty)] == [
        (3, "it has not moved"),
        (2, "it ran out of max_seconds (0.15)"),
    ]
    assert (hasty.seconds, rig.stretches()) == (pytest.approx(0.15), [(1, 45)])


class Dogged(ClosedLoop):
    work: object
    max_seconds = 0.05

    def do(self):
        try:
            while True:
                with contextlib.suppress(Exception):
                    self.work()
        finally:
            act({"speed": -1})


@pytest.mark.parametrize(
    "work",
    [
        lambda: run_controller(lambda view: {"speed": 1}),
        lambda: (hold({"speed": 1}), sleep(9)),
        lambda: (hold({"speed": 1}), wait_until(on("a"))),
        lambda: (hold({"speed": 1}), receive()),
    ],
    ids=["a controller", "a sleep", "a wait", "a message"],
)
def test_max_seconds_cancels_a_try_and_what_it_holds_and_its_finally_may_move(rig, work):
    result = Dogged(work)
    sleep(0.02)
    assert (result.ok, result.tries, rig.stretches()) == (False, 1, [(1, 5), (-1, 1), (0, 2)])


def test_each_of_two_nested_loops_has_its_own_time_and_none_outlasts_its_loop(rig):
    class Outer(ClosedLoop):
        max_seconds = 0.08

        def do(self):
            while True:
                self.detail.setdefault("inner", []).append(Dogged(lambda: act({"speed": 1}, 9)).reason)

    assert Outer().detail == {"inner": ["it ran out of max_seconds (0.05)"]}
    assert Push(2, max_seconds=0.15)
    act({"speed": 3}, 0.1)
    assert rig.stretches() == [(1, 5), (-1, 1), (1, 2), (-1, 1), (2, 10), (3, 10)]


def test_a_reason_not_to_act_or_a_stop_ends_the_loop(rig):
    class Quitter(Push):
        def check(self):
            raise Stop("the door is locked")

    assert Quitter(1).items() >= {"ok": False, "reason": "the door is locked", "tries": 1}.items()
    rig.set(a=True)
    blocked = Push(1)
    assert (blocked.reason, blocked.detail["steps"]) == ("the way is blocked", ["confirm"])


def test_an_exception_that_a_loop_catches_is_the_reason_and_any_other_passes(rig):
    class Divides(ClosedLoop):
        def do(self):
            return 1 / self.args[0]

    class Careful(Divides):
        catches = (ZeroDivisionError,)

    assert (Careful(0).reason, Push(10).reason[:15]) == ("division by zero", "COMMAND_REFUSED")
    with pytest.raises(ZeroDivisionError):
        Divides(0)


@pytest.mark.parametrize("ended", ["cancelled", "EPISODE_ENDED"])
def test_cancelling_and_the_episodes_end_pass_through_whatever_a_loop_catches(rig, ended):
    class Greedy(Push):
        catches = (BaseException,)

    unit = spawn(lambda: Greedy(1))
    sleep(0.02)
    unit.cancel() if ended == "cancelled" else rig.emit(ended)
    assert (unit.report["ended"], rig.stretches()) == (ended, [(1, 2)])


def test_a_closed_loop_that_fails_has_not_answered_its_event(rig):
    class Fails(ClosedLoop):
        def confirm(self):
            return "it cannot"

    set_reflex("tries", "KNOCK", Fails)
    rig.emit("KNOCK")
    rig.advance(0.01)
    assert rig.told() == ["KNOCK"]


def test_a_completion_condition_that_fails_is_told_of(rig):
    unit = spawn(int, until=lambda view: 1 / view["x"] > 0)
    unit.wait()
    assert unit.report["done"] is False
    assert "ZeroDivisionError" in named(rig.events, "REACTIVE_FAULT")[0]["reason"]


def footing(*bases):
    class Footing(*bases):
        def keep_footing(self):
            self.reactive.set("no_gap", lambda view: view["a"] is False, "stop")

    return Footing


@pytest.mark.parametrize(
    "use",
    [
        lambda: footing(Skill)().keep_footing(),
        lambda: skill(footing()()).keep_footing(),
        lambda: skill(footing())().keep_footing(),
        lambda: spawn(footing()().keep_footing).wait(),
    ],
    ids=["with the base", "a plain instance", "a plain class", "a spawned method"],
)
def test_a_skill_sets_nodes_on_the_runs_tree(rig, use):
    use()
    assert node("no_gap")["holds"]
    with escalates("STOPPED"):
        act({"speed": 1})


def test_a_plain_class_is_told_how_to_reach_the_tree(rig):
    with escalates("ENTRY_FAILED") as failure:
        spawn(lambda: footing()().keep_footing()).wait()
    assert "derives from reflexarc.Skill" in str(failure.value)


def test_a_controller_sees_at_its_next_step_what_a_test_has_set_and_decides_once_a_step(rig):
    calls = 0

    def follow(view):
        nonlocal calls
        calls += 1
        return {"speed": view["x"] + view["facts"]["offset"] + calls / 10}

    facts.set("offset", 0)
    spawn(lambda: run_controller(follow))
    for x in (1, 2, 3):
        rig.set(x=x)
        facts.set("offset", x)
        rig.advance(0.01)
    assert rig.values() == pytest.approx([2.1, 4.2, 6.3])


def test_the_rig_fails_its_device_and_refuses_signals_that_it_lacks(rig):
    set_reflex("guard", on("b"), "stop")
    unit = spawn(lambda: act({"speed": 1}, 10))
    rig.set(x=2)
    rig.advance(0.02)
    rig.fault("the cable is out")
    assert (unit.report["ended"], rig.told()) == ("DEVICE_FAULT", ["DEVICE_FAULT", "DEVICE_BACK"])
    assert "the cable is out" in unit.error
    assert (act({"speed": 2})["steps"], get_state()["x"]) == (1, 2)
    mistakes = {"did you mean 'door'": {"dor": "open"}, "cannot be 'far'": {"x": "far"}, "is NaN": {"x": math.nan}}
    for message, signals in mistakes.items():
        with pytest.raises(ValueError, match=message):
            rig.set(**signals)
    assert get_state()["x"] == 2


def test_nothing_moves_on_after_a_fault_that_was_over_before_the_cycle_heard_of_it(rig):
    (cycle,), (worker,), cores = processes("reactive"), processes("worker"), os.sched_getaffinity(0)
    threads = [thread.id for process in (cycle, worker) for thread in process.threads()]
    for thread in threads:  # on one core, the device answers before the cycle goes on
        os.sched_setaffinity(thread, {min(cores)})
    unit = spawn(lambda: act({"speed": 1}, 10))
    rig.advance(0.02)
    cycle.suspend()
    threading.Timer(0.05, cycle.resume).start()
    rig.fault()
    for thread in threads:
        os.sched_setaffinity(thread, cores)
    rig.advance(0.02)
    assert (unit.status, rig.commands[-1]["speed"]) == ("failed", 0)


def test_a_rig_steps_a_real_devices_profile_and_can_be_read_once_closed():
    real = Profile(
        max_hz=50,
        reaction_delay_ms=40,
        state={"q": Signal(shape=(2,))},
        inputs={"tau": Input(-1, 1, safe=0.0, shape=(2,))},
    )
    with Rig(real, q=[0.5, 0.25]) as rig:
        set_reflex("bent", lambda view: view["q"][0] > 0, "BENT")
        spawn(lambda: run_controller(lambda view: {"tau": -view["q"]}))
        for _ in range(5):
            rig.advance(0.02)
    assert [list(command["tau"]) for command in rig.commands] == [[0, 0]] * 2 + [[-0.5, -0.25]] * 3
    assert [event.name for event in rig.events] == ["BENT"]
