"""What `remember` keeps and `recall` finds. The search tables are in memory, made afresh for each run."""

import hashlib
import itertools
import re
import threading
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from reflexarc.control.library.memory_file import Remembered, Where, check_position
from reflexarc.drivers.errors import UsageError

if TYPE_CHECKING:
    import sqlite3

SAME_PLACE = 0.5
MAX_ITEMS, MAX_TEXT_CHARS, MAX_LABEL_CHARS, MAX_RECALLED = 50_000, 4_000, 200, 1_000
_MOST_WORDS = 32
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"  # Chinese and Japanese: each character is taken as a word
_DISTANCE = "((x - :x) * (x - :x) + (y - :y) * (y - :y) + (z - :z) * (z - :z))"
_TABLES = """
CREATE TABLE items (id INTEGER PRIMARY KEY, kind TEXT, is_own INTEGER, is_seen INTEGER, x REAL, y REAL, z REAL);
CREATE INDEX places ON items (kind, x) WHERE is_seen;
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2');
"""


class Item(msgspec.Struct):
    scope: Literal["run", "library"]
    kind: str
    name: str
    text: str
    where: Where
    evidence: str
    source: str
    version: str


def _spaced(text: str) -> str:
    return text if text.isascii() else re.sub(_UNSPACED, r" \g<0> ", unicodedata.normalize("NFKC", text).casefold())


def _point(where: Where) -> dict[str, float | None]:
    numbers = [*where, 0.0, 0.0] if isinstance(where, list) else [None] * 3
    return dict(zip("xyz", numbers, strict=False))


