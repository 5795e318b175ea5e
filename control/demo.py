"""The demo: a rover patrols its yard, and a tree three deep deals with what befalls it."""

import math

from reflexarc import Escalation, act, call, facts, get_state, reflexes, run_controller, set_reflex, wait_until
from reflexarc.units.arguments import Command, View


def say(text: str) -> None:
    state = get_state()
    print(f"{state['time']:5.1f} s  at ({state['x']:4.1f}, {state['y']:4.1f})  battery {state['battery']:4.0%}  {text}")


def steer(view: View, x: float, y: float) -> Command:
    error = math.atan2(y - view["y"], x - view["x"]) - view["heading"]
    error = math.atan2(math.sin(error), math.cos(error))
    return {"speed": 0.9 if abs(error) < 0.3 else 0.0, "turn": max(-3.0, min(3.0, 6 * error))}


def go_to(x: float, y: float) -> None:
    say(f"patrol: heading for ({x}, {y})")
    facts.set("gave_up", False)
    try:
        report = run_controller(
            lambda view: steer(view, x, y),
            until=lambda view: math.hypot(x - view["x"], y - view["y"]) < 0.1 or view["facts"]["gave_up"],
            max_seconds=15,
        )
    except Escalation as cut:
        say(f"patrol: cut short by {cut}")
    else:
        pauses = ", ".join(dict.fromkeys(report["interrupted_by"]))
        say(
            f"patrol: leg over after {report['steps']:,} steps"
            + (f", paused for {pauses} and resumed" if pauses else "")
        )


def back_off() -> None:
    say("  too_close: backing off")
    run_controller(lambda view: {"speed": -0.4}, until=lambda view: view["distance"] > 0.6, max_seconds=5)


def recharge() -> None:
    say("  low_battery: docking")
    call("dock")
    wait_until(lambda view: view["battery"] > 0.9, max_seconds=5)
    say("  low_battery: charged")


def back_out() -> None:
    say("  stuck: driving, but getting nowhere; backing out and giving this leg up")
    facts.set("gave_up", True)
    act({"speed": -0.5}, seconds=0.6)


def set_tree() -> None:
    set_reflex("no_floor", lambda view: not view["ground_ahead"] and view["command"]["speed"] > 0, "stop")

    set_reflex("near_something", lambda view: view["distance"] < 1.0, priority=3)
    set_reflex("in_the_way", lambda view: view["distance"] < 0.45, "IN_THE_WAY", under="near_something")
    set_reflex("too_close", lambda view: view["distance"] < 0.3, back_off, under="in_the_way", priority=3)

    set_reflex(
        "stuck",
        lambda view: view["command"]["speed"] > 0 and min(view["unchanged"]["x"], view["unchanged"]["y"]) > 0.2,
        back_out,
        priority=2,
        for_seconds=0.5,
    )
    set_reflex("low_battery", lambda view: view["battery"] < 0.3, recharge, priority=1)


def show_tree(under: str | None = None, depth: int = 0) -> None:
    for node in reflexes(under):
        tier = "compiled" if node["compiled"] else "interpreted"
        print(f"{'  ' * depth + node['name']:20}{node['does']:9}{tier:13}acted {node['starts']} times")
        show_tree(node["name"], depth + 1)


if __name__ == "__main__":
    set_tree()
    go_to(5.0, 0.0)  # a cat crosses the path, and the yard ends in a ledge before this point
    go_to(2.0, 1.5)  # this is in the mud
    go_to(0.5, -1.0)
    say("patrol: over\n")
    show_tree()
