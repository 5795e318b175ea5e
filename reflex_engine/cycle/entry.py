"""Compiles the cycle, or loads it from the cache."""

from collections.abc import Callable
from typing import Any

import filelock
import numba

from reflexarc.reflex_engine.cycle.loop import run
from reflexarc.reflex_engine.cycle_cache import READY, cycle_folder
from reflexarc.reflex_engine.plan import Plan


def load_cycle() -> Callable[[Any], None]:
    folder = cycle_folder()
    folder.mkdir(parents=True, exist_ok=True)
    usual_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        with filelock.FileLock(folder / "lock"):
            try:
                cycle = _compile()
            except Exception:  # a damaged cache fails in any way at all
                for file in folder.glob("*/*.nb?"):
                    file.unlink()
                cycle = _compile()
            (folder / READY).touch()
    finally:
        numba.config.CACHE_DIR = usual_cache
    return cycle


def _compile() -> Callable[[Any], None]:
    signature = numba.void(numba.from_dtype(Plan.dtype)[::1])
    cycle: Callable[[Any], None] = numba.njit(signature, nogil=True, cache=True, no_cfunc_wrapper=True)(run)
    return cycle
