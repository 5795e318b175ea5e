"""What the reactive process spends on compiled code is bounded."""

import select

import psutil
import pytest

from reflexarc import Profile, Signal
from reflexarc.reflex_engine import binder, orders
from reflexarc.reflex_engine.layout import Device, Layout
from reflexarc.reflex_engine.parcel import pack

LAYOUT = Layout([Device("probe", Profile(state={"x": Signal()}, inputs={}), "")])


@pytest.fixture
def answers():
    return []


@pytest.fixture
def binding(answers, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = binder.Binder(LAYOUT, answers.append)
    yield made
    made._end_compiler()


def ask_for(binding, serial, condition):
    (part,) = pack(LAYOUT, "the condition", ("condition", condition)).parts
    binding.obey(orders.Translate(serial, 1, "condition", part.description))
    binding.translate_one()


def test_past_the_limit_of_shapes_new_constants_are_taken_and_new_shapes_stay_interpreted(
    binding, answers, monkeypatch
):
    monkeypatch.setattr(binder, "MAX_SHAPES", 1)
    ask_for(binding, 1, lambda view: view["x"] > 1.0)
    ask_for(binding, 2, lambda view: view["x"] > 2.0)
    ask_for(binding, 3, lambda view: view["x"] * view["x"] > 1.0)
    assert [(answer.serial, "at its limit of 1 " in answer.reason) for answer in answers] == [(3, True)]


def test_a_compiler_that_is_stuck_is_killed_and_its_function_is_answered_for(binding, answers, monkeypatch):
    ask_for(binding, 1, lambda view: view["x"] > 1.0)
    compiler = psutil.Process(binding._compiler_process.pid)
    compiler.suspend()
    monkeypatch.setattr(binder, "_COMPILING_SECONDS", 0)
    binding.rest()
    select.select([binding.compiler], [], [], 60)
    binding.hear_compiler()
    assert [answer.reason for answer in answers] == ["the compiler's process ended while compiling it"]
    assert not compiler.is_running()
