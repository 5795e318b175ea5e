"""Where runs keep what they share: sockets and locks until the next boot, and latches beyond it."""

import os
from pathlib import Path

import platformdirs

from reflexarc.drivers.errors import UsageError


def runs_folder() -> Path:
    """The user's own folder in memory. It is the same in a service and in a shell, so `reflexarc stop` finds it."""
    folder = Path(os.environ.get("REFLEXARC_RUNS") or f"/dev/shm/reflexarc-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UsageError(f"{folder} belongs to another user; remove it, or set REFLEXARC_RUNS to a folder of yours")
    return folder


def latches_folder() -> Path:
    return platformdirs.user_state_path("reflexarc") / "emergency-stops"
