"""Starting units, their reports and handles, and cancelling them."""

import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from rigs import CART, moves, on, rig_fixtures
from waiting import escalates, eventually, named

from reflexarc import (
    Cancelled,
    act,
    current_entry,
    facts,
    get_state,
    receive,
    run_controller,
    set_reflex,
    sleep,
    spawn,
    until,
)

shared, rig = rig_fixtures(CART)


def ended(unit):
    while unit.status == "running":
        sleep(0.01)
    return unit.report


def test_a_unit_is_a_process_of_its_own_with_copies_of_what_it_captures(rig):
    notes = []
    unit = spawn(lambda: (notes.append("mine"), os.getpid(), current_entry())[1:], name="loner", priority=2)
    pid, itself = unit.wait()
    assert (notes, itself) == ([], unit)
    assert unit.pid == pid != os.getpid()
    expected = {"name": "loner", "kind": "program", "parent": current_entry().id, "priority": 2, "claims": []}
    assert unit.state().items() >= (expected | {"id": unit.id, "status": "done", "error": None}).items()
    assert (current_entry().status, current_entry().pid) == ("running", os.getpid())


def test_what_a_unit_starts_outlives_it_and_belongs_to_the_model(rig):
    starter = spawn(lambda: (facts.set("started", spawn(moves(1)).id), sleep(10)))
    sleep(0.02)
    starter.cancel()
    started = type(starter)(facts.get("started"))
    assert (started.wait()["steps"], started.parent) == (10, current_entry().id)


