"""`index.json`: the record of every version. A damaged part of it costs only what that part knew."""

import codecs
import contextlib
import hashlib
import os
import re
from pathlib import Path

import msgspec

from reflexarc.control.library.entries import NAME, Kind, Record
from reflexarc.control.library.files import read_bytes
from reflexarc.drivers.errors import UsageError

FORMAT_VERSION = 1
INDEX = "index.json"
_MAX_BYTES = 1 << 30


class Indexed(msgspec.Struct):
    kind: Kind
    versions: dict[str, Record]
    history: list[str] = []


class _Head(msgspec.Struct):
    format: object


class _File(msgspec.Struct):
    entries: dict[str, msgspec.Raw]


_decode_entry = msgspec.json.Decoder(Indexed).decode
_DAMAGE = (ValueError, RecursionError)
_HEAD_LINE = re.compile(rb'(?m)^\{"format": (\d{1,9}),')
_ENTRY_LINE = re.compile(rb'(?m)^"([\w-]+)": (\{.*\})[, \r]*$')


class Index:
    """Entries are decoded when they are asked for, so a change to one costs little more than copying the file."""

    def __init__(self, folder: Path, problems: list[str]) -> None:
        self._path, self._problems = folder / INDEX, problems
        self._data = read_bytes(str(self._path), _MAX_BYTES) if os.path.lexists(self._path) else None
        self._is_damaged = False
        self.raw: dict[str, msgspec.Raw] = {}
        if self._data is not None:
            self._decode(self._data.removeprefix(codecs.BOM_UTF8))

    def _decode(self, data: bytes) -> None:
        try:
            found = msgspec.json.decode(data, type=_Head).format
            if found == FORMAT_VERSION:
                self.raw = msgspec.json.decode(data, type=_File).entries
        except _DAMAGE as error:
            self._complain(f"is damaged, and only the entries whose lines are whole keep their evidence: {error}")
            if not (head := _HEAD_LINE.search(data)):
                return
            found = int(head[1])
            self._salvage(data)
        if found != FORMAT_VERSION:
            raise UsageError(
                f"{self._path} has format {found!r:.20}, and this reflexarc reads format {FORMAT_VERSION}: upgrade it"
            )
        for name in [name for name in self.raw if not NAME.fullmatch(name)]:
            self._complain(f"lists {name!r:.80}, which cannot be an entry's name")
            del self.raw[name]

    def _salvage(self, data: bytes) -> None:
        """After a merge that went wrong, most lines are as they were written."""
        for name, line in _ENTRY_LINE.findall(data):
            with contextlib.suppress(*_DAMAGE):
                self.put(name.decode(), _decode_entry(line))

    def _complain(self, what: str) -> None:
        self._is_damaged = True
        self._problems.append(f"{self._path} {what}")

    def get(self, name: str) -> Indexed | None:
        try:
            return _decode_entry(self.raw[name]) if name in self.raw else None
        except _DAMAGE as error:
            self._complain(f"has a damaged record of {name}, which loses its evidence: {error}")
            return None

    def put(self, name: str, indexed: Indexed) -> None:
        self.raw[name] = msgspec.Raw(msgspec.json.encode(indexed))

    def files(self) -> dict[str, bytes]:
        """What to write: an entry a line, which reads well in a diff. A damaged index is kept beside the new one."""
        lines = b",\n".join(b'"%s": %s' % (name.encode(), bytes(self.raw[name])) for name in sorted(self.raw))
        files = {INDEX: b'{"format": %d, "entries": {\n%s\n}}\n' % (FORMAT_VERSION, lines)}
        if self._is_damaged and self._data:
            files[f"index.damaged-{hashlib.sha256(self._data).hexdigest()[:8]}.json"] = self._data
        return files
