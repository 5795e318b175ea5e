"""Changes several files of a folder as one: a kill at any moment leaves all of the change, or none.

The new files are written under `.staging`. Renaming that to `.commit` is the moment of the change, and whoever
next takes the lock finishes what is left of it.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from reflexarc.drivers.errors import UsageError

_STAGING, _COMMIT, _NEW, _GONE = ".staging", ".commit", "new", "gone"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so one that is read-only can be locked too."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if (folder / _COMMIT).exists():
            _finish(folder)
        yield
    finally:
        os.close(descriptor)


def commit(folder: Path, new: dict[str, bytes], gone: Iterable[str]) -> None:
    """Remove the files and folders in `gone`, and write `new`. The caller holds the lock."""
    gone = list(gone)
    for name in (*new, *gone):
        _inside(folder, name)
    staging = folder / _STAGING
    _remove(staging)
    files = {f"{_NEW}/{name}": data for name, data in new.items()} | {_GONE: "\n".join(gone).encode()}
    for name, data in files.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_bytes(data)
    _sync([staging, *staging.rglob("*")])
    staging.rename(folder / _COMMIT)
    _sync([folder])
    _finish(folder)


def _finish(folder: Path) -> None:
    """Each step can be done twice. Nothing is removed once a new file may be in its place."""
    pending = _inside(folder, _COMMIT)
    if (gone := _inside(pending, _GONE)).exists():
        for name in gone.read_text(errors="replace").splitlines():
            _remove(path := _inside(folder, name))
            if name.count("/") > 1:
                with contextlib.suppress(OSError):  # other versions are still in it
                    path.parent.rmdir()
        gone.unlink()
        _sync([pending])
    new = _inside(pending, _NEW)
    touched = set()
    for path in [path for path in new.rglob("*") if path.is_file()]:
        target = _inside(folder, str(path.relative_to(new)))
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
        touched |= {parent for parent in target.parents if parent.is_relative_to(folder)}
    _sync(touched)
    shutil.rmtree(pending)


def _inside(folder: Path, name: str) -> Path:
    """A folder from elsewhere may hold links, or a change that points out of it."""
    path = folder / name
    if path.resolve() != path or folder not in path.parents:
        raise UsageError(f"{path} is a link or leads out of the library, so it is left alone")
    return path


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(paths: Iterable[Path]) -> None:
    """A robot's computer is often just switched off."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
