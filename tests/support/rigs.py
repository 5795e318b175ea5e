"""One run for all the tests of a file, since starting a run takes longer than most of them do."""

import contextlib
import itertools
import tempfile

import pytest

from reflexarc import (
    Entry,
    Escalation,
    Input,
    Profile,
    Signal,
    act,
    current_entry,
    drop_reflex,
    facts,
    reflexes,
    release,
    spawn,
)
from reflexarc.testing import Rig

SWITCHES = {name: Signal(bool) for name in "abcd"}
CART = Profile(
    step_seconds=0.01,
    state={**SWITCHES, "x": Signal(), "door": Signal(str)},
    inputs={"speed": Input(-9, 9, safe=0.0)},
    actions=("brake",),
)
MANIPULATOR = Profile(
    step_seconds=0.01,
    state=SWITCHES,
    inputs={
        "speed": Input(-9, 9, safe=0.0, channel="base"),
        "lift": Input(-9, 9, safe=0.0, channel="arm"),
        "grip": Input(-9, 9, safe=0.0, channel="arm"),
    },
)


def on(switch):
    return lambda view: view[switch]


def moves(value, seconds=0.1, name="speed"):
    """A program that is told from others by the value that it commands."""
    return lambda: act({name: value}, seconds)


def node(name, under=None):
    return next(entry for entry in reflexes(under) if entry["name"] == name)


def stretches(commands, name="speed"):
    """The values of one input, each with the number of steps in a row that had it."""
    return [(value, len(list(steps))) for value, steps in itertools.groupby(command[name] for command in commands)]


@contextlib.contextmanager
def shared_run(start):
    """For a fixture that outlasts a test, and so cannot use that test's folders."""
    with tempfile.TemporaryDirectory(prefix="arc") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFLEXARC_RUNS", folder)
        patch.setenv("XDG_STATE_HOME", folder)
        with start() as started:
            yield started


def wipe_run(run):
    """Undo what a test has left behind, as far as a program may."""
    run.reset()
    run.resume()
    drop_reflex()
    with contextlib.suppress(Escalation):
        release()
    newest = spawn(int).id
    for unit in range(getattr(run, "wiped_up_to", current_entry().id) + 1, newest + 1):
        with contextlib.suppress(ValueError):  # the run has forgotten it, or it is the operator's
            Entry(unit).cancel()
    run.wiped_up_to = newest
    for name in facts.all():
        with contextlib.suppress(ValueError):
            facts.drop(name)


class SharedRig(Rig):
    """After `wipe`, it is as if it were new, except for its clock."""

    quiet = True
    _old_commands = _old_events = 0

    @property
    def commands(self):
        return super().commands[self._old_commands :]

    @property
    def events(self):
        return super().events[self._old_events :]

    def stretches(self, name="speed"):
        return stretches(self.commands, name)

    def values(self, name="speed"):
        return [value for value, _ in self.stretches(name)]

    def told(self):
        return [event.name for event in self.events if event.name != "UNIT_ENDED"]

    def wipe(self, profile):
        wipe_run(self.run)
        self.set(**{name: "" if signal.kind == "text" else 0 for name, signal in profile.state.items()})
        self._old_commands += len(self.commands)
        self._old_events += len(self.events)


def rig_fixtures(profile):
    """Use as `shared, rig = rig_fixtures(profile)`."""

    @pytest.fixture(scope="module")
    def shared():
        with shared_run(lambda: SharedRig(profile)) as rig:
            yield rig

    @pytest.fixture
    def rig(shared):
        shared.wipe(profile)
        return shared

    return shared, rig
