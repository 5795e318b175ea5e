"""What the cycle tells the arbiter."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

from reflexarc.reflex_engine.records import Record

BUCKETS_PER_DOUBLING = 16
BUCKETS = 36 * BUCKETS_PER_DOUBLING


class News(IntEnum):
    """What a report is about. `subject` is the serial of that thing, or a device's number."""

    EDGE = 1  # a node; code: whether it holds
    JUDGED = 2  # a node that was probed; code: the probe's number
    FAULT = 3  # a function; code: an Outcome; the reason follows if there is one
    WANTS = 4  # an execution; code: the channels that its commands use
    ENDED = 5  # an execution; code: an Ending; the reason may follow
    ONLINE = 6  # a device; code: its connection
    SILENT = 7  # a device; code: its connection
    STATE = 8  # the slots of the latest state follow
    TIMING = 9  # a Timing follows
    ALARM = 10
    ALIVE = 11
    INTERPRETER_SILENT = 12
    COSTS = 13  # each function's follows
    TAPE_STOPPED = 14  # the edit that a replay waits for, or -1 at its end


class Ending(IntEnum):
    """Why the cycle ended an execution, and what the report's `cause` then is."""

    DONE = 1
    TIMED_OUT = 2
    STOPPED = 3  # the stop node's serial
    REFUSED = 4  # the slot, with `value`
    FUNCTION_FAULT = 5  # the function's serial
    DEVICE_DOWN = 6  # the device, as for the next two
    WATCHDOG = 7
    RECEIPT_LOST = 8
    PLAN_EXPIRED = 9
    CUT = 10  # the arbiter knows why
    UNANSWERED = 11  # the function's serial


@dataclass
class Report(Record):
    news: int
    subject: int
    code: int
    cause: int
    value: float
    time: float
    seconds: float
    steps: int
    lost: int
    compiled: bool
    payload_slots: int


class Timing(Record):
    """Counts since the run began. Bucket `n` counts the durations near 2 ** (n / BUCKETS_PER_DOUBLING) ns."""

    cycles: int
    missed: int  # periods in which a device gave no state, or one that no cycle used
    commands: int
    withheld: int  # cycles that sent nothing, because a stop node had not answered
    unrecorded: int  # marks that the trace lacks, because the recorder was behind
    deciding: Annotated[list[int], BUCKETS]  # from a state's arrival to its command's departure
    judging: Annotated[list[int], BUCKETS]  # spent on conditions
    jitter: Annotated[list[int], BUCKETS]  # how far a state came from one period after the last
