"""The versions that one run has loaded: it hands their code to confined units, and counts their uses."""

import functools
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reflexarc.control.library.memory import Item, Memory
from reflexarc.control.library.memory_file import Remembered, read_memory
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.units import messages

if TYPE_CHECKING:
    from reflexarc.control.library.entries import Version
    from reflexarc.control.run_handle import Run

SETTING_SECONDS = 30.0


@dataclass
class Uses:
    count: int = 0
    successes: int = 0
    failures: deque[str] = field(default_factory=lambda: deque(maxlen=5))


class Stock:
    def __init__(self, run: "Run", memory: Memory) -> None:
        self._run, self._memory = run, memory
        self.loaded: dict[str, Version] = {}
        self.recalled: set[str] = set()
        self._callable: dict[tuple[str, str], Version] = {}
        self._uses: dict[tuple[str, str], Uses] = {}
        self._lock = threading.Lock()

    def load(self, versions: Iterable["Version"], needed: Iterable["Version"] = ()) -> None:
        """`needed` are the versions that those call. One that is replaced stays callable for the nodes that have it."""
        versions = list(versions)
        self._callable |= {version.key: version for version in (*needed, *versions) if version.is_code}
        self.loaded = self.loaded | {version.name: version for version in versions}
        for are_seen in (False, True):
            self._memory.put([item_of(one) for one in versions if (one.kind == "memory") == are_seen], are_seen)

    def withdraw(self, version: "Version") -> None:
        self._callable.pop(version.key, None)
        if version.name in self.loaded and self.loaded[version.name].id == version.id:
            self.loaded = {name: other for name, other in self.loaded.items() if name != version.name}
            self._memory.drop("library", version.name)

    @property
    def loadout(self) -> dict[str, str]:
        return {name: version.id for name, version in self.loaded.items() if version.kind == "skill"}

    def fetch(self, name: str, version_id: str, is_confined: bool, is_known: bool) -> dict[str, Any] | None:
        if not (version := self._callable.get((name, version_id))):
            raise UsageError(f"version {version_id!r:.40} of {name!r:.80} is not loaded")
        if not is_confined:
            return None
        content = version.content
        code = {"version": version.id, "text": content.text, "files": content.files, "needs": version.record.needs}
        return {} if is_known else code

    def count_use(self, key: tuple[str, str], failure: str | None) -> bool:
        """Returns whether there is such a version."""
        if key not in self._callable:
            return False
        with self._lock:
            uses = self._uses.setdefault(key, Uses())
            uses.count += 1
            uses.successes += failure is None
            uses.failures.extend([] if failure is None else [failure])
        return True

    def take_uses(self) -> dict[tuple[str, str], Uses]:
        with self._lock:
            uses, self._uses = self._uses, {}
        return uses

    def set_reactive(self, version: "Version") -> str | None:
        """Run a reactive entry's lines. Returns what went wrong."""
        from reflexarc.units.learned import set_reactive

        program = messages.Program(ship(functools.partial(set_reactive, *version.key), ""))
        unit = self._run.start_program(program, version.name, is_confined=True, kind="setup")
        if not (report := self._run.report_of(unit, SETTING_SECONDS)):
            self._run.cancel(unit)
            return f"its lines had not ended after {SETTING_SECONDS:g} s"
        return None if report["ended"] == "returned" else str(report["error"] or report["ended"])


def item_of(version: "Version") -> Item:
    from reflexarc.control.library.source import summary

    seen = read_memory(version.content.text) if version.kind == "memory" else Remembered(version.kind, summary(version))
    record = version.record
    return Item("library", seen.kind, version.name, seen.text, seen.where, record.evidence, record.origin, version.id)
