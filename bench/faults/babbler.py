"""A device that sends a real run well-formed nonsense, to reach the cycle's and the arbiter's parsing."""

import contextlib
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from threading import Event

import msgspec
import numpy as np

from reflexarc.bench.faults.finding import Finding
from reflexarc.bench.faults.mutations import EDGE_NUMBERS, spoil_data
from reflexarc.control.run import start
from reflexarc.drivers import frames
from reflexarc.drivers.frames import COMMAND_HEAD, STATE_HEAD, VERSION, Kind, StateShape
from reflexarc.drivers.ports.port import wait
from reflexarc.drivers.ports.zeromq import ListeningPort
from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.drivers.slots import encode_plain
from reflexarc.units.motion import act, get_state
from reflexarc.units.outcomes import Escalation

MESSAGES = (
    frames.Pause("unit"),
    frames.RunRoutine(1, "home", {"speed": 0.1}),
    frames.DefineSense(1, 0, "state['x']"),
    frames.Answer(1, {"height": np.ones(2)}),
    frames.Answer(2, "refused", "it failed"),
    frames.Event("HOMED", {"reason": "done", "at": [1.5]}),
    frames.Event("EPISODE_ENDED", {"reason": "done", "by": "it"}),
    frames.RoutinePriority(2),
)
_SPEED = 0.5
_PROFILE = Profile(
    physical=False,
    max_hz=500,
    watchdog_ms=5000,
    state={"x": Signal(nan=True, noise=0.1), "q": Signal(shape=(3,), nan=True), "door": Signal(str, max_bytes=8)},
    inputs={"speed": Input(-1, 1, safe=0.0), "grip": Input(0, 1, safe=None)},
    routines=("home",),
)
_COMMAND = struct.Struct(f"{COMMAND_HEAD.format}2d2I")
_BURST = 5  # few enough that no queue on the way drops any


class _Babbler:
    def __init__(self, address: str, count: int, dice: Random) -> None:
        self._port, self._dice = ListeningPort(address), dice
        self._connection = self._number = self._received = self._owner = self.commands = 0
        self._slots = StateShape(_PROFILE).senses - STATE_HEAD.size // 8
        self.left, self.wrong, self.must_end = count, list[str](), Event()

    def serve(self) -> None:
        with contextlib.closing(self._port):
            while not self.must_end.is_set():
                while heard := self._port.receive(wait([self._port], 0)):
                    self._hear(heard[-1])
                for _ in range(_BURST if self._connection else 0):
                    self._port.send(self._nonsense() if self.commands and self.left else self._state())
                time.sleep(_PROFILE.period)

    def _hear(self, data: bytes) -> None:
        _, kind, connection, number = frames.HEAD.unpack_from(data)
        if kind == Kind.HELLO:
            self._connection = connection
            self._port.send(frames.profile_frame(connection, _PROFILE, False))
        elif kind == Kind.COMMAND:
            *_, speed, grip, owner, grip_owner = _COMMAND.unpack(data)
            self._received, self._owner, self.commands = number, owner, self.commands + 1
            if grip_owner or (owner and speed != _SPEED):
                self.wrong.append(f"the run commanded {speed} and {grip}")

    def _state(self) -> bytes:
        self._number += 1
        head = STATE_HEAD.pack(VERSION, Kind.STATE, self._connection, self._number, 0, self._received, *[0] * 6)
        return head + bytes(8 * self._slots)

    def _nonsense(self) -> bytes:
        dice = self._dice
        self.left -= 1
        if dice.random() < 0.1:
            message = msgspec.msgpack.decode(encode_plain(dice.choice(MESSAGES)))
            return frames.frame(Kind.MESSAGE, self._connection, body=encode_plain(spoil_data(dice, message)))
        head = list(STATE_HEAD.unpack_from(self._state()))
        for place in range(4, len(head)):
            if dice.random() < 0.05:
                largest = 2 ** (8 * struct.calcsize(STATE_HEAD.format[1 + place])) - 1
                head[place] = dice.choice([1, self._owner & largest, largest, dice.randint(0, largest)])
        slots = [
            dice.choice([dice.randbytes(8), struct.pack("<d", dice.choice(EDGE_NUMBERS))]) for _ in range(self._slots)
        ]
        return STATE_HEAD.pack(*head) + b"".join(slots)


def fuzz_a_run(count: int, seed: int) -> Finding:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as threads:
        address = f"ipc://{folder}/babbler"
        babbler = _Babbler(address, count, Random(seed))
        serving = threads.submit(babbler.serve)
        try:
            with start(address, quiet=True, trace=f"{folder}/trace.mcap") as run:
                while babbler.left and not serving.done():
                    with contextlib.suppress(Escalation):
                        act({"speed": _SPEED}, seconds=0.05)
                    get_state()
                faults = [str(event) for event in run.events if event.name in ("REACTIVE_FAULT", "TRACE_FAILED")]
        finally:
            babbler.must_end.set()
        serving.result()
    wrong = babbler.wrong + faults
    outcome = f"it lives, and commands only what its program does ({babbler.commands:,} commands)"
    return Finding.of("fuzzed states and messages to a run", outcome, count, len(wrong), notes=wrong[:5])
