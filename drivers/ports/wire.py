"""Opens one end of the wire between a run and a device elsewhere."""

from reflexarc.drivers.ports.counted import CountedPort
from reflexarc.drivers.ports.port import Port
from reflexarc.drivers.ports.serial_line import SerialPort


def open_wire(address: str, is_run: bool) -> Port:
    if address.startswith("serial:"):
        return CountedPort(SerialPort(address), is_run)
    from reflexarc.drivers.ports import zeromq  # megabytes that the arbiter and a local worker can do without

    return CountedPort((zeromq.ConnectingPort if is_run else zeromq.ListeningPort)(address), is_run)
