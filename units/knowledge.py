"""What conditions can know beyond the state: the facts that programs keep, and senses."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.drivers.slots import decode_plain, encode_plain
from reflexarc.reflex_engine.translator.sources import standalone_text
from reflexarc.units import arguments, messages
from reflexarc.units.connection import current
from reflexarc.units.motion import read_state
from reflexarc.units.replies import Sensed, SenseState

MAX_FACT_BYTES = 1 << 20


class Facts:
    """Named plain data that the whole run shares. Conditions read it as `view["facts"]`."""

    def set(self, name: str, value: Any) -> None:
        """Store numbers, text, lists, dicts or arrays. The next judging sees it."""
        try:
            encoded = encode_plain(value)
            decode_plain(encoded)  # some keys can be written but not read
        except (OverflowError, RecursionError, TypeError, ValueError) as error:
            raise UsageError(f"the fact {name!r} cannot be stored: {error}") from None
        if len(encoded) > MAX_FACT_BYTES:
            raise UsageError(f"the fact {name!r} takes {len(encoded):,} bytes, over the limit of {MAX_FACT_BYTES:,}")
        current().request(messages.SetFact(arguments.name("a fact", name), encoded))

    def get(self, name: str, default: Any = None) -> Any:
        """A copy of a fact's value, or `default` if there is none."""
        encoded = current().request(messages.GetFact(arguments.name("a fact", name)))
        return default if encoded is None else decode_plain(encoded)

    def drop(self, name: str) -> None:
        """Remove a fact."""
        current().request(messages.DropFact(arguments.name("a fact", name)))

    def all(self) -> dict[str, Any]:
        """Every fact, by name."""
        return {name: decode_plain(encoded) for name, encoded in current().request(messages.ListFacts()).items()}


facts = Facts()


def sense(name: str, code: Callable[[Mapping[str, Any]], Any] | str) -> Sensed:
    """Have the device compute a value with each state: `code` is a function of the state, or its source.

    Returns its first `value`, or its `error`. It is then under `"sensed"` in the view and in `get_state()`.
    """
    source, pickled = code, None
    if not isinstance(code, str):
        source = standalone_text(code.__code__) if inspect.isfunction(code) else ""
        source, pickled = source or repr(code), ship(code, f"the sense {name!r}")
    first: Sensed = current().request(messages.DefineSense(arguments.name("a sense", name), str(source), pickled))
    return first


def senses() -> list[SenseState]:
    """Each sense's `name` and `code`, with its present `value` or `error`."""
    codes, (_, sensed) = current().request(messages.ListSenses()), read_state(current())
    return [
        {"name": name, "code": codes[name], "value": value, "error": error}
        for name, (value, error) in sensed.items()
        if name in codes
    ]


def drop_sense(name: str) -> None:
    """Have the device stop computing a sense."""
    current().request(messages.DropSense(arguments.name("a sense", name)))
