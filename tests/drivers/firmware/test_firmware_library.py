"""The Arduino library, built for this computer, on a clock that counts bytes."""

import math
import subprocess

import numpy as np
import pytest

from reflexarc.drivers.frames import STATE_RECORD, Kind, frame, read_profile
from reflexarc.drivers.ports.serial_line import Deframer, encode

START_MS, TIMEOUT_MS = -1000, 60_000
STATE = np.dtype([*STATE_RECORD.descr, ("applied", "d", 2), ("echo", "d"), ("nan", "d"), ("infinity", "d")])
SAFE = [0.3, 0.0]
HELLO, READ = frame(Kind.HELLO, 7), frame(Kind.READ, 7)
CONNECTED_MS = START_MS + len(encode(HELLO))


@pytest.fixture
def answers(hosted_program):
    """The frames that a fresh device sends, given frames and, as numbers, milliseconds of silence."""

    def run(*script, raw=b""):
        stream = raw + b"".join(bytes(step) if isinstance(step, int) else encode(step) for step in script)
        return Deframer().feed(subprocess.run(hosted_program, input=stream, stdout=subprocess.PIPE, check=True).stdout)

    return run


@pytest.fixture
def states(answers):
    def run(*script, raw=b""):
        sent = answers(HELLO, *script, READ, raw=raw)
        return np.frombuffer(b"".join(answer for answer in sent if answer[1] == Kind.STATE), STATE)

    return run


@pytest.fixture
def command(command_frame):
    return lambda number, *values, stamp=CONNECTED_MS, **more: command_frame(7, number, stamp, values, **more)


def test_the_profile_has_the_declared_decimals_exactly(answers):
    profile = read_profile(*answers(HELLO))
    limits = {name: (entry.low, entry.high, entry.safe) for name, entry in profile.inputs.items()}
    assert limits == {"narrow": (-0.1, 0.7, 0.3), "wide": (-2e6, 1234.567, 0)}
    assert profile.hardware_timeout_ms == profile.watchdog_ms == TIMEOUT_MS


@pytest.mark.parametrize("values", [(-0.1, -2e6), (0.7, 1234.567), (-0.0, 5e-324)])
def test_a_value_on_its_limit_is_applied(states, command, values):
    (state,) = states(command(1, *values))
    assert (state["received"], state["refused_owner"], *state["applied"]) == (1, 0, *values)


@pytest.mark.parametrize(
    ("slot", "value"),
    [
        (0, math.nextafter(0.7, 1)),
        (0, math.nextafter(-0.1, -1)),
        (1, math.nextafter(1234.567, 2000)),
        (1, math.nextafter(-2e6, -3e6)),
        (1, -1e300),
        (1, -math.inf),
        (0, math.inf),
        (0, math.nan),
        (1, -math.nan),
    ],
)
def test_a_value_past_its_limit_refuses_the_whole_command(states, command, slot, value):
    values = [value if at == slot else 0.5 for at in range(2)]
    (state,) = states(command(1, 0.6, 0.6), command(2, *values, owners=(8, 9)))
    assert (state["received"], state["refused_owner"], state["refused_slot"]) == (2, 8 + slot, slot)
    assert state["refused_value"].tobytes() == np.float64(value).tobytes()
    assert list(state["applied"]) == SAFE


def test_an_input_without_an_owner_is_safe_whatever_its_value(states, command):
    (state,) = states(command(1, math.nan, 5.0, owners=(0, 1)))
    assert list(state["applied"]) == [0.3, 5.0]


def test_values_are_rounded_to_float32_as_numpy_does(states, command):
    dice = np.random.default_rng(0)
    ties = [1 + 2**-24, 1 + 3 * 2**-24, 2 - 2**-25]
    values = [*ties, *dice.uniform(-1, 1, 500) * 10 ** dice.uniform(-30, 3, 500)]
    seen = states(*(step for at, value in enumerate(values) for step in (command(at + 1, 0, value), READ)))
    assert list(seen["echo"][:-1]) == list(np.float32(values))
    assert np.isnan(seen["nan"]).all()
    assert (seen["infinity"] == -math.inf).all()


def test_repeated_and_overtaken_commands_are_dropped_and_gaps_are_counted(states, command):
    (state,) = states(command(1, 0.1, 0), command(4, 0.4, 0), command(4, 0.5, 0), command(3, 0.6, 0))
    assert (state["received"], state["lost"], state["applied"][0]) == (4, 2, 0.4)


def test_a_late_command_is_dropped_unless_it_only_lets_go(states, command):
    late, letting_go = states(TIMEOUT_MS, command(1, 0.5, 0), READ, command(2, 0.5, 0, owners=(0, 0)))
    assert (late["received"], letting_go["received"]) == (0, 2)


def test_silence_makes_it_safe_and_bars_commands_decided_before_that(states, command):
    fresh = {"stamp": START_MS + TIMEOUT_MS}
    script = (
        command(1, 0.5, 1),
        READ,
        TIMEOUT_MS,
        command(2, 0.5, 1, **fresh),
        READ,
        command(3, 0.5, 1, trips=1, **fresh),
    )
    driven, tripped, barred, resumed = states(*script)
    assert (tripped["trips"], list(tripped["applied"])) == (1, SAFE)
    assert TIMEOUT_MS - 20 < (int(tripped["stamp"]) - int(driven["stamp"])) % 2**32 <= TIMEOUT_MS
    assert (barred["received"], resumed["received"], list(resumed["applied"])) == (1, 3, [0.5, 1])


def test_commands_of_another_connection_are_ignored(states, command, command_frame):
    (state,) = states(command(1, 0.5, 1), frame(Kind.HELLO, 8), HELLO, command_frame(8, 2, START_MS, (0.5, 1)))
    assert (state["received"], list(state["applied"])) == (0, SAFE)


def test_a_connection_that_is_played_again_moves_nothing(states, command):
    first, again = states(command(1, 0.5, 1), READ, frame(Kind.BYE, 7), HELLO, command(1, 0.5, 1))
    assert (list(first["applied"]), list(again["applied"])) == ([0.5, 1], SAFE)


def test_a_halt_outlasts_the_connection_until_a_reset(answers, states, command):
    script = command(1, 0.5, 1), frame(Kind.HALT, 99), READ, frame(Kind.BYE, 0), HELLO
    fresh = command(1, 0.5, 1, stamp=CONNECTED_MS + sum(len(encode(step)) for step in script))
    halted, barred, resumed = states(*script, fresh, READ, frame(Kind.RESET, 7), fresh)
    assert list(halted["applied"]) == list(barred["applied"]) == SAFE
    assert list(resumed["applied"]) == [0.5, 1]
    assert answers(frame(Kind.HALT, 0), HELLO)[0][:8] == frame(Kind.PROFILE, 7, 1)


def test_states_are_sent_only_for_as_long_as_asked(states):
    numbers = states(500, frame(Kind.READ, 7, 20), 500)["number"]
    assert list(numbers) == list(range(1, 23))  # 21 in the 20 ms, then the one that ends every script


def test_another_version_is_answered_with_a_fault(answers):
    (fault,) = answers(b"\x02" + HELLO[1:])
    assert fault[1] == Kind.FAULT
    assert b"version 1" in fault


def test_every_damaged_or_cut_command_is_dropped(states, command):
    sound = encode(command(1, 0.5, 1))
    damaged = [sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :] for at in range(1, 46) for bit in range(8)]
    cut = [sound[:at] + b"\0" for at in range(len(sound) - 1)]
    (state,) = states(raw=encode(HELLO) + b"".join(damaged + cut))
    assert state["received"] == 0
