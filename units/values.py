"""What one unit hands to another: a result or a message."""

import contextlib
import pickle
from typing import Any, Self

import msgspec

from reflexarc.drivers.shipping import ship
from reflexarc.drivers.slots import decode_plain, encode_plain


class Value(msgspec.Struct, array_like=True):
    """Unpickling runs the sender's code, so a confined sender adds the value as plain data for trusted readers."""

    pickled: bytes | None
    plain: bytes | None = None

    @classmethod
    def of(cls, value: object, what: str, is_confined: bool) -> Self:
        wrapped = cls(ship(value, what))
        with contextlib.suppress(OverflowError, RecursionError, TypeError, ValueError):
            wrapped.plain = encode_plain(value) if is_confined else None
        return wrapped

    def __len__(self) -> int:
        return len(self.pickled or b"") + len(self.plain or b"")

    def for_reader(self, is_sender_confined: bool, is_reader_confined: bool) -> "Value | None":
        """The form that the reader may open, if there is one."""
        if is_reader_confined or not is_sender_confined:
            return Value(self.pickled) if self.pickled else None
        return Value(None, self.plain) if self.plain else None

    def open(self) -> Any:
        return pickle.loads(self.pickled) if self.pickled else decode_plain(self.plain or b"")
