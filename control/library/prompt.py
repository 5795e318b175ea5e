"""What the model is told of the library and of the run's memory, within a bounded size."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

from reflexarc.control.library.memory import Item
from reflexarc.control.library.settings import LADDER
from reflexarc.control.library.stock import item_of

if TYPE_CHECKING:
    from reflexarc.control.library.entries import Version
    from reflexarc.control.library.librarian import Librarian

ENTRIES_CHARS, FIXTURES_CHARS, MEMORY_CHARS = 6_500, 1_500, 2_000
_LINE_CHARS = 400
_KINDS = ("skill", "reactive", "note")

_HOW_TO_PROPOSE = """\
This run learns. Keep what a later run would need with library.propose(kind, name, content, test=None):
- "note" or "memory": a text. remember(..., keep=True) keeps a memory with its place.
- "skill": source that defines a ClosedLoop subclass or a function called `name`. It sees reflexarc's calls and the
  loaded skills, but nothing else that your programs have defined or imported.
- "reactive": source whose set_reflex lines run when later runs start.
Code needs a test: source that uses the entry on a robot in its starting state, and asserts on get_state().
It is tried after your program has ended, and a skill is loaded only if it passes."""
_ACTIVE = "The goal of this run is to learn: practise, find what works, and propose it."
REFLECTION = """\
The episode is over. What one thing would have helped most, had the library held it at the start? If there is one that
it lacks, run one short program that only calls library.propose for that entry, and does not move the robot.
Propose only what you have seen to be true or to work. If there is none, say so."""


def _quoted(text: str) -> str:
    """On one line and in quotes, so that it cannot pass for a part of the prompt."""
    return json.dumps(text if len(text) <= _LINE_CHARS else text[:_LINE_CHARS] + "...", ensure_ascii=False)


def _fitting(lines: Iterable[str], total: int, chars: int) -> list[str]:
    kept: list[str] = []
    for line in lines:
        if (chars := chars - len(line) - 1) < 0:
            return [*kept, f"- and {total - len(kept):,} more"]
        kept.append(line)
    return kept


def _entry_line(version: "Version") -> str:
    record = version.record
    uses = f", {record.successes} of {record.uses} uses succeeded" if record.uses else ""
    failure = f" Last failure: {_quoted(record.last_failures[-1][:120])}" if record.last_failures else ""
    return f"- {version.kind} {version.name} [{version.label}{uses}]: {_quoted(item_of(version).text)}{failure}"


def _rank(version: "Version") -> tuple[int, int, int]:
    return _KINDS.index(version.kind), -LADDER.index(version.record.evidence), -version.record.successes


def library_section(librarian: "Librarian | None", loaded: Iterable["Version"]) -> str:
    listed = sorted((version for version in loaded if version.kind in _KINDS), key=_rank)
    lines = ["Library: earlier runs wrote these entries. Call a skill by its name; recall(query) searches all of them."]
    lines += _fitting(map(_entry_line, listed), len(listed), ENTRIES_CHARS) or ["- none is loaded yet"]
    if librarian and librarian.settings.learns:
        lines += [_ACTIVE] * (librarian.settings.trigger == "active") + [_HOW_TO_PROPOSE, *_admission(librarian)]
    return "\n".join(lines)


def _admission(librarian: "Librarian") -> list[str]:
    admission = librarian.admission
    wanted = [
        f"- {kind} {name}: {_quoted(' '.join(fixture.description for fixture in fixtures))}"
        for (kind, name), fixtures in admission.fixtures.items()
    ]
    lines = ["This computer has fixtures that judge these:", *_fitting(wanted, len(wanted), FIXTURES_CHARS)]
    others = "is judged by its own test" if admission.trusts_own_tests else "is kept, but cannot be admitted here"
    return [*lines, f"Other code {others}."] if wanted else [f"Code {others}."]


def memory_digest(unplaced: list[Item], placed: list[Item]) -> str:
    lines: list[str] = []
    for items in (unplaced, placed):
        lines += _fitting(map(_memory_line, items), len(items), MEMORY_CHARS // 2)
    return "\n".join(["Memory:", *lines]) if lines else ""


def _memory_line(item: Item) -> str:
    where = item.where
    place = f"({', '.join(f'{number:g}' for number in where)})" if isinstance(where, list) else where and _quoted(where)
    text = f": {_quoted(item.text[:200])}" if item.text else ""
    return f"- {_quoted(item.kind)}{f' at {place}' if place else ''}{text}{' (library)' * (item.scope == 'library')}"
