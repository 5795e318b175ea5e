"""A device on the wall clock that keeps a log, and that a test steers by making files beside that log."""

import json
import math
import os
import time
from pathlib import Path

import numpy as np

from reflexarc import Driver, Input, Profile, Signal, action


class Cart(Driver):
    def __init__(self, folder, max_hz=200, watchdog_ms=2000, physical=False, **settings):
        self.folder = Path(folder)
        self.profile = Profile(
            max_hz=max_hz,
            watchdog_ms=watchdog_ms,
            physical=physical,
            state={
                "n": Signal(int),
                "x": Signal(),
                "q": Signal(shape=(3,)),
                "door": Signal(str),
                "alarm": Signal(bool),
            },
            inputs={"speed": Input(-1, 1, safe=0.0), "tau": Input(-5, [5, 6, 7], safe=0.0)},
            **settings,
        )
        self.n, self.x, self.q, self.alarm = 0, 0.0, np.zeros(3), False

    def open(self):
        self.log = (self.folder / "log").open("a", buffering=1)
        self.note(opened=os.getpid())

    def close(self):
        self.note(closed=True)

    def note(self, **entry):
        self.log.write(json.dumps({"n": self.n, "alarm": self.alarm, "at": time.monotonic(), **entry}) + "\n")

    def take(self, order):
        path = self.folder / order
        return path.exists() and path.unlink() is None

    def read(self):
        self.n += 1
        self.alarm = (self.folder / "alarm").exists()
        if self.take("raise"):
            raise RuntimeError("the encoder is on fire")
        if self.take("hang"):
            time.sleep(1000)
        x = math.nan if self.take("nan") else self.x
        return {"n": self.n, "x": x, "q": self.q, "door": "open" if self.alarm else "shut", "alarm": self.alarm}

    def write(self, command):
        self.x += command["speed"] * 0.01
        self.q = self.q + command["tau"] * 0.01
        self.note(speed=command["speed"], tau=command["tau"].tolist())

    def pause(self, by):
        self.note(paused=by)

    def resume(self):
        self.note(resumed=True)

    @action
    def brake(self):
        self.note(braked=True)


class CartLog:
    """The test's side of a `Cart`."""

    driver = f"{__file__}:Cart"

    def __init__(self, folder):
        self.folder = folder

    def order(self, name):
        (self.folder / name).touch()

    def withdraw(self, name):
        (self.folder / name).unlink()

    def entries(self, key):
        path = self.folder / "log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if key in entry]

    @property
    def speeds(self):
        return [entry["speed"] for entry in self.entries("speed")]

    @property
    def is_moving(self):
        return any(self.speeds[-1:])
