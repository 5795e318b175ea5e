"""Compiles generated source to native code, or loads that code from the disk cache."""

import errno
import sys
from pathlib import Path
from types import ModuleType

import numba

from reflexarc.reflex_engine.code_store import folder_for
from reflexarc.reflex_engine.translator.cache import shape_key

_loaded: dict[str, ModuleType] = {}


def spare_scipy() -> None:
    """Keep numba from importing SciPy's linear algebra, which no code of ours calls: it takes 0.15 s and 25 MB.

    This is for a process that runs none of the user's Python.
    """
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]


def load(source: str) -> int:
    """The address of a shape's code, which stays valid for as long as this process lives."""
    key = shape_key(source)
    if key not in _loaded:
        with folder_for(f"shapes/{key}") as folder:
            if not folder:
                raise OSError(errno.ENOSPC, "the cache and the folder of runs are both full or read-only")
            _loaded[key] = _run(source, folder)
    return int(_loaded[key].shape.address)


def why_not_loaded(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"its compiled code cannot be kept: {error.strerror}"
    return f"numba could not compile it: {str(error).strip().partition(chr(10))[0] or repr(error)}"


def _run(source: str, folder: Path) -> ModuleType:
    """Run the module, whose decorator compiles the shape or finds it in numba's cache beside the source."""
    file = folder / "shape.py"
    if not file.exists():
        file.write_text(source)
    module = ModuleType(f"reflexarc_shape_{folder.name}")
    sys.modules[module.__name__] = module  # numba imports it by name when it loads cached code
    chosen_by_user, numba.config.CACHE_DIR = numba.config.CACHE_DIR, ""
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        numba.config.CACHE_DIR = chosen_by_user
    return module
