"""A body with channels."""

import os
import signal

import pytest
from rigs import MANIPULATOR, moves, node, on, rig_fixtures
from waiting import escalates

from reflexarc import (
    Input,
    Profile,
    act,
    at_priority,
    channels,
    claim,
    controller,
    current_entry,
    hold,
    release,
    run_controller,
    set_reflex,
    sleep,
    spawn,
    stop,
)

shared, rig = rig_fixtures(MANIPULATOR)
FREE = {"base": None, "arm": None}


def lifts(value, seconds=0.1):
    return moves(value, seconds, "lift")


def has(unit, how):
    return {"entry": unit.id, "how": how}


def test_executions_on_different_channels_are_merged_with_held_inputs(rig):
    spawn(lambda: run_controller(lambda view: {"speed": 1}, max_seconds=0.03))
    hold({"grip": 3})
    act({"lift": 2}, 0.02)
    sleep(0.02)
    assert [tuple(command.values()) for command in rig.commands] == [(1, 2, 3), (1, 2, 3), (1, 0, 3), (0, 0, 3)]


@pytest.mark.parametrize(
    "attempt",
    [lambda: act({"grip": 1}), lambda: run_controller(lambda view: {"speed": 1, "grip": 1}, max_seconds=1)],
    ids=["act", "controller"],
)
def test_an_equal_that_wants_a_channel_in_use_gets_a_conflict(rig, attempt):
    first = spawn(lifts(2), name="first")
    sleep(0.01)
    with escalates("CHANNEL_CONFLICT") as conflict:
        attempt()
    assert (conflict.value.detail["by"], conflict.value.detail["channels"]) == ("first", {"arm": first.id})
    assert first.wait()["steps"] == 10
    assert (rig.values("speed"), rig.values("grip")) == ([0], [0])


@pytest.mark.parametrize("response", [lifts(3), controller(lambda view: {"lift": 3})], ids=["program", "controller"])
def test_a_reflex_takes_only_the_channels_that_it_uses(rig, response):
    set_reflex("flinch", on("a"), response)
    driver, lifter = spawn(moves(1)), spawn(lifts(2))
    rig.advance(0.02)
    rig.set(a=True)
    driver.wait()
    assert lifter.report["ended"] == "PREEMPTED"
    assert (rig.stretches("speed"), rig.stretches("lift")) == ([(1, 10)], [(2, 2), (3, 8)])


def test_a_higher_unit_keeps_a_channel_until_it_releases_it(rig):
    spawn(lambda: (act({"lift": 2}, 0.02), sleep(0.02), release("arm"), sleep(10)), priority=1)
    sleep(0.01)
    act({"lift": 1}, 0.02)
    assert rig.stretches("lift") == [(2, 2), (0, 2), (1, 2)]


def test_a_paused_execution_keeps_its_channels_from_its_equals(rig):
    both = spawn(lambda: run_controller(lambda view: {"speed": 1, "lift": 1}, max_seconds=0.05, resume=True))
    sleep(0.02)
    spawn(lifts(2), priority=1)
    sleep(0.02)
    with escalates("CHANNEL_CONFLICT"):
        act({"speed": 3}, 1)
    assert both.wait()["steps"] == 5


def test_a_block_holds_back_only_the_nodes_that_need_its_channels(rig):
    act({"speed": 5})
    set_reflex("needs the base", on("a"), moves(2, 0.02))
    set_reflex("needs the arm", on("b"), lifts(3, 0.02))
    with at_priority(5):
        hold({"lift": 1})
        rig.set(a=True)
        rig.set(a=False)
        sleep(0.05)
        assert rig.told() == []
        rig.set(b=True)
        sleep(0.5)
        rig.set(b=False)
    release()
    sleep(0.2)
    assert (rig.values("speed"), rig.values("lift"), rig.told()) == ([5, 2, 0], [0, 1, 0], ["HELD_BACK"])


