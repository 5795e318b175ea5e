"""The emulated Uno under a whole run."""

import contextlib
import subprocess
import sys

import psutil
import pytest

import reflexarc
from reflexarc import Escalation, act, run_controller

DRIVE_ON = """
import sys, reflexarc
with reflexarc.start("serial:" + sys.argv[1]):
    reflexarc.act({"speed": 0.7}, seconds=100)
"""


@pytest.mark.parametrize("uno", [1500], indirect=True)
def test_a_board_that_resets_on_opening_is_driven_within_its_limits(uno):
    with reflexarc.start(f"serial:{uno.port}"):
        run_controller(lambda view: {"speed": 0.7}, until=lambda view: view["x"] > 0.1, max_seconds=30)
        uno.await_power(255, 255)
        uno.await_power(0, 0)
        with pytest.raises(Escalation, match=r"COMMAND_REFUSED.*speed = 0.7000001 is above its limit of 0.7"):
            act({"speed": 0.7000001})


def test_it_stops_by_itself_when_the_host_is_killed(uno):
    with subprocess.Popen([sys.executable, "-P", "-c", DRIVE_ON, uno.port]) as host:
        try:
            started = uno.await_power(255, 255)
        finally:
            processes = [psutil.Process(host.pid), *psutil.Process(host.pid).children(recursive=True)]
            # All are frozen first, so that none lives to say goodbye to the board.
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in reversed(processes):  # a relay is woken by its parent's death
                    with contextlib.suppress(psutil.NoSuchProcess):
                        end(process)
    assert uno.await_power(0, 0) - started >= uno.timeout_ms - 5
