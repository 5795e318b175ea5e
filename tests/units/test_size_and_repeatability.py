"""Large trees, many units, the limits on both, and runs that repeat exactly."""

import random
import time

import pytest
from rigs import MANIPULATOR, moves, node, on, rig_fixtures, stretches

from reflexarc import (
    Escalation,
    act,
    controller,
    facts,
    hold,
    receive,
    run_controller,
    set_reflex,
    sleep,
    spawn,
)
from reflexarc.bench.stopwatch import await_compiling

shared, rig = rig_fixtures(MANIPULATOR)


def test_a_stepped_program_with_several_units_gives_the_same_commands_every_time(rig):
    def dawdle():
        time.sleep(random.SystemRandom().random() / 500)

    def driver(value):
        for _ in range(3):
            dawdle()
            facts.set("laps", facts.get("laps") + 1)
            run_controller(lambda view: {"speed": value + view["facts"]["laps"] / 10}, max_seconds=0.02, resume=True)
            sleep(0.01 * value)

    def gripper():
        while (message := receive(0.04)) is not None:
            dawdle()
            hold({"grip": message})

    def settle_down():
        dawdle()
        act({"speed": -1}, 0.03)
        facts.set("laps", 0)

    def play():
        rig.wipe(MANIPULATOR)
        facts.set("laps", 0)
        set_reflex("dizzy", lambda view: view["facts"]["laps"] == 4, settle_down, priority=3)
        set_reflex("flinch", lambda view: view["facts"]["laps"] == 3, controller(lambda view: {"lift": 1}))
        hand = spawn(gripper, restart=True)
        drivers = [spawn(lambda value=value: driver(value), priority=value, restart=True) for value in (0, 1, 2)]
        for number in range(10):
            dawdle()
            if hand.status == "running":
                hand.send(number)
            sleep(0.02)
        for unit in drivers:
            unit.wait()
        return rig.commands, [(event.name, event.get("unit")) for event in rig.events]

    first = play()
    assert all(len(stretches(first[0], name)) > 2 for name in ("speed", "lift", "grip"))
    assert [play() == first for _ in range(19)] == [True] * 19


def test_a_tree_works_at_any_depth_up_to_its_limit(rig):
    for depth in range(100):
        set_reflex(f"level {depth}", on("a"), moves(depth / 100), under=f"level {depth - 1}" if depth else None)
    with pytest.raises(ValueError, match="limit of 100"):
        set_reflex("too deep", on("a"), under="level 99")
    set_reflex("roof", on("a"))
    with pytest.raises(ValueError, match="limit of 100"):
        set_reflex("level 0", on("a"), under="roof")
    rig.set(a=True)
    rig.advance(0.2)
    assert rig.stretches() == [(0.99, 10), (0.98, 10)]


def test_a_hundred_units_work_at_once_and_more_than_the_limit_are_refused(rig):
    units = [spawn(lambda number=number: (sleep(0.02), receive() + number)[1]) for number in range(100)]
    sleep(0.05)
    assert len({unit.pid for unit in units if unit.status == "running"}) == 100
    with pytest.raises(ValueError, match="limit of 256 units"):
        for _ in range(200):
            extra = spawn(int)
            units.append(extra)
    for unit in units[:100]:
        unit.send(1000)
    assert [unit.wait() for unit in units[:100]] == list(range(1000, 1100))


def test_ten_thousand_nodes_work_and_more_than_the_limit_are_refused(rig):
    for branch in range(10):
        set_reflex(f"branch {branch}", on("a"))
        for leaf in range(branch * 999, (branch + 1) * 999):
            set_reflex(f"leaf {leaf}", lambda view, n=leaf: view["facts"]["number"] == n, "FOUND", f"branch {branch}")
    facts.set("number", 9000)
    rig.set(a=True)
    assert act({"speed": 1}, 0.1)["steps"] == 10
    assert rig.events == [{"event": "FOUND", "reflex": "leaf 9000"}]
    assert node("leaf 9000", "branch 9")["holds"]
    for number in range(10_000):
        set_reflex(f"answerer {number}", "KNOCK")
    with pytest.raises(ValueError, match="limit of 20,000 nodes"):
        set_reflex("one too many", on("a"))
    set_reflex("leaf 0", on("b"))


def test_a_thousand_controller_responses_work_and_more_are_refused(rig):
    for number in range(1000):
        response = controller(lambda view, n=number: {"speed": n / 1000})
        set_reflex(f"response {number}", lambda view, n=number: view["a"] and n >= 700, response)
    with pytest.raises(ValueError, match="limit of 1,000 controller"):
        set_reflex("one too many", on("a"), response)
    rig.set(a=True)
    rig.advance(0.02)
    assert rig.stretches() == [(0.7, 2)]


def test_each_of_many_siblings_of_mixed_shapes_stops_the_very_next_command(rig):
    shapes = (
        lambda n: lambda view: view["facts"]["number"] == n,
        lambda n: lambda view: n - 1 < view["facts"]["number"] < n + 1,
        lambda n: lambda view: not view["facts"]["number"] - n,
    )
    facts.set("number", -1)
    for number in range(150):
        set_reflex(f"guard {number}", shapes[number % 3](number), "stop")
    await_compiling()
    for number in range(150):
        facts.set("number", -1)
        act({"speed": 1})
        facts.set("number", number)
        with pytest.raises(Escalation, match=rf"guard {number}\b"):
            act({"speed": 2})
    assert 2 not in rig.values()
