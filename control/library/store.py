"""A library's folder: reading all of it, and changing some of its entries, under its lock."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reflexarc.control.library import files, journal
from reflexarc.control.library.entries import Entry, Kind, Version, checked_name
from reflexarc.control.library.index import Indexed
from reflexarc.control.library.reader import Reader
from reflexarc.drivers.errors import UsageError

MAX_ENTRIES = 50_000
_GIT_ATTRIBUTES = ".gitattributes"
_KEEP_LINE_ENDS = b"# Every byte of an attachment is part of its skill's version.\n**/*.files/** -text\n"


@dataclass(frozen=True)
class Snapshot:
    entries: dict[str, Entry]
    problems: list[str]  # each names a file
    changed_by_hand: set[str]  # the entries that were deleted, and the notes and memories that were edited

    @property
    def version(self) -> str:
        """It covers what a run could load, and so neither uses nor candidates."""
        current = [version for entry in self.entries.values() if (version := entry.current)]
        return hashlib.sha256("".join(f"{one.id} {one.label}\n" for one in current).encode()).hexdigest()[:20]


class Change:
    """The entries that are taken from it are written back as they are left."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reader = folder, Reader(folder)
        self._taken: dict[str, tuple[Entry, list[Version]]] = {}

    @functools.cached_property
    def _folded(self) -> dict[str, str]:
        return {name.casefold(): name for name in self._reader.current_spots()}

    def entry(self, kind: Kind, name: str) -> Entry:
        """As it is on disk now, or a new one."""
        if name not in self._taken:
            self._reader.unreadable.clear()
            found = self._reader.one(checked_name(name))
            if self._reader.unreadable:  # writing over it would lose what can still be repaired
                raise UsageError(f"{name} cannot be changed until this is put right: {self._reader.unreadable[0]}")
            entry = found or self._new(kind, name)
            self._taken[name] = entry, list(entry.versions)
        entry = self._taken[name][0]
        if entry.kind != kind:
            raise UsageError(f"the library has a {entry.kind} called {name}, so this {kind} needs another name")
        return entry

    def _new(self, kind: Kind, name: str) -> Entry:
        if len(self._folded) >= MAX_ENTRIES:
            raise UsageError(f"the library is at its limit of {MAX_ENTRIES:,} entries")
        if (twin := self._folded.setdefault(name.casefold(), name)) != name:  # some disks cannot tell them apart
            raise UsageError(f"the library has {twin}, so another entry's name must differ by more than its case")
        return Entry(kind, name)

    def accept(self, name: str) -> None:
        """Stop reporting what was done to an entry by hand. Its records stay, in case its files come back."""
        if not (indexed := self._reader.index.get(name)):
            return
        entry = self._reader.one(name)
        current = entry.current if entry and entry.kind == indexed.kind else None
        for record in indexed.versions.values():
            record.state = "replaced" if record.state == "current" else record.state
        if current:
            indexed.versions[current.id] = current.record
        self._reader.index.put(name, indexed)

    def commit(self) -> None:
        new: dict[str, bytes] = {}
        gone: list[str] = []
        for entry, before in self._taken.values():
            cleared: list[str] = []
            known: set[str] = set()
            for version in before:
                assert version.place is not None
                known.update(files.files_of(version, version.place))
                if version not in entry.versions or _has_moved(version):
                    cleared += files.paths_of(version, version.place)
            for version in filter(_has_moved, entry.versions):
                cleared += files.paths_of(version, files.due_place(version))
                new |= files.files_of(version, files.due_place(version))
            new |= files.rescued(self._reader.root, entry.name, cleared, known)
            gone += cleared
            if any(one.content.files for one in entry.versions) and not os.path.lexists(self._folder / _GIT_ATTRIBUTES):
                new[_GIT_ATTRIBUTES] = _KEEP_LINE_ENDS
            if entry.versions:
                records = {version.id: version.record for version in entry.versions}
                self._reader.index.put(entry.name, Indexed(entry.kind, records, entry.history))
        journal.commit(self._folder, new | self._reader.index.files(), gone)


def _has_moved(version: Version) -> bool:
    return version.place != files.due_place(version)


class Store:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).resolve()

    def create(self) -> None:
        with self._explained():
            self.folder.mkdir(parents=True, exist_ok=True)
        self.check_writable()

    def check_writable(self) -> None:
        """Before the work whose outcome would be lost."""
        if not os.access(self.folder, os.W_OK):
            raise UsageError(f"the library {self.folder} is read-only, so nothing could be recorded in it")

    def read(self) -> Snapshot:
        with self._explained(), journal.locked(self.folder):
            reader = Reader(self.folder)
            return Snapshot(reader.everything(), list(dict.fromkeys(reader.problems)), reader.changed_by_hand)

    @contextlib.contextmanager
    def changing(self) -> Iterator[Change]:
        """No other process reads or writes meanwhile."""
        with self._explained(), journal.locked(self.folder):
            change = Change(self.folder)
            yield change
            change.commit()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"cannot use the library {error.filename or self.folder}: {error.strerror}") from None
