"""Every run's memory, and its library if it has one. This answers the units, and serves whoever drives the episodes."""

import contextlib
from collections import deque
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from reflexarc.control.launch import Asker
from reflexarc.control.library import prompt
from reflexarc.control.library.entries import checked_name
from reflexarc.control.library.memory import Item, Memory
from reflexarc.control.library.memory_file import Remembered, write_memory
from reflexarc.control.library.stock import Stock
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.slots import read_signal
from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError

if TYPE_CHECKING:
    from reflexarc.control.library.librarian import Librarian, OpenLibrary
    from reflexarc.control.robot_file import Robot
    from reflexarc.control.run_handle import Run

_DIGEST_ITEMS = 10


class Learner:
    """`run.learner`."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self.memory = Memory()
        self.stock = Stock(run, self.memory)
        self.librarian: Librarian | None = None
        run.answer("remember", self._remember)
        run.answer("recall", self._recall)
        run.answer("library.propose", self._propose)
        run.answer("library.skills", self._skills)
        run.answer("library.skill", self._skill)
        run.answer("library.fetch", self._fetch)
        run.answer("library.use", self._use)

    def take_up(self, library: "OpenLibrary", robot: "Robot", quiet: bool) -> None:
        """Try what is due, load what is admitted, and set the learned reflexes."""
        from reflexarc.control.library.librarian import Librarian

        self.librarian = Librarian(self._run, robot, library, self.stock, quiet)
        self.librarian.start()

    # Episodes.

    def begin_episode(self) -> None:
        """Raises `UsageError` if the library is frozen, and has changed."""
        if self.librarian:
            self.librarian.check_unchanged()

    def between_programs(self) -> dict[str, str]:
        """Try the versions that wait and load those that pass. Returns the version of each loaded skill."""
        if self.librarian:
            self.librarian.try_waiting()
            self.librarian.load_admitted()
        return self.stock.loadout

    def end_episode(self) -> None:
        """Count the episode's uses, and try what it has proposed last."""
        self.count_uses()
        self.between_programs()

    def count_uses(self) -> None:
        if self.librarian:
            self.librarian.report_uses()

    def prompt_section(self) -> str:
        """The loaded entries with their evidence, in under 10,000 characters. Without a library it is empty."""
        loaded = self.stock.loaded.values()
        return prompt.library_section(self.librarian, loaded) if self.librarian or loaded else ""

    def take_news(self) -> list[str]:
        """What has come of trials and uses since the last call."""
        news = self.librarian.news if self.librarian else deque()
        return [news.popleft() for _ in range(len(news))]

    def memory_digest(self) -> str:
        """Notes without a place, then the nearest places, in about 2,000 characters. It is empty if there are none."""
        unplaced, placed = self.memory.around(self._position(), _DIGEST_ITEMS)
        self._note_recalled(unplaced + placed)
        return prompt.memory_digest(unplaced, placed)

    def _note_recalled(self, items: list[Item]) -> None:
        self.stock.recalled.update(item.name for item in items if item.scope == "library")

    def reflection_prompt(self) -> str | None:
        librarian = self._learning
        return prompt.REFLECTION if librarian and librarian.settings.reflect else None

    @property
    def _learning(self) -> "Librarian | None":
        return self.librarian if self.librarian and self.librarian.settings.learns else None

    def _position(self) -> list[float] | None:
        """The robot's, if it has the signals x, y and z, or the first of them, or `position`."""
        layout = self._run.operator.layout
        names = ["position"] if "position" in layout.signals else list("xyz") if "x" in layout.signals else []
        places = [layout.signals[name] for name in names if name in layout.signals]
        if not places or any(place.signal.kind in ("text", "image") for place in places):
            return None
        with contextlib.suppress(RunEndedError):
            slots = np.frombuffer(self._run.operator.request(messages.GetState())[3])
            numbers = np.hstack([np.ravel(read_signal(at.signal, slots, at.now - layout.now)) for at in places])
            if len(numbers) <= 3 and np.isfinite(numbers).all():
                return [float(number) for number in numbers]
        return None

    # The units' questions.

    def _remember(
        self, asker: Asker, kind: str, text: str | None, where: list[float] | str | None, name: str | None, keep: bool
    ) -> dict[str, Any]:
        if keep and name:  # in any run, so that a program does not begin to fail when learning is turned on
            checked_name(name)
        item, has_changed = self.memory.remember(Remembered(kind, text or "", where), name, asker.name)
        if has_changed:
            self._run.record("world", item=_plain(item))
        if keep and (librarian := self._learning):
            file = write_memory(Remembered(item.kind, item.text, item.where))
            librarian.propose("memory", item.name, file, None, {}, asker.name)
        return _plain(item)

    def _recall(
        self,
        asker: Asker,
        query: str | None,
        kind: str | None,
        near: list[float] | None,
        radius: float | None,
        limit: int,
    ) -> list[dict[str, Any]]:
        if near is None and radius is not None and not (near := self._position()):
            raise UsageError("this robot does not say where it is, so a radius needs `near`")
        found = self.memory.recall(query, kind, near, radius, limit)
        self._note_recalled(found)
        asked = {"query": query and query[:500], "kind": kind and kind[:500], "near": near, "radius": radius}
        self._run.record("recall", by=asker.name, asked=asked, found=[[item.scope, item.name] for item in found])
        return [_plain(item) for item in found]

    def _propose(
        self, asker: Asker, kind: str, name: str, content: str, test: str | None, files: dict[str, bytes]
    ) -> dict[str, str]:
        if not (librarian := self._learning):
            raise UsageError("this run does not learn: start it with a library and --learn-while-working")
        version = librarian.propose(kind, name, content, test, files, asker.name)
        return {"name": name, "version": version.id, "status": librarian.status(version)}

    def _skills(self, _asker: Asker) -> dict[str, str]:
        return self.stock.loadout

    def _skill(self, _asker: Asker, name: str) -> str:
        loadout = self.stock.loadout
        if name in loadout:
            return loadout[name]
        why = self.librarian and self.librarian.why_not_loaded(name)
        raise UsageError(f"{name} is not loaded, as {why}" if why else unknown_name("loaded skill", name, loadout))

    def _fetch(self, asker: Asker, name: str, version: str, is_known: bool) -> dict[str, Any] | None:
        return self.stock.fetch(name, version, asker.is_confined, is_known)

    def _use(self, asker: Asker, name: str, version: str, failure: str | None) -> None:
        failure = failure and failure[:500]
        if self.stock.count_use((name, version), failure):
            self._run.record("library_use", name=name, version=version, by=asker.name, failure=failure)


def _plain(item: Item) -> dict[str, Any]:
    return msgspec.structs.asdict(item)
