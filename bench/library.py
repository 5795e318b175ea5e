"""How long a library of 10,000 entries takes to open, and to search."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator

from reflexarc.bench.figures import Figure
from reflexarc.control.library import evidence
from reflexarc.control.library.entries import Content, Kind
from reflexarc.control.library.learner import Learner
from reflexarc.control.library.librarian import OpenLibrary
from reflexarc.control.library.memory_file import Remembered, write_memory
from reflexarc.control.library.settings import LibrarySettings
from reflexarc.control.library.store import Store
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import start
from reflexarc.units.memory import recall

ENTRIES = 10_000
_ROBOT = "sim:stepped-rover"
_WORDS = [f"word{rank}" for rank in range(1, 2001)]
_FREQUENCIES = [1 / rank for rank in range(1, 2001)]  # as in prose: the commonest is in nine texts of ten


def fill(store: Store, entries: int) -> None:
    """A twentieth are skills, and the rest notes and placed memories in equal parts."""
    chance = random.Random(0)
    with store.changing() as change:
        for number in range(entries):
            name, text = f"entry_{number}", " ".join(chance.choices(_WORDS, _FREQUENCIES, k=20))
            kind: Kind = "skill" if number % 20 == 0 else "memory" if number % 2 else "note"
            where = [chance.uniform(0, 100), chance.uniform(0, 100)]
            content = {
                "skill": Content(f'def {name}(speed):\n    "{text}"\n    act({{"speed": speed}}, 1)\n', f"{name}(1)\n"),
                "memory": Content(write_memory(Remembered(f"kind{number % 7}", text + "\n", where))),
                "note": Content(text + "\n"),
            }[kind]
            entry = change.entry(kind, name)
            version = evidence.propose(entry, content, {}, "the bench", awaits_validation=False)
            if version.is_code:
                evidence.record_trial(entry, version, "fixture", None, is_replay=False, awaits_validation=False)


def _median_seconds(action: Callable[[], object], times: int) -> float:
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def measure(effort: float) -> Iterator[Figure]:
    entries = int(ENTRIES * effort)
    with tempfile.TemporaryDirectory() as folder:
        fill(Store(folder), entries)
        with start(_ROBOT, quiet=True, trace=False) as run:

            def open_library() -> None:
                learner = run.learner = Learner(run)
                library = OpenLibrary.read(LibrarySettings(folder))
                learner.take_up(library, find_robot(_ROBOT, {}), quiet=True)
                if len(learner.stock.loaded) != entries and library.admission.level != "off":
                    raise RuntimeError(f"only {len(learner.stock.loaded):,} entries were loaded")

            seconds = _median_seconds(open_library, 5)
            yield Figure(
                f"opening a library of {entries:,} entries: reading, checking, indexing", seconds, "s", target=1
            )
            searches = {
                "by two words": lambda: recall("word40 word300"),
                "by the commonest word": lambda: recall("word1"),
                "by distance": lambda: recall(near=(50, 50)),
                "by word, kind and radius": lambda: recall("word2", "kind3", (50, 50), 20),
            }
            for how, search in searches.items():
                yield Figure(f"a program's recall {how}", 1000 * _median_seconds(search, 21), "ms", target=20)
