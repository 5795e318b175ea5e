"""One run's dealings with its library: what it loads, what it proposes, what it tries, and the uses that it reports."""

import functools
import secrets
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reflexarc.control.library import evidence, source, trials
from reflexarc.control.library.admission import Admission
from reflexarc.control.library.entries import Entry, Version
from reflexarc.control.library.proposals import checked_proposal
from reflexarc.control.library.settings import LibrarySettings
from reflexarc.control.library.stock import Stock
from reflexarc.control.library.store import Snapshot, Store
from reflexarc.control.printing import printable
from reflexarc.control.robot_file import Robot
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.units.connection import RunEndedError

if TYPE_CHECKING:
    from reflexarc.control.run_handle import Run

MAX_PROPOSALS, MAX_PROPOSED_BYTES = 2_000, 256 << 20  # in one run
_KEPT_NEWS = 10


def _warn(text: str) -> None:
    print(f"reflexarc: {printable(text)}", file=sys.stderr)


@dataclass(frozen=True)
class OpenLibrary:
    """All that can be read, and go wrong, before any device is opened."""

    settings: LibrarySettings
    admission: Admission
    store: Store
    snapshot: Snapshot

    @classmethod
    def read(cls, settings: LibrarySettings) -> Self:
        admission, store = Admission.of_host(), Store(settings.path)
        if settings.learns:
            store.create()
        elif not Path(settings.path).is_dir():
            raise UsageError(f"there is no library at {settings.path}; --learn-while-working would start one")
        snapshot = store.read()
        for problem in snapshot.problems:
            _warn(problem)
        if settings.learns and snapshot.changed_by_hand:
            with store.changing() as change:
                for name in snapshot.changed_by_hand:
                    change.accept(name)
        return cls(settings, admission, store, snapshot)


