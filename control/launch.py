"""What the process that starts a run hands to its arbiter, and what it gets back."""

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


class Opened(msgspec.Struct):
    error: str | None = None
    is_usage_error: bool = False
