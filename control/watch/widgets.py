"""A part of the screen that is drawn again ten times a second, and so has to be cheap."""

from collections.abc import Callable, Iterable

from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from reflexarc.control.watch.feed import Snapshot

Drawing = Callable[[Snapshot, int, int], Iterable[Text]]  # given the width and the height


class Panel(ScrollView):
    """It repaints only the lines that have changed, and never has the screen laid out for new text."""

    def __init__(self, name: str, draw: Drawing) -> None:
        super().__init__(id=name)
        self.border_title = name
        self.lines: list[Text] = []
        self._draw = draw

    def show(self, snapshot: Snapshot) -> None:
        width, height = self.scrollable_content_region.size
        if not (width and height):
            return
        before, self.lines = self.lines, list(self._draw(snapshot, width, height))
        if len(before) != len(self.lines):
            self.virtual_size = Size(0, len(self.lines))
            self.refresh()
            return
        top = self.scroll_offset.y
        for row in range(top, min(top + height, len(self.lines))):
            if (before[row], before[row].style) != (self.lines[row], self.lines[row].style):
                self.refresh_line(row)

    def render_line(self, y: int) -> Strip:
        row, style = self.scroll_offset.y + y, self.rich_style
        line = Text.assemble(*self.lines[row : row + 1])
        return Strip(line.render(self.app.console)).apply_style(style).crop_extend(0, self.size.width, style)
