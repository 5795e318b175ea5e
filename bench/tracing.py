"""What recording and watching add to state-to-command time, and how fast a trace replays."""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import textual  # noqa: F401 (without it there is nothing to watch with, and this part is skipped)

from reflexarc.bench.figures import Figure, interleaved
from reflexarc.bench.stopwatch import DRIVER, guarded_laps
from reflexarc.control.run import start
from reflexarc.control.trace.reader import Trace
from reflexarc.control.trace.replay import replay
from reflexarc.drivers.kernel import start_module

_VIEWER_START_SECONDS = 1.5


def _median_latency(seconds: float, trace: Path | bool) -> float:
    with start(DRIVER, quiet=True, trace=trace), contextlib.ExitStack() as cleanup:
        if trace:
            viewer = cleanup.enter_context(start_module("control.watch"))
            cleanup.callback(viewer.terminate)
        time.sleep(_VIEWER_START_SECONDS)
        return statistics.median(guarded_laps(seconds).latencies_ns) / 1000


def measure(effort: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        trace, turn = Path(folder, "bench.mcap"), 2 * effort
        contenders = {"on": lambda: _median_latency(turn, trace), "off": lambda: _median_latency(turn, False)}
        latency = interleaved(contenders, rounds=max(1, int(7 * effort)))
        added = 100 * (latency["on"] / latency["off"] - 1)
        yield Figure(
            f"recording and watching add to {latency['off']:.1f} µs from state to command", added, "%", target=10
        )

        seconds = 120 * effort
        with start(DRIVER, quiet=True, trace=trace):
            guarded_laps(seconds)
        began = time.monotonic()
        with contextlib.redirect_stdout(io.StringIO()) as said:
            if replay(Trace(trace), None):
                raise RuntimeError(said.getvalue())
        speed = seconds / (time.monotonic() - began)
    yield Figure(
        f"replaying {seconds:g} s at 1 kHz, start-up included", speed, "x real time", target=50, better="higher"
    )
