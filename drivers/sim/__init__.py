"""Simulated robots that need nothing installed."""

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.sim.rover import Rover

_STEPPED = {"rover": False, "stepped-rover": True}


def simulator(name: str = "", *, hz: float = 1000, battery: float = 1.0) -> Driver:
    """The driver for `sim:NAME`."""
    if name not in _STEPPED:
        raise UsageError(unknown_name("simulator", name, _STEPPED))
    return Rover(stepped=_STEPPED[name], hz=hz, battery=battery)
