"""One way to what this run has seen, and to what earlier runs have left in the library."""

import numbers
from collections.abc import Iterable
from typing import Any

from reflexarc.drivers.errors import UsageError
from reflexarc.units.host import ask_host
from reflexarc.units.replies import MemoryItem


def remember(
    kind: str,
    text: str | None = None,
    where: Iterable[float] | str | None = None,
    name: str | None = None,
    keep: bool = False,
) -> MemoryItem:
    """Note something for all of the run's units, and return the item. `where` is a position or a label.

    The same `name`, or without one the same `kind` at the same label or within 0.5 of the same position, is the same
    item. With `keep` it is also proposed to the library, if the run learns.
    """
    place = where if where is None or isinstance(where, str) else _position("where", where)
    item: MemoryItem = ask_host("remember", kind=kind, text=text, where=place, name=name, keep=bool(keep))
    return item


def recall(
    query: str | None = None,
    kind: str | None = None,
    near: Iterable[float] | None = None,
    radius: float | None = None,
    *,
    limit: int = 50,
) -> list[MemoryItem]:
    """Items of this run and of the library: the nearest first with `near`, or else the best match for `query`.

    `radius` keeps only those with a position that close to `near`, or without `near` to the robot. Each has `scope`,
    `kind`, `name`, `text`, `where`, `evidence`, `source` and `version`.
    """
    position = None if near is None else _position("near", near)
    found: list[MemoryItem] = ask_host("recall", query=query, kind=kind, near=position, radius=radius, limit=limit)
    return found


def _position(what: str, given: object) -> list[float]:
    values: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes) else [given]
    if not all(isinstance(value, numbers.Real) for value in values):
        raise UsageError(f"{what} is a position, such as (1.5, 2.0), not {given!r:.80}")
    return [float(value) for value in values]
