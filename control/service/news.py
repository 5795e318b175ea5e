"""What the model is told and what units print, kept for whoever started the run."""

from collections import deque
from collections.abc import Callable
from typing import Any

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call
from reflexarc.units import messages

KEPT_EVENTS = 10_000
_MOST_UNHEARD_CHARS = 1 << 22
_RECENT_ITEMS, _RECENT_CHARS = 200, 2000
_EVENT_CHARS = 200  # what an event counts as towards that


class Newsdesk:
    """A listener that falls behind misses some, and hears how much: it never holds a unit up."""

    def __init__(self, on_event: Callable[[Event], None]) -> None:
        self._on_event = on_event
        self._recent: deque[str | tuple[str, dict[str, Any]]] = deque(maxlen=_RECENT_ITEMS)  # for viewers
        self._count = 0
        self._told: deque[tuple[str, dict[str, Any]]] = deque(maxlen=KEPT_EVENTS)
        self._unheard: list[str | tuple[str, dict[str, Any]]] = []
        self._unheard_chars = self._missed_chars = 0
        self._listener: Call | None = None

    def tell(self, event: Event) -> None:
        self._on_event(event)
        self._told.append((event.name, event.detail))
        self._add((event.name, event.detail), _EVENT_CHARS)

    def print(self, text: str) -> None:
        self._add(text, len(text))

    def _add(self, item: str | tuple[str, dict[str, Any]], chars: int) -> None:
        self._recent.append(item[-_RECENT_CHARS:] if isinstance(item, str) else item)
        self._count += 1
        if self._unheard_chars > _MOST_UNHEARD_CHARS:
            self._missed_chars += chars
        else:
            self._unheard.append(item)
            self._unheard_chars += chars

    def since(self, seen: int) -> dict[str, Any]:
        """The recent output and events after the first `seen`, and how many there have been."""
        return {
            "news": list(self._recent)[max(0, len(self._recent) - (self._count - seen)) :],
            "news_seen": self._count,
        }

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
