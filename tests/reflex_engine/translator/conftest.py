"""A heap with one robot in it, on which a function runs both compiled and interpreted."""

import ctypes
import linecache
import math
import random
import re
import time
from collections import Counter

import msgspec
import numpy as np
import pytest

from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.drivers.slots import SENSE_SLOTS, decode_plain, encode_plain, pack_sense, sense_tag, text_code
from reflexarc.reflex_engine.layout import DEADLINE, DT, ELAPSED, LOG_SLOTS, TIME, Device, Layout, Outcome
from reflexarc.reflex_engine.translator import loader, runtime
from reflexarc.reflex_engine.translator.description import Description, describe
from reflexarc.reflex_engine.translator.facts import flatten_fact
from reflexarc.reflex_engine.translator.log import read_log
from reflexarc.reflex_engine.translator.memory import pack, unpack
from reflexarc.reflex_engine.translator.translate import Translation, translate
from reflexarc.reflex_engine.view import Surroundings, View, write_command

PROFILE = Profile(
    state={
        **{name: Signal(nan=True) for name in ("x", "y", "z")},
        **{name: Signal(int) for name in ("n", "k")},
        **{name: Signal(bool) for name in ("on", "hit")},
        **{name: Signal(shape=(3,), nan=True) for name in ("p", "v")},
        **{name: Signal(shape=(7,)) for name in ("q", "dq")},
        "ticks": Signal(int, shape=(3,)),
        "feet": Signal(bool, shape=(3,)),
        "rot": Signal(shape=(3, 3)),
        "scan": Signal(shape=(360,), nan=True),
        "mode": Signal(str),
        "camera": Signal("image", shape=(4, 4)),
    },
    inputs={
        "speed": Input(-1, 1, safe=0.0),
        "turn": Input(-1, 1, safe=0.0),
        "force": Input(-1, 1, safe=0.0, shape=(3,)),
        "tau": Input(-1, 1, safe=0.0, shape=(7,)),
    },
    senses=True,
)
LAYOUT = Layout([Device("robot", PROFILE)])
AWKWARD_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 3.0, 1e300, -1e300, 5e-324, math.inf, -math.inf, math.nan]
AWKWARD_INTS = [2**31, -(2**40), 2**52 + 1, 2**53 - 1]
_NATIVE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class GuardedHeap:
    """The heap as a shape sees it when it is run as plain Python. A slot that is not the shape's own is an error."""

    def __init__(self, slots, readable, writable):
        self._slots, self._readable, self._writable = slots, readable, writable

    def __getitem__(self, at):
        assert 0 <= at < self._readable, f"read of slot {at}"
        return self._slots[at]

    def __setitem__(self, at, value):
        assert any(int(at) in span for span in self._writable), f"write of slot {at}"
        self._slots[at] = value


