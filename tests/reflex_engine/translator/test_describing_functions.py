"""Finding a function's source, what it reads, and what it shares with another."""

import collections
import importlib.util
import types

import numpy as np
import pytest

from reflexarc.drivers.errors import UsageError
from reflexarc.reflex_engine.layout import Outcome
from reflexarc.reflex_engine.translator.description import describe, shares_memory
from reflexarc.reflex_engine.translator.reads import Reads, find_reads
from reflexarc.reflex_engine.translator.translate import Untranslatable


def test_lambdas_on_one_line_are_told_apart(bench):
    bench.set(x=1.0)
    above, below, make = lambda view: view["x"] > 0, lambda view: view["x"] < 0, lambda k: lambda view: view["x"] > k
    outcomes = [bench.call(bench.translate(fn)) for fn in (above, below, make(0), make(2))]
    assert outcomes == [Outcome.TRUE, Outcome.FALSE, Outcome.TRUE, Outcome.FALSE]


def test_a_file_edited_since_it_was_loaded_is_not_translated(bench, tmp_path):
    file = tmp_path / "guards.py"
    file.write_text("def near(view):\n    return view['x'] < 0.2\n")
    spec = importlib.util.spec_from_file_location("guards", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    file.write_text("def near(view):\n    return view['x'] < 0.9\n")
    with pytest.raises(Untranslatable, match="does not match"):
        bench.translate(module.near)


@pytest.mark.parametrize("fn", [eval("lambda view: view['x']"), len, np.random.default_rng(0).normal])
def test_a_callable_without_source_reads_everything_and_stays_interpreted(bench, fn):
    assert find_reads(describe(fn), bench.layout).everything
    with pytest.raises(Untranslatable, match=r"no source|not a function written in Python"):
        bench.translate(fn)


def test_a_snapshot_is_bounded_and_runs_none_of_the_users_code(bench):
    class Touchy:
        def __getattr__(self, name):
            raise SystemExit

    huge, touchy, loop = list(range(10**6)), Touchy(), []
    loop.append(loop)
    assert len(describe(lambda view: (huge, touchy.gain, loop)).values) < 20


def far(state, key):
    return state[key] > 1


def guarded(view):
    try:
        return view["absent"]
    except KeyError:
        return str(view["x"])


KEY = "y"


@pytest.mark.parametrize(
    ("fn", "reads"),
    [
        (lambda view: view["x"] > view["was"]["y"], Reads(frozenset("xy"))),
        (lambda view: far(view, KEY) or far(view["was"], key="z"), Reads(frozenset("yz"))),
        (lambda view: any(view[key] for key in ("x", "y")), Reads(frozenset("xy"))),
        (lambda view: view["unchanged"]["x"] > 1, Reads(frozenset("x"), always=True)),
        (lambda view: view["facts"].get("a") and view["was"]["sensed"]["b"], Reads(senses=True, facts=True)),
        (lambda view: view.get("absent", 0) or ("other" in view and view["other"]), Reads()),
        (guarded, Reads(frozenset("x"))),
        (lambda view: view[view["mode"]], Reads(frozenset(["mode"]), everything=True)),
        (lambda view, *keys: view[keys[0]], Reads(everything=True)),
        (lambda view: print(view), Reads(everything=True)),
        (lambda view: [view][0]["x"], Reads(everything=True)),
    ],
)
def test_reads_are_followed_through_helpers_and_captured_keys(bench, fn, reads):
    assert find_reads(describe(fn), bench.layout) == reads


@pytest.mark.parametrize(
    ("fn", "nearest"),
    [
        (lambda view: view["scna"], "scan"),
        (lambda view: view["age"]["mdoe"], "mode"),
        (lambda view: view["command"]["sped"], "speed"),
    ],
)
def test_a_misspelt_name_is_an_error_with_the_nearest_one(bench, fn, nearest):
    with pytest.raises(UsageError, match=rf"did you mean '{nearest}'.*line {fn.__code__.co_firstlineno}\)"):
        find_reads(describe(fn), bench.layout)


def test_sharing_counts_only_what_one_function_writes_and_the_other_reads():
    count, target, integral = 0, np.ones(3), np.zeros(3)
    state, history = types.SimpleNamespace(error=0.0, goal=1.0), collections.deque()

    def add_to(array, amount):
        array += amount

    def control(view):
        nonlocal count
        count += 1
        error = target - view["p"]
        error *= 2
        add_to(integral, error)
        state.error = state.goal - view["x"]
        history.append(error)

    assert not shares_memory(control, lambda view: np.allclose(view["p"], target) and view["x"] > state.goal)
    for until in (lambda v: count > 3, lambda v: integral.max() > 1, lambda v: state.error < 1, lambda v: len(history)):
        assert shares_memory(control, until)
        assert shares_memory(until, control)
