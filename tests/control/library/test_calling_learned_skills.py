"""A learned skill runs in a confined unit, and uses the body as a function of its trusted caller would."""

import os

import pytest
from rigs import MANIPULATOR, moves, node, on, rig_fixtures
from waiting import escalates

from reflexarc import Entry, act, at_priority, channels, claim, current_entry, hold, library, set_reflex, sleep, spawn
from reflexarc.control.library.entries import Content, Record, Version
from reflexarc.drivers.shipping import ship
from reflexarc.units import messages

shared, rig = rig_fixtures(MANIPULATOR)


@pytest.fixture(autouse=True)
def obey(rig):
    content = Content("def obey(lines):\n    exec(lines, globals())\n")
    rig.run.learner.stock.load([Version("skill", "obey", "1", content, Record("current", "provisional", "a test"))])
    return library.skills.obey


def test_it_moves_inside_its_callers_block_and_on_its_claims_and_a_higher_node_still_takes_over(rig, obey):
    def caller():
        claim("base")
        with at_priority(50):
            act({"speed": 1}, 0.02)
            obey("with stream(100, 1) as policy:\n    policy.send({'speed': 2})\n    sleep(0.02)")
            with escalates("PREEMPTED"):
                obey("act({'speed': 3}, 1)")

    set_reflex("lower", on("a"), moves(8), priority=49)
    set_reflex("higher", on("b"), moves(9), priority=50)
    unit = spawn(caller)
    rig.advance(0.01)
    rig.set(a=True)
    rig.advance(0.05)
    rig.set(a=False, b=True)
    unit.wait()
    rig.advance(0.01)
    assert rig.values() == [1, 2, 3, 9]


def test_it_goes_on_for_a_nodes_program_that_has_moved_though_the_episode_ends(rig, obey):
    def program():
        act({"speed": 1}, 0.02)
        obey("set_reflex('helper', lambda view: False)\nact({'speed': 2}, 0.04)")
        act({"speed": 3}, 0.02)

    set_reflex("node", on("a"), program)
    rig.set(a=True)
    rig.advance(0.03)
    rig.set(a=False)
    rig.run.end_episode("the test ends it")
    rig.advance(0.06)
    assert rig.stretches()[:3] == [(1, 2), (2, 4), (3, 2)]
    with pytest.raises(StopIteration):
        node("helper")


def test_what_it_holds_is_its_callers_unless_it_fails(rig, obey):
    obey("hold({'grip': 1})")
    with escalates("ENTRY_FAILED"):
        obey("import os\nhold({'speed': 1})\nwith at_priority(99):\n    sleep(0.02)\n    os._exit(1)")
    sleep(0.02)
    assert (rig.stretches(), rig.stretches("grip")) == ([(1, 2), (0, 2)], [(1, 4)])
    assert channels()["arm"] == {"entry": current_entry().id, "how": "holding"}
    set_reflex("low", lambda view: True, moves(5), priority=1)  # the block has ended with the skill
    sleep(0.02)
    assert (rig.values()[-1], rig.told()) == (5, [])


def test_it_ends_with_a_caller_that_is_killed(rig, obey):
    def caller():
        hold({"grip": 1})
        obey("while True:\n    try:\n        act({'speed': 1}, 9)\n    except Escalation:\n        pass")

    unit = spawn(caller)
    rig.advance(0.02)
    os.kill(unit.pid, 9)
    with escalates("ENTRY_FAILED"):
        unit.wait()
    rig.advance(0.05)
    assert (rig.commands[1], rig.commands[-1]) == (
        {"speed": 1, "lift": 0, "grip": 1},
        dict.fromkeys(rig.commands[1], 0),
    )


def test_the_operators_program_lends_it_its_rank_and_it_can_take_no_higher_one(rig, obey):
    def program():
        act({"speed": 1}, 0.02)
        obey("with at_priority(1000):\n    act({'speed': 2}, 1)")

    def operators_file():
        set_reflex("parks", on("c"), program, priority=1)
        set_reflex("retreats", on("d"), moves(9), priority=2)

    rig.run.run_program(messages.Program(ship(operators_file, "")), "operator", is_protected=True)
    rig.set(c=True)
    rig.advance(0.04)
    with pytest.raises(ValueError, match="'obey' is the operator's unit"):
        Entry(spawn(int).id - 1).cancel()
    rig.set(c=False, d=True)
    rig.advance(0.02)
    assert rig.stretches() == [(1, 2), (2, 2), (9, 2)]
