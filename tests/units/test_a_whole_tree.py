"""One tree designed from the top down, with each form of call in the way that a program would spell it."""

from reflexarc import (
    Input,
    Profile,
    Signal,
    act,
    at_priority,
    drop_reflex,
    drop_sense,
    facts,
    get_state,
    reflexes,
    run_controller,
    sense,
    senses,
    set_reflex,
    sleep,
    spawn,
    until,
)
from reflexarc.testing import Rig

DIVER = Profile(
    senses=True,
    pauses=True,
    state={name: Signal() for name in ("depth", "light", "air", "sonar", "load")} | {"hatch": Signal(str)},
    inputs={"thrust": Input(-1, 1, safe=0.0), "lamp": Input(0, 1, safe=None)},
)


def surface():
    run_controller(lambda view: {"thrust": 1}, until=lambda view: view["depth"] <= 0, max_seconds=5)


def light_up():
    act({"lamp": 1}, 0.1)


def back_away():
    act({"thrust": -1}, 0.1)


def test_a_divers_tree_answers_what_it_can_and_tells_the_rest():
    with Rig(DIVER, air=1, light=9, sonar=9, hatch="shut") as rig:
        assert sense("wall", "state['sonar'] < 1") == {"value": False, "error": None}
        set_reflex("wall", lambda view: view["sensed"]["wall"], back_away, priority=2)
        set_reflex("submerged", lambda view: view["depth"] > 0, "SUBMERGED")
        set_reflex("no air", lambda view: view["air"] < 0.2, surface, under="submerged", priority=2)
        set_reflex("dark", lambda view: view["light"] < 3, light_up, under="submerged", priority=1, again_seconds=10)
        set_reflex("leak", lambda view: view["air"] < view["was"]["air"] - 0.5, "LEAK", priority=3)
        set_reflex(
            "stalled",
            lambda view: view["unchanged"]["load"] > 1 and any(unit["name"] == "collect" for unit in view["units"]),
            "STALLED",
            every=0.1,
        )
        set_reflex("new wall", lambda view: view["sensed"]["wall"] and not view["was"]["sensed"]["wall"], "NEW_WALL")

        def told():
            return [event.name for event in rig.events if event.name != "UNIT_ENDED"]

        def thrusts_after(seconds, **signals):
            before = len(rig.commands)
            rig.set(**signals)
            rig.advance(seconds)
            return {command["thrust"] for command in rig.commands[before:]}

        assert (thrusts_after(0.05, depth=3, light=0), rig.commands[-1]["lamp"], told()) == ({0}, 1, [])
        assert (thrusts_after(0.1, light=9), told()) == ({0}, ["SUBMERGED"])
        assert (thrusts_after(0.1, air=0.1), told()) == ({1}, ["SUBMERGED", "LEAK"])
        assert thrusts_after(0.1, depth=0) == {0}
        assert [(entry["name"], entry["last"]["done"]) for entry in reflexes("submerged")] == [
            ("no air", True),
            ("dark", True),
        ]

        with at_priority(70):
            assert thrusts_after(0.05, sonar=0.5) == {0}
        assert (thrusts_after(0.05), told()[2:]) == ({-1}, ["HELD_BACK", "NEW_WALL"])
        assert get_state()["sensed"]["wall"] is senses()[0]["value"] is True
        drop_reflex(["wall", "new wall"])
        drop_sense("wall")

        def collect():
            until(lambda view: view["hatch"] == "open")
            facts.set("hatch", "tried")
            sleep(1.2)

        units = [spawn(collect), spawn(collect, restart=True), spawn(int, until=lambda view: view["load"] > 0.8)]
        rig.set(hatch="open")
        rig.advance(1.3)
        assert ([unit.report["done"] for unit in units], told()[4:]) == ([True, True, False], ["STALLED"])
        assert facts.get("hatch", "untried") == "tried"
        facts.drop("hatch")
        assert facts.get("hatch", "untried") == "untried"
