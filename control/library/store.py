"""A library's folder. The files say what each entry is; the index says what is known of exactly that content."""

import contextlib
import hashlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reflexarc.control.library import files, journal, source
from reflexarc.control.library.entries import (
    BY_HAND,
    CODE_KINDS,
    NAME,
    Content,
    Entry,
    Kind,
    Record,
    State,
    Version,
    checked_name,
    version_id,
)
from reflexarc.control.library.index import Index, Indexed
from reflexarc.control.library.memory_file import read_memory
from reflexarc.drivers.errors import UsageError

MAX_ENTRIES = 50_000

Spot = tuple[str, Kind]  # a place, and the kind of entry whose file is there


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


class _Reader:
    def __init__(self, folder: Path) -> None:
        self._root = f"{folder}/"
        self.problems: list[str] = []
        self.unreadable: list[str] = []
        self.changed_by_hand: set[str] = set()
        self.index = Index(folder, self.problems)

    def _list(self, folder: str) -> list[str]:
        try:
            return files.list_folder(self._root + folder)
        except UsageError as error:
            self._give_up(str(error))
            return []

    def _give_up(self, problem: str) -> None:
        self.problems.append(problem)
        self.unreadable.append(problem)

    def everything(self) -> dict[str, Entry]:
        spots: defaultdict[str, list[Spot]] = defaultdict(list, {name: [] for name in self.index.raw})
        for kind, (folder, suffix) in files.FOLDERS.items():
            for file in self._list(folder):
                if file.endswith(suffix) and NAME.fullmatch(name := file.removesuffix(suffix)):
                    spots[name].append(("", kind))
                elif not file.endswith(".files"):
                    rule = f"its name must be ASCII letters, digits, _ and -, then {suffix}"
                    self.problems.append(f"{self._root}{folder}/{file} is not read: {rule}")
        for name in {*self._list(files.CANDIDATES), *self._list(files.REPLACED)}:
            if NAME.fullmatch(name):
                spots[name] += self._set_aside(name)
        return {name: entry for name in sorted(spots) if (entry := self._entry(name, spots[name])) and entry.versions}

    def one(self, name: str) -> Entry | None:
        return self._entry(name, self._spots("", name) + self._set_aside(name))

    def _spots(self, place: str, name: str) -> list[Spot]:
        return [
            (place, kind) for kind in files.FOLDERS if os.path.lexists(self._root + place + files.main_file(kind, name))
        ]

    def _set_aside(self, name: str) -> list[Spot]:
        folders = [f"{top}/{name}" for top in (files.CANDIDATES, files.REPLACED)]
        spots = [spot for at in folders for one in self._list(at) for spot in self._spots(f"{at}/{one}/", name)]
        return [spot for spot in spots if self._is_plain(spot[0] + files.FOLDERS[spot[1]][0])]

    def _is_plain(self, folder: str) -> bool:
        if not (is_plain := os.path.realpath(self._root + folder) == self._root + folder):
            self._give_up(f"{self._root}{folder} is behind a link, and a library follows none")
        return is_plain

    def _entry(self, name: str, spots: list[Spot]) -> Entry | None:
        indexed = self.index.get(name)
        known = indexed.versions if indexed else {}
        if indexed and ("", indexed.kind) not in spots and any(one.state == "current" for one in known.values()):
            self.problems.append(f"{self._root}{files.main_file(indexed.kind, name)} is in the index, but is missing")
            self.changed_by_hand.add(name)
        if not spots:
            return None
        if not (indexed and any(kind == indexed.kind for _, kind in spots)):
            indexed = Indexed(spots[0][1], {})
        entry = Entry(indexed.kind, name, [], indexed.history)
        for place, kind in spots:
            try:
                version = self._version(entry, place, kind, indexed.versions)
                if not entry.find(version.id):
                    entry.versions.append(version)
            except UsageError as error:
                self._give_up(str(error))
        order = {known_id: position for position, known_id in enumerate(indexed.versions)}
        entry.versions.sort(key=lambda version: order.get(version.id, len(order)))
        return entry

    def _version(self, entry: Entry, place: str, kind: Kind, known: dict[str, Record]) -> Version:
        name, path = entry.name, self._root + place + files.main_file(kind, entry.name)
        if kind != entry.kind:
            raise UsageError(f"{path} is not read: there is a {entry.kind} of that name")
        content = files.read_content(self._root + place, kind, name)
        state: State = "replaced" if place.startswith(files.REPLACED) else "waiting" if place else "current"
        filed = [known.get(place.split("/")[2])] if place else [r for r in known.values() if r.state == "current"]
        for guess in filter(None, itertools.chain(filed, known.values())):  # the files do not say what they need
            if record := known.get(found := version_id(kind, name, content, guess.needs)):
                if not entry.find(found) and (record.state, state) != ("failed", "waiting"):
                    record.state = state
                return Version(kind, name, found, content, record, place)
        try:
            record = Record(state, "proposed", BY_HAND, needs=self._checked_needs(kind, name, content))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        if any(one.state == state for one in known.values()):
            what = (
                "or its test or files were edited, so it has lost its evidence" if kind in CODE_KINDS else "was edited"
            )
            self.problems.append(f"{path} {what}")
            if kind not in CODE_KINDS:
                self.changed_by_hand.add(name)
        return Version(kind, name, version_id(kind, name, content, record.needs), content, record, place)

    def _checked_needs(self, kind: Kind, name: str, content: Content) -> dict[str, str]:
        """Of a file that no proposal brought."""
        if kind == "memory":
            read_memory(content.text)
        if kind not in CODE_KINDS:
            return {}
        source.check_code(kind, name, content.text)
        return {
            other: other_id
            for other in source.outside_names(content.text)
            if (indexed := self.index.get(other)) and indexed.kind == "skill"
            for other_id, record in indexed.versions.items()
            if record.state == "current"
        }


class Change:
    """The entries that are taken from it are written back as they are left."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reader = folder, _Reader(folder)
        self._taken: dict[str, tuple[Entry, list[Version]]] = {}
        self._folded = {name.casefold(): name for name in self._reader.index.raw}

    def entry(self, kind: Kind, name: str) -> Entry:
        """As it is on disk now, or a new one."""
        if name not in self._taken:
            self._reader.unreadable.clear()
            entry = self._reader.one(checked_name(name)) or self._new(kind, name)
            if self._reader.unreadable:  # writing over it would lose what can still be repaired
                raise UsageError(f"{name} cannot be changed until this is put right: {self._reader.unreadable[0]}")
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
            for version in before:
                if version.place is not None and (version not in entry.versions or _has_moved(version)):
                    gone += files.paths_of(version, version.place)
            for version in filter(_has_moved, entry.versions):
                new |= files.files_of(version, files.due_place(version))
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

    def read(self) -> Snapshot:
        with self._explained(), journal.locked(self.folder):
            reader = _Reader(self.folder)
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
