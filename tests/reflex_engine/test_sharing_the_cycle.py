"""Executions that share the interpreter's time."""

import time

import reflexarc
from reflexarc import Driver, Input, Profile, Signal, run_controller, spawn


class Motors(Driver):
    profile = Profile(
        state={"x": Signal()},
        inputs={name: Input(-1, 1, safe=0.0, channel=name) for name in "abcd"},
        physical=False,
        max_hz=200,
        watchdog_ms=2000,
    )

    def read(self):
        return {"x": 0.0}

    def write(self, command):
        pass


def test_slow_interpreted_controllers_take_turns_and_none_starves():
    def drive(name):
        def slow(view):
            began = time.thread_time()
            while time.thread_time() - began < 0.003:
                pass
            return {name: 0.5}

        return run_controller(slow, max_seconds=1)["steps"]

    with reflexarc.start(f"{__file__}:Motors", quiet=True):
        steps = [unit.wait() for unit in [spawn(lambda name=name: drive(name)) for name in "abcd"]]
    assert min(steps) > max(steps) / 2
