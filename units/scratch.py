"""Keeps confined processes from filling their scratch folder, which is usually in memory."""

import contextlib
import os
import resource
from collections.abc import Iterable
from pathlib import Path

MOST_SCRATCH_BYTES = 512 << 20
MOST_SCRATCH_FILES = 2_000
CHECK_SECONDS = 0.2


def is_full(folder: str) -> bool:
    """What cannot be measured counts as too much."""
    folders, files, size = [Path(folder)], 0, 0
    try:
        while folders:
            with contextlib.suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    files, size = files + 1, size + 512 * entry.stat(follow_symlinks=False).st_blocks
                    if files > MOST_SCRATCH_FILES or size > MOST_SCRATCH_BYTES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(Path(entry))
    except OSError:
        return True
    return False


def ration(folder: str, pids: Iterable[int]) -> None:
    """While it is full, no file of these processes may grow. They can still delete."""
    is_rationed = is_full(folder)
    for pid in pids:
        with contextlib.suppress(OSError, ValueError):  # it has ended, or has lowered its ceiling meanwhile
            ceiling = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0 if is_rationed else ceiling, ceiling))
