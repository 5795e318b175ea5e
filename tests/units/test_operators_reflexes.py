"""What the operator's file sets, no other code can undo."""

import lift
import pytest
from rigs import node, shared_run, wipe_run
from waiting import escalates

import reflexarc
from reflexarc import (
    Entry,
    act,
    at_priority,
    controller,
    drop_reflex,
    drop_sense,
    facts,
    get_state,
    reflexes,
    sense,
    set_reflex,
    sleep,
    spawn,
)

GUARDS = """
from reflexarc import act, facts, sense, set_reflex

def sink():
    act({"speed": -1}, 0.02)

facts.set("ceiling", 17)
sense("too_high", "state['height'] > 10")
set_reflex("limit", lambda view: view["height"] + view["command"]["speed"] > view["facts"]["ceiling"], "stop")
set_reflex("sink", lambda view: view["sensed"]["too_high"], sink)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    (folder / "guards.py").write_text(GUARDS)
    (folder / "robot.toml").write_text(f'reflexes = "guards.py"\n[devices.lift]\ndriver = "{lift.__file__}:Lift"\n')
    with shared_run(lambda: reflexarc.start(folder / "robot.toml", quiet=True)) as run:
        yield run


@pytest.fixture(autouse=True)
def at_the_bottom(shared):
    wipe_run(shared)
    while height := get_state()["height"]:
        act({"speed": max(-9, -height)})


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: drop_reflex("limit"),
        lambda: set_reflex("limit", lambda view: False, "stop"),
        lambda: set_reflex("loophole", lambda view: True, int, under="limit"),
        lambda: facts.set("ceiling", 100),
        lambda: facts.drop("ceiling"),
        lambda: sense("too_high", "False"),
        lambda: drop_sense("too_high"),
    ],
)
def test_the_operators_nodes_facts_and_senses_cannot_be_changed(attempt):
    with pytest.raises(ValueError, match="operator's"):
        attempt()
    with escalates("ENTRY_FAILED"):
        spawn(attempt).wait()
    assert (facts.get("ceiling"), get_state()["sensed"]) == (17, {"too_high": False})


def test_dropping_every_node_leaves_the_operators_in_force():
    set_reflex("mine", lambda view: False, under="sink")
    drop_reflex()
    assert [(entry["name"], entry["protected"]) for entry in reflexes()] == [("limit", True), ("sink", True)]
    assert reflexes("sink") == []
    act({"speed": 5}, 0.02)
    with escalates("STOPPED"):
        act({"speed": 8})
    assert node("limit")["starts"] == 1


def test_any_stop_node_guards_the_operators_programs_too():
    set_reflex("floor", lambda view: view["command"]["speed"] < 0 and view["height"] <= 14, "stop")
    act({"speed": 8}, 0.02)
    sleep(0.1)
    assert (get_state()["height"], node("sink")["last"]["ended"]) == (14, "STOPPED")
    drop_reflex("floor")
    sleep(2.1)
    assert get_state()["height"] == 10


def rises():
    act({"speed": 0.25}, 10)


@pytest.mark.parametrize("under", [None, "sink"])
@pytest.mark.parametrize("do", [rises, controller(lambda view: {"speed": 0.25})], ids=["program", "controller"])
def test_no_other_node_holds_the_operators_back_even_after_it_has_failed(under, do):
    set_reflex("rival", lambda view: view["height"] > 10, do, under=under, priority=1000)
    act({"speed": 8})
    act({"speed": 8})
    sleep(0.06)
    assert get_state()["height"] == 10


def test_no_block_holds_the_operators_node_back_and_its_program_cannot_be_cancelled():
    with at_priority(1000):
        act({"speed": 6}, 0.02)
        sleep(0.01)
        program = Entry(spawn(int).id - 1)
        with pytest.raises(ValueError, match="operator's unit"):
            program.cancel()
        sleep(0.01)
    assert (program.name, get_state()["height"]) == ("sink", 10)