class Bench:
    """With `native` off, shapes run as plain Python: no compiling to wait for, and every access is checked."""

    layout = LAYOUT

    def __init__(self, native):
        self.native = native
        self.heap = np.zeros(LAYOUT.fixed_slots + 100_000)
        self.words = self.heap.view(np.int64)
        self.facts, self.senses = {}, {}
        self.outcomes = Counter()
        self.set(mode="")

    def set(self, **signals):
        for name, value in signals.items():
            place = LAYOUT.signals[name]
            now, was = (self.heap[at : at + place.signal.slots] for at in (place.now, place.was))
            was[:] = now
            if isinstance(value, str):
                now[0], now[1:] = text_code(value), np.frombuffer(value.encode().ljust(8 * len(now) - 8, b"\0"))
            else:
                now[:] = np.ravel(value)

    def set_fact(self, name, value):
        self.facts[name] = decode_plain(encode_plain(value))

    def set_sense(self, name, value, failed=False):
        cell = self.senses.get(name, (len(self.senses),))[0]
        self.senses[name] = (cell, sense_tag(value)[0])
        place = LAYOUT.senses[cell]
        self.heap[place.was : place.was + SENSE_SLOTS] = self.heap[place.now : place.now + SENSE_SLOTS]
        self.heap[place.now : place.now + SENSE_SLOTS] = np.frombuffer(pack_sense(value, failed))

    def shuffle(self, rng, awkwardness):
        """Draw a new state. Ordinary floats are multiples of 1/8, so that the order of a sum does not matter."""

        def draw(kind):
            if kind == "bool":
                return rng.random() < 0.5
            if rng.random() < awkwardness:
                return rng.choice(AWKWARD_FLOATS if kind == "float" else AWKWARD_INTS)
            return rng.randint(-32, 32) / 8 if kind == "float" else rng.randint(-3, 4)

        numeric = {name: s for name, s in PROFILE.state.items() if s.kind in ("float", "int", "bool")}
        self.set(**{name: [draw(s.kind) for _ in range(s.slots)] for name, s in numeric.items()})
        self.set(mode=rng.choice(["idle", "walk", "run", ""]))
        self.heap[[TIME, DT, ELAPSED]] += [0.125, 0.125 - self.heap[DT], 0.125]
        for start, end in ((LAYOUT.changed_at, LAYOUT.command), (LAYOUT.command, LAYOUT.view_slots)):
            self.heap[start:end] = [rng.randint(-8, 8) / 8 for _ in range(start, end)]

    def translate(self, fn, role="condition"):
        description = msgspec.msgpack.decode(msgspec.msgpack.encode(describe(fn)), type=Description)
        translation = translate(description, role, LAYOUT, self.facts, self.senses)
        return msgspec.msgpack.decode(msgspec.msgpack.encode(translation), type=Translation)

    def call(self, translation, memory=None, seconds=60.0):
        """Call the shape once. It updates `memory` in place."""
        heap, words, base = self.heap, self.words, LAYOUT.fixed_slots
        memory = np.zeros(0) if memory is None else memory
        kept = range(base + len(translation.block) // 8, base + len(translation.block) // 8 + len(memory))
        heap[base : kept.stop] = np.concatenate([np.frombuffer(translation.block), memory])
        words[base], end = kept.start, kept.stop
        for name, word in translation.fact_cells.items():
            tag, slots = flatten_fact(self.facts[name]) if name in self.facts else (0.0, [])
            words[base + word], heap[end], words[end + 1] = end, tag, end + 2
            heap[end + 2 : end + 2 + len(slots)] = slots
            end += 2 + len(slots)
        heap[LAYOUT.output : LAYOUT.scratch + 4096] = 12345.0
        heap[LAYOUT.driven : LAYOUT.log] = 0.0
        words[DEADLINE] = time.monotonic_ns() + int(seconds * 1e9)
        if self.native:
            outcome = _NATIVE(loader.load(translation.source))(heap.ctypes.data, heap.ctypes.data, base)
        else:
            guarded = GuardedHeap(heap, end, (range(LAYOUT.output, base), kept))
            with np.errstate(all="ignore"):
                outcome = self._as_python(translation.source)(guarded, GuardedHeap(words, end, ()), base)
        memory[:] = heap[kept.start : kept.stop]
        return Outcome(outcome)

    @staticmethod
    def _as_python(source):
        names = vars(runtime) | {"entry_point": lambda f: f, "monotonic_ns": time.monotonic_ns, "float": np.float64}
        # Native code may copy a variable that its path has not set, and then never uses the copy.
        unset = " = ".join(["):\n    _", *set(re.findall(r"\bv\d+", source)), "0"])
        exec(source.partition("\n")[2].replace("):", unset, 1).replace("* 1.0", "* float(1)"), names)
        return names["shape"]

    def interpret(self, fn, role):
        """What a function gives in the interpreter: its result, or the type of its error."""
        cells = {name: cell for name, (cell, _) in self.senses.items()}
        try:
            with np.errstate(all="ignore"):
                result = fn(View(LAYOUT, self.heap[: LAYOUT.view_slots].copy(), Surroundings(self.facts, cells)))
            if role == "condition":
                return bool(result)
            output = np.zeros(LAYOUT.output_slots)
            write_command(LAYOUT, result, output)
        except Exception as error:
            return type(error)
        return self._command(output), (result or {}).get("log")

    @staticmethod
    def _command(output):
        driven = {name: place for name, place in LAYOUT.inputs.items() if output[LAYOUT.input_slots + place.index]}
        return {name: output[p.offset : p.offset + p.input.slots].tolist() for name, p in driven.items()}

    def result(self, translation, role, outcome):
        if role == "condition":
            return outcome is Outcome.TRUE
        log = read_log(translation.log, self.heap[LAYOUT.log : LAYOUT.log + LOG_SLOTS])
        return self._command(self.heap[LAYOUT.output : LAYOUT.log]), log

    def compare(self, make, role="condition", steps=12, awkwardness=0.0, seed=0, between=lambda rng: None):
        """Run `make()` as the cycle would, beside a twin that is only interpreted. Count the compiled steps."""
        rng, subject, twin = random.Random(seed), make(), make()
        translation = self.translate(subject, role)
        plan, memory, compiled = translation.memory, None, 0
        for step in range(steps):
            self.shuffle(rng, awkwardness)
            between(rng)
            expected, outcome = self.interpret(twin, role), Outcome.ASK_PYTHON
            if not plan or memory is not None:
                before = None if memory is None else memory.tobytes()
                outcome = self.call(translation, memory)
            if outcome is Outcome.ASK_PYTHON:
                if memory is not None:
                    assert memory.tobytes() == before
                    unpack(subject, plan, memory)
                actual = self.interpret(subject, role)
                memory = pack(subject, plan) if plan else None
            else:
                actual, compiled = self.result(translation, role, outcome), compiled + 1
            assert same(actual, expected), f"step {step}: {actual} where the interpreter gives {expected}"
            self.outcomes["raised" if isinstance(expected, type) else outcome.name] += 1
        return compiled

    @staticmethod
    def maker(source):
        """Runs source that defines `fn`, as a notebook would, each time that it is called."""
        filename = f"<cell {text_code(source):.0f}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        code = compile(source, filename, "exec")

        def make():
            names = {"np": np, "math": math, "__name__": "cell"}
            exec(code, names)
            return names["fn"]

        return make


def same(actual, expected):
    """Equal in type and value, but for the last bits of a float."""
    actual, expected = (x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in (actual, expected))
    if isinstance(expected, dict):
        return isinstance(actual, dict) and same(
            *([d[key] for key in sorted(d)] + sorted(d) for d in (actual, expected))
        )
    if isinstance(expected, list | tuple):
        return isinstance(actual, list | tuple) and len(actual) == len(expected) and all(map(same, actual, expected))
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12) or (
            math.isnan(actual) and math.isnan(expected)
        )
    return type(actual) is type(expected) and actual == expected


@pytest.fixture(autouse=True)
def _shape_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def bench():
    return Bench(native=False)


@pytest.fixture
def native_bench():
    return Bench(native=True)
