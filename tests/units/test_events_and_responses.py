"""Nodes that answer events, and controller(...) responses."""

import pytest
from rigs import CART, moves, node, on, rig_fixtures
from waiting import escalates, named

from reflexarc import act, at_priority, controller, drop_reflex, facts, receive, set_reflex, sleep, spawn, wait_until

shared, rig = rig_fixtures(CART)


def notes(name, answer=None):
    def program():
        facts.set("seen", [*facts.get("seen", []), name])
        return answer

    return program


def steady(value, **ending):
    return controller(lambda view: {"speed": value}, **ending)


def test_an_answered_event_reaches_the_program_and_not_the_model(rig):
    set_reflex("door", "KNOCK", lambda event: facts.set("heard", [event.name, event["times"]]))
    rig.emit("KNOCK", times=3)
    rig.emit("RING")
    assert (facts.get("heard"), rig.told()) == (["KNOCK", 3], ["RING"])


def test_an_event_goes_round_until_an_answer_is_not_false(rig):
    set_reflex("declines", "KNOCK", notes("declines", False), priority=3)
    set_reflex("breaks", "KNOCK", lambda: 1 / 0, priority=2)
    set_reflex("answers", "KNOCK", notes("answers"), priority=1)
    set_reflex("too late", "KNOCK", notes("too late", False))
    rig.emit("KNOCK")
    assert (facts.get("seen"), rig.told()) == (["declines", "answers"], [])
    drop_reflex("answers")
    rig.emit("KNOCK", times=2)
    assert rig.events == [{"event": "KNOCK", "times": 2}]


def test_a_units_own_node_sees_its_event_before_the_models(rig):
    def unit():
        set_reflex("the unit's", "KNOCK", notes("the unit's", False))
        act({"speed": 1}, 1)

    set_reflex("the model's", "KNOCK", notes("the model's"), priority=5)
    spawn(unit)
    rig.advance(0.01)
    rig.emit("KNOCK")
    assert facts.get("seen") == ["the unit's", "the model's"]


def test_a_node_answers_only_while_the_one_above_it_holds(rig):
    set_reflex("at home", on("a"))
    set_reflex("door", "KNOCK", "VISITOR", under="at home")
    rig.emit("KNOCK")
    rig.set(a=True)
    rig.emit("KNOCK", times=2)
    assert rig.events == [{"event": "KNOCK"}, {"event": "VISITOR", "reflex": "door", "times": 2}]


def test_events_queue_for_a_busy_node_and_go_to_the_model_if_it_is_dropped(rig):
    set_reflex("door", "KNOCK", lambda event: act({"speed": event["number"]}, 0.02))
    for number in (1, 2, 3, 4):
        rig.emit("KNOCK", number=number)
    rig.advance(0.05)
    drop_reflex("door")
    rig.advance(0.01)
    assert rig.stretches() == [(1, 2), (2, 2), (3, 1), (0, 1)]
    assert sorted(event["number"] for event in rig.events) == [3, 4]


def test_an_answer_that_is_preempted_starts_again(rig):
    set_reflex("door", "KNOCK", moves(1, 0.05))
    set_reflex("bell", "RING", moves(2, 0.02), priority=1)
    rig.emit("KNOCK")
    rig.advance(0.02)
    rig.emit("RING")
    rig.advance(0.08)
    assert (rig.stretches(), rig.told()) == ([(1, 2), (2, 2), (1, 5), (0, 1)], [])


def test_a_node_can_answer_what_another_would_tell_the_model(rig):
    set_reflex("helper", "LOST", notes("helper"), priority=1)
    set_reflex("lost", on("a"), "LOST")
    rig.set(a=True)
    rig.advance(0.5)
    assert (facts.get("seen"), rig.told()) == (["helper"], [])


def test_a_node_can_answer_the_end_of_an_execution_which_still_raises(rig):
    set_reflex("guard", on("a"), "stop")
    set_reflex("mourner", "STOPPED", lambda event: facts.set("by", event["by"]))
    rig.set(a=True)
    with escalates("STOPPED"):
        act({"speed": 1})
    assert facts.get("by") == "guard"


def test_a_device_event_that_nobody_answers_is_a_notice_and_the_execution_goes_on(rig):
    set_reflex("door", "KNOCK")
    driver = spawn(moves(1))
    rig.advance(0.02)
    rig.emit("KNOCK")
    rig.emit("SQUEAK", wheel=2)
    execution = driver.wait()
    assert execution["steps"] == 10
    assert execution["notices"] == driver.report["notices"] == [{"event": "SQUEAK", "wheel": 2}]


