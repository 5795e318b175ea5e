"""ZeroMQ addresses, and which of them leave this computer."""

import contextlib
import ipaddress
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from reflexarc.drivers.errors import DeviceError, UsageError

EVERY_INTERFACE = "*"


class TcpAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if ":" in self.host else f"tcp://{self.host}:{self.port}"

    @property
    def needs_keys(self) -> bool:
        """A name always does, whatever it resolves to today."""
        with contextlib.suppress(ValueError):
            return not ipaddress.ip_address(self.host).is_loopback
        return True

    def looked_up(self) -> "TcpAddress":
        """With a number for its host. ZeroMQ cannot listen on a name, and says nothing of one that it cannot find."""
        if self.host == EVERY_INTERFACE:
            return self._replace(host="0.0.0.0")
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise DeviceError(f"cannot find the host {self.host}: {getattr(error, 'strerror', error)}") from None
        return self._replace(host=str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0]))


def tcp_address(address: str) -> TcpAddress | None:
    """The host and the port of a ZeroMQ address, or `None` for `ipc://PATH`."""
    if address.startswith("ipc://"):
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(address)
        has_more = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
        if parts.scheme == "tcp" and parts.hostname and parts.port and not has_more:
            return TcpAddress("127.0.0.1" if parts.hostname == "localhost" else parts.hostname, parts.port)
    raise UsageError(f"{address} is not a ZeroMQ address; write tcp://HOST:PORT or ipc://PATH")


def checked_address(address: str) -> str:
    """The one spelling of an address that a run connects to."""
    tcp = tcp_address(address)
    if tcp and tcp.host == EVERY_INTERFACE:
        raise UsageError(f"{address} is for --listen; a run needs the name or the address of the worker's computer")
    return str(tcp or address)


def host_in(text: str) -> str:
    """The host that a user means by a name, by `HOST:PORT` or by a whole address."""
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(text))
    with contextlib.suppress(ValueError):
        return urlsplit(text if "://" in text else f"tcp://{text}").hostname or text
    return text
