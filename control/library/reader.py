"""Reads a library's entries. The files say what each is; the index says what is known of exactly that content."""

import contextlib
import itertools
import os
from collections import defaultdict
from pathlib import Path

from reflexarc.control.library import files, source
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
    version_id,
)
from reflexarc.control.library.index import Index, Indexed
from reflexarc.control.library.memory_file import read_memory
from reflexarc.drivers.errors import UsageError

Spot = tuple[str, Kind]  # a place, and the kind of entry whose file is there
Records = dict[str, Record]


class Reader:
    def __init__(self, folder: Path) -> None:
        self.root = f"{folder}/"
        self.problems: list[str] = []
        self.unreadable: list[str] = []
        self.changed_by_hand: set[str] = set()
        self.index = Index(folder, self.problems)
        self._stored: dict[str, Records] = {}
        self._latest: dict[str, str | None] = {}

    # Finding the files.

    def _list(self, folder: str) -> list[str]:
        try:
            return files.list_folder(self.root + folder)
        except UsageError as error:
            self._give_up(str(error))
            return []

    def _give_up(self, problem: str) -> None:
        self.problems.append(problem)
        self.unreadable.append(problem)

    def current_spots(self) -> defaultdict[str, list[Spot]]:
        """By name, for all that the index or the files know."""
        spots: defaultdict[str, list[Spot]] = defaultdict(list, {name: [] for name in self.index.raw})
        for kind, (folder, suffix) in files.FOLDERS.items():
            for file in self._list(folder):
                if file.endswith(suffix) and NAME.fullmatch(name := file.removesuffix(suffix)):
                    spots[name].append(("", kind))
                elif not file.endswith(".files"):
                    rule = f"its name must be ASCII letters, digits, _ and -, then {suffix}"
                    self.problems.append(f"{self.root}{folder}/{file} is not read: {rule}")
        return spots

    def everything(self) -> dict[str, Entry]:
        spots = self.current_spots()
        for name in {*self._list(files.CANDIDATES), *self._list(files.REPLACED)}:
            if NAME.fullmatch(name):
                spots[name] += self._set_aside(name)
        return {name: entry for name in sorted(spots) if (entry := self._entry(name, spots[name])) and entry.versions}

    def one(self, name: str) -> Entry | None:
        return self._entry(name, self._spots("", name) + self._set_aside(name))

    def _spots(self, place: str, name: str) -> list[Spot]:
        return [
            (place, kind) for kind in files.FOLDERS if os.path.lexists(self.root + place + files.main_file(kind, name))
        ]

    def _set_aside(self, name: str) -> list[Spot]:
        folders = [f"{top}/{name}" for top in (files.CANDIDATES, files.REPLACED)]
        spots = [spot for at in folders for one in self._list(at) for spot in self._spots(f"{at}/{one}/", name)]
        return [spot for spot in spots if self._is_plain(spot[0] + files.FOLDERS[spot[1]][0])]

    def _is_plain(self, folder: str) -> bool:
        if not (is_plain := os.path.realpath(self.root + folder) == self.root + folder):
            self._give_up(f"{self.root}{folder} is behind a link, and a library follows none")
        return is_plain

    # Matching them with their records.

    def _entry(self, name: str, spots: list[Spot]) -> Entry | None:
        indexed = self.index.get(name)
        known = indexed.versions if indexed else {}
        if indexed and ("", indexed.kind) not in spots and any(one.state == "current" for one in known.values()):
            self.problems.append(f"{self.root}{files.main_file(indexed.kind, name)} is in the index, but is missing")
            self.changed_by_hand.add(name)
        if not spots:
            return None
        if not (indexed and any(kind == indexed.kind for _, kind in spots)):
            indexed = Indexed(spots[0][1], {})
        entry = Entry(indexed.kind, name, [], indexed.history)
        for place, kind in spots:
            try:
                if kind != entry.kind:
                    path = self.root + place + files.main_file(kind, name)
                    raise UsageError(f"{path} is not read: there is a {entry.kind} of that name")
                version = self._version(kind, name, place, indexed.versions)
            except UsageError as error:
                self._give_up(str(error))
                continue
            if not entry.find(version.id):
                entry.versions.append(version)
                if (version.record.state, state := _state_at(place)) != ("failed", "waiting"):
                    version.record.state = state
        order = {known_id: position for position, known_id in enumerate(indexed.versions)}
        entry.versions.sort(key=lambda version: order.get(version.id, len(order)))
        return entry

    def _version(self, kind: Kind, name: str, place: str, known: Records) -> Version:
        content, state = files.read_content(self.root + place, kind, name), _state_at(place)
        path = self.root + place + files.main_file(kind, name)
        if found := _recognise(kind, name, content, place, known):
            needs = known[found].needs
            if state == "replaced" or not needs or (needs := self._mended(needs)) == known[found].needs:
                return Version(kind, name, found, content, known[found], place)
            self.problems.append(f"{path} calls a skill that was edited, so it has lost its evidence")
        else:
            try:
                needs = self._checked_needs(kind, name, content)
            except UsageError as error:
                raise UsageError(f"{path}: {error}") from None
            is_edited = any(one.state == state for one in known.values())
            if is_edited and kind in CODE_KINDS:
                self.problems.append(f"{path} or its test or files were edited, so it has lost its evidence")
            elif is_edited:
                self.problems.append(f"{path} was edited")
                self.changed_by_hand.add(name)
        found = version_id(kind, name, content, needs)
        record = known.get(found) or Record(state, "proposed", BY_HAND, needs=needs)
        return Version(kind, name, found, content, record, place)

    # Which versions of other skills a file calls, where no proposal has fixed that.

    def _checked_needs(self, kind: Kind, name: str, content: Content) -> dict[str, str]:
        if kind == "memory":
            read_memory(content.text)
        if kind not in CODE_KINDS:
            return {}
        source.check_code(kind, name, content)
        needs = {}
        for other in sorted(filter(self._places_of_skill, source.outside_names(name, content))):
            if not (latest := self._latest_id(other)):
                raise UsageError(f"it calls {other}, which cannot be read, or calls {name} in turn")
            needs[other] = latest
        return needs

    def _mended(self, needs: dict[str, str]) -> dict[str, str]:
        """An edit leaves no trace of the version that was there, so its callers can only go on with the edited one."""
        mended = {name: one if self._is_whole(name, one) else self._latest_id(name) for name, one in needs.items()}
        return {name: mended[name] or needs[name] for name in needs}

    def _is_whole(self, name: str, its_id: str) -> bool:
        """Whether that version of a skill still has its files, and so do all that it calls."""
        seen, wanted = set(), {(name, its_id)}
        while wanted:
            name, its_id = key = wanted.pop()
            if not (record := self._stored_versions(name).get(its_id)):
                return False
            seen.add(key)
            wanted |= record.needs.items() - seen
        return True

    def _places_of_skill(self, name: str) -> list[str]:
        spots = self._spots("", name) + self._set_aside(name) if NAME.fullmatch(name) else []
        return [place for place, kind in spots if kind == "skill"]

    def _records(self, name: str) -> Records:
        return indexed.versions if (indexed := self.index.get(name)) else {}

    def _stored_versions(self, name: str) -> Records:
        if name not in self._stored:
            known, self._stored[name] = self._records(name), {}
            for place in self._places_of_skill(name):
                with contextlib.suppress(UsageError):
                    content = files.read_content(self.root + place, "skill", name)
                    if found := _recognise("skill", name, content, place, known):
                        self._stored[name][found] = known[found]
        return self._stored[name]

    def _latest_id(self, name: str) -> str | None:
        """Of a skill's current version, or else of a candidate."""
        if name not in self._latest:
            self._latest[name] = None  # which is what skills that call each other find
            for place in [place for place in self._places_of_skill(name) if _state_at(place) != "replaced"][:1]:
                with contextlib.suppress(UsageError):
                    self._latest[name] = self._version("skill", name, place, self._records(name)).id
        return self._latest[name]


def _state_at(place: str) -> State:
    return "replaced" if place.startswith(files.REPLACED) else "waiting" if place else "current"


def _recognise(kind: Kind, name: str, content: Content, place: str, known: Records) -> str | None:
    """Its id, if the index has it. The files do not say what they need, so the likeliest record's needs go first."""
    filed = [known.get(place.split("/")[2])] if place else [one for one in known.values() if one.state == "current"]
    for guess in filter(None, itertools.chain(filed, known.values())):
        if (found := version_id(kind, name, content, guess.needs)) in known:
            return found
    return None
