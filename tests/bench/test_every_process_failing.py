"""A slice of `reflexarc bench --faults`. It judges what the device was told and in what order, but no deadline."""

import json

import pytest
from waiting import command_line

from reflexarc.bench.faults.cases import CASES
from reflexarc.bench.faults.processes import carry_out, draw_orders

# The others are slow to recover from, and tests/control/test_process_failures.py has their kind.
CHOSEN = [case for case in CASES if case.also_kills or not (case.ends_run or case.role in ("reactive", "worker"))]


def test_whichever_process_is_killed_or_frozen_the_device_is_stopped_and_stays_so_and_nothing_is_left():
    outcomes = carry_out(draw_orders(len(CHOSEN), 3, CHOSEN), watchdog_ms=250)
    assert len(outcomes) == len(CHOSEN)
    assert [(CASES[outcome.order.case].failure, outcome) for outcome in outcomes if outcome.trouble] == []


def test_the_soak_shows_what_each_process_holds():
    done = command_line("bench", "--soak", 0.02, "--json")
    soaked = json.loads(done.stdout)
    assert soaked["rounds"] > 0
    assert done.returncode == (not all(trend["is_flat"] for trend in soaked["trends"]))
    assert {"arbiter", "reactive", "worker"} <= {trend["role"] for trend in soaked["trends"] if trend["at_last"]}


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--faults", "--robot", "sim:rover"], "of their own"), (["--soak", "0"], "above 0")]
)
def test_faults_are_never_tried_on_a_robot_of_the_users_nor_for_no_time(arguments, message):
    done = command_line("bench", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True)
