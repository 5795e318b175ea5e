"""Spoilt and random input for each parser of what comes over a wire. The firmware's is among its tests."""

import json
import os
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import msgspec
import numpy as np

from reflexarc.bench.faults import babbler
from reflexarc.bench.faults.finding import Finding
from reflexarc.bench.faults.mutations import spoil_bytes, spoil_data
from reflexarc.bench.faults.referee import Referee
from reflexarc.drivers import frames
from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.frames import Kind
from reflexarc.drivers.mailbox import Mailbox
from reflexarc.drivers.ports.port import Port
from reflexarc.drivers.ports.serial_line import Deframer, encode
from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.drivers.relay import Customs, StateJudge
from reflexarc.drivers.safety import SafetyLayer
from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.feetech import FEETECH
from reflexarc.drivers.slots import encode_plain, offsets, pack_sense, read_sense, read_signal
from reflexarc.drivers.state_writer import StateWriter
from reflexarc.drivers.worker import Worker

Trial = Callable[[], bool]
"""Tries one input, and says whether it was accepted. It raises if anything is wrong."""

_MOST_NOTES = 5
_RICH = Profile(
    max_hz=100,
    senses=True,
    state={"x": Signal(unit="m"), "q": Signal(shape=(2,)), "n": Signal(int), "door": Signal(str, max_bytes=8)},
    inputs={"speed": Input(-1, 1, safe=0.0, max_slew=2), "goal": Input([-1, -2], 3, safe="q")},
    routines=("home",),
)


class WrongError(Exception):
    """A parser has accepted what it must not, or has lost what it must keep."""


def _require(is_so: object, what: str, data: bytes) -> None:
    if not is_so:
        raise WrongError(f"{what}: {data!r:.400}")


class _Motors(Driver):
    profile = Profile(watchdog_ms=60_000, inputs={"a": Input(-0.1, 0.7, safe=0.3), "b": Input(-9, 9, safe=0.0)})

    def read(self) -> dict[str, Any]:
        return {}

    def write(self, command: dict[str, Any]) -> None:
        self.inputs = list(command.values())


class _Deaf(Port):
    def send(self, frame: bytes) -> None:
        """What a worker answers is no part of these trials."""


def _worker_frames(dice: Random) -> Trial:
    motors, referee, now_ms = _Motors(), Referee(_Motors.profile), 2**32 - 1000
    mailbox = Mailbox()
    os.close(mailbox.bell)  # nothing rings it
    worker = Worker(motors, mailbox, _Deaf(), None, False, clock=lambda: now_ms)
    worker.begin()

    def trial() -> bool:
        nonlocal now_ms
        now_ms += dice.choice([0, 1, 7, 4000])
        data, obeyed = referee.next_input(dice, now_ms), referee.commands_obeyed
        referee.hear(data, now_ms)
        worker.on_frame(data)
        _require(motors.inputs == referee.inputs, f"{motors.inputs} was written, not {referee.inputs}", data)
        return referee.commands_obeyed > obeyed

    return trial


def _serial_framing(dice: Random) -> Trial:
    deframer = Deframer()

    def trial() -> bool:
        first, second = (
            dice.randbytes(dice.choice([1, 8, 40, 250, 251, 600])) + bytes(dice.randrange(3)) for _ in "12"
        )
        stream = (spoil_bytes(dice, encode(first)) if dice.random() < 0.9 else first) + encode(second)
        cut = dice.randrange(len(stream))
        found = deframer.feed(stream[:cut]) + deframer.feed(stream[cut:])
        _require(found[-1:] == [second] and set(found) <= {first, second}, "a frame was lost or made up", stream)
        return len(found) > 1

    return trial


def _profiles(dice: Random) -> Trial:
    description = _RICH.describe()

    def trial() -> bool:
        if dice.random() < 0.7:
            body = json.dumps(spoil_data(dice, description, also=(10**400, "\ud800"))).encode()
        else:
            body = spoil_bytes(dice, json.dumps(description).encode()) if dice.random() < 0.99 else b"[" * 5000
        try:
            profile = frames.read_profile(frames.frame(Kind.PROFILE, 1, body=body))
            StateJudge(profile)
        except DeviceError:
            return False
        encode_plain(profile.describe())
        _require(frames.read_profile(frames.profile_frame(1, profile, False)) == profile, "it changes", body)
        _require(all(entry.slots > 0 for entry in profile.state.values()), "a signal has no room", body)
        _require(0 < profile.watchdog_seconds * 1e9 < 2**63, "its watchdog is no time", body)
        SafetyLayer(profile, {}).command()
        return True

    return trial


