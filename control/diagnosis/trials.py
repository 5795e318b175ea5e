"""The trials of `reflexarc check`. Each says what it saw, or raises `ShortfallError`."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np

from reflexarc.control.diagnosis.probe import WRAP, Command, Probe, State
from reflexarc.drivers.frames import Kind
from reflexarc.drivers.profile import Input
from reflexarc.drivers.safety import GuardedInput, describe_refusal
from reflexarc.drivers.slots import Slots, offsets

_WATCHED_SECONDS, _FEWEST_STATES = 0.5, 6
_RATE_TOLERANCE = 1.25
_NUDGE = 0.01  # of an input's range, and at most this much of its unit
_TRIES = 20
_SINGLE_PRECISION = 1e-6  # firmware keeps its values as 32-bit floats


class ShortfallError(Exception):
    """The device breaks a rule, and can still be tried on the others."""


class DoubtError(Exception):
    """The device broke a rule once, and this computer may be to blame."""


class NotApplicableError(Exception):
    """The trial means nothing for this device."""


Trial = Callable[[Probe], str]


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ShortfallError(otherwise)


def _is_near(values: Slots, others: Slots) -> bool:
    return np.allclose(values, others, rtol=_SINGLE_PRECISION, atol=0)


# These drive nothing.


def signals(probe: Probe) -> str:
    declared = probe.profile.state
    for _ in range(_FEWEST_STATES):
        slots = probe.read().signals
        for (name, signal), at in zip(declared.items(), offsets(declared).values(), strict=True):
            has_nan = signal.kind != "text" and np.isnan(slots[at : at + signal.slots]).any()
            _require(signal.nan or not has_nan, f"the signal {name!r} is NaN, which only a Signal(nan=True) may be")
    return "each is as its profile declares it"


def rate(probe: Probe) -> str:
    profile = probe.profile
    gaps = _watch(probe)
    usual, longest = statistics.median(gaps), max(gaps)
    _require(
        not profile.max_hz or usual <= _RATE_TOLERANCE * profile.period,
        f"a cycle takes {1000 * usual:.1f} ms, and max_hz = {profile.max_hz or 0:g} allows {1000 * profile.period:.1f}",
    )
    if longest > profile.watchdog_seconds:
        silence = f"it was silent for {1000 * longest:.0f} ms, and watchdog_ms is {1000 * profile.watchdog_seconds:g}"
        _require(max(_watch(probe)) <= profile.watchdog_seconds, silence)
        raise DoubtError(f"once, {silence}")
    return f"a state every {1000 * usual:.1f} ms, and {1000 * longest:.1f} ms at worst"


def _watch(probe: Probe) -> list[float]:
    """The seconds between states for a while. Each is answered with safe values, so that writing counts too."""
    profile = probe.profile
    seconds = max(_WATCHED_SECONDS, _FEWEST_STATES * profile.period)
    states = [probe.read()]
    if profile.max_hz and not profile.step_seconds:
        probe.ask_for_states(seconds + probe.patience)
        states = [probe.next_state()]
    while len(states) < _FEWEST_STATES or states[-1].arrived_at - states[0].arrived_at < seconds:
        if profile.inputs or profile.step_seconds:
            probe.send({}, states[-1])
        states.append(probe.next_state() if profile.max_hz or profile.step_seconds else probe.read())
    probe.settle()
    return [later.arrived_at - earlier.arrived_at for earlier, later in itertools.pairwise(states)]


def safe_values(probe: Probe) -> str:
    _need_inputs(probe)
    for name, values in probe.carry_out({}).applied.items():
        declared = probe.profile.inputs[name]
        if declared.safe is not None:
            _require(np.isfinite(values).all(), f"{name} has no safe value: {declared.safe!r} gives none")
        if declared.has_constant_safe:  # a joint may rest where it may not be sent
            guarded = GuardedInput(name, declared, 0)
            if not (guarded.allows(values.tolist()) or _is_near(values, np.array(declared.flat("safe")))):
                index = guarded.first_offender(values.tolist())
                raise ShortfallError(f"with nobody driving, {describe_refusal(name, declared, index, values[index])}")
    return "it takes a command that drives nothing"


def receipts(probe: Probe) -> str:
    _need_inputs(probe)
    before = probe.carry_out({})
    probe.sent += 1
    after = probe.carry_out({})
    _require(after.head["lost"] != before.head["lost"], "it did not count a command that never came")
    probe.send({}, after, number=before.head["received"])
    _require(probe.settle().head["received"] == after.head["received"], "it carried out a repeated command")
    probe.send({}, after, connection=probe.link.connection % 0xFFFF + 1)
    _require(probe.settle().head["received"] == after.head["received"], "it obeyed another connection")
    return "it counts a lost command, and drops a repeated one and another connection's"


def reopening(probe: Probe) -> str:
    probe.restart()
    probe.read()
    return "it closes cleanly, and comes back with the same profile"


def _need_inputs(probe: Probe) -> None:
    if not probe.profile.inputs:
        raise NotApplicableError("it has no inputs")


# These drive each input a little way off its safe value.


def _nudged(declared: Input, values: Slots) -> Slots:
    low, high = np.array(declared.flat("low")), np.array(declared.flat("high"))
    step = 1.0 if declared.whole else _NUDGE * np.minimum(high - low, 1.0)
    nudged: Slots = np.clip(np.where(values + step <= high, values + step, values - step), low, high)
    return nudged


def _nudge(probe: Probe) -> Command:
    """It leaves out an input that has never had a value, as nothing says how far it would jump."""
    _need_inputs(probe)
    resting = probe.carry_out({}).applied
    inputs = probe.profile.inputs
    command = {name: _nudged(inputs[name], values) for name, values in resting.items() if np.isfinite(values).all()}
    command = {name: values for name, values in command.items() if np.any(values != resting[name])}
    if not command:
        raise NotApplicableError("no input has a present value to move from")
    return command


def _drive(probe: Probe) -> State:
    """A state in which the device is being driven. An episode's end or a stall may get in between."""
    command = _nudge(probe)
    for _ in range(_TRIES):
        trips = probe.read().head["trips"]
        state = probe.carry_out(command)
        _require(state.head["refused_owner"] != probe.sent, "it refused a command within its limits")
        if state.head["trips"] == trips:
            return state
    raise ShortfallError("it goes safe by itself at every command")


