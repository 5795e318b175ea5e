"""Priorities, holds, streams and the operator, on a body without channels that does not pause."""

import pytest
from rigs import CART, moves, node, on, rig_fixtures
from waiting import escalates, named

from reflexarc import (
    act,
    at_priority,
    channels,
    claim,
    current_entry,
    emergency_stop,
    facts,
    get_state,
    hold,
    receive,
    release,
    run_controller,
    set_reflex,
    sleep,
    spawn,
    stream,
    wait_until,
)

shared, rig = rig_fixtures(CART)


def after(seconds, program):
    return lambda: (sleep(seconds), program())[1]


def set_timed_reflex(seconds, program, **options):
    """A node whose condition holds for one step, so many seconds from now."""
    due = get_state()["time"] + seconds
    set_reflex("timed", lambda view: abs(view["time"] - due) < 0.005, program, **options)


def test_a_node_of_priority_0_takes_the_body_from_the_model_which_is_told_at_once(rig):
    set_timed_reflex(0.03, moves(2, 0.05))
    with escalates("PREEMPTED") as cut:
        act({"speed": 1}, 1)
    assert (cut.value.detail["by"], cut.value.detail["steps"], rig.told()) == ("timed", 3, ["PREEMPTED"])
    act({"speed": 3}, 0.02)
    assert rig.stretches() == [(1, 3), (2, 5), (3, 2)]


def test_a_spawned_unit_has_its_starters_priority(rig):
    def inherited():
        return spawn(lambda: current_entry().priority).wait()

    assert (current_entry().priority, inherited(), spawn(inherited, priority=4).wait()) == (0, 0, 4)


def test_a_nodes_program_that_has_the_body_can_wait_for_a_unit_that_it_spawns(rig):
    def program():
        act({"speed": 1}, 0.02)
        spawn(moves(2, 0.02)).wait()
        act({"speed": 3}, 0.02)

    set_timed_reflex(0, program, priority=2)
    rig.advance(0.07)
    assert rig.values() == [1, 2, 3, 0]


def test_equals_take_turns_in_order_of_arrival(rig):
    units = [spawn(after(delay, moves(value, 0.05))) for value, delay in ((3, 0.02), (1, 0), (2, 0.01))]
    units[0].wait()
    assert rig.stretches() == [(1, 5), (2, 5), (3, 5)]


def test_a_unit_that_took_the_body_over_keeps_it_until_it_ends(rig):
    def higher():
        hold({"speed": 2})
        sleep(0.02)
        release()
        sleep(0.02)
        act({"speed": 3}, 0.02)
        sleep(0.02)

    spawn(higher, priority=1)
    sleep(0.01)
    assert act({"speed": 1}, 0.02)["steps"] == 2
    assert rig.stretches() == [(2, 2), (0, 2), (3, 2), (0, 2), (1, 2)]


def test_a_higher_unit_that_never_moves_keeps_nobody_waiting(rig):
    spawn(lambda: sleep(10), priority=5)
    act({"speed": 1}, 0.02)
    assert rig.stretches() == [(1, 2)]


def test_a_unit_spawned_with_restart_has_its_call_made_again(rig):
    set_timed_reflex(0.03, moves(2, 0.02))
    assert spawn(moves(1, 0.05), restart=True).wait()["restarts"] == 1
    assert (rig.stretches(), rig.told()) == ([(1, 3), (2, 2), (1, 5)], [])


def test_resume_pauses_a_controller_on_a_device_that_does_not_pause(rig):
    set_timed_reflex(0.03, moves(2))
    report = run_controller(lambda view: {"speed": 1}, max_seconds=0.05, resume=True)
    assert (report["interrupted_by"], rig.stretches()) == (["timed"], [(1, 3), (2, 10), (1, 2)])


def test_a_block_holds_lower_nodes_back_and_has_them_judged_again_when_it_ends(rig):
    set_reflex("passing", on("a"), moves(2), priority=69)
    set_reflex("lasting", on("b"), moves(3), priority=1)
    with at_priority(70):
        rig.set(a=True, b=True)
        act({"speed": 1}, 0.02)
        sleep(0.02)
        rig.set(a=False)
    sleep(0.02)
    assert (rig.values(), node("passing")["starts"]) == ([1, 0, 3], 0)
    assert [(event.name, event["reflex"], event["priority"]) for event in rig.events] == [("HELD_BACK", "passing", 70)]


