"""What the model is told and what units print, kept for whoever started the run."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call
from reflexarc.control.service.latest import Latest
from reflexarc.drivers.slots import encode_plain
from reflexarc.units import messages

KEPT_EVENTS, KEPT_EVENT_BYTES = 10_000, 16 << 20
_MOST_UNHEARD_CHARS = 1 << 22
_RECENT_ITEMS, _RECENT_BYTES, _RECENT_CHARS = 200, 1 << 20, 2000
_LEAST_CHARS = 64  # keeping the shortest piece of output takes as much


class Newsdesk:
    """A listener that falls behind misses some, and hears how much: it never holds a unit up."""

    def __init__(self, on_event: Callable[[Event], None]) -> None:
        self._on_event = on_event
        self._recent = Latest[str | Raw](_RECENT_ITEMS, _RECENT_BYTES)  # for viewers
        self._count = 0
        self._told = Latest[Raw](KEPT_EVENTS, KEPT_EVENT_BYTES)
        self._unheard: list[str | Raw] = []
        self._unheard_chars = self._missed_chars = 0
        self._listener: Call | None = None

    def tell(self, event: Event) -> None:
        self._on_event(event)
        encoded = Raw(encode_plain((event.name, event.detail)))  # as objects it could take many times as much
        self._told.add(encoded, len(encoded))
        self._add(encoded)

    def print(self, text: str) -> None:
        self._add(text)

    def _add(self, item: str | Raw) -> None:
        shown = item[-_RECENT_CHARS:] if isinstance(item, str) else item
        self._recent.add(shown, len(shown))
        self._count += 1
        if self._unheard_chars > _MOST_UNHEARD_CHARS:
            self._missed_chars += len(item)
        else:
            self._unheard.append(item)
            self._unheard_chars += max(len(item), _LEAST_CHARS)

    def since(self, seen: int) -> dict[str, Any]:
        """The recent output and events after the first `seen`, and how many there have been."""
        recent = list(self._recent)
        return {"news": recent[max(0, len(recent) - (self._count - seen)) :], "news_seen": self._count}

    def get_events(self, call: Call, _unit: object, _request: messages.GetEvents) -> None:
        call.reply(list(self._told))

    def listen(self, call: Call, _unit: object, _request: messages.Listen) -> None:
        self._listener = call

    def deliver(self, is_last: bool = False) -> None:
        """The reply is the news, and whether there will be no more."""
        if self._listener and (self._unheard or is_last):
            missed = [f"\n[{self._missed_chars:,} characters of output were dropped]\n"] if self._missed_chars else []
            self._listener.reply((self._unheard + missed, is_last))
            self._listener, self._unheard = None, []
            self._unheard_chars = self._missed_chars = 0

    @property
    def has_listener(self) -> bool:
        return self._listener is not None
