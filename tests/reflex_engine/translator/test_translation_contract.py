"""What the cycle relies on: shared shapes, facts and senses, deadlines, refusals, and the cache."""

import subprocess
import sys

import msgspec
import numpy as np
import pytest

from reflexarc.reflex_engine.layout import Outcome
from reflexarc.reflex_engine.translator import cache, loader
from reflexarc.reflex_engine.translator.description import describe
from reflexarc.reflex_engine.translator.facts import UNREADABLE, flatten_fact
from reflexarc.reflex_engine.translator.translate import Untranslatable, translate


def test_signals_and_thresholds_are_parameters_of_one_shape(bench):
    limit = 7
    first, second = bench.translate(lambda view: view["x"] < 0.2), bench.translate(lambda view: view["y"] < -limit)
    assert first.source == second.source
    assert first.block != second.block
    assert first.bounded


def test_new_captured_values_give_the_same_shape(bench):
    def drive(goal, gains, beam, mode):
        def control(view):
            if view["mode"] == mode and goal > 0 and view["scan"][beam] > 1:
                return {"speed": max(-0.8, min(0.8, 2 * (goal - view["x"]))), "force": gains * view["p"]}
            return None

        return bench.translate(control, "controller").source

    assert drive(5, np.ones(3), 0, "walk") == drive(-5.5, np.zeros(3), -17, "run")


def test_a_fact_is_read_anew_until_its_type_changes(bench):
    bench.set(x=1.0)
    bench.set_fact("goal", {"at": [0.5, 2], "name": "dock"})
    near = bench.translate(lambda view: view["facts"]["goal"]["at"][0] < view["x"])
    assert bench.call(near) is Outcome.TRUE
    bench.set_fact("goal", {"at": [1.5, 3], "name": "door"})
    assert bench.call(near) is Outcome.FALSE
    bench.set_fact("goal", {"at": [1.5], "name": "door"})
    assert bench.call(near) is Outcome.ASK_PYTHON


def test_an_absent_fact_has_a_cell_that_tells_when_it_comes(bench):
    optional = bench.translate(lambda view: view["facts"].get("armed", True))
    required = bench.translate(lambda view: view["facts"]["armed"])
    assert (bench.call(optional), bench.call(required)) == (Outcome.TRUE, Outcome.ASK_PYTHON)
    assert list(required.fact_cells) == ["armed"]
    bench.set_fact("armed", True)
    assert bench.call(optional) is Outcome.ASK_PYTHON


@pytest.mark.parametrize("bench_name", ["bench", "native_bench"])
def test_nested_facts_agree_with_the_interpreter(request, bench_name):
    bench = request.getfixturevalue(bench_name)
    route = [{"at": (0, 1.5), "stop": True}, {"at": (2, 3), "stop": None}]
    bench.set_fact("plan", {"route": route, "gains": np.eye(3), "rows": [[1, 2], [3, 4.5]], "mode": "walk"})

    def control(view):
        plan = view["facts"]["plan"]
        leg, row = plan["route"][view["n"] % 2], plan["rows"][view["k"] % 2]
        log = {"at": leg["at"][1], "row": np.array(row), "stop": bool(leg["stop"]), "on": plan["mode"] == view["mode"]}
        return {"force": plan["gains"] @ view["p"], "log": log}

    assert bench.compare(lambda: control, "controller") == 12


def test_a_tag_stands_for_type_and_shape_alone():
    values = [1, 1.0, True, None, "a", [1], [1, 1], {"a": 1}, {"b": 1}, np.ones(2), np.ones(2, int), np.ones((2, 1))]
    assert len({flatten_fact(value)[0] for value in values}) == len(values)
    assert flatten_fact({"a": [1.5, "x"]})[0] == flatten_fact({"a": (2.5, "y")})[0]
    for value in (np.zeros(8193), 2**60, b"bytes"):
        tag, slots = flatten_fact(value)
        assert (tag, len(slots)) == (UNREADABLE, 0)


def test_a_sense_may_change_its_simple_type_without_a_new_translation(native_bench):
    bench = native_bench
    bench.set_sense("gap", None)
    bench.set_sense("gap", None)

    def closing(view):
        gap = view["sensed"]["gap"]
        return gap is not None and gap != "far" and gap < (view["was"]["sensed"]["gap"] or 1)

    def change(rng):
        bench.set_sense("gap", rng.choice([None, 0.5, 2, False]))

    assert bench.compare(lambda: closing, steps=30, between=change) == 30
    translation = bench.translate(closing)
    bench.set_sense("gap", "broken", failed=True)
    assert bench.call(translation) is Outcome.ASK_PYTHON


