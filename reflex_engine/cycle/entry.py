"""Compiles the cycle, or loads it from the cache."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba

from reflexarc.reflex_engine.code_store import folder_for
from reflexarc.reflex_engine.cycle.loop import run
from reflexarc.reflex_engine.cycle_cache import cycle_name
from reflexarc.reflex_engine.plan import Plan


def load_cycle() -> Callable[[Any], None]:
    signature = numba.void(numba.from_dtype(Plan.dtype)[::1])
    with folder_for(cycle_name()) as folder:
        usual_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            cycle = numba.njit(nogil=True, cache=bool(folder), no_cfunc_wrapper=True)(run)
        finally:
            numba.config.CACHE_DIR = usual_cache
        with contextlib.suppress(OSError):  # the disk has filled meanwhile; numba has the code before it saves it
            cycle.compile(signature)
    cycle.disable_compile()
    return cast(Callable[[Any], None], cycle)
