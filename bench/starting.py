"""How long the command line takes: to a program's first command at the driver, and to print its help."""

import subprocess
import time
from collections.abc import Iterator

from reflexarc.bench.figures import Figure, alone, scaled
from reflexarc.bench.launching import REFLEXARC, line_after, program_run

_PROGRAM = """
from reflexarc import act, call

act({"speed": 0.1})
print("commanded at", call("take_laps")["returned"]["first_command_ns"])
"""


def _to_first_command() -> float:
    began = time.monotonic_ns()
    with program_run(_PROGRAM) as (_, output):
        return (int(line_after(output, "commanded at")) - began) / 1e9


def _to_help() -> float:
    began = time.monotonic()
    subprocess.run([*REFLEXARC, "--help"], capture_output=True, check=True)
    return time.monotonic() - began


def measure(effort: float) -> Iterator[Figure]:
    for name, timed, target in (("start to first command", _to_first_command, 2), ("reflexarc --help", _to_help, 0.3)):
        _warming_up, *seconds = (timed() for _ in range(1 + scaled(5, effort)))
        yield alone(name, seconds, "s", target)
