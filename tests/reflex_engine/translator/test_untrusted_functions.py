"""Confined code writes its own description and its own memory. Neither may take compiled code out of bounds."""

import ast
import math
import random

import numpy as np
import pytest

from reflexarc.reflex_engine.layout import Outcome
from reflexarc.reflex_engine.translator import facts
from reflexarc.reflex_engine.translator.memory import pack
from reflexarc.reflex_engine.translator.translate import Untranslatable

KEEPS_AN_INDEX = """
at, table = 0, np.arange(3.0)
def fn(view):
    global at
    table[at] += 1
    speed = table[at] + table[at:].sum() + view["p"][at]
    at = (at + 1) % 3
    return {"speed": speed}
"""


def test_a_fraction_passed_off_as_an_index_stays_inside_the_array(bench):
    fn = bench.maker(KEEPS_AN_INDEX)()
    translation = bench.translate(fn, "controller")
    memory = pack(fn, translation.memory)
    (place,) = [place for place in translation.memory.places if place.key == "at"]
    memory[place.offset + 1] = -0.5
    bench.set(p=[10, 20, 30], v=[99, 99, 99])
    assert bench.call(translation, memory) is Outcome.TRUE
    assert bench.result(translation, "controller", Outcome.TRUE)[0] == {"speed": [1 + 2 + 10]}


def test_any_memory_is_left_to_the_interpreter_or_gives_a_log_that_can_be_read(bench):
    source = """
last = 0
def fn(view):
    global last
    before, last = last, None if view["on"] else 1 if view["hit"] else 0.5
    return {"log": before}
"""
    translation, rng, outcomes = bench.translate(bench.maker(source)(), "controller"), random.Random(0), set()
    for _ in range(300):
        memory = np.array(rng.choices([0, 1, 2, 3, -0.5, 1e300, math.nan], k=translation.memory.slots))
        outcomes.add(outcome := bench.call(translation, memory))
        if outcome is Outcome.TRUE:
            with np.errstate(invalid="ignore"):
                bench.result(translation, "controller", outcome)
    assert outcomes == {Outcome.TRUE, Outcome.ASK_PYTHON}


@pytest.mark.parametrize(
    "source",
    [
        r"fn = lambda view: {'speed': view['facts'].get('\ud800', 0)}",
        r"fn = lambda view: {'log': {'\ud800': view['x']}}",
        "seen = {True: 0.0}\ndef fn(view):\n    seen[True] += view['x']",
    ],
)
def test_names_that_the_arbiter_could_not_be_sent_are_left_to_the_interpreter(bench, source):
    with pytest.raises(Untranslatable) as refusal:
        bench.translate(bench.maker(source)(), "controller")
    assert refusal.value.reason.encode()


def test_none_of_the_users_text_is_in_the_generated_source(bench):
    source = """
class Marked:
    marked_attribute = "marked text"
marked_state = {"marked key": "marked a"}
def fn(marked_view):
    marked_state["marked key"] = "marked b" if marked_view["mode"] == Marked.marked_attribute else "marked a"
    return {"log": {"marked name": marked_view["facts"]["marked fact"]["marked item"] + 31337}}
"""
    bench.set_fact("marked fact", {"marked item": 1.0})
    generated = bench.translate(bench.maker(source)(), "controller").source
    assert "marked" not in generated.lower()
    assert "31337" not in generated
    assert not [node for node in ast.walk(ast.parse(generated)) if isinstance(getattr(node, "value", 0), str)]


def test_facts_of_different_sizes_never_share_a_tag(monkeypatch):
    monkeypatch.setattr(facts, "text_code", lambda _form: 7.0)
    assert len({facts.flatten_fact([0.5] * size)[0] for size in (0, 1, 2, facts.MAX_FACT_SLOTS)}) == 4
