"""The port over a serial line. A frame and its CRC-32 are COBS-encoded, between zero bytes."""

import contextlib
import itertools
import os
import termios
import time
import zlib
from pathlib import Path

import serial
from cobs import cobs

from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.frames import MAX_FRAME_BYTES, Kind
from reflexarc.drivers.ports.port import LinkClosedError, Port

DEFAULT_BAUD = 115_200
_LONGEST_ENCODED = cobs.max_encoded_length(MAX_FRAME_BYTES + 4)
_HELLO, _HELLO_GAP_SECONDS = bytes([Kind.HELLO]), 0.08
_READ_BYTES = 4096  # all that a terminal's buffer holds
_KIND_AT = 2  # in an encoded frame: after COBS's first count, and the version
_STABLE_NAMES = Path("/dev/serial/by-id")


def encode(frame: bytes) -> bytes:
    return b"\0" + bytes(cobs.encode(frame + zlib.crc32(frame).to_bytes(4, "little"))) + b"\0"


class Deframer:
    """Finds the whole frames in a stream with noise, gaps and damage."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def is_amid(self, kind: Kind) -> bool:
        return self._partial[_KIND_AT : _KIND_AT + 1] == bytes([kind])

    def feed(self, data: bytes) -> list[bytes]:
        *finished, rest = data.split(b"\0")
        found = []
        for piece in finished:
            encoded, self._partial = bytes(self._partial) + piece, bytearray()
            try:
                decoded = cobs.decode(encoded)
            except cobs.DecodeError:
                continue
            if len(decoded) > 4 and zlib.crc32(decoded[:-4]) == int.from_bytes(decoded[-4:], "little"):
                found.append(decoded[:-4])
        self._partial += rest
        if len(self._partial) > _LONGEST_ENCODED:
            self._partial.clear()
        return found


def stable_name(port: str, names: Path = _STABLE_NAMES) -> str:
    """The name under which a USB device comes back after replugging, if it has one."""
    return next((str(link) for link in names.glob("*") if link.resolve() == Path(port).resolve()), port)


def open_serial(port: str, baud: int) -> serial.Serial:
    """Open a port for this process alone, with reads that never wait. Write to it with `write_some`."""
    try:
        return serial.Serial(port, baud, timeout=0, exclusive=True)
    except (OSError, ValueError) as error:
        cause = error.__context__
        if isinstance(cause, BlockingIOError):
            raise DeviceError(f"the serial port {port} is in use by another program") from None
        raise DeviceError(f"cannot open the serial port {port}: {getattr(cause, 'strerror', error)}") from None


def write_some(line: serial.Serial, data: bytes) -> int:
    """Write as much as fits. pyserial's own write spins for as long as nothing does, even with a timeout of 0."""
    try:
        return os.write(line.fileno(), data)
    except BlockingIOError:
        return 0


def split_address(address: str) -> tuple[str, int]:
    """The port and the baud rate in `serial:PORT` or `serial:PORT@BAUD`."""
    port, _, baud = address.removeprefix("serial:").partition("@")
    if not port or (baud and not baud.isdecimal()):
        raise UsageError(f"{address} is not a serial address; write serial:PORT or serial:PORT@BAUD")
    return port, int(baud or DEFAULT_BAUD)


class SerialPort(Port):
    def __init__(self, address: str) -> None:
        self._line = open_serial(*split_address(address))
        self._deframer = Deframer()
        self._backlog = b""
        self._hello, self._hello_at = b"", 0.0
        self._has_heard = False  # since the last hello
        self.readers = [self._line.fileno()]

    def receive(self, ready: list[int]) -> list[bytes]:
        try:
            self._flush()
            if self.readers[0] not in ready:
                return []
            self._has_heard = True
            found = self._deframer.feed(self._read())
        except OSError:
            raise LinkClosedError(f"the serial port {self._line.port} has gone") from None
        if len(found) < 2:
            return found
        # Hellos pile up while a driver opens, and one answer does for them all.
        return [new for old, new in itertools.pairwise([b"", *found]) if new != old or new[1:2] != _HELLO]

    def _read(self) -> bytes:
        """pyserial's own read asks `select` again, which costs more than the rest of a frame's way."""
        try:
            data = os.read(self.readers[0], _READ_BYTES)
        except BlockingIOError:
            return b""
        if not data:  # readable, yet empty: it has been unplugged
            raise ConnectionError
        return data

    def send(self, frame: bytes) -> None:
        if frame[1] == Kind.HELLO and not self._is_worth_saying(frame):
            return
        try:
            # On a line that is too slow, a queue of states would only grow stale.
            is_behind = frame[1] == Kind.STATE and (self._backlog or self._line.out_waiting > len(frame))
            if not is_behind and len(self._backlog) < _LONGEST_ENCODED:
                self._backlog += encode(frame)
                self._flush()
        except OSError:  # the next receive reports it
            return

    def _is_worth_saying(self, hello: bytes) -> bool:
        """Each hello is answered, and on a slow line a queue of profiles would hold up the first state."""
        has_heard, self._has_heard, now = self._has_heard, False, time.monotonic()
        is_answer_coming = has_heard and self._deframer.is_amid(Kind.PROFILE)
        if is_answer_coming or (hello == self._hello and now < self._hello_at + _HELLO_GAP_SECONDS):
            return False
        self._hello, self._hello_at = hello, now
        return True

    def _flush(self) -> None:
        if self._backlog:
            self._backlog = self._backlog[write_some(self._line, self._backlog) :]
        self.writers = self.readers if self._backlog else ()

    def close(self) -> None:
        if self._backlog:  # the line is stuck, and closing would wait half a minute for it
            with contextlib.suppress(termios.error):
                self._line.reset_output_buffer()
        self._line.close()
