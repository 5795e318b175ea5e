"""What all ports have in common."""

import select
from collections.abc import Iterable, Sequence


class LinkClosedError(Exception):
    """The other end has gone for good."""


class Port:
    """Carries whole frames, and never blocks: a frame that does not fit is dropped, as on a bad line."""

    readers: Sequence[int] = ()
    writers: Sequence[int] = ()

    def has_waiting(self) -> bool:
        """Whether frames have come that its file descriptors do not show."""
        return False

    def receive(self, ready: list[int]) -> list[bytes]:
        """The frames that have come, given the descriptors that `wait` returned."""
        raise NotImplementedError

    def send(self, frame: bytes) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def wait(ports: Iterable[Port], seconds: float, also: Iterable[int] = ()) -> list[int]:
    """Wait until a port has work, and return the readable descriptors. Only `select` times in microseconds."""
    readers, writers = [*also], list[int]()
    for port in ports:
        readers += port.readers
        writers += port.writers
        if port.has_waiting():
            seconds = 0
    return select.select(readers, writers, (), seconds if seconds > 0 else 0)[0]
