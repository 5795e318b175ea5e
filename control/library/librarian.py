"""One run's dealings with its library: what it loads, what it proposes, what it tries, and the uses that it reports."""

import functools
import secrets
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reflexarc.control.library import evidence, source, trials
from reflexarc.control.library.admission import Admission
from reflexarc.control.library.entries import Content, Entry, Version
from reflexarc.control.library.proposals import checked_proposal
from reflexarc.control.library.settings import LADDER, LibrarySettings
from reflexarc.control.library.stock import Stock
from reflexarc.control.library.store import Snapshot, Store
from reflexarc.control.printing import complain, printable
from reflexarc.control.robot_file import Robot
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.units.connection import RunEndedError

if TYPE_CHECKING:
    from reflexarc.control.run_handle import Run

MAX_PROPOSALS, MAX_PROPOSED_BYTES = 2_000, 256 << 20  # in one run
_KEPT_NEWS = 10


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
            complain(problem)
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
        self._said_to_wait: set[tuple[str, str]] = set()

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
        for version in [entry.current for entry in self.entries.values() if entry.kind == "reactive" and entry.current]:
            if failure := self._objection(version) or self._stock.set_reactive(version):
                complain(f"the learned reflexes of {version.name} are not all set: {failure}")
                self.news.append(f"{version.name} could not be set: {failure}")

    def check_unchanged(self) -> None:
        if not self.settings.learns and self._store.read().version != self._first_version:
            raise UsageError(f"the library {self.settings.path} has changed since this frozen run read it; start anew")

    # Loading.

    def _load(self, names: list[str]) -> list[Version]:
        """Returns those that are new to the run."""
        versions = [one for name in names if (one := self.entries[name].current) and not self._objection(one)]
        needed = [other for one in versions for other in self.admission.needed_by(one, self.entries) or ()]
        new = [one for one in versions if getattr(self._stock.loaded.get(one.name), "id", None) != one.id]
        self._stock.load(versions, needed)
        return new

    def _objection(self, version: Version) -> str | None:
        record = version.record
        if objection := self.admission.objection(version, self.entries):
            return objection
        if record.awaits_validation:
            return "it waits for a held-out evaluation"
        if LADDER.index(record.evidence) < LADDER.index(self.settings.load):
            return f"it is {record.evidence}, and this run loads only what is {self.settings.load} or better"
        return None

    def why_not_loaded(self, skill: str) -> str | None:
        if not ((entry := self.entries.get(skill)) and entry.kind == "skill"):
            return None
        return self._objection(entry.current or entry.versions[-1])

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
            loaded = self._stock.loaded.get(name)
            if loaded and not loaded.is_code and (loaded.kind, loaded.content) == (kind, content):
                return loaded  # a loop may keep a memory each time that it sees the thing
            self._proposals += 1
            self._proposed_bytes += len(text) + len(test or "") + sum(map(len, files.values()))
            if self._proposals > MAX_PROPOSALS or self._proposed_bytes > MAX_PROPOSED_BYTES:
                raise UsageError(f"a run may propose {MAX_PROPOSALS:,} times, and {MAX_PROPOSED_BYTES >> 20} MB in all")
            needs = self._needs(name, content) if content.test else {}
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

    def _needs(self, name: str, content: Content) -> dict[str, str]:
        """The skills that it names: as they are about to be tried, or else as they are loaded, or else as they wait."""
        waiting = [version for version in self._waiting_versions() if version.kind == "skill"]
        versions = {version.name: version.id for version in waiting} | self._stock.loadout
        versions |= {version.name: version.id for version in waiting if self.admission.method_for(version)}
        return {other: versions[other] for other in sorted(source.outside_names(name, content) & versions.keys())}

    def _waiting_versions(self) -> list[Version]:
        found = [version for name, version_id in self._waiting if (version := self.entries[name].find(version_id))]
        return [version for version in found if version.record.state not in ("failed", "replaced")]

    def status(self, version: Version) -> str:
        if version.key in self._waiting:
            if method := self.admission.method_for(version):
                return f"it is tried after this program, by its {method}"
            return f"it waits, as {self._objection(version) or 'this computer has no fixture for it'}"
        return "it is in the library" if version.record.state == "current" else "it waits for a held-out evaluation"

    def try_waiting(self) -> None:
        """In the order of their proposals, but each after those that it calls."""
        while version := self._next_to_try():
            self._try(version, is_replay=False)
        with self._lock:
            for version in filter(self.admission.method_for, self._waiting_versions()):
                if version.key not in self._said_to_wait and (why := self.admission.unmet_need(version, self.entries)):
                    self._said_to_wait.add(version.key)
                    self._tell(f"{version.name} waits, as {why}")

    def _next_to_try(self) -> Version | None:
        with self._lock:
            if version := next(filter(self._can_try, self._waiting_versions()), None):
                del self._waiting[version.key]
            return version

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
            complain(f"{version.name} could not be tried, and stays as it was: {error}")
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
                complain(f"what this run has learned of {version.name} is not recorded: {error}")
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
