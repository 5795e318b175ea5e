"""Functions that keep something from step to step."""

import textwrap

import cloudpickle
import numpy as np
import pytest

from reflexarc.reflex_engine.translator.memory import pack, unpack
from reflexarc.reflex_engine.translator.translate import Untranslatable

PID_CLASS = """
    class PID:
        def __init__(self, kp, ki, kd):
            self.kp, self.ki, self.kd = kp, ki, kd
            self.integral, self.last = 0, None
        def update(self, error, dt):
            self.integral += error * dt
            self.integral = np.clip(self.integral, -1, 1)
            change = 0 if self.last is None else (error - self.last) / dt
            self.last = error
            return self.kp * error + self.ki * self.integral + self.kd * change
        def __call__(self, view):
            return {"tau": self.update(0.5 - view["q"], view["dt"])}
"""
KEPT = {
    "a PID as a closure": """
        def make(target, kp=np.arange(7.0)):
            integral, last = np.zeros(7), None
            def control(view):
                nonlocal integral, last
                error = target - view["q"]
                integral += error * view["dt"]
                if last is None:
                    last = error
                tau = kp * error + 0.1 * integral + (error - last) / view["dt"]
                last = error
                return {"tau": tau}
            return control
        fn = make(np.ones(7))
    """,
    "a PID as a callable object": PID_CLASS + "    fn = PID(2, 0.5, 0.1)",
    "a bound method": PID_CLASS + "    fn = PID(2, 0.5, 0.1).__call__",
    "two objects of one class": PID_CLASS
    + """
    loops = {"speed": PID(1, 2, 3), "turn": PID(4, 5, 6)}
    fn = lambda view: {name: pid.update(view["x"], view["dt"]) for name, pid in loops.items()}
    """,
    "a partial with a dict of state": """
        import functools
        def control(state, view, gain):
            state["sum"] = max(-1, min(1, state["sum"] + view["x"]))
            change = view["x"] - state.get("last", 0.0)
            state["last"] = view["x"]
            return {"speed": gain * change, "log": state["sum"]}
        fn = functools.partial(control, {"sum": 0}, gain=2)
    """,
    "a mutable default as a moving window": """
        def fn(view, window=[0, 0, 0, 0]):
            window.append(view["x"])
            window.pop(0)
            return {"speed": sum(window) / len(window)}
    """,
    "a ring buffer": """
        ring, count = np.zeros(5), 0
        def fn(view):
            global count
            ring[count % len(ring)] = view["x"]
            count += 1
            return {"speed": ring.mean()}
    """,
    "a flag that guards a first value": """
        first, last = True, None
        def fn(view):
            global first, last
            change = 0.0 if first else view["p"][0] - last[0]
            first, last = False, view["p"]
            return {"speed": change}
    """,
    "a timer that is reset to None": """
        since = None
        def fn(view):
            global since
            if not view["on"]:
                since = None
            elif since is None:
                since = view["time"]
            return {"speed": since is not None and view["time"] - since}
    """,
    "a state machine on an enum": """
        import enum
        Phase = enum.Enum("Phase", "REACH GRIP LIFT")
        class Picker:
            __slots__ = ("phase", "waypoint")
            def __call__(self, view):
                if self.phase is Phase.REACH and view["on"]:
                    self.phase = Phase.GRIP
                elif self.phase == Phase.GRIP:
                    self.phase, self.waypoint = Phase.LIFT, (view["x"], view["n"])
                elif view["hit"]:
                    self.phase = Phase.REACH
                return {"speed": self.phase.value, "turn": self.waypoint[1]}
        fn = Picker()
        fn.phase, fn.waypoint = Phase.REACH, (0, 0)
    """,
    "a list that is made anew each step": """
        smooth = [0.0] * 3
        def fn(view):
            global smooth
            smooth = [0.5 * old + new for old, new in zip(smooth, view["p"])]
            return {"force": smooth}
    """,
}
ALIASED = {  # the first values, and the body
    "from the start": ("a = b = np.zeros(3)", "b[0] += 1; a = a if view['on'] else -a"),
    "after some step": ("a, b = np.zeros(3), np.ones(3)", "a += 1; b = a if view['on'] else b"),
    "after the first step": ("a, b = np.zeros(3), None", "a += 1; b = a if b is None else b"),
    "with a captured target": ("a, b = np.ones(3), np.ones(3)", "a += b; a = b if view['on'] else a"),
    "with a target, at first": ("a, b = None, np.ones(3)", "a = b if a is None else a.fill(view['x']) or a"),
    "of a list": ("a, b = [0], [0]", "a[0] += 1; a = b = [1] if view['on'] else a"),
}


@pytest.mark.parametrize("bench_name", ["bench", "native_bench"])
@pytest.mark.parametrize("name", KEPT)
def test_it_runs_compiled_after_its_first_steps(request, bench_name, name):
    bench = request.getfixturevalue(bench_name)
    make = bench.maker(textwrap.dedent(KEPT[name]) + "\n")
    assert bench.compare(make, "controller", steps=20) >= 16


@pytest.mark.parametrize("name", ALIASED)
def test_a_change_in_place_under_two_names_stays_interpreted(bench, name):
    fn = bench.maker("{}\ndef fn(view):\n    global a, b\n    {}\n".format(*ALIASED[name]))()
    with pytest.raises(Untranslatable, match="two names"):
        bench.translate(fn, "controller")


def counter():
    count = 0

    def holds(view):
        nonlocal count
        count += 1
        return count / view["n"] > 2

    return holds


def test_memory_passes_to_the_interpreter_and_back_when_a_step_raises(bench):
    assert 15 < bench.compare(counter, steps=40) < 39
    assert bench.outcomes["raised"]


def test_memory_is_read_from_an_unpickled_function_and_written_back_in_place(bench):
    total = np.zeros(3)
    memory = bench.translate(lambda view: total.fill(view["x"])).memory
    copy = cloudpickle.loads(cloudpickle.dumps(lambda view: total.fill(view["x"])))
    live = copy.__closure__[0].cell_contents
    live[:] = [1, 2, 3]
    slots = pack(copy, memory)
    live[:] = 0
    unpack(copy, memory, slots)
    assert live.tolist() == [1, 2, 3]


def test_memory_does_not_pack_before_it_has_its_steady_types(bench):
    fn = bench.maker(textwrap.dedent(KEPT["a PID as a closure"]))()
    memory = bench.translate(fn, "controller").memory
    assert pack(fn, memory) is None
    bench.interpret(fn, "controller")
    assert len(pack(fn, memory)) == memory.slots


def test_what_only_another_fact_would_write_is_memory_too(bench):
    seen = 0

    def holds(view):
        nonlocal seen
        if "goal" in view["facts"]:
            seen += 1
        return seen > 0

    assert [place.key for place in bench.translate(holds).memory.places] == ["seen"]
