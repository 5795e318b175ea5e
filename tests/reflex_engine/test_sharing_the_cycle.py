"""Executions that share the interpreter's time, or that drive devices of different rates."""

import time

import reflexarc
from reflexarc import Driver, Input, Profile, Signal, act, run_controller, spawn


class Motors(Driver):
    def __init__(self, names, **settings):
        self.signal = f"{names}_at"
        inputs = {name: Input(-1, 1, safe=0.0, channel=name) for name in names}
        self.profile = Profile(
            state={self.signal: Signal()}, inputs=inputs, physical=False, watchdog_ms=2000, **settings
        )
        self.moved_at = 0.0

    def read(self):
        return {self.signal: self.moved_at}

    def write(self, command):
        if any(command.values()) and not self.moved_at:
            self.moved_at = time.monotonic()


def test_slow_interpreted_controllers_take_turns_and_none_starves():
    def drive(name):
        def slow(view):
            began = time.thread_time()
            while time.thread_time() - began < 0.003:
                pass
            return {name: 0.5}

        return run_controller(slow, max_seconds=1)["steps"]

    with reflexarc.start(f"{__file__}:Motors", names="abcd", max_hz=200, quiet=True):
        steps = [unit.wait() for unit in [spawn(lambda name=name: drive(name)) for name in "abcd"]]
    assert min(steps) > max(steps) / 2


def test_a_slow_devices_reaction_delay_is_not_shortened_by_a_fast_one_in_the_same_command(tmp_path):
    (tmp_path / "robot.toml").write_text(f"""
        [devices.fast]
        driver = "{__file__}:Motors"
        args = {{ names = "a", max_hz = 200 }}
        [devices.slow]
        driver = "{__file__}:Motors"
        args = {{ names = "b", max_hz = 20, reaction_delay_ms = 400 }}
    """)
    with reflexarc.start(str(tmp_path / "robot.toml"), quiet=True):
        asked_at = time.monotonic()
        act({"a": 0.5, "b": 0.5}, seconds=0.3)
        reflexarc.wait_until(lambda view: view["b_at"] > 0, 60)
        assert reflexarc.get_state()["b_at"] - asked_at > 0.3
