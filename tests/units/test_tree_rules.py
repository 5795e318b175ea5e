"""The tree's shape, and whose turn it is."""

import pytest
from rigs import CART, moves, node, on, rig_fixtures
from waiting import escalates, named

from reflexarc import act, drop_reflex, facts, get_state, hold, reflexes, set_reflex, sleep, spawn

shared, rig = rig_fixtures(CART)


def clears(fact, value, seconds=0.05):
    def program():
        act({"speed": value}, seconds)
        facts.set(fact, False)

    return program


def fact(name):
    facts.set(name, False)
    return lambda view: view["facts"][name]


def breaks():
    act({"speed": 9})
    raise RuntimeError("the wheel came off")


def test_the_tree_starts_empty_and_replacing_a_node_keeps_those_under_it(rig):
    assert reflexes() == []
    set_reflex("top", on("a"))
    set_reflex("below", on("b"), moves(1), under="top")
    set_reflex("top", on("c"))
    rig.set(a=True, b=True)
    assert not node("below", "top")["running"]
    rig.set(c=True)
    assert node("below", "top")["running"]
    assert [entry["name"] for entry in reflexes()] == ["top"]


def test_replacing_a_running_node_cancels_its_program_and_starts_the_new_one(rig):
    set_reflex("one", on("a"), moves(1, 10))
    rig.set(a=True)
    rig.advance(0.03)
    set_reflex("one", on("a"), moves(2, 10))
    rig.advance(0.03)
    assert rig.stretches() == [(1, 3), (2, 3)]
    assert node("one")["last"]["ended"] == "cancelled"
    assert rig.told() == []


def test_a_node_that_is_moved_under_a_quiet_one_falls_quiet_with_its_branch(rig):
    set_reflex("quiet", on("b"))
    set_reflex("guard", on("a"), "stop")
    set_reflex("below", on("a"), lambda: None, under="guard")
    rig.set(a=True)
    set_reflex("guard", on("a"), "stop", under="quiet")
    act({"speed": 1}, 0.5)
    assert not node("guard", "quiet")["holds"]
    assert node("below", "guard")["starts"] == 1


def test_dropping_a_node_takes_its_branch_and_cancels_its_programs(rig):
    def program():
        try:
            act({"speed": 1}, 10)
        finally:
            facts.set("cleaned up", True)

    set_reflex("top", on("a"))
    set_reflex("below", on("a"), program, under="top")
    set_reflex("other", on("b"))
    rig.set(a=True)
    rig.advance(0.03)
    drop_reflex("top")
    rig.advance(0.02)
    assert rig.stretches() == [(1, 3), (0, 2)]
    assert facts.get("cleaned up")
    assert [entry["name"] for entry in reflexes()] == ["other"]
    with pytest.raises(ValueError, match="no reflex 'below'"):
        drop_reflex(["other", "below"])
    assert len(reflexes()) == 1
    drop_reflex()
    assert (reflexes(), rig.told()) == ([], [])


def test_a_condition_is_judged_when_set_and_when_what_it_reads_changes(rig):
    rig.set(a=True)
    start = get_state()["time"]
    set_reflex("now", on("a"), "NOW")
    set_reflex("fact", fact("wet"), "FACT")
    set_reflex("clock", lambda view: view["time"] > start + 0.095, "CLOCK")
    rig.advance(0.09)
    assert rig.told() == ["NOW"]
    facts.set("wet", True)
    rig.advance(0.01)
    assert rig.told() == ["NOW", "FACT", "CLOCK"]


def test_every_spaces_the_judgings_out(rig):
    set_reflex("seldom", on("a"), "SEEN", every=0.5)
    rig.advance(0.1)
    rig.set(a=True)
    rig.advance(0.39)
    assert rig.told() == []
    rig.advance(0.01)
    assert rig.told() == ["SEEN"]