def spin(view):
    while True:
        pass


@pytest.mark.parametrize("fn", [spin, lambda view: sum(range(10**12))])
def test_a_long_loop_gives_up_at_the_deadline(native_bench, fn):
    translation = native_bench.translate(fn)
    assert not translation.bounded
    assert native_bench.call(translation, seconds=0.001) is Outcome.ABORTED


@pytest.mark.parametrize(
    "body",
    [
        "1 / view['x']",
        "view['q'][view['n']]",
        "math.sqrt(view['x'] - 1)",
        "view['n'] ** 40",
        "int(view['y'])",
        "view['p'][view['p'] > 0].min()",
        "view['on'] or view['p']",
        "(view['x'] - 8) ** 0.5",
    ],
)
def test_what_python_raises_or_holds_otherwise_is_left_to_it(native_bench, body):
    native_bench.set(n=7, y=np.inf)
    translation = native_bench.translate(native_bench.maker(f"fn = lambda view: {body}\n")())
    assert native_bench.call(translation) is Outcome.ASK_PYTHON


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("print(view['x'])", r"print\(\) is not compiled"),
        ("view['units']", "units"),
        ("view['camera'].mean()", "images"),
        ("view['p'][0] = 1", "read-only"),
        ("return {'sped': 1}", "did you mean 'speed'"),
        ("return {'tau': view['p']}", r"shape \(7,\)"),
        ("return {'speed': 'fast'}", "takes a number"),
        ("return 1.0", "a command is a dict"),
        ("return {'log': 'text'}", "a log is compiled"),
        ("'al' in view['mode']", "part of a text"),
        ("NARROW * 2", "float32"),
        ("later = (r for r in view['q'])", "generator"),
        ("fn(view)", "calls itself"),
        ("import os", "import"),
        ("np.zeros(10**9)", "temporary arrays"),
        (" + ".join(["view['x']"] * 900), "nested too deeply"),
        ("[[[[a * b * c * d for a in row] for b in row] for c in row] for d in row]", "too long"),
        ("x = (x, x); " * 40, "holds more than"),
        ("np.array([[[0] * 1000] * 1000] * 1000)", "holds more than"),
    ],
    ids=lambda text: text[:24],
)
def test_a_refusal_gives_the_line_and_the_reason(bench, line, reason):
    fn = bench.maker(
        f"NARROW = np.ones(3, np.float32)\ndef fn(view):\n    x, row = 1, [view['x']] * 12\n    {line}\n"
    )()
    with pytest.raises(Untranslatable, match=reason) as refusal:
        bench.translate(fn, "controller")
    assert refusal.value.line == 4


def test_a_malformed_description_is_refused(bench):
    limit = 1
    description = describe(lambda view: view["x"] > limit)
    broken = msgspec.structs.replace(description, values=description.values[:1])
    with pytest.raises(Untranslatable):
        translate(broken, "condition", bench.layout, {}, {})


def test_no_text_of_the_users_reaches_the_source(bench):
    source = bench.translate(lambda view: view["mode"] == "secret" and view["x"] > 1234.5).source
    assert "secret" not in source
    assert "1234" not in source


LOAD_ELSEWHERE = """
import sys
from reflexarc.reflex_engine.translator import loader
loader.load(sys.stdin.read())
print(next(iter(loader._loaded.values())).shape.cache_hits)
"""


def test_another_process_loads_a_shape_from_disk_and_rebuilds_a_damaged_one(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = bench.translate(lambda view: view["x"] * view["y"] * view["z"] > view["q"].min()).source

    def cache_hits():
        command = [sys.executable, "-P", "-c", LOAD_ELSEWHERE]
        return int(subprocess.run(command, input=source, text=True, capture_output=True, check=True).stdout)

    assert not cache.is_compiled(source)
    assert loader.load(source) == loader.load(source)
    assert cache.is_compiled(source)
    assert cache_hits() == 1
    next(tmp_path.rglob("*.nbc")).write_bytes(b"damaged")
    assert not cache.is_compiled(source)
    assert cache_hits() == 0
    assert cache.is_compiled(source)
