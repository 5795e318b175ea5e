"""Where compiled shapes are kept on disk. Asking about one loads no compiler."""

import hashlib
import platform
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from reflexarc.reflex_engine.code_store import is_stored


@cache
def _toolchain() -> bytes:
    versions = (version("numba"), version("llvmlite"), sys.version, platform.machine())
    return repr(versions).encode() + Path(__file__).with_name("runtime.py").read_bytes()


def shape_key(source: str) -> str:
    """A name for all that decides the machine code: the source, what it calls, and the compiler."""
    return hashlib.blake2b(_toolchain() + source.encode(), digest_size=16).hexdigest()


def is_compiled(source: str) -> bool:
    """Whether the shape is on disk, whole, so that loading it needs no compiling."""
    return is_stored(f"shapes/{shape_key(source)}")
