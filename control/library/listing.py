"""`reflexarc library show`: a library's entries, or a run's memory beside the library that it started with."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from reflexarc.control.library.entries import Entry, Version
from reflexarc.control.library.store import Snapshot
from reflexarc.control.trace.reader import Trace
from reflexarc.drivers.errors import UsageError, unknown_name

_SHORT_ID = 8
_WIDEST = 70


def _table(head: Sequence[str], rows: list[Sequence[str]]) -> Iterator[str]:
    cells = [[" ".join(cell.split())[:_WIDEST] for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells if rows else [["(none)"]]:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _uses(uses: int, successes: int) -> list[str]:
    return [str(uses), f"{successes / uses:.0%}"] if uses else ["", ""]


def _row(version: Version) -> list[str]:
    record = version.record
    tests = f"{sum(test.passed for test in record.tests)} of {len(record.tests)} passed" if record.tests else ""
    state = "candidate" if record.state in ("waiting", "failed") else record.state
    head = [version.kind, version.name, version.id[:_SHORT_ID], state, version.label, tests]
    return head + _uses(record.uses, record.successes)


def list_library(folder: Path, snapshot: Snapshot) -> Iterator[str]:
    yield f"{folder}, version {snapshot.version[:_SHORT_ID]}"
    versions = [one for entry in snapshot.entries.values() for one in entry.versions if one.record.state != "replaced"]
    rows: list[Sequence[str]] = [_row(version) for version in sorted(versions, key=lambda version: version.kind)]
    yield from _table(["kind", "name", "version", "state", "evidence", "tests", "uses", "success"], rows)


def describe_entry(snapshot: Snapshot, name: str) -> Iterator[str]:
    entry: Entry | None = snapshot.entries.get(name)
    if not entry:
        raise UsageError(unknown_name("entry", name, snapshot.entries))
    for version in entry.versions:
        record = version.record
        yield f"{entry.kind} {name} {version.id}: {record.state}, {version.label}, from {record.origin}"
        yield from (f"  needs {needed} {its_id}" for needed, its_id in record.needs.items())
        for test in record.tests:
            yield f"  {test.at} {test.method} {'passed' if test.passed else 'failed'} {test.reason}".rstrip()
        if record.uses:
            yield f"  {record.successes} of {record.uses} uses succeeded"
        yield from (f"  a use failed: {reason}" for reason in record.last_failures)
    yield "History:"
    yield from (f"  {line}" for line in entry.history)


def list_run(trace: Trace) -> Iterator[str]:
    items, library = {}, None
    for message in trace.messages(lambda topic: topic in ("/world", "/library")):
        if message.topic == "/library":
            library = message.fields
        else:
            items[message.fields["item"]["name"]] = message.fields["item"]
    yield "The run's memory:"
    rows: list[Sequence[str]] = [
        [item["kind"], name, str(item["where"] or ""), item["source"], item["text"]] for name, item in items.items()
    ]
    yield from _table(["kind", "name", "where", "source", "text"], rows)
    if not library:
        yield "\nIt had no library."
        return
    yield f"\nWhat it loaded from {library['path']}, version {library['version'][:_SHORT_ID]}:"
    rows = [[kind, name, its_id[:_SHORT_ID], label, *_uses(*n)] for kind, name, its_id, label, *n in library["entries"]]
    yield from _table(["kind", "name", "version", "evidence", "uses", "success"], rows)
