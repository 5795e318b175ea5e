"""A stepped device that pauses, and has routines and senses. It says what it is asked to do by raising events."""

from reflexarc import Driver, Input, Profile, Signal, routine


class Lift(Driver):
    """It moves by its speed at each step."""

    profile = Profile(
        physical=False,
        step_seconds=0.01,
        pauses=True,
        senses=True,
        state={"height": Signal()},
        inputs={"speed": Input(-9, 9, safe=0.0)},
    )

    def __init__(self):
        self.height, self.priority = 0.0, None

    def read(self):
        return {"height": self.height, "priority": self.priority}

    def write(self, command):
        self.height += command["speed"]

    def pause(self, by):
        self.emit("PAUSED", by=by)

    def resume(self):
        self.emit("RESUMED")

    @routine
    def climb(self, steps, speed=1, priority=None):
        self.priority, state = priority, self.read()
        try:
            for _ in range(steps):
                state = yield {"speed": speed}
        finally:
            self.priority = None
            self.emit("CLIMB_OVER")
        return state["height"]

    @routine
    def command(self, **command):
        yield command

    @routine
    def jam(self):
        yield {"speed": 1}
        raise RuntimeError("the cable has jammed")
