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

from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.kernel import start_module
from reflexarc.drivers.servos.chain import DynamixelChain, FeetechChain, ServoChain
from reflexarc.drivers.servos.family import Family
from reflexarc.drivers.servos.monitor import MEASURED, measured_block
from reflexarc.drivers.servos.so101 import SERVOS

Cycle = Callable[[], None]
_BAUD = 1_000_000
_CYCLES_PER_TURN = 10
_TARGET_PROCESSOR_RATIO = 0.25


def measure_servo_bus(turns: int = 40) -> list[dict[str, Any]]:
    """A row for each maker, with the median microseconds of a cycle, and ours as a share of the SDK's."""
    try:
        import dynamixel_sdk
        import scservo_sdk
    except ImportError:
        raise UsageError("this bench needs the makers' SDKs: pip install dynamixel-sdk ftservo-python-sdk") from None
    return [_compare(FeetechChain, scservo_sdk, turns), _compare(DynamixelChain, dynamixel_sdk, turns)]


def _compare(chain: type[ServoChain], sdk: Any, turns: int) -> dict[str, Any]:
    samples: dict[str, list[tuple[float, float]]] = {"ours": [], "sdk": []}
    with (
        _emulated_port(chain.family) as port,
        _our_cycle(chain, port) as ours,
        _sdk_cycle(chain.family, sdk, port) as theirs,
    ):
        for _ in range(turns):  # taking turns, so that both meet the same noise from the machine
            samples["ours"] += [_timed(ours) for _ in range(_CYCLES_PER_TURN)]
            samples["sdk"] += [_timed(theirs) for _ in range(_CYCLES_PER_TURN)]
    row: dict[str, Any] = {"bus": chain.family.name, "sdk": sdk.__name__, "cycles": len(samples["ours"])}
    for index, clock in enumerate(("wall", "processor")):
        for who, timings in samples.items():
            row[f"{who}_{clock}_us"] = 1e6 * statistics.median(timing[index] for timing in timings)
        row[f"{clock}_ratio"] = row[f"ours_{clock}_us"] / row[f"sdk_{clock}_us"]
    return row | {"meets_target": row["wall_ratio"] <= 1 and row["processor_ratio"] <= _TARGET_PROCESSOR_RATIO}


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
