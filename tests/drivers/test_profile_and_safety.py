import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc import Driver, Input, Profile, Signal, UsageError, action, routine
from reflexarc.drivers.ports.serial_line import Deframer, encode
from reflexarc.drivers.safety import SafetyLayer, describe_refusal

ARM = Profile(
    max_hz=100,
    state={
        "q": Signal(shape=(2,), unit="rad"),
        "grip": Signal(),
        "mode": Signal(str),
        "eye": Signal("image", shape=(4, 4)),
    },
    inputs={
        "speed": Input(-1, 1, safe=0.0, max_slew=10),
        "goal": Input([-1, -2], [1, 2], safe="q", max_slew=1),
        "grip": Input(0, math.inf, safe=None),
    },
)
STATE = {"q": np.array([0.5, -0.5]), "grip": 0.25}
EVERYONE = (1, 1, 1)


async def awaited(self):
    pass


def yields(self):
    yield


def test_a_profile_survives_being_described():
    assert Profile.from_description(ARM.describe()) == ARM
    assert ARM.physical
    assert ARM.inputs["goal"].shape == (2,)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Input(1, -1, safe=0), "low limit"),
        (lambda: Input(1, 2, safe=0), "outside the limits"),
        (lambda: Input(0, [1, 2], safe=0, shape=(3,)), r"shape \(3,\)"),
        (lambda: Input(0, 1, safe=0, max_slew=0), "max_slew"),
        (lambda: Signal(list), "a signal is"),
        (lambda: Signal("image"), "needs shape"),
        (lambda: Profile(state={"time": Signal()}), "reserved"),
        (lambda: Profile(state={"x": float}), "Signal"),
        (lambda: Profile(state={"angle": Signal()}, inputs={"a": Input(0, 1, safe="angel")}), "did you mean 'angle'"),
        (lambda: Profile(inputs={"a": Input(0, 1, safe=0, channel="arm"), "b": Input(0, 1, safe=0)}), "every input"),
        (lambda: Profile(max_hz=0), "max_hz"),
        (lambda: Profile(max_hz=10, watchdog_ms=50), "longer than a period"),
        (lambda: Profile(reaction_delay_ms=5), "needs max_hz"),
        (lambda: type("Silent", (Driver,), {"write": awaited}), "cannot be async"),
        (lambda: routine(awaited), "cannot be async"),
        (lambda: action(yields), "only a @routine may yield"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cause(make, complaint):
    with pytest.raises(UsageError, match=complaint):
        make()


def test_a_safe_method_that_returns_nothing_is_told_so():
    with pytest.raises(ValueError, match="must return a dict"):
        SafetyLayer(ARM, STATE).use_computed_safe(None)


def test_an_input_has_no_default_safe_value_and_the_clock_key_is_not_read():
    with pytest.raises(TypeError, match="safe"):
        Input(0, 1)
    with pytest.raises(TypeError, match="clock"):
        Profile(clock="wall")


def test_the_watchdog_is_50_ms_or_three_periods():
    assert Profile(max_hz=1000).watchdog_seconds == 0.05
    assert Profile(max_hz=10).watchdog_seconds == pytest.approx(0.3)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.tuples(*[st.one_of(st.floats(), st.floats(-2.5, 2.5))] * 4))
def test_a_command_passes_only_if_every_value_is_finite_and_within_its_limits(values):
    limits = [(-1, 1), (-1, 1), (-2, 2), (0, math.inf)]
    bad = [
        slot
        for slot, (low, high) in enumerate(limits)
        if not (math.isfinite(values[slot]) and low <= values[slot] <= high)
    ]
    assert SafetyLayer(ARM, STATE).refusal(values, EVERYONE) == ((1, bad[0]) if bad else None)


def test_a_refusal_names_the_input_the_value_and_the_limit():
    assert describe_refusal("goal", ARM.inputs["goal"], 1, 2.5) == "goal[1] = 2.5 is above its limit of 2"


def test_a_ramp_starts_from_where_the_joint_really_is_and_going_safe_ignores_it():
    layer = SafetyLayer(ARM, {"q": np.zeros(2), "grip": 0.25})
    for _ in range(3):
        layer.accept((1.0, 1.0, -2.0, 0.75), EVERYONE, STATE, 0.01)
    assert layer.applied() == pytest.approx([0.3, 0.53, -0.53, 0.75])
    layer.go_safe({"q": np.array([0.51, -0.52])})
    assert layer.applied() == [0.0, 0.51, -0.52, 0.75]


def test_a_joint_that_sags_is_not_followed_down():
    layer = SafetyLayer(ARM, STATE)
    layer.accept((0.0, 0.0, 0.0, 0.0), (0, 0, 0), {"q": np.array([0.1, 0.1])}, 0.01)
    assert layer.command()["goal"].tolist() == [0.5, -0.5]
    assert layer.command()["grip"] == 0.25


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.binary(min_size=1, max_size=300), min_size=1, max_size=5), st.binary(max_size=50), st.data())
def test_serial_frames_are_found_among_noise_and_damaged_ones_are_dropped(frames, noise, data):
    damaged = bytearray(encode(b"a command that must not get through"))
    damaged[data.draw(st.integers(1, len(damaged) - 2))] ^= data.draw(st.integers(1, 255))
    line = noise + bytes(damaged) + noise.join(map(encode, frames))
    cut, deframer = data.draw(st.integers(0, len(line))), Deframer()
    assert deframer.feed(line[:cut]) + deframer.feed(line[cut:]) == frames
