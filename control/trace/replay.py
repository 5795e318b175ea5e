"""`reflexarc trace replay`: a recording's states through the same cycle, with no device attached."""

import platform
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from reflexarc.control.commands.program_run import check_program
from reflexarc.control.launch import Confinement, Replay
from reflexarc.control.printing import printable
from reflexarc.control.robot_file import Robot
from reflexarc.control.run import open_run
from reflexarc.control.service.trace_vetting import vet_edits, vet_tape
from reflexarc.control.trace.comparison import Cycles, compare, read_cycles
from reflexarc.control.trace.notes import Edit
from reflexarc.control.trace.reader import Trace
from reflexarc.control.trace.story import tell_story
from reflexarc.drivers.confinement import check_possible
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import encode_plain
from reflexarc.units import messages

Rises = tuple[Counter[str], dict[str, float]]  # by node: how often it came to hold, and when it first did


def replay(trace: Trace, program: Path | None, trusts_programs: bool = False) -> int:
    """Returns the exit status."""
    began = time.monotonic()
    if program:
        check_program(program)
    else:
        _check_replayable(trace)
        if not trusts_programs:
            check_possible("the code in a trace")
    tape, edits = trace.tape_and_edits()
    with trace.unless_damaged():
        vet_tape(tape, trace.layout)
        vet_edits(edits, trace.layout)
    whole = len(tape)
    recorded = read_cycles(tape)
    if not recorded.numbers:
        raise UsageError(f"no cycle ran in {trace.path}, so there is nothing to replay")
    if len(tape) < whole:
        print(f"The recording has a gap after {recorded.times[-1]:.3f} s, and is replayed up to there.")
    with tempfile.TemporaryDirectory() as folder:
        result, error = _play(trace, tape, edits, program, Path(folder), Confinement(trusts_programs))
        new_tape, new_edits = result.tape_and_edits()
        replayed = read_cycles(new_tape)
        if program:
            changes = _changes(_rises(edits, recorded), _rises(new_edits, replayed))
            print(*tell_story(result), *changes, sep="\n")
            return int(bool(error))
    verdict = compare(trace.layout, recorded, replayed, _node_names(edits))
    if len(replayed.numbers) < len(recorded.numbers) and not verdict.difference:
        verdict.difference = f"the replay ended after {len(replayed.numbers):,} of {len(recorded.numbers):,} cycles"
    if verdict.difference:
        print(printable(f"The replay differs {verdict.difference}."))
        return 1
    seconds, taken = recorded.times[-1] - recorded.times[0], time.monotonic() - began
    print(f"The same edges and commands came out of {verdict.compared:,} cycles.")
    if verdict.passed_over:
        print(f"{verdict.passed_over:,} more were not compared, because a function had been late in them.")
    pace = f": {seconds / taken:.0f}x real time" if seconds >= taken else ""  # a short one is all start-up
    print(f"{seconds:.1f} s were replayed in {taken:.1f} s{pace}.")
    return 0


def _check_replayable(trace: Trace) -> None:
    if trace.header["part"] > 1:
        raise UsageError("this part of a long run lacks its beginning; it can only be replayed with --program")
    recorded_with = trace.header["python"].rpartition(".")[0]
    if recorded_with != platform.python_version().rpartition(".")[0]:
        raise UsageError(f"its functions were recorded by Python {recorded_with}: replay it there, or with --program")


def _play(
    trace: Trace, tape: bytearray, edits: list[Edit], program: Path | None, folder: Path, confinement: Confinement
) -> tuple[Trace, str | None]:
    """The trace of the replay, and the program's error."""
    (folder / "tape").write_bytes(tape)
    (folder / "edits").write_bytes(encode_plain(edits))
    what = Replay(trace.header["devices"], str(folder / "tape"), str(folder / "edits"), is_faithful=not program)
    robot = Robot([], trace.header["budget_seconds"] * 1000)
    with open_run(robot, quiet=True, trace=folder / "replay.mcap", replay=what, confinement=confinement) as run:
        unit = run.start_program(messages.Program(path=str(program)), program.name) if program else 0
        if trouble := run.operator.request(messages.PlayTape()):
            raise UsageError(printable(trouble))
        error = run.operator.request(messages.Inspect(unit))[0]["error"] if unit else None
    return Trace(folder / "replay.mcap"), error


def _node_names(edits: list[Edit]) -> dict[int, str]:
    return {step[1]: step[2] for edit in edits for step in edit.steps if step[0] == "name"}


def _changes(recorded: Rises, replayed: Rises) -> Iterator[str]:
    """How often each node came to hold, and when it first did, in the recording and under the new program."""
    sides = [recorded, replayed]
    yield f"\n{'node':30}{'in the recording':32}with this program"
    for name in dict.fromkeys([*sides[0][0], *sides[1][0]]):
        said = [
            f"{counts[name]} times, first at {firsts[name]:.3f} s" if name in counts else "never"
            for counts, firsts in sides
        ]
        yield printable(f"{name:29} {said[0]:31} {said[1]}")
    yield "The states are the recorded ones: the robot does not answer the new commands."


def _rises(edits: list[Edit], cycles: Cycles) -> Rises:
    names = _node_names(edits)
    times = dict(zip(cycles.numbers, cycles.times, strict=True))
    counts: Counter[str] = Counter()
    firsts: dict[str, float] = {}
    for number, edges in cycles.edges.items():
        for name in [names[node] for node, holds in edges if holds and node in names]:
            counts[name] += 1
            firsts.setdefault(name, times.get(number, cycles.times[-1]))
    return counts, firsts
