"""What an operator does to live runs from another terminal."""

import contextlib
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import Run, live_runs, open_run
from reflexarc.drivers.folders import latches_folder
from reflexarc.units.connection import RunEndedError


def _to_every_run(action: Callable[[Run], None]) -> int:
    """Do it to all at once, so that a run that is stuck holds no other up. Returns how many there were."""

    def apply(connect: Callable[[], Run]) -> bool:
        with contextlib.suppress(RunEndedError), connect() as run:
            action(run)
            return True
        return False

    with ThreadPoolExecutor(32) as pool:
        return sum(pool.map(apply, live_runs()))


def stop_all() -> int:
    """Returns the exit status."""
    if count := _to_every_run(Run.emergency_stop):
        print(f"Stopped {count} run{'s' * (count > 1)}. `reflexarc reset` lets the robot move again.")
        return 0
    print("reflexarc: there is no live run to stop", file=sys.stderr)
    return 1


def reset_all(robot: str | None) -> None:
    count = _to_every_run(Run.reset)
    if latches_folder().exists():
        shutil.rmtree(latches_folder())
    if robot and not count:
        with open_run(find_robot(robot, {}), quiet=True) as run:
            run.reset()
    print("The emergency stop is cleared.")