def test_a_node_of_the_blocks_priority_takes_it_over_from_any_depth(rig):
    set_reflex("low", lambda view: True)
    set_timed_reflex(0.02, moves(2), under="low", priority=70)
    with escalates("PREEMPTED"), at_priority(70):
        act({"speed": 1}, 1)
    assert "HELD_BACK" not in rig.told()


def test_a_block_takes_the_body_from_a_lower_node_and_blocks_nest(rig):
    set_reflex("busy", on("a"), moves(2, 10), priority=5)
    rig.set(a=True)
    with at_priority(1):
        sleep(0.02)
        with at_priority(6):
            act({"speed": 1}, 0.02)
        sleep(0.02)
    assert (rig.stretches(), rig.told()) == ([(2, 2), (1, 2), (2, 2)], ["HELD_BACK"])


def test_a_block_in_a_nodes_program_holds_back_the_nodes_under_it(rig):
    def program():
        with at_priority(9):
            act({"speed": 1}, 0.05)
        sleep(1)

    set_reflex("top", on("a"), program, priority=3)
    set_reflex("below", on("b"), moves(2, 1), under="top", priority=1)
    rig.set(a=True)
    rig.set(b=True)
    rig.advance(0.07)
    assert (rig.stretches(), rig.told()) == ([(1, 5), (2, 2)], ["HELD_BACK"])


def test_at_priority_outside_a_with_holds_nothing_and_says_so(rig):
    def careless():
        at_priority(70)
        act({"speed": 1}, 1)

    set_timed_reflex(0.02, moves(2))
    unit = spawn(careless)
    rig.advance(0.03)
    assert unit.report["ended"] == "PREEMPTED"
    assert "at_priority(70) holds nothing" in unit.output()


@pytest.mark.parametrize("ended", ["cancelled", "timeout", "STOPPED", "EPISODE_ENDED"])
def test_a_block_is_no_defence_against_what_ends_a_program(rig, ended):
    def stubborn():
        with at_priority(1000):
            act({"speed": 1}, 10)

    set_reflex("guard", on("a"), "stop")
    unit = spawn(stubborn, max_seconds=0.05)
    rig.advance(0.02)
    ends = {"cancelled": unit.cancel, "timeout": int, "STOPPED": lambda: rig.set(a=True)}
    ends.get(ended, lambda: rig.emit(ended))()
    rig.advance(0.04)
    assert unit.report["ended"] == ended
    rig.set(a=False)
    assert act({"speed": 2})["steps"] == 1


def test_a_body_without_channels_has_none_to_claim(rig):
    assert channels() == {}
    with pytest.raises(ValueError, match="no channel 'arm'"):
        claim("arm")


def test_a_hold_returns_at_once_and_lasts_until_release_or_the_units_end(rig):
    hold({"speed": 1})
    assert rig.commands == []
    sleep(0.02)
    act({"speed": 2}, 0.02)
    sleep(0.02)
    hold({"speed": 3})
    sleep(0.02)
    release()
    sleep(0.02)
    spawn(lambda: (hold({"speed": 4}), sleep(0.02))).wait()
    sleep(0.02)
    assert rig.stretches() == [(1, 2), (2, 2), (1, 2), (3, 2), (0, 2), (4, 2), (0, 2)]


def test_a_hold_that_is_cut_short_raises_in_the_sleep_or_else_in_the_next_call(rig):
    set_timed_reflex(0.02, moves(2, 0.02))
    hold({"speed": 1})
    with escalates("PREEMPTED"):
        sleep(1)
    hold({"speed": 1})
    spawn(after(0.04, moves(3, 0.02)), priority=1).wait()
    with escalates("PREEMPTED"):
        release()
    sleep(0.02)
    assert rig.stretches() == [(1, 2), (2, 2), (1, 2), (3, 2), (0, 2)]


def test_a_hold_out_of_range_is_refused(rig):
    with escalates("COMMAND_REFUSED"):
        hold({"speed": 10})
        sleep(1)
    assert set(rig.values()) <= {0}


def test_sleep_and_wait_until_wait_in_the_runs_time_without_the_body(rig):
    start = get_state()["time"]
    spawn(moves(1, 10), priority=1)
    sleep(0.25)
    spawn(after(0.1, lambda: facts.set("ready", True)))
    assert wait_until(lambda view: view["facts"].get("ready", False))["done"]
    with escalates("TIMED_OUT"):
        wait_until(on("a"), max_seconds=0.15)
    assert get_state()["time"] - start == pytest.approx(0.5)
    assert rig.stretches() == [(1, 50)]


