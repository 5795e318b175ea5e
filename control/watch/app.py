"""The viewer's screen and keys."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Footer, RichLog, Static

from reflexarc.control.live import Connector
from reflexarc.control.printing import printable
from reflexarc.control.run_handle import Run
from reflexarc.control.watch import panels, yard
from reflexarc.control.watch.feed import KEPT_LINES, POLL_SECONDS, Feed, Snapshot
from reflexarc.control.watch.widgets import Panel
from reflexarc.units.connection import RunEndedError

_SILENT_SECONDS = 2.0
_LINGER_SECONDS = 1.5
_LINES_AT_A_TIME = 40  # a flood of output must not keep a key waiting


class Viewer(App[None]):
    """With `ends_with`, it closes a moment after the unit with that id has ended."""

    TITLE = "reflexarc watch"
    CSS_PATH = "viewer.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "emergency_stop", "EMERGENCY STOP", priority=True),
        Binding("p", "pause", "pause"),
        Binding("r", "resume", "resume"),
        Binding("ctrl+r", "reset", "reset the stop"),
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, connect: Connector, ends_with: int | None = None) -> None:
        super().__init__()
        self.feed = Feed(connect)
        self.status = ""
        self._connect, self._ends_with = connect, ends_with
        self._shown: Snapshot | None = None
        self._opened_at = time.monotonic()
        self._stopping: threading.Thread | None = None
        self._status_bar = Static(id="status", markup=False)
        self._news = RichLog(id="news", max_lines=KEPT_LINES, min_width=0, wrap=True)
        self._news.border_title = "events and output"
        self._panels = {
            name: Panel(name, draw)
            for name, draw in {
                "timing": panels.timing_lines,
                "tree": panels.tree_lines,
                "units": panels.unit_lines,
                "map": yard.yard_lines,
                "signals": panels.signal_lines,
            }.items()
        }
        self._panels["timing"].can_focus = self._panels["map"].can_focus = False

    def compose(self) -> ComposeResult:
        yield self._status_bar
        yield self._panels["timing"]
        with Horizontal():
            yield Vertical(self._panels["tree"], self._panels["units"], id="left")
            yield Vertical(self._panels["map"], self._panels["signals"], id="right")
        yield self._news
        yield Footer()

    def on_mount(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)  # so that the terminal is restored
        self.feed.start()
        self.set_interval(POLL_SECONDS, self._update)

    def on_unmount(self) -> None:
        self.feed.stop()

    def on_resize(self) -> None:
        self._shown = None

    def _update(self) -> None:
        snapshot = self.feed.latest
        if snapshot and snapshot is not self._shown:
            self._show(snapshot)
        for _ in range(min(_LINES_AT_A_TIME, len(self.feed.unshown))):
            line = self.feed.unshown.popleft()
            text = Text(line.text, panels.AMBER if line.is_event else "")
            self._news.write(text, width=max(20, self.size.width - 3), scroll_end=not self._news.has_focus)
        status, severity = self._status(snapshot)
        if status != self.status:
            self.status = status
            self._status_bar.set_classes(severity)
            self._status_bar.update(printable(status), layout=False)
        if self._ends_with is not None and (self.feed.has_ended or (snapshot and self._is_over(snapshot))):
            self._ends_with = None
            self.set_timer(_LINGER_SECONDS, self.exit)

    def _is_over(self, snapshot: Snapshot) -> bool:
        return all(unit["id"] != self._ends_with for unit in snapshot.overview["units"])

    def _show(self, snapshot: Snapshot) -> None:
        if not self._shown:
            self._panels["map"].display = yard.is_rover(snapshot.profile)
        self._shown = snapshot
        for panel in self._panels.values():
            panel.show(snapshot)

    def _status(self, snapshot: Snapshot | None) -> tuple[str, str]:
        """What the top line says, and its class in the style sheet."""
        if self.feed.has_ended:
            return "THE RUN HAS ENDED. This is the last that was seen of it; q leaves.", "warning"
        if self._is_stop_unconfirmed:
            return "EMERGENCY STOP SENT, but the run has not confirmed it", "alarm"
        if (silence := time.monotonic() - (snapshot.taken_at if snapshot else self._opened_at)) > _SILENT_SECONDS:
            return f"NO ANSWER from the run for {silence:.0f} s", "alarm"
        if not snapshot:
            return "connecting", ""
        overview = snapshot.overview
        robot = panels.shortened(", ".join(device["name"] for device in overview["devices"]), 21)
        heading = f"{robot}  {overview['time']:.1f} s  "
        if overview["is_halted"]:
            return heading + "EMERGENCY STOP: nothing moves until it is reset", "alarm"
        if down := next((device for device in overview["devices"] if not device["is_online"]), None):
            return heading + f"{down['name']} IS DOWN: {down['trouble'] or 'it is being connected'}", "alarm"
        if overview["is_paused"]:
            return heading + "PAUSED: programs wait, and reflexes go on", "warning"
        return heading + "running", ""

    @property
    def _is_stop_unconfirmed(self) -> bool:
        return self._stopping is not None and self._stopping.is_alive()

    async def action_quit(self) -> None:
        self.exit(message="Waiting for the run to confirm the emergency stop." if self._is_stop_unconfirmed else None)

    def action_emergency_stop(self) -> None:
        self._stopping = self._send(Run.emergency_stop)

    def action_pause(self) -> None:
        self._send(Run.pause)

    def action_resume(self) -> None:
        self._send(Run.resume)

    def action_reset(self) -> None:
        self._send(Run.reset)

    def _send(self, order: Callable[[Run], None]) -> threading.Thread:
        """Each order has a thread and a connection to itself, so it waits behind nothing."""

        def send() -> None:
            with contextlib.suppress(RunEndedError), self._connect() as run:
                order(run)

        # Unlike the others, an emergency stop is still delivered if the viewer is closed right after it.
        thread = threading.Thread(target=send, daemon=order is not Run.emergency_stop)
        thread.start()
        return thread
