"""Where the compiled cycle is kept. Asking this does not import numba."""

import hashlib
import importlib.metadata
import sys
from functools import cache
from pathlib import Path

from reflexarc.reflex_engine.code_store import cache_folder, is_stored

_ENGINE = Path(__file__).parent
_CONSTANTS = ["plan", "records", "reports", "exchange", "layout", "tape"]
_DEVICE_CONSTANTS = ["frames", "profile", "slots"]


@cache
def cycle_name() -> str:
    """Named for all of the cycle's source: numba itself only notices a change in the file that it starts from."""
    sources = [
        *sorted((_ENGINE / "cycle").glob("*.py")),
        *(_ENGINE / f"{name}.py" for name in _CONSTANTS),
        *(_ENGINE.parent / "drivers" / f"{name}.py" for name in _DEVICE_CONSTANTS),
    ]
    # numba compiles again when the first file's date changes, so that must be a different folder too.
    installed = (str(_ENGINE), (_ENGINE / "cycle" / "loop.py").stat().st_mtime)
    digest = hashlib.sha256(repr((sys.version, importlib.metadata.version("numba"), installed)).encode())
    for source in sources:
        digest.update(source.read_bytes())
    return f"cycles/{digest.hexdigest()[:16]}"


def cycle_folder() -> Path:
    return cache_folder() / cycle_name()


def is_cycle_compiled() -> bool:
    return is_stored(cycle_name())