class Memory:
    """It may be called from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._items: dict[int, Item] = {}
        self._ids: dict[tuple[str, str], int] = {}  # by scope and name
        self._unplaced: dict[tuple[str, str, str], str] = {}  # the names of what was seen without a position
        self._numbers, self._own_count = itertools.count(1), 0

    @cached_property
    def _tables(self) -> "sqlite3.Connection":
        import sqlite3  # most runs remember nothing

        tables = sqlite3.connect(":memory:", check_same_thread=False)
        tables.executescript(_TABLES)
        return tables

    def put(self, items: Iterable[Item], are_seen: bool) -> None:
        """`are_seen`: they are things in the world, and not the library's notes or code."""
        with self._lock:
            rows, texts = [], []
            for item in items:
                self.drop(item.scope, item.name)
                number = self._ids[item.scope, item.name] = next(self._numbers)
                self._items[number] = item
                if are_seen and not isinstance(item.where, list):
                    self._unplaced[_unplaced_key(item)] = item.name
                rows.append((number, item.kind, item.scope == "run", are_seen, *_point(item.where).values()))
                label = item.where if isinstance(item.where, str) else ""
                texts.append((number, _spaced(f"{item.kind} {item.name} {label} {item.text}")))
            if rows:
                self._tables.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                self._tables.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)
                self._tables.commit()

    def drop(self, scope: str, name: str) -> None:
        with self._lock:
            if number := self._ids.pop((scope, name), None):
                if self._unplaced.get(key := _unplaced_key(self._items.pop(number))) == name:
                    del self._unplaced[key]
                self._tables.execute("DELETE FROM items WHERE id = ?", [number])
                self._tables.execute("DELETE FROM words WHERE rowid = ?", [number])

    def remember(self, seen: Remembered, name: str | None, source: str) -> tuple[Item, bool]:
        """The item, and whether this has changed it. What is not given stays as it was."""
        _check(seen, name)
        with self._lock:
            name = name or self._recognise(seen) or self._new_name(seen)
            old = self._find("run", name)
            item = Item("run", seen.kind, name, seen.text, seen.where, "seen", source, "1")
            if (known := old or self._find("library", name)) and known.kind == seen.kind:
                item.text, item.where = seen.text or known.text, seen.where or known.where
            if old:
                if (item.kind, item.text, item.where) == (old.kind, old.text, old.where):
                    return old, False
                item.version = str(int(old.version) + 1)
            elif self._own_count >= MAX_ITEMS:
                raise UsageError(f"the run's memory is at its limit of {MAX_ITEMS:,} items")
            self._own_count += not old
            self.put([item], are_seen=True)
            return item, True

    def _find(self, scope: str, name: str) -> Item | None:
        return self._items.get(self._ids.get((scope, name), 0))

    def _recognise(self, seen: Remembered) -> str | None:
        if not isinstance(seen.where, list):
            return self._unplaced.get(_unplaced_key(seen))
        nearby = "is_seen AND kind = :kind AND x BETWEEN :x - :radius AND :x + :radius"
        found = self._select(seen.where, [nearby], [], 1, kind=seen.kind, radius=SAME_PLACE)
        return found[0].name if found else None

    def _new_name(self, seen: Remembered) -> str:
        """A hash, since runs that share a library must not give two things one name."""
        stem = re.sub("[^a-z0-9]+", "_", seen.kind.lower()).strip("_")[:40] or "item"
        hashes = (hashlib.sha256(repr((seen, attempt)).encode()).hexdigest()[:10] for attempt in itertools.count())
        names = (f"{stem}_{digits}" for digits in hashes)
        return next(name for name in names if not (self._find("run", name) or self._find("library", name)))

    def recall(
        self, query: str | None, kind: str | None, near: list[float] | None, radius: float | None, limit: int
    ) -> list[Item]:
        if near is not None:
            check_position(near, "near")
        if radius is not None and not radius >= 0:
            raise UsageError(f"radius is a distance, 0 or more, not {radius!r}")
        if not 1 <= limit <= MAX_RECALLED:
            raise UsageError(f"limit is from 1 to {MAX_RECALLED:,}, not {limit}")
        filters = ["kind = :kind"] * (kind is not None)
        if not (query and query.strip()):
            return self._select(near, filters, ["is_own DESC"], limit, kind=kind, radius=radius)
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", _spaced(query[:MAX_TEXT_CHARS]))))[:_MOST_WORDS]
        match = " OR ".join(f'"{word}"' for word in words) or '""'
        filters.append("words MATCH :match")
        return self._select(near, filters, ["bm25(words)"], limit, kind=kind, radius=radius, match=match)

    def around(self, near: list[float] | None, most: int) -> tuple[list[Item], list[Item]]:
        """The latest of what was seen without a position, and the nearest of what has one."""

        def latest(near: Where, which: str) -> list[Item]:
            items = self._select(near, ["is_seen", which], ["is_own DESC"], 2 * most)
            return [item for item in items if item.scope == "run" or not self._find("run", item.name)][:most]

        return latest(None, "x IS NULL"), latest(near, "x IS NOT NULL")

    def _select(self, near: Where, filters: list[str], order: list[str], limit: int, **values: Any) -> list[Item]:
        if near is not None:
            order = [f"{_DISTANCE} NULLS LAST", *order]
        if values.get("radius") is not None:
            filters = [*filters, f"{_DISTANCE} <= :radius * :radius"]
        tables = "words CROSS JOIN items ON id = words.rowid" if "match" in values else "items"
        query = (
            f"SELECT id FROM {tables} WHERE {' AND '.join(filters) or 1} "
            f"ORDER BY {', '.join([*order, 'id DESC'])} LIMIT {limit}"
        )
        with self._lock:
            rows = self._tables.execute(query, values | _point(near)).fetchall() if self._items else []
            return [self._items[number] for (number,) in rows]


def _unplaced_key(seen: Item | Remembered) -> tuple[str, str, str]:
    return (seen.kind, str(seen.where), "") if seen.where else (seen.kind, "", seen.text)


def _check(seen: Remembered, name: str | None) -> None:
    labels = {"a kind": seen.kind, "a name": name, "a place's label": seen.where}
    for what, label in labels.items():
        if isinstance(label, str) and not (0 < len(label) <= MAX_LABEL_CHARS and label.isprintable()):
            raise UsageError(f"{what} is printable text of 1 to {MAX_LABEL_CHARS} characters, not {label!r:.80}")
    if "\0" in seen.text:
        raise UsageError("a memory's text cannot hold a NUL character")
    if len(seen.text) > MAX_TEXT_CHARS:
        raise UsageError(f"a memory's text may have {MAX_TEXT_CHARS:,} characters, and this has {len(seen.text):,}")
    if isinstance(seen.where, list):
        check_position(seen.where, "where")
