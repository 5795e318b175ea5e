import json
from pathlib import Path

import numpy as np
import pytest
from waiting import command_line

from reflexarc.bench.fit import judge
from reflexarc.bench.rehearsal import Rehearsal, Samples
from reflexarc.control.timing import Durations, Timing
from reflexarc.reflex_engine import reports

DEVICE = """
from cart import Cart
from reflexarc import routine

class Homing(Cart):
    @routine
    def home(self):
        self.note(homed=True)
        yield {"speed": 1}
"""

RESTLESS = """
from reflexarc import *
set_reflex("closed", lambda view: view["alarm"])
set_reflex("inside", lambda view: repr(view["x"]) == "never", "NEVER", under="closed")
set_reflex("braking", lambda view: view["command"]["speed"] < 0, "brake")
set_reflex("idle", lambda view: view["alarm"], controller(lambda view: {"speed": 0.5 + view["x"]}))
set_reflex("out_of_turn", lambda view: view["x"] > 0, controller(lambda view: {"speed": 1 / view["x"]}))
for move in (lambda: act({"speed": -1}), lambda: call("home"), lambda: act({"tau": [1, 2, 3]}, seconds=0.1)):
    try:
        move()
    except Escalation as cut:
        facts.set("cuts", [*facts.get("cuts", []), cut.event])
assert facts.get("cuts") == ["STOPPED", "COMMAND_REFUSED"]
control = lambda view: {"speed": 0.5 + view["x"]}
run_controller(control, until=lambda view: view["x"] > 0.01)
"""


def bench(folder, source, *options):
    (folder / "program.py").write_text(source)
    return command_line("bench", folder / "program.py", "--seconds", 0.5, *options)


def test_every_branch_is_measured_and_the_device_is_never_moved(cart, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(cart.driver).parent))
    (cart.folder / "homing.py").write_text(DEVICE)
    robot = ["--robot", f"{cart.folder}/homing.py:Homing", f"--arg=folder={cart.folder}", "--arg=physical=true"]
    done = bench(cart.folder, RESTLESS, *robot, "--json", "--plot", cart.folder / "fit.png")
    fit = json.loads(done.stdout)
    assert done.returncode == (not fit["fits"])
    assert not any("program" in problem for problem in fit["problems"])
    nodes = {node["name"]: node for node in fit["nodes"]}
    assert [nodes[name]["tier"] for name in ("closed", "inside", "braking")] == ["compiled", "interpreted", "compiled"]
    assert nodes["inside"]["reason"].startswith("line 4: ")
    assert all(node["median_seconds"] > 0 for node in nodes.values())
    controllers = {each["name"]: each["tier"] for each in fit["controllers"] if each["median_seconds"] > 0}
    assert controllers.items() >= {"program.py": "compiled", "idle": "compiled"}.items()
    assert fit["notes"][-1].endswith("not counted: out_of_turn")
    assert not any("ZeroDivisionError" in problem for problem in fit["problems"])
    assert fit["budget_seconds"] == 0.0025
    assert fit["lateness_seconds"]["p50"] <= fit["lateness_seconds"]["p99"]
    assert (cart.folder / "fit.png").read_bytes().startswith(b"\x89PNG")

    assert cart.entries("closed")
    assert not any(entry["speed"] or any(entry["tau"]) for entry in cart.entries("speed"))
    assert not cart.entries("braked")
    assert not cart.entries("homed")


def test_a_stepped_device_is_sampled_after_its_program_was_cut_short(tmp_path):
    program = """
from reflexarc import *
set_reflex("[b]near", lambda view: view["distance"] < 0.2, "stop")
run_controller(lambda view: {"speed": 1}, until=lambda view: view["x"] > 0.1, max_seconds=1)
"""
    done = bench(tmp_path, program, "--robot=sim:stepped-rover", "--hz=1", "--reactive-budget-ms=500")
    assert done.returncode == 0, done.stdout + done.stderr
    for words in ("[b]near  compiled", "TIMED_OUT", "highest safe rate", "It fits at 1 Hz."):
        assert words in done.stdout


def test_a_fault_never_fits_even_in_a_closed_branch_or_when_it_is_caught(tmp_path):
    program = """
from reflexarc import *
set_reflex("closed", lambda view: view["fallen"])
set_reflex("broken", lambda view: 1 / view["x"] > 0, "NEVER", under="closed")
try:
    run_controller(lambda view: {"speed": 1 / view["y"]})
except Escalation:
    pass
"""
    done = bench(tmp_path, program, "--robot=sim:stepped-rover", "--json")
    fit = json.loads(done.stdout)
    assert (done.returncode, fit["fits"], fit["highest_safe_hz"]) == (1, False, 0)
    assert any("'broken'" in problem and "line 4" in problem for problem in fit["problems"])
    assert any("line 6" in problem for problem in fit["problems"])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(["--hz=10"], "name the program"), (["a.py"], "with --robot"), (["a.py", "-r=x", "--hz=0"], "above 0")],
)
def test_wrong_usage_gets_one_message(arguments, complaint):
    done = command_line("bench", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint in done.stderr


def rehearsal(cost, lateness=0.0, missed=0, program=None):
    """Of one node, at 1 kHz."""
    none, late = np.zeros((2, reports.BUCKETS), int)
    if lateness:
        late[round(np.log2(lateness * 1e9) * reports.BUCKETS_PER_DOUBLING)] = 1000
    timing = Timing(1000, missed, 0, 0, 0, Durations(none), Durations(none), Durations(late), False)
    node = Samples({"name": "only", "compiled": True, "does": "stop", "starts": 0}, [cost])
    return Rehearsal([node], [], [], timing, 0.001, 0.005, program)


@pytest.mark.parametrize(
    ("measured", "hz", "problem", "highest_safe_hz"),
    [
        (rehearsal(400e-6), None, None, 1250),
        (rehearsal(400e-6), 2000, "150 µs over the budget", 1250),
        (rehearsal(6e-3), 10, "1 ms over the budget", 0),
        (rehearsal(400e-6, lateness=850e-6), None, "too late", 800),
        (rehearsal(400e-6, missed=50), None, "cycles were missed", 1250),
        (rehearsal(400e-6, program={"ended": "error", "error": "NameError"}), None, "program failed", 1250),
    ],
)
def test_the_verdict_and_the_highest_safe_rate_follow_from_the_figures(measured, hz, problem, highest_safe_hz):
    fit = judge(measured, hz)
    assert fit.fits == (problem is None)
    assert [problem in found for found in fit.problems] == ([True] if problem else [])
    assert fit.highest_safe_hz == pytest.approx(highest_safe_hz, rel=0.02)
