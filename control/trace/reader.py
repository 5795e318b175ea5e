"""Reads a trace, as far as it is whole."""

import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk

from reflexarc.control.trace import notes
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import decode_array
from reflexarc.reflex_engine.layout import Layout

_DAMAGE = (McapError, EOFError, ValueError, struct.error, zstandard.ZstdError)


@dataclass(frozen=True)
class Message:
    topic: str
    time: float
    fields: dict[str, Any]


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_cut_short = False  # known once it has been read through
        header = next((r for r in self._records() if isinstance(r, records.Metadata) and r.name == notes.HEADER), None)
        if header is None:
            raise UsageError(f"{path} is not a reflexarc trace")
        self.header = {name: json.loads(value) for name, value in header.metadata.items()}
        if self.header["format"] != notes.FORMAT_VERSION:
            raise UsageError(f"{path} has trace format {self.header['format']}; upgrade reflexarc to read it")
        self.layout = Layout.from_description(self.header["devices"])

    def _records(self) -> Iterator[records.McapRecord]:
        try:
            with self.path.open("rb") as file:
                yield from StreamReader(file, emit_chunks=True).records
        except OSError as error:
            raise UsageError(f"cannot read the trace {self.path}: {error.strerror}") from None
        except _DAMAGE:
            self.is_cut_short = True

    def messages(self, is_wanted: Callable[[str], bool]) -> Iterator[Message]:
        """In the order in which they were written, which across topics is not quite that of their times."""
        topics: dict[int, str] = {}
        for chunk in self._records():
            try:
                contents = breakup_chunk(chunk, validate_crc=True) if isinstance(chunk, records.Chunk) else []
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
        for record in self._records():
            if isinstance(record, records.Attachment):
                try:
                    data = zstandard.decompress(record.data)
                except zstandard.ZstdError:
                    self.is_cut_short = True
                    break
                if record.name == notes.TAPE_ATTACHMENT:
                    tape += data
                elif record.name == notes.EDITS_ATTACHMENT:
                    edits += msgspec.msgpack.decode(data, type=list[notes.Edit], ext_hook=decode_array)
        return tape, edits