def test_for_seconds_needs_the_condition_to_hold_without_a_break(rig):
    set_reflex("lasting", on("a"), "LASTED", for_seconds=0.2)
    for is_on in (True, False, True):
        rig.set(a=is_on)
        rig.advance(0.19)
    assert rig.told() == []
    rig.advance(0.01)
    assert rig.told() == ["LASTED"]


def test_a_node_under_a_quiet_one_is_not_even_judged(rig):
    set_reflex("top", on("a"))
    set_reflex("divides", lambda view: 1 / view["x"] > 0, "NEVER", under="top")
    rig.advance(0.1)
    assert rig.told() == []
    rig.set(a=True)
    assert rig.told() == ["REACTIVE_FAULT"]


def test_a_child_goes_before_its_parent_whatever_their_priorities(rig):
    set_reflex("top", on("a"), moves(1, 10), priority=9)
    set_reflex("below", fact("narrow"), clears("narrow", 2), under="top")
    facts.set("narrow", True)
    rig.set(a=True)
    assert node("top")["starts"] == 0
    rig.advance(0.08)
    facts.set("narrow", True)
    rig.advance(0.08)
    assert rig.stretches() == [(2, 5), (1, 3), (2, 5), (1, 3)]
    assert (node("top")["last"]["ended"], rig.told()) == ("PREEMPTED", [])


def test_an_earlier_sibling_takes_the_body_and_gives_it_back(rig):
    set_reflex("set first", fact("first"), clears("first", 1))
    set_reflex("set second", on("a"), moves(2, 10))
    set_reflex("urgent", fact("urgent"), clears("urgent", 3, 0.02), priority=1)
    assert [entry["name"] for entry in reflexes()] == ["urgent", "set first", "set second"]
    rig.set(a=True)
    for name in ("first", "urgent"):
        rig.advance(0.03)
        facts.set(name, True)
    rig.advance(0.1)
    assert rig.stretches() == [(2, 3), (1, 3), (3, 2), (1, 5), (2, 3)]
    assert rig.told() == []


@pytest.mark.parametrize(("priority", "winner"), [(2, 2), (3, 1), (4, 1)])
def test_between_branches_a_nodes_own_priority_decides_then_tree_order(rig, priority, winner):
    set_reflex("early", on("a"), priority=9)
    set_reflex("late", on("a"))
    set_reflex("in early", on("a"), moves(1, 10), under="early", priority=priority)
    set_reflex("in late", on("a"), moves(2, 10), under="late", priority=3)
    rig.set(a=True)
    rig.advance(0.05)
    assert rig.stretches() == [(winner, 5)]


def test_a_program_runs_to_its_end_when_the_condition_goes_first(rig):
    set_reflex("brief", on("a"), moves(1))
    rig.set(a=True)
    rig.set(a=False)
    rig.advance(0.2)
    assert rig.stretches() == [(1, 10), (0, 10)]
    assert (node("brief")["last"]["done"], rig.told()) == (True, [])


@pytest.mark.parametrize(
    ("program", "again_seconds", "seconds_between"),
    [(moves(1, 0.05), 0, 0.05), (moves(1, 0.05), 0.3, 0.35), (breaks, 0, 2.01), (lambda: None, 0, 0.1)],
    ids=["at once", "again_seconds", "after an error", "after no command"],
)
def test_a_program_starts_again_while_it_is_its_turn(rig, program, again_seconds, seconds_between):
    set_reflex("stubborn", on("a"), program, again_seconds=again_seconds)
    rig.set(a=True)
    rig.advance(2 * seconds_between - 0.01)
    assert node("stubborn")["starts"] == 2
    rig.advance(0.02)
    assert node("stubborn")["starts"] == 3


def test_nodes_that_a_program_adds_go_when_it_ends_but_not_those_of_a_spawned_unit(rig):
    def program():
        set_reflex("temporary", on("b"), "stop")
        act({"speed": 1}, 0.1)

    spawn(lambda: set_reflex("lasting", on("b"))).wait()
    set_reflex("adds", on("a"), program)
    rig.set(a=True)
    rig.set(a=False)
    assert len(reflexes()) == 3
    rig.advance(0.11)
    assert [entry["name"] for entry in reflexes()] == ["lasting", "adds"]


