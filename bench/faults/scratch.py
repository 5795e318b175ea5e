"""A folder for a bench's runs, so that the shapes that it makes up stay out of the user's cache."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from reflexarc.reflex_engine.cycle_cache import cycle_folder


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """The compiled cycle is shared, as it is slow to make."""
    cycles = cycle_folder().parent
    cycles.mkdir(parents=True, exist_ok=True)
    # In memory, so that a device's log never waits for a disk.
    with tempfile.TemporaryDirectory(prefix="arc-faults-", dir="/dev/shm") as name:
        cache = Path(name, "cache")
        (cache / "reflexarc").mkdir(parents=True)
        (cache / "reflexarc" / cycles.name).symlink_to(cycles)
        with patch.dict(os.environ, XDG_CACHE_HOME=str(cache)):
            yield Path(name)
