"""What a person sees while a model works."""

import contextlib
import textwrap
import threading
from typing import TextIO

from reflexarc.control.printing import describe_event, printable
from reflexarc.units.outcomes import Event


class Progress:
    """Without a stream it shows nothing."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._is_mid_line = False

    def say(self, text: str, margin: str = "> ") -> None:
        """The margin says whose text it is: a model may well imitate ours."""
        if text := text.strip("\n").expandtabs(4):
            self._write(textwrap.indent(text, margin, lambda _: True) + "\n", is_own_line=True)

    def show(self, item: Event | str) -> None:
        """Units' output, and events."""
        if isinstance(item, str):
            self._write(item, is_own_line=False)
        else:
            self._write(describe_event(item)[:1000] + "\n", is_own_line=True)

    def _write(self, text: str, is_own_line: bool) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):  # nobody is reading any more
            if self._stream and text:
                self._stream.write("\n" * (is_own_line and self._is_mid_line) + printable(text))
                self._stream.flush()
                self._is_mid_line = not text.endswith("\n")