def test_the_end_of_an_episode_ends_every_execution_and_every_wait_for_the_robot(rig):
    units = [spawn(program) for program in (moves(1, 10), lambda: sleep(10), lambda: wait_until(on("a")))]
    units.append(spawn(units[0].wait))
    listener = spawn(receive)
    rig.advance(0.02)
    rig.emit("EPISODE_ENDED")
    assert [unit.report["ended"] for unit in units] == ["EPISODE_ENDED"] * 4
    listener.send("next")
    assert listener.wait() == "next"
    assert act({"speed": 2})["steps"] == 1


def test_a_controller_response_runs_while_its_condition_holds(rig):
    set_reflex("flinch", on("a"), steady(2))
    driver = spawn(moves(1, 0.05), restart=True)
    for is_on in (True, False, True, False):
        rig.advance(0.03)
        rig.set(a=is_on)
    driver.wait()
    assert rig.stretches() == [(1, 3), (2, 3), (1, 3), (2, 3), (1, 5)]
    assert (node("flinch")["starts"], node("flinch")["last"]["done"], rig.told()) == (2, True, [])


def test_a_controller_response_with_an_until_outlasts_its_condition(rig):
    set_reflex("flinch", on("a"), steady(2, until=on("b")))
    rig.set(a=True)
    rig.set(a=False)
    rig.advance(0.05)
    rig.set(b=True)
    rig.advance(0.02)
    assert rig.stretches() == [(2, 5), (0, 2)]


def test_a_controller_response_that_runs_out_of_time_passes_its_turn_on(rig):
    set_reflex("flinch", on("a"), steady(2, max_seconds=0.03))
    set_reflex("fallback", on("a"), steady(3))
    rig.set(a=True)
    rig.advance(0.1)
    assert (rig.stretches(), rig.told()) == ([(2, 3), (3, 7)], [])
    assert node("flinch")["last"]["ended"] == "TIMED_OUT"


def test_controller_responses_keep_the_trees_order(rig):
    set_reflex("top", on("a"), steady(1), priority=5)
    set_reflex("below", on("b"), steady(2), under="top")
    set_reflex("earlier", on("c"), steady(3), priority=6)
    for switches in ({"a": 1, "b": 1}, {"b": 0}, {"b": 1}, {"c": 1}, {"c": 0}, {"a": 0}):
        rig.set(**switches)
        rig.advance(0.02)
    assert rig.stretches() == [(2, 2), (1, 2), (2, 2), (3, 2), (2, 2), (0, 2)]
    assert rig.told() == []


def test_a_controller_response_begins_each_time_with_the_memory_that_it_was_given(rig):
    count = 0

    def ramp(view):
        nonlocal count
        count += 1
        return {"speed": count}

    set_reflex("ramp", on("a"), controller(ramp))
    for is_on in (True, False, True):
        rig.set(a=is_on)
        rig.advance(0.02)
    assert rig.values() == [1, 2, 0, 1, 2]


def test_a_controller_response_is_held_back_by_a_block_and_stopped_by_a_stop_node(rig):
    set_reflex("flinch", on("a"), steady(2))
    set_reflex("guard", on("b"), "stop")
    with at_priority(1):
        rig.set(a=True)
        sleep(0.02)
    sleep(0.02)
    rig.set(b=True)
    sleep(0.05)
    assert (rig.values(), rig.told()) == ([0, 2, 0], ["HELD_BACK", "REFLEX_FAILED"])


def test_a_controller_response_that_faults_ends_and_its_node_stays(rig):
    set_reflex("flinch", on("a"), controller(lambda view: {"speed": 1 / view["x"]}))
    rig.set(a=True)
    rig.advance(0.02)
    (failure,) = named(rig.events, "REFLEX_FAILED")
    assert failure["report"]["ended"] == "REACTIVE_FAULT"
    rig.set(x=0.5)
    rig.advance(2.1)
    assert rig.values() == [0, 2]


def test_a_controller_can_answer_an_event_if_it_has_an_end(rig):
    with pytest.raises(ValueError, match="needs an until or max_seconds"):
        set_reflex("flinch", "BUMP", steady(2))
    set_reflex("flinch", "BUMP", steady(2, max_seconds=0.03))
    rig.emit("BUMP")
    rig.advance(0.05)
    assert (rig.stretches(), rig.told()) == ([(2, 3), (0, 2)], [])