@pytest.mark.parametrize(
    ("program", "how", "status", "error"),
    [
        (lambda: sleep(0.02), "returned", "done", None),
        (sys.exit, "returned", "done", None),
        (lambda: 1 / 0, "error", "failed", "test_units_and_handles.py, line"),
        (lambda: sys.exit(3), "error", "failed", "exited with 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "error", "failed", "SIGKILL"),
        (lambda: threading.Lock(), "error", "failed", "the result"),
        (lambda: (yield), "error", "failed", "plain function"),
        (lambda: sleep(10), "timeout", "failed", "max_seconds"),
        (lambda: act({"speed": 10}), "COMMAND_REFUSED", "failed", "speed"),
        (lambda: current_entry().cancel(), "cancelled", "cancelled", None),
    ],
)
def test_every_unit_ends_in_the_same_report_which_the_model_is_told(rig, program, how, status, error):
    unit = spawn(program, max_seconds=0.05)
    report = ended(unit)
    assert (report["ended"], report["done"], report["returned"], unit.status) == (how, None, None, status)
    assert report["error"] is None if error is None else error in report["error"]
    assert 0 <= report["seconds"] < 0.051
    assert [event["report"] for event in named(rig.events, "UNIT_ENDED")] == [report]
    if status == "failed":
        with escalates("ENTRY_FAILED"):
            unit.wait()
    else:
        assert unit.wait() is None


def test_done_is_the_completion_condition_as_the_unit_ends_however_it_ends(rig):
    def opens():
        until(lambda view: view["door"] == "open")
        sleep(0.02)

    def breaks():
        until(on("a"))
        raise RuntimeError

    rig.set(a=True)
    assert [ended(spawn(program))["done"] for program in (opens, breaks)] == [False, True]
    assert ended(spawn(int, until=on("b")))["done"] is False
    unit = spawn(opens, until=on("b"))
    rig.set(door="open")
    assert ended(unit)["done"] is True


def test_wait_gives_the_result_as_it_was_or_none_while_the_unit_runs(rig):
    unit = spawn(lambda: (sleep(0.1), {"pose": np.eye(2), "seen": {1, 2}})[1])
    start = get_state()["time"]
    assert (unit.wait(0.03), unit.status, unit.report, unit.result) == (None, "running", None, None)
    assert get_state()["time"] - start == pytest.approx(0.03)
    assert (unit.wait()["seen"], unit.result["pose"].shape) == ({1, 2}, (2, 2))
    with pytest.raises(ValueError, match="its own end"):
        current_entry().wait()


def test_output_is_the_units_own_and_reading_removes_nothing(rig):
    def talker():
        print("first", file=sys.stderr)
        receive()
        print("x" * 200_000 + "last")

    unit, silent = spawn(talker), spawn(int)
    sleep(0)
    assert [unit.output(), unit.output(3), unit.output(0), silent.output()] == ["first\n", "st\n", "", ""]
    unit.send("go on")
    unit.wait()
    assert [len(unit.output()), len(unit.output(10**6)), unit.output(6)] == [2000, 30_000, "xlast\n"]


def test_messages_are_read_oldest_first_and_none_comes_after_the_timeout(rig):
    model = current_entry()
    unit = spawn(lambda: model.send([receive(), receive(), current_entry().receive(0.05), receive(0)]))
    unit.send(1)
    sleep(0.01)
    unit.send({"two": (2,)})
    assert receive() == [1, {"two": (2,)}, None, None]
    unit.wait()
    with pytest.raises(ValueError, match="has ended"):
        unit.send(3)


def test_cancelling_ends_the_execution_at_the_next_step_and_finally_runs_once(rig):
    def program():
        try:
            while True:
                try:
                    act({"speed": 1}, 10)
                except Exception:
                    print("swallowed")
        finally:
            print("cleaning up")
            act({"speed": 2}, 0.04)
            print("cleaned up")

    unit = spawn(program)
    sleep(0.02)
    spawn(lambda: (sleep(0.02), unit.cancel(60)))
    assert unit.cancel(60) == "cancelled"
    assert (rig.stretches(), unit.output()) == ([(1, 2), (2, 4)], "cleaning up\ncleaned up\n")
    assert not issubclass(Cancelled, Exception)


def test_a_unit_that_is_cancelled_before_its_first_line_never_runs(rig):
    assert spawn(lambda: facts.set("ran", True)).cancel() == "cancelled"
    sleep(0.01)
    assert facts.get("ran") is None


def spins():
    while True:
        pass


@pytest.mark.parametrize("busy", [spins, lambda: time.sleep(100)], ids=["computing", "in a system call"])
def test_cancelling_reaches_code_that_makes_no_call(rig, busy):
    def program():
        try:
            threading.Thread(target=receive, daemon=True).start()  # lets the others have their turn
            busy()
        except Cancelled:
            print("interrupted")
            raise

    unit = spawn(program)
    sleep(0)
    assert (unit.cancel(60), unit.output()) == ("cancelled", "interrupted\n")


def test_code_that_will_not_stop_is_killed(rig):
    def stubborn():
        try:
            receive()
        except Cancelled:
            time.sleep(1000)

    unit = spawn(stubborn)
    sleep(0)
    assert unit.cancel(timeout=0.1) == "cancelled"
    eventually(lambda: not psutil.pid_exists(unit.pid))


def test_the_model_is_not_told_of_the_starts_and_ends_of_the_trees_programs(rig):
    set_reflex("quiet", on("a"), moves(1, 0.02))
    rig.set(a=True)
    rig.set(a=False)
    rig.advance(0.05)
    assert (rig.values(), rig.events) == ([1, 0], [])


def test_conditions_see_the_running_units(rig):
    def has_overstayed(view):
        return any(
            unit["reflex"] == "slow" and unit["priority"] == 3 and unit["seconds"] > 0.045 for unit in view["units"]
        )

    set_reflex("watcher", has_overstayed, "OVERSTAYED", priority=4)
    set_reflex("slow", on("a"), moves(1, 10), priority=3)
    rig.set(a=True)
    rig.advance(0.04)
    assert rig.told() == []
    rig.advance(0.01)
    assert rig.told() == ["OVERSTAYED"]


@pytest.mark.parametrize("make", [threading.Lock, socket.socket])
def test_a_function_that_cannot_be_sent_is_refused_with_the_variables_name(rig, make):
    handle = make()
    with handle:
        calls = [
            lambda: spawn(lambda: handle),
            lambda: set_reflex("node", on("a"), lambda: handle),
            lambda: set_reflex("node", lambda view: handle is None),
            lambda: run_controller(lambda view: {"speed": float(handle is None)}),
        ]
        for attempt in calls:
            with pytest.raises(ValueError, match="it captures 'handle'"):
                attempt()


@pytest.mark.parametrize(("program", "message"), [(None, "without calling it"), (lambda goal: 0, "needs 'goal'")])
def test_spawn_refuses_what_it_could_not_call(rig, program, message):
    with pytest.raises(ValueError, match=message):
        spawn(program)
