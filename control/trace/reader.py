"""Reads a trace, as far as it is whole."""

import contextlib
import json
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.stream_reader import MAGIC_SIZE, breakup_chunk

from reflexarc.control.printing import printable
from reflexarc.control.trace import notes
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import decode_array
from reflexarc.reflex_engine.layout import Layout

_RECORD_HEAD = struct.Struct("<BQ")
_RECORDS: dict[Opcode, Any] = {
    Opcode.METADATA: records.Metadata,
    Opcode.CHUNK: records.Chunk,
    Opcode.ATTACHMENT: records.Attachment,
}
_DAMAGE = (McapError, EOFError, ValueError, struct.error, zstandard.ZstdError)


class _Header(msgspec.Struct):
    part: int
    started_ns: int
    python: Annotated[str, msgspec.Meta(pattern=r"^[\w.+]+$")]
    budget_seconds: Annotated[float, msgspec.Meta(gt=0, lt=1e6)]
    devices: list[dict[str, Any]]


@dataclass(frozen=True)
class Message:
    topic: str
    time: float
    fields: dict[str, Any]


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_cut_short = False  # known once it has been read through
        header = next((r for r in self._records(Opcode.METADATA) if r.name == notes.HEADER), None)
        if header is None:
            raise UsageError(f"{path} is not a reflexarc trace")
        with self.unless_damaged():
            self.header = {name: json.loads(value) for name, value in header.metadata.items()}
            found_format = int(self.header["format"])
        if found_format != notes.FORMAT_VERSION:
            raise UsageError(f"{path} has trace format {found_format}; upgrade reflexarc to read it")
        with self.unless_damaged():
            self.layout = Layout.from_description(msgspec.convert(self.header, _Header).devices)

    @contextlib.contextmanager
    def unless_damaged(self) -> Iterator[None]:
        """For work on what the file holds, which may be anything."""
        try:
            yield
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            MemoryError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            why = str(error) if isinstance(error, ValueError) else repr(error)
            raise UsageError(printable(f"the trace {self.path} is damaged: {why:.300}")) from None

    def _records(self, opcode: Opcode) -> Iterator[Any]:
        """Those of one kind. The library's own reader parses every index on the way, which takes most of its time."""
        try:
            with self.path.open("rb") as file:
                size, position = os.fstat(file.fileno()).st_size, MAGIC_SIZE
                while True:
                    file.seek(position)
                    found, length = _RECORD_HEAD.unpack(file.read(_RECORD_HEAD.size))
                    position += _RECORD_HEAD.size + length
                    if position > size:
                        raise EOFError
                    if found == Opcode.FOOTER:
                        return
                    if found == opcode:
                        yield _RECORDS[opcode].read(ReadDataStream(file))
        except OSError as error:
            raise UsageError(f"cannot read the trace {self.path}: {error.strerror}") from None
        except _DAMAGE:
            self.is_cut_short = True

    def messages(self, is_wanted: Callable[[str], bool]) -> Iterator[Message]:
        """In the order in which they were written, which across topics is not quite that of their times."""
        topics: dict[int, str] = {}
        for chunk in self._records(Opcode.CHUNK):
            try:
                contents = breakup_chunk(chunk, validate_crc=True)
            except _DAMAGE:
                self.is_cut_short = True
                return
            for record in contents:
                if isinstance(record, records.Channel) and is_wanted(record.topic):
                    topics[record.id] = record.topic
                elif isinstance(record, records.Message) and record.channel_id in topics:
                    seconds = (record.log_time - self.header["started_ns"]) / 1e9
                    yield Message(topics[record.channel_id], seconds, msgspec.json.decode(record.data))

    def tape_and_edits(self) -> tuple[bytearray, list[notes.Edit]]:
        tape, edits = bytearray(), list[notes.Edit]()
        for record in self._records(Opcode.ATTACHMENT):
            try:
                data = zstandard.decompress(record.data)
            except (MemoryError, zstandard.ZstdError):
                self.is_cut_short = True
                break
            if record.name == notes.TAPE_ATTACHMENT:
                tape += data
            elif record.name == notes.EDITS_ATTACHMENT:
                with self.unless_damaged():
                    edits += msgspec.msgpack.decode(data, type=list[notes.Edit], ext_hook=decode_array)
        return tape, edits
