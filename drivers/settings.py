"""Checks settings that a user wrote, in a file or as a driver's arguments."""

from typing import Annotated, TypeVar

import msgspec

from reflexarc.drivers.errors import UsageError, unknown_name

Settings = TypeVar("Settings", bound=msgspec.Struct)
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Pixels = Annotated[int, msgspec.Meta(gt=0, le=8192)]


def checked_settings(given: object, kind: type[Settings], what: str, strict: bool = True) -> Settings:
    """`given` as a `kind`. `what` is the word for one of its names, in the error for an unknown one."""
    for name in given if isinstance(given, dict) else ():
        if name not in kind.__struct_fields__:
            raise UsageError(unknown_name(what, name, kind.__struct_fields__))
    try:
        return msgspec.convert(given, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("$.", "")) from None
