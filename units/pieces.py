"""Requests and replies as packets on a Unix socket. A packet arrives whole or not at all.

A program can be interrupted at any point, so a message may lack its last pieces, or the reader may lose one.
Each piece therefore says where it belongs, and the next message starts afresh.
"""

import socket
import struct
from collections.abc import Iterator
from pathlib import Path

MAX_MESSAGE_BYTES = 80 << 20
PIECE_BYTES = 1 << 16

_HEAD = struct.Struct("<II")  # where the piece begins, and the message's length
_ROOM = PIECE_BYTES - _HEAD.size


def request_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def address(folder: Path) -> str:
    return str(folder / "requests")


def split(message: bytes) -> Iterator[bytes]:
    for start in range(0, len(message), _ROOM):
        yield _HEAD.pack(start, len(message)) + message[start : start + _ROOM]


class Joiner:
    def __init__(self, most_bytes: float = MAX_MESSAGE_BYTES) -> None:
        self._so_far, self._most_bytes = bytearray(), most_bytes

    def add(self, piece: bytes) -> bytes | None:
        """The message, if this piece completes it."""
        if len(piece) < _HEAD.size:
            return None
        start, length = _HEAD.unpack_from(piece)
        body = piece[_HEAD.size :]
        if start != len(self._so_far):
            self._so_far.clear()
        if start == 0 and len(body) == length:
            return body
        if start != len(self._so_far) or not start + len(body) <= length <= self._most_bytes:
            return None
        self._so_far += body
        if len(self._so_far) != length:
            return None
        message, self._so_far = bytes(self._so_far), bytearray()
        return message
