"""The calls that move the robot, look at it, and wait for it."""

import contextlib
import dis
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.slots import SENSE_SLOTS, CommandError, read_sense, read_signal
from reflexarc.reflex_engine.parcel import Role, pack
from reflexarc.reflex_engine.view import write_command
from reflexarc.units import arguments, messages
from reflexarc.units.arguments import Command, Condition, Controller
from reflexarc.units.connection import Connection, current
from reflexarc.units.outcomes import COMMAND_REFUSED, PREEMPTED, Escalation
from reflexarc.units.replies import Report

MAX_CHUNK_SLOTS = 1 << 18


def profile() -> Profile:
    """The robot's signals, inputs, limits and timing."""
    return current().layout.profile


def get_state() -> dict[str, Any]:
    """The latest value of every signal, with the run's `"time"`, and `"sensed"` on a robot that has senses."""
    state, sensed = read_state(current())
    return state | {"sensed": {name: value for name, (value, _) in sensed.items()}} if profile().senses else state


def read_state(run: Connection) -> tuple[dict[str, Any], dict[str, tuple[Any, str | None]]]:
    """The signals of the devices that are up, and each sense's value and error."""
    layout = run.layout
    time, down, cells, data = run.request(messages.GetState())
    slots = np.frombuffer(data)
    state: dict[str, Any] = {}
    for name, place in layout.signals.items():
        if not down >> place.device & 1:
            value = read_signal(place.signal, slots, place.now - layout.now)
            state[name] = run.pictures(name, value) if place.signal.kind == "image" else value
    starts = {name: layout.senses[cell].now - layout.now for name, cell in cells.items()}
    sensed = {name: read_sense(slots[at : at + SENSE_SLOTS].tobytes()) for name, at in starts.items()}
    return state | {"time": time}, sensed


def run_controller(
    fn: Controller, until: Condition | None = None, max_seconds: float | None = None, *, resume: bool | None = None
) -> Report:
    """Apply the command that `fn(view)` returns at each step, until `until(view)` holds.

    If `max_seconds` pass first, that is its end when it has no `until`, and `TIMED_OUT` when it has one. `resume`
    says whether it goes on after a higher unit has had the body, whatever the profile's `pauses` says.
    """
    return _execute(messages.RunController(control_for(fn, until, max_seconds, resume)))


def wait_until(condition: Condition, max_seconds: float | None = None) -> Report:
    """Wait for `condition(view)` to hold, without using the body. Raises `TIMED_OUT` after `max_seconds`."""
    parcel = pack(current().layout, "the condition", ("condition", condition))
    return _execute(
        messages.WaitUntil(messages.Control(parcel, arguments.optional_seconds("max_seconds", max_seconds)))
    )


def act(command: Command, seconds: float | None = None) -> Report:
    """Send `command` for one step, or for so many `seconds`. Its inputs are then safe again."""
    return _execute(messages.Act(_encoded(command), None if seconds is None else arguments.seconds("seconds", seconds)))


def hold(command: Command) -> None:
    """Keep inputs at these values until `release` or the unit's end, and return at once.

    If the hold is cut short, the `Escalation` is raised by the unit's next call that moves, waits or releases.
    """
    current().request(messages.Hold(_encoded(command)))


def call(name: str, /, **routine_arguments: Any) -> Report:
    """Run one of the device's routines. What it returns is the report's `returned`."""
    return _execute(messages.Call(arguments.name("a routine", name), routine_arguments))


def sleep(seconds: float) -> None:
    """Wait in the run's time, which on a stepped device is the device's."""
    current().request(messages.Sleep(arguments.seconds("seconds", seconds)))


def prepare(fn: Condition | Controller) -> None:
    """Wait until a condition or a controller is compiled. Raises `ValueError` with the reason if it cannot be."""
    run = current()
    try:
        run.request(messages.Prepare(pack(run.layout, "the function", ("controller", fn))))
    except UsageError:
        if _returns_a_dict(fn):
            raise
        try:
            run.request(messages.Prepare(pack(run.layout, "the function", ("condition", fn))))
        except UsageError as error:
            raise error from None