def test_a_node_that_a_block_kept_from_a_channel_acts_when_it_ends(rig):
    set_reflex("needs the arm", on("a"), lifts(3, 1))
    with at_priority(5):
        claim("arm")
        rig.set(a=True)
        sleep(0.2)
    sleep(0.02)
    assert rig.stretches("lift") == [(0, 20), (3, 2)]


def test_a_parent_yields_to_its_child_on_every_channel(rig):
    set_reflex("top", on("a"), lambda: run_controller(lambda view: {"speed": 1}, resume=True))
    set_reflex("below", on("b"), lifts(2, 0.02), under="top")
    rig.set(a=True)
    rig.advance(0.02)
    rig.set(b=True)
    rig.set(b=False)
    rig.advance(0.04)
    assert (rig.stretches(), node("top")["starts"]) == ([(1, 2), (0, 2), (1, 2)], 1)


def test_a_claim_takes_all_of_its_channels_or_none(rig):
    owner = spawn(lambda: sleep(10), claims="arm")
    assert owner.claims == ["arm"]
    with escalates("CHANNEL_CONFLICT"):
        claim(["base", "arm"])
    with escalates("CHANNEL_CONFLICT"):
        spawn(int, claims=["base", "arm"])
    with escalates("CHANNEL_CONFLICT"):
        act({"lift": 1})
    set_reflex("patient", "CHANNEL_CONFLICT", lambda: None)
    assert claim(["base", "arm"]) is False
    assert channels() == {"base": None, "arm": has(owner, "claimed")}
    assert claim("base") is True
    with pytest.raises(ValueError, match="did you mean 'arm'"):
        claim("arms")


def test_channels_says_who_has_each_and_how_and_release_gives_them_up(rig):
    assert channels() == FREE
    driver = spawn(moves(1, 0.05))
    claim("arm")
    hold({"grip": 2})
    sleep(0.02)
    assert channels() == {"base": has(driver, "driving"), "arm": has(current_entry(), "holding")}
    release("base")
    sleep(0.01)
    release("arm")
    driver.wait()
    assert (channels(), rig.stretches("grip")) == (FREE, [(2, 3), (0, 2)])


def test_the_models_claims_leave_a_channel_open_to_its_units(rig):
    claim("arm")
    lifter = spawn(lifts(1, 0.02), claims="arm")
    assert channels()["arm"] == has(lifter, "claimed")
    assert lifter.wait()["steps"] == 2
    assert channels()["arm"] == has(current_entry(), "claimed")


def test_a_stop_on_one_channel_lets_go_of_it_and_leaves_the_claim_and_the_rest(rig):
    set_reflex("guard", on("a"), stop("arm"))
    driver = spawn(moves(1))
    claim("arm")
    hold({"grip": 2})
    sleep(0.02)
    with escalates("STOPPED"):
        rig.set(a=True)
        sleep(1)
    assert driver.wait()["steps"] == 10
    assert (rig.stretches("grip"), channels()["arm"]) == ([(2, 2), (0, 8)], has(current_entry(), "claimed"))
    with pytest.raises(ValueError, match="no channel 'leg'"):
        set_reflex("guard", on("a"), stop("leg"))


@pytest.mark.parametrize(
    "ending",
    [lambda: None, lambda: 1 / 0, lambda: current_entry().cancel(), lambda: os.kill(os.getpid(), signal.SIGKILL)],
    ids=["returns", "fails", "is cancelled", "is killed"],
)
def test_all_that_a_unit_held_is_free_when_it_ends(rig, ending):
    def greedy():
        claim("base")
        with at_priority(9):
            hold({"grip": 2})
            sleep(0.02)
            ending()

    spawn(greedy, priority=3)
    sleep(0.01)
    act({"speed": 1, "lift": 1}, 0.02)
    assert (channels(), rig.stretches("grip")) == (FREE, [(2, 2), (0, 2)])


def test_a_profile_gives_every_input_a_channel_or_none():
    with pytest.raises(ValueError, match="'turn' has none"):
        Profile(inputs={"speed": Input(-1, 1, safe=0, channel="base"), "turn": Input(-1, 1, safe=0)})