def test_a_turn_passes_to_the_later_siblings_then_to_the_parent_before_a_retry(rig):
    set_reflex("top", on("a"), moves(4, 0.02))
    for value, switch in ((1, "a"), (2, "b"), (3, "a")):
        set_reflex(f"way {value}", on(switch), moves(value, 0.02), under="top")
    rig.set(a=True)
    rig.advance(0.18)
    assert rig.values() == [1, 3, 4] * 3
    assert [event.detail["reflex"] for event in rig.events] == ["top"]


def test_the_model_hears_nothing_of_a_failure_that_a_sibling_makes_good(rig):
    stuck = fact("stuck")
    set_reflex("first try", stuck, breaks)
    set_reflex("second try", stuck, clears("stuck", 2))
    facts.set("stuck", True)
    rig.advance(3)
    assert (rig.values(), rig.told()) == ([9, 2, 0], [])


def test_a_failure_is_told_with_its_report_once_until_the_node_is_next_done(rig):
    set_reflex("hopeless", on("a"), moves(1))
    rig.set(a=True)
    rig.advance(0.55)
    (failure,) = rig.events
    assert (failure.name, failure.detail["reflex"]) == ("REFLEX_FAILED", "hopeless")
    assert (failure.detail["report"]["ended"], failure.detail["report"]["done"]) == ("returned", False)
    for is_on in (False, True):
        rig.set(a=is_on)
        rig.advance(0.35)
    assert rig.told() == ["REFLEX_FAILED"] * 2


def test_a_program_that_fails_is_told_of_even_if_the_situation_has_gone(rig):
    set_reflex("fragile", on("a"), breaks)
    rig.set(a=True)
    rig.set(a=False)
    rig.advance(0.02)
    (failure,) = named(rig.events, "REFLEX_FAILED")
    assert "the wheel came off" in failure.detail["report"]["error"]


def test_a_turn_does_not_pass_over_a_parent_that_does_nothing(rig):
    set_reflex("top", on("a"), moves(1))
    set_reflex("middle", on("a"), under="top")
    set_reflex("bottom", on("a"), moves(2, 0.02), under="middle")
    rig.set(a=True)
    rig.advance(0.1)
    assert (rig.values(), rig.told(), node("top")["starts"]) == ([2], ["REFLEX_FAILED"], 0)


def test_a_parent_that_tells_the_model_takes_a_failed_childs_turn_once(rig):
    set_reflex("top", on("a"), "TROUBLE")
    set_reflex("below", on("a"), moves(1), under="top")
    rig.set(a=True)
    rig.advance(0.09)
    assert rig.told() == []
    rig.advance(0.5)
    assert rig.told() == ["TROUBLE"]


def test_the_model_is_told_once_each_time_that_a_nodes_turn_comes(rig):
    set_reflex("earlier", fact("busy"), clears("busy", 1))
    set_reflex("teller", on("a"), "NEWS")
    set_reflex("later", on("a"), moves(2, 10))
    facts.set("busy", True)
    rig.set(a=True)
    rig.advance(0.04)
    assert rig.told() == []
    rig.advance(0.3)
    assert rig.events == [{"event": "NEWS", "reflex": "teller"}]
    rig.set(a=False)
    rig.set(a=True)
    facts.set("busy", True)
    rig.advance(0.3)
    assert rig.told() == ["NEWS"] * 3


def test_a_stop_node_ends_an_execution_in_place_of_the_command_that_it_judged(rig):
    set_reflex("too fast", lambda view: view["command"]["speed"] > 2, "stop")
    act({"speed": 2}, 0.02)
    with escalates("STOPPED") as stopped:
        act({"speed": 3}, 1)
    assert (stopped.value.detail["by"], stopped.value.detail["steps"]) == ("too fast", 0)
    assert rig.stretches() == [(2, 2), (0, 1)]


