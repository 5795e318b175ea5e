"""Compiles generated source to native code, or loads that code from the disk cache."""

import shutil
import sys
from pathlib import Path
from types import ModuleType

import numba
from filelock import FileLock

from reflexarc.reflex_engine.translator.cache import (
    SEAL_FILE,
    SOURCE_FILE,
    fingerprint,
    is_compiled,
    shape_folder,
    shape_key,
)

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
        _loaded[key] = _run(source, shape_folder(key)) if is_compiled(source) else _build(source, shape_folder(key))
    return int(_loaded[key].shape.address)


def _build(source: str, folder: Path) -> ModuleType:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if is_compiled(source):  # by whoever held the lock
            return _run(source, folder)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / SOURCE_FILE).write_text(source)
        module = _run(source, folder)
        # Nobody reads the folder until its seal matches, so this last write makes all of them count at once.
        (folder / SEAL_FILE).write_bytes(fingerprint(folder))
        return module


def _run(source: str, folder: Path) -> ModuleType:
    """Run the module, whose decorator compiles the shape or finds it in numba's cache beside the source."""
    module = ModuleType(f"reflexarc_shape_{folder.name}")
    sys.modules[module.__name__] = module  # numba imports it by name when it loads cached code
    chosen_by_user, numba.config.CACHE_DIR = numba.config.CACHE_DIR, ""
    try:
        exec(compile(source, folder / SOURCE_FILE, "exec"), vars(module))
    finally:
        numba.config.CACHE_DIR = chosen_by_user
    return module
