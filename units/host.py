"""Questions that a unit puts to the host: the process that opened the run."""

from typing import Any

from reflexarc.units import messages
from reflexarc.units.connection import current


def ask_host(topic: str, /, **arguments: Any) -> Any:
    """Wait for the answer. Only plain data goes either way."""
    return current().request(messages.Ask(topic, arguments))
