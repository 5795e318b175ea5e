"""Where runs keep what they share: sockets and locks until the next boot, and latches beyond it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from reflexarc.drivers.errors import UsageError

_LONGEST_PATH = 76  # of the 107 that a socket's may have


def runs_folder() -> Path:
    """The user's own folder in memory. It is the same in a service and in a shell, so `reflexarc stop` finds it."""
    folder = Path(os.environ.get("REFLEXARC_RUNS") or f"/dev/shm/reflexarc-{os.getuid()}")
    with writing_runs_folder(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UsageError(f"{folder} belongs to another user; remove it, or set REFLEXARC_RUNS to a folder of yours")
    return folder


def new_run_folder(prefix: str) -> Path:
    folder = runs_folder()
    if len(os.fsencode(folder)) > _LONGEST_PATH:
        raise UsageError(f"REFLEXARC_RUNS holds sockets, so its path may have at most {_LONGEST_PATH} bytes")
    with writing_runs_folder(folder):
        return Path(tempfile.mkdtemp(prefix=prefix, dir=folder))


@contextlib.contextmanager
def writing_runs_folder(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "make room there, or set REFLEXARC_RUNS to another folder"
        raise UsageError(f"cannot write in {folder}: {error.strerror}; {advice}") from None


def latches_folder() -> Path:
    return platformdirs.user_state_path("reflexarc") / "emergency-stops"
