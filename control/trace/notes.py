"""What the arbiter tells the recorder, and the names that a trace's writer and its readers share."""

from typing import Any

import msgspec

FORMAT_VERSION = 1
HEADER = "reflexarc"  # the name of the MCAP metadata record
TAPE_ATTACHMENT, EDITS_ATTACHMENT = "tape.zst", "edits.zst"
DEFAULT_TRACE_MB = 200.0


class Note(msgspec.Struct, tag=True, array_like=True):
    pass


class Begin(Note):
    """A brief trace leaves out the messages that come every cycle."""

    path: str
    megabytes: float
    layout: list[dict[str, Any]]
    budget_seconds: float
    is_brief: bool


class Record(Note):
    topic: str
    time: float
    fields: dict[str, Any]


class Edit(Note):
    """What one batch of edits did to the plan, for a replay to do again. Each step is a verb and its arguments."""

    number: int
    steps: list[tuple[Any, ...]]


class Meaning(Note):
    """What the serials on the tape stand for: a node's name and the signals that it reads, or an execution's unit."""

    of: str
    serial: int
    meaning: Any


class Retired(Note):
    """That serial will not be used again, though the tape may have yet to bring it."""

    of: str
    serial: int


AnyNote = Begin | Record | Edit | Meaning | Retired
