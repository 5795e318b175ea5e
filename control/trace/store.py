"""Where traces go when the user names no file."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import platformdirs

from reflexarc.drivers.errors import UsageError

FOLDER_MB = 1000


def traces_folder() -> Path:
    return platformdirs.user_state_path("reflexarc") / "traces"


def _newest_first() -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in traces_folder().glob("*.mcap"):
        with contextlib.suppress(FileNotFoundError):  # another run may be tidying too
            found.append((path, path.stat()))
    return sorted(found, key=lambda entry: entry[1].st_mtime, reverse=True)


def new_trace_path() -> Path:
    """A file for a new run. The oldest traces are removed, so that those before it take at most FOLDER_MB."""
    traces_folder().mkdir(parents=True, exist_ok=True)
    total = 0
    for path, status in _newest_first():
        total += status.st_size
        if total > FOLDER_MB << 20:
            path.unlink(missing_ok=True)
    descriptor, name = tempfile.mkstemp(".mcap", time.strftime("%Y-%m-%d-%H%M%S-"), traces_folder())
    os.close(descriptor)
    return Path(name)


def latest_trace() -> Path:
    for path, status in _newest_first():
        if status.st_size:
            return path
    raise UsageError(f"there is no trace in {traces_folder()}; name a file")
