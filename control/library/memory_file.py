"""`memory/NAME.md`: a memory's kind and place between two `---` lines, then its text."""

import math
import re
from typing import NamedTuple

import msgspec

from reflexarc.drivers.errors import UsageError

Where = list[float] | str | None

MAX_COORDINATE = 1e12
_RULE = r"(?m)^---[ \t]*$"
_BARE_POSITION = re.compile(r"\(?([-+.\d ]+(?:,[-+.\d ]+)+)\)?")  # as Python writes one, or with no brackets
_decode_where = msgspec.json.Decoder(Where).decode


class Remembered(NamedTuple):
    kind: str
    text: str
    where: Where = None


def check_position(position: list[float], what: str) -> None:
    if not (1 <= len(position) <= 3 and all(math.fabs(number) <= MAX_COORDINATE for number in position)):
        raise UsageError(f"{what} is one to three finite numbers, not {position!r:.80}")


def write_memory(memory: Remembered) -> str:
    kind, where = (msgspec.json.encode(value).decode() for value in (memory.kind, memory.where))
    return f"---\nkind: {kind}\nwhere: {where}\n---\n{memory.text}"


def read_memory(file: str) -> Remembered:
    if not re.match(_RULE, file := file.strip()):
        return Remembered("memory", file)
    _, head, text, *_ = *re.split(_RULE, file, maxsplit=2), ""
    fields: dict[str, Where] = {}
    for line in filter(str.strip, head.split("\n")):
        key, _, value = (part.strip() for part in line.partition(":"))
        if key.lower() not in ("kind", "where"):
            raise UsageError(f"its head takes kind and where, between two --- lines, not {line!r:.80}")
        if numbers := _BARE_POSITION.fullmatch(value):
            value = f"[{numbers[1]}]"
        try:
            fields[key.lower()] = _decode_where(value) if value.startswith(("[", '"')) or value == "null" else value
        except ValueError:
            raise UsageError(f"{line!r:.80} needs a text, or numbers as in [1.5, 2]") from None
    if isinstance(where := fields.get("where"), list):
        check_position(where, "where")
    return Remembered(str(fields.get("kind") or "memory"), text.strip(), where or None)
