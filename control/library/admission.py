"""What admits learned code on this computer. Only its own settings file and environment have a say."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, get_args

import msgspec
import platformdirs

from reflexarc.control.library.entries import Entry, Method, Version
from reflexarc.control.library.fixtures import Fixture, read_exercises
from reflexarc.control.robot_file import check_version, read_toml
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.settings import checked_settings

Level = Literal["fixture", "own_test", "off"]
VARIABLE = "REFLEXARC_LEARNING_ADMISSION"
FORMAT_VERSION = 1


class _Learning(msgspec.Struct):
    admission: Level = "fixture"
    fixtures: list[str] = []


class _File(msgspec.Struct):
    version: int = FORMAT_VERSION
    learning: dict[str, object] = {}


def host_settings_path() -> Path:
    return platformdirs.user_config_path("reflexarc") / "settings.toml"


def _parse(tables: dict[str, object], _folder: Path) -> _Learning:
    check_version(tables, FORMAT_VERSION)
    return checked_settings(checked_settings(tables, _File, "table").learning, _Learning, "key")


@dataclass
class Admission:
    level: Level = "fixture"
    fixtures: dict[tuple[str, str], list[Fixture]] = field(default_factory=dict)  # by kind and name
    is_simulated: bool = False  # whether every device of the run has said that it is not physical

    @classmethod
    def of_host(cls) -> Self:
        path = host_settings_path()
        learning = read_toml(path, _parse) if path.exists() else _Learning()
        levels: dict[str, Level] = {level: level for level in get_args(Level)}
        asked = os.environ.get(VARIABLE) or learning.admission
        if asked not in levels:
            raise UsageError(f"{VARIABLE}: {unknown_name('level', asked, levels)}")
        admission = cls(levels[asked])
        for file in learning.fixtures if asked != "off" else ():
            for fixture in read_exercises(file, path.parent, Fixture):
                admission.fixtures.setdefault((fixture.kind, fixture.name), []).append(fixture)
        return admission

    @property
    def trusts_own_tests(self) -> bool:
        return self.level == "own_test" and self.is_simulated

    def method_for(self, version: Version) -> Method | None:
        """How it can be tried here, if at all."""
        if self.level != "off" and (version.kind, version.name) in self.fixtures:
            return "fixture"
        return "own test" if self.trusts_own_tests and version.content.test and not version.record.was_demoted else None

    def accepts(self, version: Version) -> bool:
        """Whether the trial that it has passed counts here. An own test that counted in a simulator may not."""
        method = version.record.admitted_by
        if method == "own test":
            return self.method_for(version) == method
        return method == "fixture" and self.level != "off"

    def objection(self, version: Version, entries: dict[str, Entry]) -> str | None:
        """Why it may not be run here, if it may not."""
        record = version.record
        if not version.is_code or self.accepts(version):
            return self.unmet_need(version, entries)
        if self.level == "off":
            return 'this computer\'s admission is "off"'
        if record.state == "failed":
            return "it has failed its trial"
        if self.method_for(version):
            return self.unmet_need(version, entries) or "it has yet to be tried, which a run that learns does"
        if record.was_demoted:
            return "it has been demoted"
        lack = "it has no test" if self.trusts_own_tests else "own tests do not count here"
        return f"nothing on this computer can admit it: there is no fixture for it, and {lack}"

    def unmet_need(self, version: Version, entries: dict[str, Entry]) -> str | None:
        if self.needed_by(version, entries) is not None:
            return None
        return f"it calls {' and '.join(version.record.needs)}, in a version that is missing or not admitted here"

    def needed_by(self, version: Version, entries: dict[str, Entry]) -> list[Version] | None:
        """All the versions that it calls, however indirectly, or `None` unless each is there and accepted."""
        found: dict[tuple[str, str], Version] = {}
        wanted = list(version.record.needs.items())
        while wanted:
            name, version_id = key = wanted.pop()
            if key not in found:
                needed = entries[name].find(version_id) if name in entries else None
                if not (needed and self.accepts(needed)):
                    return None
                found[key] = needed
                wanted += needed.record.needs.items()
        return list(found.values())
