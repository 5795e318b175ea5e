"""A history that is bounded in bytes as well as in count."""

from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from reflexarc.drivers.slots import encode_plain

KEPT_NOTICES, KEPT_NOTICE_BYTES = 100, 32 << 10

Item = TypeVar("Item")


class Latest(Generic[Item]):
    """The oldest items make room. The newest is kept, whatever its size."""

    def __init__(self, most_items: int, most_bytes: int) -> None:
        self._most_items, self._room = most_items, most_bytes
        self._kept: deque[tuple[Item, int]] = deque()

    def add(self, item: Item, size: int) -> None:
        self._kept.append((item, size))
        self._room -= size
        while len(self._kept) > self._most_items or (self._room < 0 and len(self._kept) > 1):
            self._room += self._kept.popleft()[1]

    def __iter__(self) -> Iterator[Item]:
        return (item for item, _ in self._kept)


class Notices(Latest[dict[str, Any]]):
    """The events of devices that nobody answered, for a report."""

    def __init__(self) -> None:
        super().__init__(KEPT_NOTICES, KEPT_NOTICE_BYTES)

    def append(self, notice: dict[str, Any]) -> None:
        self.add(notice, len(encode_plain(notice)))
