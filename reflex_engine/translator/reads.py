"""Which parts of the view a function reads, so that it is judged only when one of them changes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.profile import RESERVED_SIGNALS
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.translator.captured import Captured, Constant, Description, Numbers
from reflexarc.reflex_engine.translator.flow import Flow, ViewPath

_HISTORIES = ("was", "unchanged", "age")
_CHANGE_EVERY_CYCLE = ("time", "dt", "elapsed", "age", "unchanged", "command", "units")
_decode_values = msgspec.msgpack.Decoder(list[Captured]).decode


@dataclass(frozen=True)
class Reads:
    """`always` is for what changes every cycle. With `everything`, the function may read more than is listed."""

    signals: frozenset[str] = frozenset()
    senses: bool = False
    facts: bool = False
    always: bool = False
    everything: bool = False
    needs_execution: bool = False


def find_reads(description: Description, layout: Layout) -> Reads:
    """What a function reads. A name that the profile lacks is a `UsageError`."""
    flow = _follow(msgspec.msgpack.encode([_without_numbers(entry) for entry in description.values]))
    for path, (filename, line) in flow.required.items():
        what, known = _names_under(path[:-1], layout)
        if known is not None and path[-1] not in known and path[-1] not in flow.tested:
            raise UsageError(f"{unknown_name(what, path[-1], known)} ({filename}, line {line})")
    firsts = {path[0] for path in flow.paths}
    names = firsts | {path[1] for path in flow.paths if len(path) > 1 and path[0] in _HISTORIES}
    return Reads(
        signals=frozenset(name for name in names if name in layout.signals),
        senses="sensed" in names,
        facts="facts" in firsts,
        always=not firsts.isdisjoint(_CHANGE_EVERY_CYCLE),
        everything=not flow.opened.isdisjoint([(), *((history,) for history in _HISTORIES)]),
        needs_execution=("elapsed",) in flow.required,
    )


def _without_numbers(entry: Captured) -> Captured:
    """Numbers do not change what is read, and without them a new threshold finds the cached answer."""
    if isinstance(entry, Numbers):
        return msgspec.structs.replace(entry, data=b"")
    return Constant(None) if isinstance(entry, Constant) and not isinstance(entry.value, str) else entry


@lru_cache(maxsize=256)
def _follow(encoded_values: bytes) -> Flow:
    return Flow(_decode_values(encoded_values))


def _names_under(group: ViewPath, layout: Layout) -> tuple[str, Collection[str] | None]:
    """What the keys of a part of the view are called, and those that exist if the profile says."""
    if not group:
        return "signal", layout.signals.keys() | RESERVED_SIGNALS
    if group == ("command",):
        return "input", layout.inputs
    return "signal", layout.signals.keys() | {"sensed"} if len(group) == 1 and group[0] in _HISTORIES else None
