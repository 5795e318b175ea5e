"""The emergency stops that outlast a run: an empty file for each physical device, named by its identity."""

import os
from pathlib import Path

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.folders import latches_folder, runs_folder


def _folders() -> list[Path]:
    """The second is in memory, for a home that is full or read-only."""
    return [latches_folder(), runs_folder() / latches_folder().name]


def is_latched(identity: str) -> bool:
    return any(os.access(folder / identity, os.F_OK) for folder in _folders())


def latch(identities: list[str]) -> str:
    """Returns what the operator must be told, if it could not be put on the disk."""
    on_disk, in_memory = _folders()
    try:
        _write(on_disk, identities)
    except OSError as error:
        trouble = f"because {on_disk} cannot be written ({error.strerror})"
        try:
            _write(in_memory, identities)
        except OSError:
            return f"; it will not outlast this run, {trouble}"
        return f"; it will not outlast a restart of the computer, {trouble}"
    return ""


def _write(folder: Path, identities: list[str]) -> None:
    for identity in identities:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / identity, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.fsync(descriptor)  # the power is often cut next
        finally:
            os.close(descriptor)


def unlatch(identity: str = "*") -> None:
    for folder in filter(lambda folder: os.access(folder, os.R_OK), _folders()):
        for file in folder.glob(identity):
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                raise UsageError(f"the emergency stop stays: {file} cannot be removed ({error.strerror})") from None
