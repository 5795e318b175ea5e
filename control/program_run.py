"""`reflexarc run`: one program on one robot, from start to end."""

import signal
import sys
import time
from pathlib import Path
from typing import Any

from reflexarc.control.printing import printable
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import open_run
from reflexarc.drivers.errors import DeviceError, UsageError, explain
from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError


def run_file(
    file: Path,
    arguments: list[str],
    robot: str,
    args: dict[str, Any],
    stay: bool = False,
    shows_timing: bool = False,
    reactive_budget_ms: float | None = None,
    trace: Path | bool = True,
) -> int:
    """Returns the exit status."""
    check_program(file)
    sys.path.insert(0, str(file.resolve().parent))  # for its neighbours, in every process of the run
    error, timing, is_staying = None, None, False
    try:
        with open_run(find_robot(robot, args), reactive_budget_ms, trace=trace) as run:
            try:
                error = run.run_program(messages.Program(path=str(file), arguments=arguments), file.name)["error"]
                if not error:
                    run.operator.request(messages.AwaitUnits())
                timing = run.timing() if shows_timing else None
                is_staying = stay and not error
                while is_staying:
                    time.sleep(0.2)
                    run.operator.request(messages.GetTime())
            finally:
                for number in (signal.SIGINT, signal.SIGTERM):  # the run is ending already
                    signal.signal(number, signal.SIG_IGN)
    except KeyboardInterrupt:
        error = None if is_staying else "interrupted; the robot has been made safe"
    except RunEndedError:
        raise DeviceError("the run's arbiter has ended, and the devices have made themselves safe") from None
    if timing:
        print(f"\n{timing}" + (f"\ntrace: {run.trace}" if run.trace else ""))
    if error:
        print(f"reflexarc: {printable(error)}", file=sys.stderr)
    return 1 if error else 0


def check_program(file: Path) -> None:
    """Find what would keep it from starting before any device is opened."""
    try:
        compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except OSError as error:
        raise UsageError(f"cannot read the program {file}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        is_text = b"\0" not in file.read_bytes()
        raise DeviceError(explain(error) if is_text else f"{file} is not UTF-8 text: save it as that") from None
