"""Writes a trace's MCAP file, within a limit of size."""

import json
import os
import platform
import reprlib
import time
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from mcap.writer import Writer

from reflexarc.control.trace.notes import FORMAT_VERSION, HEADER, Begin

_MOST_TOPICS = 2000
_DEEPEST_SCHEMA = 20
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 2000
_SHORT.maxdict = _SHORT.maxlist = 20


def earlier_part(path: Path) -> Path:
    return path.with_suffix(f".earlier{path.suffix}")


def _plain(value: Any) -> object:
    if not hasattr(value, "tolist"):
        return repr(value)
    return value.tolist() if value.size else []  # an empty array may have any number of empty rows


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def _schema_of(value: object, depth: int = 0) -> dict[str, Any] | None:
    """As much of a value's form as plotting tools can use."""
    if isinstance(value, dict) and depth < _DEEPEST_SCHEMA:
        properties = {name: schema for name, item in value.items() if (schema := _schema_of(item, depth + 1))}
        return {"type": "object", "properties": properties}
    if isinstance(value, list):
        items = _schema_of(value[0], depth) if value and not isinstance(value[0], list) else None
        return {"type": "array", "items": items} if items else None
    return {"type": _JSON_TYPES[type(value)]} if type(value) in _JSON_TYPES else None


class TraceWriter:
    """At half of its limit the file becomes the earlier part, replacing any before, so the newest is always kept."""

    def __init__(self, begin: Begin) -> None:
        self._begin, self._path = begin, Path(begin.path)
        self._started_ns = time.time_ns()
        self._part = 0
        earlier_part(self._path).unlink(missing_ok=True)
        self._open()

    def _open(self) -> None:
        self._part += 1
        self._file = os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")
        self._writer = Writer(self._file)
        self._writer.start(library="reflexarc")
        self._channels: dict[str, int] = {}
        header = {
            "format": FORMAT_VERSION,
            "part": self._part,
            "started_ns": self._started_ns,
            "python": platform.python_version(),
            "budget_seconds": self._begin.budget_seconds,
            "devices": self._begin.layout,
        }
        self._writer.add_metadata(HEADER, {name: json.dumps(value) for name, value in header.items()})

    def write(self, topic: str, seconds: float, fields: dict[str, Any]) -> None:
        try:
            data = _encode(fields)
            as_read = None if topic in self._channels else json.loads(data)
        except (RecursionError, TypeError, ValueError):  # such as a dict whose keys are not text
            as_read = {name: _SHORT.repr(value) for name, value in fields.items()}
            data = _encode(as_read)
        if topic not in self._channels and len(self._channels) >= _MOST_TOPICS:
            topic = "/" + topic.split("/")[1]
        if topic not in self._channels:
            schema = self._writer.register_schema(topic, "jsonschema", _encode(_schema_of(as_read)))
            self._channels[topic] = self._writer.register_channel(topic, "json", schema)
        stamp = self._started_ns + round(seconds * 1e9)
        self._writer.add_message(self._channels[topic], stamp, data, stamp)

    def attach(self, name: str, data: bytes) -> None:
        """Binary data goes in attachments, because PlotJuggler refuses a file with a topic that it cannot parse."""
        if data:
            now = time.time_ns()
            self._writer.add_attachment(now, now, name, "application/zstd", zstandard.compress(data, 1))

    def flush(self) -> None:
        self._writer.flush()
        if self._file.tell() > self._begin.megabytes * 2**20 / 2:
            self.close()
            self._path.replace(earlier_part(self._path))
            self._open()

    def close(self) -> None:
        with self._file:
            self._writer.finish()
