"""`reflexarc stop` and `reflexarc reset`, which reach every live run."""

import contextlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from reflexarc.control.latches import unlatch
from reflexarc.control.live import Connector, live_runs
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import open_run
from reflexarc.control.run_handle import Run
from reflexarc.units.connection import RunEndedError


def _to_every_run(action: Callable[[Run], None]) -> int:
    """Do it to all at once, so that a run that is stuck holds no other up. Returns how many there were."""

    def apply(connect: Connector) -> bool:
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
    unlatch()
    if robot and not count:
        with open_run(find_robot(robot, {}), quiet=True) as run:
            run.reset()
    print("The emergency stop is cleared.")