def test_a_stop_node_lets_go_of_held_inputs(rig):
    set_reflex("guard", on("a"), "stop")
    hold({"speed": 1})
    sleep(0.02)
    with escalates("STOPPED"):
        rig.set(a=True)
        sleep(0.02)
    rig.set(a=False)
    sleep(0.02)
    assert rig.values() == [1, 0]


def test_a_stop_node_spares_only_the_programs_under_it(rig):
    set_reflex("guard", on("a"), "stop")
    set_reflex("outsider", on("b"), moves(1), priority=9)
    set_reflex("way out", on("c"), moves(2), under="guard")
    rig.set(a=True, b=True, c=True)
    rig.advance(0.05)
    assert node("outsider")["last"]["ended"] == "STOPPED"
    assert [value for value in rig.values() if value] == [2]


@pytest.mark.parametrize("when", [on("a"), "BUMP"], ids=["a condition", "an event"])
def test_a_node_that_names_an_action_stops_the_robot_and_calls_it(rig, when):
    set_reflex("guard", when, "brake")
    driver = spawn(moves(1, 10))
    rig.advance(0.02)
    rig.emit("BUMP") if when == "BUMP" else rig.set(a=True)
    rig.advance(0.05)
    assert driver.report["ended"] == "STOPPED"
    assert [event.detail for event in named(rig.events, "ACTION")] == [{"action": "brake"}]
    assert rig.values() == [1, 0]


def test_reflexes_lists_fifty_at_a_time_with_what_each_has_done(rig):
    set_reflex("top", on("a"), moves(1, 0.02))
    for number in range(60):
        set_reflex(f"below {number}", on("b"), under="top")
    assert [len(reflexes()), len(reflexes("top")), len(reflexes("top", 50))] == [1, 50, 10]
    assert reflexes("top", 50)[0]["name"] == "below 50"
    expected = {"name": "top", "holds": False, "running": False, "starts": 0, "compiled": True, "last": None}
    assert node("top").items() >= expected.items()
    rig.set(a=True)
    rig.advance(0.03)
    assert node("top").items() >= {"holds": True, "running": True, "starts": 2}.items()
    assert node("top")["last"].keys() >= {"ended", "done", "returned", "error", "seconds"}


def forgets_to_return(view):
    _ = view["x"] > 1


async def is_awaited(view):
    return False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"under": "tip"}, "did you mean 'top'"),
        ({"name": "top", "under": "below"}, "under itself"),
        ({"under": "answers"}, "only a node with a condition"),
        ({"name": "top", "when": "KNOCK"}, "only a node with a condition"),
        ({"priority": -1}, "a priority is a whole number"),
        ({"priority": 1.5}, "a priority is a whole number"),
        ({"when": True}, "must be a function of the view"),
        ({"when": lambda: True}, "must take one argument, the view"),
        ({"when": lambda view, limit: True}, "must take one argument, the view"),
        ({"when": "KNOCK", "every": 1}, "are for a condition"),
        ({"when": forgets_to_return}, r"no `return`.*test_tree_rules.py, line"),
        ({"when": is_awaited}, "cannot be async"),
        ({"when": lambda view: view["elapsed"] > 5}, "only an execution has"),
        ({"when": "x > 1"}, "a condition is a function"),
        ({"when": "a", "do": "stop"}, "a condition is a function"),
        ({"do": "STOP"}, "would only tell the model"),
        ({"do": 3}, "do is a function"),
        ({"do": lambda view: None}, "takes no argument"),
        ({"again_seconds": -1}, "again_seconds is a number of seconds"),
    ],
)
def test_a_node_that_cannot_be_set_is_refused_with_the_reason(rig, arguments, message):
    set_reflex("top", on("a"))
    set_reflex("below", on("a"), under="top")
    set_reflex("answers", "KNOCK")
    with pytest.raises(ValueError, match=message):
        set_reflex(**{"name": "new", "when": on("a"), **arguments})
    assert [entry["name"] for entry in reflexes()] == ["top", "answers"]
