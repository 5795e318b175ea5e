"""Folders of compiled code. Each is sealed with a hash, since numba would run damaged machine code as it finds it.

numba loads only from a folder that it can write to, so where the user's cache is read-only or full, one in memory
stands in for it.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from reflexarc.drivers.folders import runs_folder

_SEAL = "seal"
_ROOM_BYTES = 8 << 20  # several times the largest, which is the cycle


def cache_folder() -> Path:
    return platformdirs.user_cache_path("reflexarc")


def _places(name: str) -> Iterator[Path]:
    yield cache_folder() / name
    yield runs_folder() / "compiled" / name


def is_stored(name: str) -> bool:
    """Whether it is there and whole, so that loading it needs no compiling."""
    return any(map(_is_sealed, _places(name)))


@contextlib.contextmanager
def folder_for(name: str) -> Iterator[Path | None]:
    """The folder in which numba is to find this code or to leave it, or None if there is no room anywhere."""
    if whole := next((place for place in _places(name) if _is_sealed(place) and _has_room(place, 0)), None):
        yield whole
    elif folder := next((place for place in _places(name) if _has_room(place.parent, _ROOM_BYTES)), None):
        with FileLock(folder.with_suffix(".lock")):
            if not _is_sealed(folder):  # by whoever held the lock
                _begin(folder, next(filter(_is_sealed, _places(name)), None))
            yield folder
            # Nobody reads the folder until its seal matches, so this last write makes all of them count at once.
            with contextlib.suppress(OSError):
                if any(folder.glob("*/*.nbc")) and not _is_sealed(folder):
                    (folder / _SEAL).write_bytes(_fingerprint(folder))
    else:
        yield None


def _begin(folder: Path, read_only: Path | None) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if read_only:
        for file in _files(read_only):
            copy = folder / file.relative_to(read_only)
            copy.parent.mkdir(exist_ok=True)
            shutil.copy2(file, copy)


def _has_room(folder: Path, size: int) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            if size:
                os.posix_fallocate(probe.fileno(), 0, size)
    except OSError:
        return False
    return True


def _files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.py"), *folder.glob("*/*.nb[ic]")])


def _fingerprint(folder: Path) -> bytes:
    """It covers a source's time, by which some versions of numba tell that their cache is fresh."""
    digest = hashlib.blake2b()
    for file in _files(folder):
        digest.update(repr((file.name, file.suffix == ".py" and file.stat().st_mtime_ns)).encode())
        digest.update(file.read_bytes())
    return digest.digest()


def _is_sealed(folder: Path) -> bool:
    try:
        return (folder / _SEAL).read_bytes() == _fingerprint(folder)
    except OSError:
        return False