class Stream:
    """The queue of an execution whose commands are worked out ahead, as by a learned policy."""

    def __init__(self, number: int) -> None:
        self._number = number
        self.report: Report | None = None

    def send(self, chunk: Sequence[Command] | Command, at: float | None = None) -> None:
        """Replace the queued commands, and return at once.

        `chunk` is a list of commands, a dict with a row for each step under each input, or one command. Its first
        row is for the time `at`, such as the `"time"` of the state that it was worked out from, or else for now.
        """
        rows = _rows_of(chunk) if isinstance(chunk, Mapping) else list(chunk)
        if len(rows) * current().layout.output_slots > MAX_CHUNK_SLOTS:
            raise UsageError(f"a chunk may have at most {MAX_CHUNK_SLOTS:,} numbers")
        start = None if at is None else arguments.seconds("at", at)
        current().request(messages.FeedStream(self._number, b"".join(map(_encoded, rows)), start))


@contextlib.contextmanager
def stream(hz: float, timeout: float) -> Iterator[Stream]:
    """One execution that plays the chunks given to `send`, `hz` rows a second, until the block is left.

    When the rows run out, the last one stands for `timeout` seconds, and then it ends with `TIMED_OUT`.
    """
    if not (isinstance(hz, int | float) and 0 < hz < np.inf):
        raise UsageError(f"hz is a number of rows a second, above 0, not {hz!r:.80}")
    run = current()
    number = run.request(messages.OpenStream(hz, arguments.seconds("timeout", timeout)))
    opened = Stream(number)
    try:
        yield opened
    except BaseException:
        with contextlib.suppress(Exception):  # the first cause is the one to report
            run.request(messages.CloseStream(number))
        raise
    opened.report = run.request(messages.CloseStream(number))


def control_for(
    fn: Controller, until: Condition | None, max_seconds: float | None, resume: bool | None
) -> messages.Control:
    run = current()
    functions: list[tuple[Role, Any]] = [("controller", fn)]
    if until is not None:
        functions.append(("condition", until))
    parcel = pack(run.layout, "the controller", *functions)
    limit = arguments.optional_seconds("max_seconds", max_seconds)
    return messages.Control(parcel, limit, None if resume is None else bool(resume))


def _returns_a_dict(function: Any) -> bool:
    code = getattr(getattr(function, "func", function), "__code__", None)
    steps = [step.opname for step in dis.get_instructions(code)] if isinstance(code, CodeType) else []
    return any("MAP" in step and after == "RETURN_VALUE" for step, after in itertools.pairwise(steps))


def _rows_of(chunk: Command) -> list[Command]:
    inputs = profile().inputs
    lengths = {
        len(rows) if name in inputs and np.ndim(rows) > len(inputs[name].shape) else None
        for name, rows in chunk.items()
    }
    if len(lengths) > 1:
        raise Escalation(COMMAND_REFUSED, {"reason": "each input of a chunk needs the same number of rows"})
    length = next(iter(lengths), None)
    return [chunk] if length is None else [{name: rows[row] for name, rows in chunk.items()} for row in range(length)]


def _encoded(command: Command) -> bytes:
    layout = current().layout
    output = np.zeros(layout.output_slots)
    try:
        write_command(layout, command, output)
    except CommandError as error:
        raise Escalation(COMMAND_REFUSED, {"reason": str(error), "steps": 0, "seconds": 0.0}) from None
    return output.tobytes()


def _execute(request: messages.Request) -> Report:
    run, restarts = current(), 0
    while True:
        try:
            report: Report = run.request(request)
        except Escalation as cut:
            if not (cut.event == PREEMPTED and run.restarts):
                raise
            restarts += 1
        else:
            return report | {"restarts": restarts}
