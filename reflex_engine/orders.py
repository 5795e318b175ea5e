"""What the arbiter says to the reactive process and the interpreter, and what the reactive process answers."""

from typing import Any

import msgspec

from reflexarc.drivers.slots import SenseTag
from reflexarc.reflex_engine.parcel import Role
from reflexarc.reflex_engine.translator.log import LogEntry
from reflexarc.reflex_engine.translator.memory import Memory


class Order(msgspec.Struct, tag=True, array_like=True):
    pass


class Setup(Order):
    """The first order. `core` and `is_realtime` say how to be scheduled."""

    layout: list[dict[str, Any]]
    folder: str
    budget_seconds: float
    is_realtime: bool
    core: int | None
    is_rehearsal: bool = False
    tape: str = ""  # the file to play in place of the devices


class SetFact(Order):
    name: str
    value: Any


class DropFact(Order):
    name: str


class SetSenses(Order):
    senses: dict[str, tuple[int, SenseTag]]


class SetUnit(Order):
    id: int
    described: dict[str, Any] | None


class Define(Order):
    """The functions of one parcel. Defining them again gives them their first memory back."""

    serials: list[int]
    roles: list[Role]
    pickled: bytes
    is_fatal: bool = False  # loading it has ended an interpreter


class Forget(Order):
    serial: int


class ShareMemory(Order):
    serial: int
    memory: Memory


class TakeOver(Order):
    """Stop being the spare. If there is a `reason`, it is the fault of the function that the last one was in."""

    reason: str | None


class Translate(Order):
    serial: int
    attempt: int
    role: Role
    description: bytes


class Loaded(Order):
    """The cycle has been compiled, or found in the cache."""


class Started(Order):
    is_realtime: bool


class Compiled(Order):
    serial: int
    attempt: int
    address: int
    block: bytes
    fact_cells: dict[str, int]
    memory: Memory | None
    is_bounded: bool
    log: tuple[LogEntry, ...]


class NotCompiled(Order):
    serial: int
    attempt: int
    line: int
    reason: str


ToInterpreter = Setup | SetFact | DropFact | SetSenses | SetUnit | Define | Forget | ShareMemory | TakeOver
ToReactive = Setup | SetFact | DropFact | SetSenses | Translate | Forget
FromReactive = Loaded | Started | Compiled | NotCompiled
