"""Other code may use up the budget, and the operator's functions are still called with every state."""

import math
import time

from waiting import eventually, named

import reflexarc
from reflexarc import controller, facts, prepare, reflexes, set_reflex

GUARDS = """
import time
from reflexarc import controller, prepare, set_reflex

def sees_ten_states_in_a_row(is_compiled):
    last = streak = 0

    def compiled(view):
        nonlocal last, streak
        for _ in range(view["facts"].get("is_loaded", 0)):  # only code with a loop is timed
            if view["n"] != last:
                last, streak = view["n"], streak + 1 if view["n"] == last + 1 else 0
        return streak >= 10

    prepare(compiled)
    return compiled if is_compiled else lambda view: time.thread_time() > 0 and compiled(view)

for kind in ("compiled", "interpreted"):
    set_reflex(f"{kind} tells", sees_ten_states_in_a_row(kind == "compiled"), "SEEN")
    response = controller(lambda view: {"speed": 0.1}, until=sees_ten_states_in_a_row(kind == "compiled"))
    set_reflex(f"{kind} drives", lambda view: view["facts"].get("turn") == kind, response, again_seconds=999)
"""


def slow_compiled(view):
    total = 0.0
    for step in range(40_000):
        total += math.sin(step + view["n"])
    return total > 1e9


def slow_interpreted(view):
    began = time.thread_time()
    while time.thread_time() - began < 0.003:
        pass
    return view["n"] < 0


def test_slow_conditions_do_not_make_the_operators_miss_cycles(cart):
    (cart.folder / "guards.py").write_text(GUARDS)
    (cart.folder / "robot.toml").write_text(f"""
        reflexes = "guards.py"
        [devices.cart]
        driver = "{cart.driver}"
        args = {{ folder = "{cart.folder}", max_hz = 50 }}
    """)
    with reflexarc.start(cart.folder / "robot.toml", quiet=True) as run:
        facts.set("is_loaded", 0)
        prepare(slow_compiled)
        for number, slow in enumerate([slow_interpreted] * 6 + [slow_compiled] * 42):
            set_reflex(f"slow {number}", slow, controller(lambda view: {"speed": 1}) if number % 2 else None)
        eventually(lambda: not any(node.get("awaits_compiling") for node in reflexes()))
        facts.set("is_loaded", 1)
        for kind in ("compiled", "interpreted"):
            facts.set("turn", kind)
            last = eventually(lambda kind=kind: next(n["last"] for n in reflexes() if n["name"] == f"{kind} drives"))
            assert last["ended"] == "returned"
        eventually(lambda: len({event["reflex"] for event in named(run.events, "SEEN")}) == 2)
        assert not named(run.events, "REACTIVE_FAULT")
