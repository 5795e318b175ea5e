"""The shared memory in which the cycle asks and the interpreter answers. Each rings the other when it has written."""

import mmap
from typing import Annotated, Any

import numpy as np

from reflexarc.drivers.slots import MAX_SENSES, SENSE_SLOTS
from reflexarc.reflex_engine.layout import MAX_STATE_SLOTS
from reflexarc.reflex_engine.records import Record

MAX_QUESTIONS = 512
DATA_SLOTS = 1 << 19
REASON_SLOTS = 128
PACKED_LOG_SLOTS = 256
_VIEW_SLOTS = 5 * MAX_STATE_SLOTS + 3 * MAX_SENSES * SENSE_SLOTS


class Question(Record):
    serial: int
    elapsed: float
    dt: float
    data: int  # where its memory lies in `Exchange.data`; a controller's output and log follow that
    memory_slots: int
    has_memory: bool  # as asked: compiled code's memory is there; as answered: memory for compiled code is there
    outcome: int
    log_slots: int
    processor_ns: int


class Exchange(Record):
    asked: int
    answered: int  # equal to `asked` when the interpreter is free
    count: int
    reached: int  # how many of the questions have an answer
    until_ns: int  # no question but the first is begun after this
    interpreting: int  # the serial of the function that the interpreter is in, which outlasts its death
    running: int  # likewise for the cycle
    reason: Annotated[list[float], REASON_SLOTS]  # as UTF-8, why the last function reached has failed
    questions: Annotated[list[Question], MAX_QUESTIONS]
    heap: Annotated[list[float], _VIEW_SLOTS]  # a copy of the part that a view needs
    data: Annotated[list[float], DATA_SLOTS]


def map_exchange(file: int) -> Exchange:
    """The exchange for Python's use: ctypes reads a field many times faster than NumPy."""
    structure: Any = np.ctypeslib.as_ctypes_type(Exchange.dtype)  # type: ignore[arg-type]
    exchange: Exchange = structure.from_buffer(mmap.mmap(file, 0))
    return exchange
