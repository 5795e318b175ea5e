"""Simulated robots that need nothing installed."""

from typing import Any

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.sim.rover import Rover

_STEPPED = {"rover": False, "stepped-rover": True}


def simulator(name: str = "", **settings: Any) -> Driver:
    """The driver for `sim:NAME`."""
    if name not in _STEPPED:
        raise UsageError(unknown_name("simulator", name, _STEPPED))
    return Rover(**{"stepped": _STEPPED[name], **settings})
