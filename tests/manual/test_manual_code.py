"""Every Python block in the manual runs: a page's blocks in order, as one program with reflexarc's names imported.

A page gets the stepped rover, unless `STAGES` gives it another robot, and stand-ins for what it leaves to the reader.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from manual import PAGES, ROOT, blocks, for_each
from scripted_model import ScriptedModel, runs
from waiting import named

import reflexarc
from reflexarc import Input, Profile, Signal
from reflexarc.drivers.servos.emulator import EmulatedBus
from reflexarc.drivers.servos.feetech import FEETECH
from reflexarc.testing import Rig

WALK = ROOT / "docs/first-robot.md"
ARDUINO = """
extern const int A0;
int analogRead(int);
void analogWrite(int, int);
unsigned long millis();
struct { void begin(long); int available(); int read(); void write(int); } Serial;
"""
ARM = Profile(
    state={"q": Signal(shape=(2,)), "force": Signal(), "sees_cup": Signal(bool)},
    inputs={
        "q": Input(-1, 1, safe="q", shape=(2,)),
        "tau": Input(-50, 50, safe=0.0, shape=(2,)),
        "grip": Input(0, 1, safe=None),
    },
)


@contextlib.contextmanager
def faultless(run):
    with run:
        yield run
        assert named(run.events, "REACTIVE_FAULT") == []


@contextlib.contextmanager
def on_the_rover(names, monkeypatch, **settings):
    with faultless(reflexarc.start("sim:stepped-rover", **settings)):
        yield


@contextlib.contextmanager
def with_a_library(names, monkeypatch):
    monkeypatch.setenv("REFLEXARC_LEARNING_ADMISSION", "off")  # or each proposal would start a run of its own
    with on_the_rover(names, monkeypatch, library="learned", learn=True):
        yield
        assert reflexarc.recall("sticking doors")[0]["kind"] == "door"
        names["creeps_forward"].function(lambda: reflexarc.act({"speed": 0.2}, 0.5))
        assert names["gets_far"].function(1) > 0


@contextlib.contextmanager
def with_a_policy_and_a_cup(names, monkeypatch):
    names["predict"] = lambda state: np.full((10, 2), 0.5)
    with faultless(Rig(ARM, sees_cup=True, force=2).run):
        yield
    assert names["policy"].report["steps"] > 0
    assert names["result"].ok


@contextlib.contextmanager
def compiled_for_an_arm(names, monkeypatch):
    names["target"] = np.array([0.1, 0.2])
    with faultless(Rig(ARM).run):
        yield
        assert reflexarc.run_controller(names["Pid"](), max_seconds=0.05)["compiled"]


@contextlib.contextmanager
def with_a_mock_board(names, monkeypatch):
    names["Board"] = Mock()
    yield
    heater, lift = names["Heater"](), names["Lift"]()
    heater.open()
    heater.write({"power": 0.5})
    heater.board.set_duty.assert_called_once_with(0.5)
    assert heater.read().keys() == heater.profile.state.keys()
    homing = lift.home()
    assert next(homing) == homing.send({"at_bottom": False}) == {"speed": -0.1}


@contextlib.contextmanager
def on_an_emulated_arm(names, monkeypatch):
    with EmulatedBus(FEETECH, Path("port").resolve()) as bus:
        bus.calibrate_as_so101(calibration := Path("arm.json").resolve())
        with faultless(reflexarc.start(f"so101:{bus.port}", calibration=calibration, watchdog_ms=5000)):
            yield
    assert bus.servos[3]["goal"] > 2048 + 250


@contextlib.contextmanager
def with_a_scripted_model(names, monkeypatch):
    with ScriptedModel() as server:
        server.play(*[runs("finish(7)")] * 9)
        agent = reflexarc.Agent
        monkeypatch.setattr(reflexarc, "Agent", lambda robot, _model: agent(robot, server.model("anthropic")))
        yield
    assert names["outcome"].result == 7


STAGES = {
    "compiling.md": compiled_for_an_arm,
    "drivers.md": with_a_mock_board,
    "library.md": with_a_library,
    "model.md": with_a_scripted_model,
    "servos.md": on_an_emulated_arm,
    "units.md": with_a_policy_and_a_cup,
}


@for_each([page for page in PAGES if page != WALK and blocks(page, "python")])
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {name: getattr(reflexarc, name) for name in reflexarc.__all__}
    names |= {"__name__": "__main__", "reflexarc": reflexarc, "np": np}
    with STAGES.get(page.name, on_the_rover)(names, monkeypatch):
        for block in blocks(page, "python"):
            file = tmp_path / f"{page.stem}_{block.line}.py"  # only code in a file can be compiled
            file.write_text("\n" * (block.line - 1) + block.text)
            exec(compile(file.read_text(), file, "exec"), names)


def test_the_first_robot_does_what_its_page_says(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a reader has none of ours, and they are slow to load
    commands = 0
    for block in blocks(WALK, "python", "sh", "text"):
        if block.language == "python":
            (tmp_path / re.match(r"# (\w+\.py)\n", block.text)[1]).write_text(block.text)
        elif block.language == "sh":
            words, commands = shlex.split(block.text), commands + 1
            done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=150)
            printed = done.stdout + done.stderr
            if "bench" in words:  # its verdict depends on the clock
                assert re.search(r"snagged +compiled", printed), printed
            else:
                assert done.returncode == ("snag_at=0.5" in words), printed
        else:
            shown = [line.strip() for line in block.text.splitlines() if line.strip() != "..."]
            assert [line for line in shown if line not in printed] == [], printed
    assert commands >= 6


@pytest.mark.skipif(not shutil.which("g++"), reason="it needs: apt-get install g++")
@for_each([page for page in PAGES if blocks(page, "cpp")])
def test_a_pages_sketch_compiles_against_the_firmware(page):
    checking = ["g++", "-std=c++11", "-fsyntax-only", "-I", ROOT / "drivers/firmware/Reflexarc/src", "-x", "c++", "-"]
    for block in blocks(page, "cpp"):
        done = subprocess.run(checking, input=ARDUINO + block.text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