def _require_release(probe: Probe, driven: State, now: State, occasion: str) -> None:
    """Only constant safe values show it: any other may be the very value that was driven."""
    for name, declared in probe.profile.inputs.items():
        if declared.has_constant_safe and not _is_near(driven.applied[name], np.array(declared.flat("safe"))):
            _require(not _is_near(now.applied[name], driven.applied[name]), f"{name} was still driven {occasion}")


def driving(probe: Probe) -> str:
    command = _nudge(probe)
    driven = _drive(probe)
    for name, values in command.items():
        declared = probe.profile.inputs[name]
        if declared.has_constant_safe and declared.max_slew is None:
            is_applied = not _is_near(driven.applied[name], np.array(declared.flat("safe")))
            _require(is_applied or _is_near(driven.applied[name], values), f"it did not apply the value for {name}")
    _require_release(probe, driven, probe.carry_out({}), "after it was let go")
    return "it takes a command, and is safe again when let go"


def limits(probe: Probe) -> str:
    for name, values in _nudge(probe).items():
        declared = probe.profile.inputs[name]
        for bad in _forbidden(declared):
            state = probe.carry_out({name: np.array([*values[:-1], bad])})
            is_refused = state.head["refused_owner"] == probe.sent
            probe.carry_out({})
            _require(is_refused, f"it took a command in which {describe_refusal(name, declared, len(values) - 1, bad)}")
    return "it refuses NaN, infinity and values out of range"


def _forbidden(declared: Input) -> Iterator[float]:
    """Values that an input's last number may not have."""
    low, high = declared.flat("low")[-1], declared.flat("high")[-1]
    yield from (math.nan, math.inf)
    for limit, side in ((low, -1), (high, 1)):
        if math.isfinite(limit):
            yield limit + side * 10 * _SINGLE_PRECISION * max(1.0, abs(limit))
    if declared.whole and 0 < high - low < math.inf:
        yield low + 0.5


def late_commands(probe: Probe) -> str:
    if probe.profile.step_seconds:
        raise NotApplicableError("its time stands still between commands")
    command, state = _nudge(probe), probe.read()
    too_old = state.head["stamp"] - math.ceil(2000 * probe.profile.watchdog_seconds)
    number = probe.send(command, state, stamp=too_old % WRAP)
    _require(probe.settle(number).head["received"] != number, "it carried out a command older than watchdog_ms")
    return "it drops a command that is older than watchdog_ms"


def watchdog(probe: Probe) -> str:
    profile = probe.profile
    if profile.is_stepped_simulation:
        raise NotApplicableError("nothing happens to it between commands")
    state = driven = _drive(probe)
    allowed_ms = 1000 * (2 * profile.watchdog_seconds + profile.period)
    give_up_at = time.monotonic() + 2 * probe.patience  # in case its clock stands still
    while state.head["trips"] == driven.head["trips"]:
        silent_ms = (state.head["stamp"] - driven.head["stamp"]) % WRAP
        _require(
            silent_ms <= allowed_ms and time.monotonic() < give_up_at,
            f"it was still driven {silent_ms} ms after the last command",
        )
        time.sleep(profile.watchdog_seconds / 10)
        state = probe.read()
    _require_release(probe, driven, state, "after its watchdog had tripped")
    return f"it goes safe by itself when commands stop; watchdog_ms is {1000 * profile.watchdog_seconds:g}"


def new_connection(probe: Probe) -> str:
    driven = _drive(probe)
    probe.reconnect()
    _require_release(probe, driven, probe.read(), "after another run had connected")
    return "it goes safe when another run connects"


def emergency_stop(probe: Probe) -> str:
    command, driven = _nudge(probe), _drive(probe)
    probe.link.send(Kind.HALT)
    try:
        state = probe.settle()
        _require_release(probe, driven, state, "after the emergency stop")
        number = probe.send(command, state)
        after = probe.settle(number).head  # a stepped device gives a receipt, and counts it as lost
        is_dropped = after["received"] != number or after["lost"] != state.head["lost"]
        _require(is_dropped, "it obeyed a command during the emergency stop")
    except ShortfallError:
        probe.link.send(Kind.RESET)
        raise
    probe.link.send(Kind.RESET)  # but not after a fault, which may be a real press of the button
    _drive(probe)
    return "it goes safe, and obeys nothing until it is reset"


STILL: dict[str, Trial] = {"signals": signals, "rate": rate, "safe values": safe_values, "receipts": receipts}
MOVING: dict[str, Trial] = {
    "driving": driving,
    "limits": limits,
    "late commands": late_commands,
    "watchdog": watchdog,
    "new connection": new_connection,
    "emergency stop": emergency_stop,
}
