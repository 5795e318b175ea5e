"""State-to-command time at a local worker's driver, beside a bare pyzmq round trip."""

from collections.abc import Iterator

from reflexarc.bench.bare_pair import Transport, bare_pair
from reflexarc.bench.devices import HZ
from reflexarc.bench.figures import Figure, compared, microseconds, p99, pooled, scaled
from reflexarc.bench.stopwatch import DRIVER, guarded_laps
from reflexarc.control.run import start

_TURN_SECONDS = 0.5


def beside_bare_pairs(
    robot: str, transport: Transport, name: str, target: float, tail_target: float | None, effort: float
) -> Iterator[Figure]:
    trips = int(_TURN_SECONDS * HZ)
    with start(robot, quiet=True), bare_pair(transport, HZ) as plain, bare_pair(transport, HZ, True) as tuned:
        turns = {
            "ours": lambda: microseconds(guarded_laps(_TURN_SECONDS).latencies_ns),
            "plain": lambda: plain(trips),
            "tuned": lambda: tuned(trips),
        }
        ours, bare, pinned = pooled(turns, scaled(8, effort)).values()
    yield compared(name, ours, f"bare {transport}", bare, target)
    if tail_target:
        yield Figure(f"{name}, p99", p99(ours), "µs", f"bare {transport}", p99(bare), tail_target)
    yield compared(name, ours, f"{transport}, real-time on one core", pinned)


def measure(effort: float) -> Iterator[Figure]:
    return beside_bare_pairs(DRIVER, "pyzmq", "state to command, 100 guards", 2, 1, effort)