def test_a_stream_plays_its_rows_at_their_rate_and_a_chunk_replaces_the_queue(rig):
    with stream(hz=50, timeout=1) as policy:
        policy.send([{"speed": value} for value in (1, 2, 3)])
        assert rig.commands == []
        sleep(0.04)
        policy.send({"speed": [4, 5]})
        sleep(0.06)
    assert rig.stretches() == [(1, 2), (2, 2), (4, 2), (5, 4)]
    assert policy.report["steps"] == 10


def test_a_stream_skips_rows_that_are_past_and_waits_for_those_to_come(rig):
    with stream(hz=100, timeout=1) as policy:
        seen_at = get_state()["time"]
        sleep(0.02)
        policy.send({"speed": [1, 2, 3, 4]}, at=seen_at)
        sleep(0.02)
        policy.send({"speed": [5, 6]}, at=seen_at + 0.06)
        sleep(0.04)
    assert rig.stretches() == [(0, 2), (3, 1), (4, 3), (5, 1), (6, 1)]


def test_a_stream_that_runs_dry_times_out(rig):
    with escalates("TIMED_OUT"), stream(hz=100, timeout=0.03) as policy:
        policy.send({"speed": [1, 2]})
        sleep(1)
    sleep(0.01)
    assert rig.stretches() == [(1, 1), (2, 4), (0, 1)]


@pytest.mark.parametrize(("response", "event"), [(moves(9, 0.02), "PREEMPTED"), ("stop", "STOPPED")])
def test_a_stream_that_is_cut_short_plays_no_more_and_raises_in_send(rig, response, event):
    set_timed_reflex(0.02, response)
    with escalates(event), stream(hz=100, timeout=1) as policy:
        policy.send({"speed": [1, 2, 3, 4, 5, 6, 7, 8]})
        spawn(lambda: sleep(0.06)).wait()
        policy.send({"speed": 8})
    assert set(rig.values()) - {0, 9} == {1, 2}


def test_an_emergency_stop_ends_every_execution_and_refuses_new_ones_until_it_is_reset(rig):
    set_reflex("reflex", on("a"), moves(2, 10))
    running, waiting = spawn(moves(1, 10)), spawn(after(0.01, moves(3, 10)))
    rig.advance(0.02)
    spawn(emergency_stop).wait()
    rig.set(a=True)
    rig.advance(0.02)
    assert (running.report["ended"], waiting.report["ended"]) == ("STOPPED", "STOPPED")
    for attempt in (lambda: act({"speed": 1}), lambda: hold({"speed": 1}), stream(10, 1).__enter__):
        with escalates("STOPPED"):
            attempt()
    assert (rig.values(), len(named(rig.events, "EMERGENCY_STOP"))) == ([1, 0], 1)
    rig.run.reset()
    rig.advance(0.02)
    assert rig.values() == [1, 0, 2]


def test_a_device_can_press_the_emergency_stop(rig):
    driver = spawn(moves(1, 10))
    rig.advance(0.02)
    rig.emit("EMERGENCY_STOP")
    assert driver.report["ended"] == "STOPPED"
    with escalates("STOPPED"):
        act({"speed": 1})


def test_the_operator_pauses_the_models_units_while_reflexes_go_on(rig):
    set_timed_reflex(0.04, moves(2, 0.02))
    driver = spawn(moves(1, 0.05))
    rig.advance(0.02)
    rig.run.pause()
    rig.advance(0.06)
    rig.run.resume()
    assert driver.wait()["interrupted_by"] == ["the operator"]
    assert rig.stretches() == [(1, 2), (0, 2), (2, 2), (0, 2), (1, 3)]


@pytest.mark.parametrize("wait", [sleep, receive, lambda seconds: wait_until(on("a"), seconds)])
def test_a_pause_stops_the_clocks_of_the_models_units(rig, wait):
    holder = spawn(lambda: (hold({"speed": 1}), wait(0.05)), max_seconds=0.07)
    rig.advance(0.02)
    rig.run.pause()
    rig.advance(0.1)
    rig.run.resume()
    rig.advance(0.04)
    assert rig.stretches() == [(1, 2), (0, 10), (1, 3), (0, 1)]
    assert holder.report["ended"] in ("returned", "TIMED_OUT")
