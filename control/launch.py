"""What the process that starts a run hands to its arbiter, and what it gets back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from reflexarc.drivers.attachment import Attachment

DEFAULT_BUDGET_MS = 5.0


class Replay(msgspec.Struct):
    """A recording to play in place of the devices: the paths of its tape and of its edits."""

    layout: list[dict[str, Any]]
    tape: str
    edits: str
    is_faithful: bool  # with the recorded plan, and not with a new program


class Confinement(msgspec.Struct, frozen=True):
    """How a run treats the code that a model wrote."""

    trusts_programs: bool = False  # it may run unconfined where the kernel cannot confine it
    readable: Sequence[str] = ()  # the paths that it may read, besides Python and its packages
    hidden: Sequence[str] = ()  # the environment's variables that no process of the run gets

    def is_required(self, is_physical: bool) -> bool:
        return is_physical and not self.trusts_programs


def scratch_folder(run_folder: Path) -> Path:
    return run_folder / "scratch"


class Launch(msgspec.Struct):
    devices: list[Attachment]
    reactive_budget_ms: float
    folder: str
    key: int  # the operator's
    host_pid: int
    path: list[str]  # where the user's modules are
    siblings: int  # how many other runs there are, so that each can have a core of its own
    trace: str | None
    trace_mb: float
    is_rehearsal: bool
    replay: Replay | None
    confinement: Confinement


class Opened(msgspec.Struct):
    error: str | None = None
    is_usage_error: bool = False


class Asker(msgspec.Struct, frozen=True):
    """The unit that puts a question to the host."""

    unit: int
    name: str
    kind: str
    is_node: bool
    is_confined: bool
