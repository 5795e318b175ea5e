"""Finds where two tapes of the same states first differ in their edges or their commands."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.tape import BEHIND, MARK, SENT, Marks, marks_in

_TOLERANCE = 1e-9  # compiled and interpreted sums can differ in their last bits


@dataclass
class Cycles:
    """What came out of a tape's cycles."""

    numbers: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    commands: list[bytes] = field(default_factory=list)  # the one in force after each cycle
    behind: set[int] = field(default_factory=set)
    edges: defaultdict[int, list[tuple[int, bool]]] = field(default_factory=lambda: defaultdict(list))


def read_cycles(tape: bytearray) -> Cycles:
    """Read it up to its first gap, which is cut off, and strike out the calls that were taken back.

    A call that was made between two cycles is moved into the first, whose state it saw.
    """
    cycles, command, end = Cycles(), b"", 0
    calls: dict[int, int] = {}  # where each function's latest call is marked
    cycle_at, late = 0, defaultdict[int, list[int]](list)  # the calls after a cycle's mark, by that mark's place
    data = bytes(tape)
    for kind, subject, code, time, start, mark_end in marks_in(data):
        if kind == _CYCLE:
            if cycles.numbers[-1:] == [subject]:  # it was finished late, and those calls were its own
                late.pop(cycle_at, None)
            cycle_at = end
            if code & SENT:
                command = data[start:mark_end]
            if code & BEHIND:
                cycles.behind.add(subject)
            cycles.numbers.append(subject)
            cycles.times.append(time)
            cycles.commands.append(command)
        elif kind == _CALLED:
            calls[subject] = end
            if cycles.numbers[-1:] == [code]:
                late[cycle_at].append(end)
        elif kind == _EDGE:
            cycles.edges[code >> 1].append((subject, bool(code & 1)))
        elif kind == _NOT_ANSWERED and subject in calls:
            tape[calls[subject]] = Marks.NOTHING
        elif kind == _DROPPED:
            break
        end = mark_end
    for to, places in late.items():
        for at in places:
            tape[to : at + MARK.size] = tape[at : at + MARK.size] + tape[to:at]
    del tape[end:]
    return cycles


# Plain numbers compare several times faster than an enum's members.
_CYCLE, _CALLED, _EDGE, _NOT_ANSWERED, _DROPPED = map(
    int, (Marks.CYCLE, Marks.CALLED, Marks.EDGE, Marks.NOT_ANSWERED, Marks.DROPPED)
)


@dataclass
class Verdict:
    compared: int = 0
    passed_over: int = 0  # cycles in which a function was late
    difference: str | None = None


def compare(layout: Layout, recorded: Cycles, replayed: Cycles, names: dict[int, str]) -> Verdict:
    """`names` are the nodes', by their serials. The last cycle is left out, as its answers may not be on the tape."""
    verdict, behind = Verdict(), recorded.behind | replayed.behind
    holding: tuple[dict[int, bool], dict[int, bool]] = ({}, {})
    differing: set[int] = set()
    for number, time, was, now in zip(
        recorded.numbers[:-1], recorded.times, recorded.commands, replayed.commands, strict=False
    ):
        if number in recorded.edges or number in replayed.edges:
            for holds, cycles in zip(holding, (recorded, replayed), strict=True):
                holds.update(cycles.edges.get(number, ()))
                differing.update(node for node, _ in cycles.edges.get(number, ()))
            differing = {node for node in differing if holding[0].get(node, False) != holding[1].get(node, False)}
        if number in behind or number + 1 in behind:
            verdict.passed_over += 1
            continue
        verdict.compared += 1
        if differing:
            node = min(differing)
            held, holds_now = ("held", "does not") if holding[0].get(node) else ("did not hold", "holds")
            verdict.difference = f"{names.get(node, node)!r} {held} in the recording, and {holds_now} in the replay"
        elif was != now:
            verdict.difference = command_difference(layout, was, now)
        if verdict.difference:
            verdict.difference = f"at {time:.3f} s, in cycle {number:,}: {verdict.difference}"
            break
    return verdict


def command_difference(layout: Layout, was: bytes, now: bytes) -> str | None:
    before, after = (np.frombuffer(command or bytes(8 * layout.output_slots)) for command in (was, now))
    for name, place in layout.inputs.items():
        old, new = (
            command[place.offset : place.offset + place.input.slots]
            if command[layout.input_slots + place.index]
            else None
            for command in (before, after)
        )
        if (old is None) != (new is None) or not (
            old is None or new is None or np.allclose(old, new, _TOLERANCE, _TOLERANCE, True)
        ):
            return f"{name} was {_shown(old)} in the recording, and is {_shown(new)} in the replay"
    return None


def _shown(values: np.ndarray | None) -> str:
    return (
        "not driven"
        if values is None
        else f"{values[0]:.6g}"
        if len(values) == 1
        else np.array2string(values, precision=6)
    )
