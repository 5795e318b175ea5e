"""Where compiled shapes are kept on disk. Asking about one loads no compiler."""

import hashlib
import platform
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

SOURCE_FILE = "shape.py"
SEAL_FILE = "seal"


@cache
def _toolchain() -> bytes:
    versions = (version("numba"), version("llvmlite"), sys.version, platform.machine())
    return repr(versions).encode() + Path(__file__).with_name("runtime.py").read_bytes()


def shape_key(source: str) -> str:
    """A name for all that decides the machine code: the source, what it calls, and the compiler."""
    return hashlib.blake2b(_toolchain() + source.encode(), digest_size=16).hexdigest()


def shape_folder(key: str) -> Path:
    return platformdirs.user_cache_path("reflexarc") / "shapes" / key


def fingerprint(folder: Path) -> bytes:
    """A hash of a shape's files. It covers the source's time, by which numba tells that its cache is fresh."""
    source = folder / SOURCE_FILE
    digest = hashlib.blake2b(str(source.stat().st_mtime_ns).encode())
    for file in [source, *sorted(folder.glob("__pycache__/*.nb[ic]"))]:
        digest.update(file.read_bytes())
    return digest.digest()


def is_compiled(source: str) -> bool:
    """Whether the shape is on disk, whole, so that loading it needs no compiling."""
    folder = shape_folder(shape_key(source))
    try:
        return (folder / SEAL_FILE).read_bytes() == fingerprint(folder)
    except OSError:
        return False
