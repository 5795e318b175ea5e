"""What the process that starts a run hands to its arbiter, and what it gets back."""

import msgspec

from reflexarc.drivers.attachment import Attachment

DEFAULT_BUDGET_MS = 5.0


class Launch(msgspec.Struct):
    devices: list[Attachment]
    reactive_budget_ms: float
    folder: str
    key: int  # the operator's
    host_pid: int
    path: list[str]  # where the user's modules are
    siblings: int  # how many other runs there are, so that each can have a core of its own


class Opened(msgspec.Struct):
    error: str | None = None
    is_usage_error: bool = False
