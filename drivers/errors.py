"""Errors that are the user's to fix, and the wording that they share."""

import difflib
import re
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_LIBRARY_FOLDERS = [
    str(Path(__file__).parent.parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
]
_PLACE = re.compile(r", line \d+\)$")


class UsageError(ValueError):
    """A mistake in a call, a file or a setting. The message is complete without a traceback."""


class DeviceError(RuntimeError):
    """A device could not be reached, or failed. The message is complete without a traceback."""


def unknown_name(what: str, name: object, known: Iterable[str]) -> str:
    """Say that there is no `what` called `name`, and offer the nearest of the `known` names."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5):
        return f"there is no {what} {name!r}; did you mean {by_folded[nearest[0]]!r}?"
    choices = ", ".join(list(by_folded.values())[:12]) or "none"
    return f"there is no {what} {name!r}; there are: {choices}"


@cache
def is_users_file(filename: str) -> bool:
    """Whether code comes from the user, and not from Python, an installed library or reflexarc."""
    return not filename.startswith("<frozen") and not any(map(Path(filename).is_relative_to, _LIBRARY_FOLDERS))


def explain(error: BaseException) -> str:
    """One line for an exception: what it says, and the user's last line that led to it."""
    if isinstance(error, SyntaxError):
        place = f" ({error.filename}, line {error.lineno})" if error.filename else ""
        return f"{type(error).__name__}: {error.msg}{place}"
    ours = isinstance(error, UsageError | DeviceError)
    text = str(error) if ours else f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, AttributeError) and error.name == "reactive":
        text += "; a class has it if it derives from reflexarc.Skill"
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    for filename, line in reversed(places):
        if is_users_file(filename):
            return with_place(text, filename, line)
    return text


def with_place(text: str, filename: str, line: int) -> str:
    """End a message with the user's line, unless it names one already."""
    return text if _PLACE.search(text) else f"{text} ({filename}, line {line})"