def _messages(dice: Random) -> Trial:
    arrays = [msgspec.msgpack.Ext(1, encode_plain([kind, [1], bytes(8)])) for kind in ("O", "f8,(", "V0", "<f8", 3)]

    def trial() -> bool:
        sound = encode_plain(dice.choice(babbler.MESSAGES))
        if dice.random() < 0.5:
            body = encode_plain(spoil_data(dice, msgspec.msgpack.decode(sound), also=tuple(arrays)))
        else:
            body = spoil_bytes(dice, sound) if dice.random() < 0.99 else sound[:-1] + b"\x91" * 5000
        return frames.read_message(frames.frame(Kind.MESSAGE, 1, body=body)) is not None

    return trial


def _states(dice: Random) -> Trial:
    customs, writer = Customs(lambda _: None), StateWriter(_RICH, None)
    customs.admits(frames.profile_frame(1, _RICH, False))
    writer.write({"x": 1.5, "q": [1, 2], "n": 3, "door": "shut"})
    size, starts = 8 * writer.shape.senses, offsets(_RICH.state, writer.shape.signals)
    sound = frames.frame(Kind.STATE, 1, body=bytes(writer.buffer[frames.HEAD.size : size]))
    sense = pack_sense({"near": np.ones(2)})

    def trial() -> bool:
        if dice.random() < 0.7:
            data = spoil_bytes(dice, sound)
        else:
            data = sound + spoil_bytes(dice, sense[:64]).ljust(len(sense), b"\0")
        try:
            if not customs.admits(data) or data[1] != Kind.STATE:
                return False
        except DeviceError:
            return False
        values = {name: read_signal(_RICH.state[name], np.frombuffer(data), at) for name, at in starts.items()}
        _require(not np.isnan([values["x"], *values["q"]]).any(), "NaN came in", data)
        if len(data) > size:
            read_sense(data[size:])
        return True

    return trial


def _servo_packets(dice: Random) -> Trial:
    def trial() -> bool:
        family = dice.choice([DYNAMIXEL, FEETECH])
        bodies = [family.reply_mark + bytes(dice.choices(b"\0\1\x7f\xfd\xff\xff", k=dice.randint(1, 12))) for _ in "12"]
        stream = b"".join(family.packet(dice.randrange(253), body) for body in bodies)
        stream = spoil_bytes(dice, stream) if dice.random() < 0.9 else family.header + dice.randbytes(40)
        cut = dice.randrange(len(stream) + 1)
        found, unfinished = family.split(stream[:cut])
        found += family.split(unfinished + stream[cut:])[0]
        for servo, body in found:
            _require(family.packet(servo, body) in stream, "a packet passed without its checksum", stream)
        return bool(found)

    return trial


# What each must do, and its share of the inputs.
PARSERS: dict[str, tuple[Callable[[Random], Trial], str, float]] = {
    "frames to a worker": (_worker_frames, "it writes just what the protocol says", 0.40),
    "bytes on a serial line": (_serial_framing, "only whole frames pass, and the next one always does", 0.15),
    "profiles": (_profiles, "refused with a reason, or usable", 0.05),
    "messages": (_messages, "dropped, or well formed", 0.10),
    "states to a relay": (_states, "refused with a reason, or readable and free of NaN", 0.15),
    "servo packets": (_servo_packets, "none passes without its checksum", 0.13),
}
_CYCLE_SHARE = 0.02


def fuzz(name: str, count: int, seed: int) -> Finding:
    make, outcome, _ = PARSERS[name]
    trial, accepted, wrong = make(Random(f"{name} {seed}")), 0, []
    for number in range(count):
        try:
            accepted += trial()
        except Exception as error:
            wrong.append(f"input {number}: {type(error).__name__}: {error}")
    outcome = f"{outcome} ({accepted:,} accepted)"
    return Finding.of(f"fuzzed {name}", outcome, count, len(wrong), notes=wrong[:_MOST_NOTES])


def trials(count: int, seed: int) -> Iterator[Finding]:
    """Share `count` inputs among the parsers."""
    for name, (_, _, share) in PARSERS.items():
        yield fuzz(name, max(1, round(share * count)), seed)
    yield babbler.fuzz_a_run(max(1, round(_CYCLE_SHARE * count)), seed)