class Librarian:
    """A run sees the library as it was at its start, and what it has added itself."""

    def __init__(self, run: "Run", robot: Robot, library: OpenLibrary, stock: Stock, quiet: bool) -> None:
        self._run, self._stock, self._store, self._quiet = run, stock, library.store, quiet
        self.settings, self.admission = library.settings, library.admission
        self.entries, self._first_version = library.snapshot.entries, library.snapshot.version
        self.news: deque[str] = deque(maxlen=_KEPT_NEWS)  # for the model
        self._id = secrets.token_hex(4)
        self._lock = threading.RLock()
        self._proposals = self._proposed_bytes = 0
        self._waiting: dict[tuple[str, str], None] = {}  # the versions that this run is yet to try, in order

        layout = run.operator.layout
        attached = {device.name for device in layout.devices}
        self._twin = replace(robot, devices=[device for device in robot.devices if device.name in attached])
        is_local = not any(device.is_remote for device in self._twin.devices)  # or no second one can be started
        self.admission.is_simulated = is_local and not any(device.profile.physical for device in layout.devices)

    def start(self) -> None:
        if self.settings.learns:
            code = [version for entry in self.entries.values() for version in entry.versions if version.is_code]
            for version in code:
                record = version.record
                is_current = record.state == "current"
                is_due = record.state == "waiting" and not record.awaits_validation
                if is_due or (not self.admission.accepts(version) and (is_current or record.state == "waiting")):
                    self._waiting[version.key] = None
                elif is_current and self.settings.replay and record.evidence == "provisional":
                    self._try(version, is_replay=True)
            self.try_waiting()
        if any(version.is_code for version in self._load(list(self.entries))):
            self._run.check_confinement()
        rows = [
            [version.kind, version.name, version.id, version.label, version.record.uses, version.record.successes]
            for version in self._stock.loaded.values()
        ]
        self._run.record("library", path=self.settings.path, version=self._first_version, entries=rows)
        for version in self._stock.loaded.values():
            if version.kind == "reactive" and (failure := self._stock.set_reactive(version)):
                _warn(f"the learned reflexes of {version.name} could not all be set: {failure}")
                self.news.append(f"{version.name} could not be set: {failure}")

    def check_unchanged(self) -> None:
        if not self.settings.learns and self._store.read().version != self._first_version:
            raise UsageError(f"the library {self.settings.path} has changed since this frozen run read it; start anew")

    # Loading.

    def _load(self, names: list[str]) -> list[Version]:
        """Returns those that are new to the run."""
        lowest = evidence.LADDER.index(self.settings.load)
        versions, needed = [], []
        for version in filter(None, (self.entries[name].current for name in names)):
            its_needs = self.admission.needed_by(version, self.entries)
            is_admitted = not version.is_code or self.admission.accepts(version)
            if is_admitted and its_needs is not None and evidence.LADDER.index(version.record.evidence) >= lowest:
                versions.append(version)
                needed += its_needs
        new = [one for one in versions if getattr(self._stock.loaded.get(one.name), "id", None) != one.id]
        self._stock.load(versions, needed)
        return new

    def load_admitted(self) -> None:
        """Between two programs. A reactive entry waits for the next run."""
        with self._lock:
            for version in [version for version in self._stock.loaded.values() if version.kind == "skill"]:
                if self.admission.needed_by(version, self.entries) is None:
                    self._stock.withdraw(version)
            skills = [name for name, entry in self.entries.items() if entry.kind == "skill"]
            for version in self._load([name for name in skills if self._is_stale(name)]):
                self._run.record("library_loaded", name=version.name, version=version.id, evidence=version.label)

    def _is_stale(self, name: str) -> bool:
        return self._stock.loaded.get(name) is not self.entries[name].current

    # Proposals and trials.

    def propose(self, kind: str, name: str, text: str, test: str | None, files: dict[str, bytes], by: str) -> Version:
        checked_kind, content = checked_proposal(kind, name, text, test, files)
        with self._lock:
            self._proposals += 1
            self._proposed_bytes += len(text) + len(test or "") + sum(map(len, files.values()))
            if self._proposals > MAX_PROPOSALS or self._proposed_bytes > MAX_PROPOSED_BYTES:
                raise UsageError(f"a run may propose {MAX_PROPOSALS:,} times, and {MAX_PROPOSED_BYTES >> 20} MB in all")
            needs = self._needs(name, content.text) if content.test else {}
            with self._store.changing() as change:
                entry = change.entry(checked_kind, name)
                origin = f"{by}, run {self._id}"
                version = evidence.propose(entry, content, needs, origin, self.settings.evidence == "validated")
            self.entries = self.entries | {name: entry}
            if not version.is_code:
                self._load([name])
            elif version.record.state != "current" or not self.admission.accepts(version):
                self._waiting[version.key] = None
        self._run.record("library_proposed", entry=kind, name=name, version=version.id, by=by)
        return version

    def _needs(self, name: str, text: str) -> dict[str, str]:
        """The skills that it names: as they are loaded, or as this run has just proposed them."""
        versions = self._stock.loadout | {n: v for n, v in self._waiting if self.entries[n].kind == "skill"}
        return {other: versions[other] for other in sorted(source.outside_names(text) & versions.keys() - {name})}

    def status(self, version: Version) -> str:
        if version.key in self._waiting:
            if method := self.admission.method_for(version):
                return f"it is tried after this program, by its {method}"
            return "it waits, as nothing on this computer can admit it"
        return "it is in the library" if version.record.state == "current" else "it waits for a held-out evaluation"

    def try_waiting(self) -> None:
        """In the order of their proposals, but each after those that it calls."""
        while version := self._next_to_try():
            self._try(version, is_replay=False)

    def _next_to_try(self) -> Version | None:
        with self._lock:
            for name, version_id in list(self._waiting):
                version = self.entries[name].find(version_id)
                if not version or version.record.state in ("failed", "replaced"):
                    del self._waiting[name, version_id]
                elif self._can_try(version):
                    del self._waiting[name, version_id]
                    return version
        return None

    def _can_try(self, version: Version) -> bool:
        return bool(self.admission.method_for(version)) and self.admission.needed_by(version, self.entries) is not None

    def _try(self, version: Version, is_replay: bool) -> None:
        method, needed = self.admission.method_for(version), self.admission.needed_by(version, self.entries)
        if not method or needed is None or (method == "own test" and version.record.admitted_by == "fixture"):
            return
        try:
            self._run.check_confinement()  # unconfined code in a trial could reach this run's devices
            if method == "fixture":
                fixtures = self.admission.fixtures[version.kind, version.name]
                failure = trials.try_on_fixtures(fixtures, version, needed, self._run.confinement)
            else:
                failure = trials.try_own_test(self._twin, version, needed, self._run.confinement)
        except (DeviceError, UsageError, RunEndedError) as error:  # no fault of the entry's
            _warn(f"{version.name} could not be tried, and stays as it was: {error}")
            return
        awaits = self.settings.evidence == "validated"
        tried = self._update(
            version, lambda entry, one: evidence.record_trial(entry, one, method, failure, is_replay, awaits)
        )
        self._run.record("library_trial", name=version.name, version=version.id, method=method, failure=failure)
        if failure:
            self._stock.withdraw(version)
            self._tell(f"{version.name} failed its {method}: {failure:.300}")
        elif tried:
            waits = ", and waits for a held-out evaluation" * tried.record.awaits_validation
            self._tell(f"{version.name} is {tried.label}{waits}")

    def _update(self, version: Version, rule: Callable[[Entry, Version], None]) -> Version | None:
        """Apply a rule to the version as the folder has it now. It may have been edited or removed meanwhile."""
        with self._lock:
            try:
                with self._store.changing() as change:
                    entry = change.entry(version.kind, version.name)
                    if found := entry.find(version.id):
                        rule(entry, found)
            except UsageError as error:
                _warn(f"what this run has learned of {version.name} is not recorded: {error}")
                return None
            if found and self.settings.learns:
                self._adopt(found)
            return found

    def _adopt(self, version: Version) -> None:
        """Take in what has become of one version, and not what other runs have added to its entry."""
        entry = self.entries[version.name]
        if version.record.state == "current" and entry.current:
            entry.current.record.state = "replaced"
        entry.versions = [version if other.id == version.id else other for other in entry.versions]

    def _tell(self, news: str) -> None:
        self.news.append(news)
        if not self._quiet:
            print(printable(f"[library] {news}"), flush=True)

    # Uses.

    def report_uses(self) -> None:
        for (name, version_id), uses in self._stock.take_uses().items():
            if not (self.settings.counts_uses and (version := self.entries[name].find(version_id))):
                continue
            rule = functools.partial(
                evidence.record_uses,
                uses=uses.count,
                successes=uses.successes,
                failures=uses.failures,
                may_demote=self.settings.learns,
            )
            counted = self._update(version, rule)
            if self.settings.learns and counted and counted.record.was_demoted and not counted.record.admitted_by:
                self._stock.withdraw(counted)
                self._tell(f"{name} is demoted: {counted.record.successes} of its {counted.record.uses} uses succeeded")
