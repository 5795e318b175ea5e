"""One cycle of a six-servo bus, a read and a write: our driver beside each maker's SDK.

Both talk to the same emulated bus, in another process, which answers as late as a USB adapter at 1 Mbaud does.
The SDKs come with the `dev` extra.
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from subprocess import PIPE
from typing import Any

from reflexarc.bench.figures import Figure
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.servos.chain import DynamixelChain, FeetechChain, ServoChain
from reflexarc.drivers.servos.family import Family
from reflexarc.drivers.servos.monitor import MEASURED, measured_block
from reflexarc.drivers.servos.so101 import SERVOS

Cycle = Callable[[], None]
_BAUD = 1_000_000
_CYCLES_PER_TURN = 10


def measure(effort: float) -> Iterator[Figure]:
    import dynamixel_sdk
    import scservo_sdk

    for chain, sdk in ((FeetechChain, scservo_sdk), (DynamixelChain, dynamixel_sdk)):
        yield from _compare(chain, sdk, turns=int(60 * effort))


def _compare(chain: type[ServoChain], sdk: Any, turns: int) -> Iterator[Figure]:
    samples: dict[str, list[tuple[float, float]]] = {"ours": [], "sdk": []}
    with (
        _emulated_port(chain.family) as port,
        _our_cycle(chain, port) as ours,
        _sdk_cycle(chain.family, sdk, port) as theirs,
    ):
        for _ in range(turns):  # taking turns, so that both meet the same noise from the machine
            samples["ours"] += [_timed(ours) for _ in range(_CYCLES_PER_TURN)]
            samples["sdk"] += [_timed(theirs) for _ in range(_CYCLES_PER_TURN)]
    for index, (clock, target) in enumerate((("wall", 1), ("processor", 4))):
        our_time, sdk_time = (1e6 * statistics.median(timing[index] for timing in taken) for taken in samples.values())
        yield Figure(f"six {chain.family.name} servos, {clock} time", our_time, "µs", sdk.__name__, sdk_time, target)


def _timed(cycle: Cycle) -> tuple[float, float]:
    wall, processor = time.perf_counter(), time.thread_time()
    cycle()
    return time.perf_counter() - wall, time.thread_time() - processor


@contextlib.contextmanager
def _emulated_port(family: Family) -> Iterator[str]:
    with start_module("drivers.servos.emulator", family.name.lower(), stdout=PIPE) as emulator:
        try:
            assert emulator.stdout
            if not (command_line := emulator.stdout.readline().decode()):
                raise DeviceError("the emulated servo bus did not start")
            yield command_line.partition(":")[2].strip()
        finally:
            emulator.terminate()


@contextlib.contextmanager
def _our_cycle(chain: type[ServoChain], port: str) -> Iterator[Cycle]:
    """The whole driver, with its units and checks."""
    driver = chain(port, ids=SERVOS, baud=_BAUD, watchdog_ms=1000)
    driver.open()
    with contextlib.closing(driver):
        yield lambda: driver.write(driver.read())


@contextlib.contextmanager
def _sdk_cycle(family: Family, sdk: Any, port: str) -> Iterator[Cycle]:
    """The same registers as raw numbers, through the SDK's group calls."""
    line = sdk.PortHandler(port)
    line.setBaudRate(_BAUD)
    link = [sdk.sms_sts(line)] if family.name == "Feetech" else [line, sdk.PacketHandler(2.0)]
    block, goal = measured_block(family)[0], family.registers["goal"]
    fields = [(family.registers[name].address, family.registers[name].size) for name in MEASURED]
    reader, writer = (
        sdk.GroupSyncRead(*link, block.address, block.size),
        sdk.GroupSyncWrite(*link, goal.address, goal.size),
    )
    for servo in SERVOS:
        reader.addParam(servo)
        writer.addParam(servo, [0] * goal.size)

    def cycle() -> None:
        if reader.txRxPacket() == sdk.COMM_SUCCESS and reader.last_result:
            for servo in SERVOS:
                position, *_ = [reader.getData(servo, *field) for field in fields]
                writer.changeParam(servo, list(goal.pack(position)))
            writer.txPacket()

    try:
        yield cycle
    finally:
        line.closePort()
