"""The tape: the cycle's own record of what it saw and did, from which a trace is written and replayed.

It is a run of 8-byte words. Each mark is a `Mark`, then its payload.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum

from reflexarc.reflex_engine.records import Record


class Marks(IntEnum):
    """What `subject`, `code` and the payload are follows each."""

    NOTHING = 0
    FRAME = 1  # the device; its `dt` in nanoseconds; the state frame
    CYCLE = 2  # its number; flags, and above them the devices that are down; if it sent, the values and owners
    EDGE = 3  # the node; twice the cycle's number, plus whether it holds
    CALLED = 4  # the row of a function for which it matters when it is called; the cycle's number
    NOT_ANSWERED = 5  # takes back such a call
    LOG = 6  # the controller; whether it was compiled; what it logged
    EDITED = 7  # the number of the arbiter's latest edit that is now in force
    ENDED = 8  # an execution that something outside the plan has ended; the Ending
    DROPPED = 9  # how many marks there was no room for


# A cycle's flags.
DECIDED = 1
SENT = 2
BEHIND = 4  # some function was late, so what came out depends on more than the states
REST_FIRST = 8  # as in stepped time
DOWN_SHIFT = 8


class Mark(Record):
    kind: int
    payload_slots: int
    subject: int
    code: int
    time: float


MARK = struct.Struct("<qqqqd")


def marks_in(tape: bytes | bytearray) -> Iterator[tuple[int, int, int, float, int, int]]:
    """Each whole mark's kind, subject, code and time, and where its payload starts and ends."""
    start, last = 0, len(tape) - MARK.size
    while start <= last:
        kind, slots, subject, code, time = MARK.unpack_from(tape, start)
        payload = start + MARK.size
        start = payload + 8 * slots
        if start > len(tape):
            return
        yield kind, subject, code, time, payload, start
