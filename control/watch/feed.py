"""Asks a run how it is doing, on a thread and a connection of its own, so that no answer holds the screen up."""

import contextlib
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from reflexarc.control.live import Connector, as_operator
from reflexarc.control.printing import describe_event, printable
from reflexarc.control.run_handle import Run
from reflexarc.control.timing import Timing
from reflexarc.drivers.profile import Profile
from reflexarc.units.connection import RunEndedError
from reflexarc.units.motion import get_state
from reflexarc.units.outcomes import Escalation, Event

POLL_SECONDS = 0.1
KEPT_LINES = 500
_KEPT_STATES = 300
_TIMING_SECONDS = 1.0
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class Line:
    """A line that a unit printed, or an event. It is safe to show."""

    text: str
    is_event: bool = False


@dataclass(frozen=True)
class Snapshot:
    profile: Profile
    overview: dict[str, Any]
    states: tuple[dict[str, Any], ...]  # the latest is last
    timing: Timing  # since the run began
    recent: Timing  # of the last second or so
    hz: float
    taken_at: float


class Feed:
    """The screen takes `latest` and `unshown` at its own pace: what it is too slow for is dropped."""

    def __init__(self, connect: Connector) -> None:
        self.latest: Snapshot | None = None
        self.unshown: deque[Line] = deque(maxlen=KEPT_LINES)
        self.story: deque[Line] = deque(maxlen=KEPT_LINES)
        self.has_ended = False
        self._connect = connect
        self._states: deque[dict[str, Any]] = deque(maxlen=_KEPT_STATES)
        self._news_seen, self._unfinished_line = 0, ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="reflexarc watch", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """A run that is stuck is not waited for."""
        self._stopping.set()
        self._thread.join(1.0)

    def _poll(self) -> None:
        with contextlib.suppress(RunEndedError), as_operator(self._connect) as run:
            timing, timed_at = run.timing(), time.monotonic()
            recent, hz = timing, 0.0
            while not self._stopping.wait(POLL_SECONDS):
                overview = run.overview(news_seen=self._news_seen)
                self._take_news(overview)
                self._take_state(run)
                if (seconds := time.monotonic() - timed_at) >= _TIMING_SECONDS:
                    earlier, timing, timed_at = timing, run.timing(), time.monotonic()
                    recent = timing - earlier if timing.cycles >= earlier.cycles else timing  # it was restarted
                    hz = recent.cycles / seconds
                profile, states = run.operator.layout.profile, tuple(self._states)
                self.latest = Snapshot(profile, overview, states, timing, recent, hz, time.monotonic())
        self.has_ended = not self._stopping.is_set()

    def _take_state(self, run: Run) -> None:
        with contextlib.suppress(Escalation):  # no device is up, which the overview says
            state = get_state()
            signals = run.operator.layout.profile.state
            self._states.append(state | {name: None for name in signals if signals[name].kind == "image"})

    def _take_news(self, overview: dict[str, Any]) -> None:
        news, lines = overview["news"], []
        if overview["news_seen"] - self._news_seen > len(news):
            lines.append(Line("[some earlier output is not shown]", is_event=True))
        self._news_seen = overview["news_seen"]
        for item in news:
            if isinstance(item, str):
                *finished, rest = (self._unfinished_line + item).split("\n")
                self._unfinished_line = rest[-_LONGEST_LINE:]
                lines += [Line(printable(text[:_LONGEST_LINE].expandtabs())) for text in finished[-KEPT_LINES:]]
            else:
                lines.append(Line(describe_event(Event(*item))[:_LONGEST_LINE], is_event=True))
        self.unshown += lines
        self.story += lines
