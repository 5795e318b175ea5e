import ctypes
import os
import re

import pytest
from cart import Cart
from waiting import command_line, escalates, eventually

import reflexarc
from reflexarc import act, controller, facts, hold, release, run_controller, set_reflex, sleep, stream
from reflexarc.control.trace.reader import Trace
from reflexarc.control.trace.replay import replay
from reflexarc.testing import Rig


def busy_program():
    """Something of everything, beginning interpreted and going on compiled."""
    total = 0.0

    def integrate(view):
        nonlocal total
        total += view["dt"] * (0.3 - view["x"])
        return {"speed": max(-1.0, min(1.0, view["facts"]["gain"] * total))}

    facts.set("gain", 5.0)
    set_reflex("odd", lambda view: sorted([view["n"] // 7 % 2])[0])
    set_reflex("under", lambda view: view["n"] % 3 == 0, under="odd")
    set_reflex("seldom", lambda view: view["n"] % 2 == 0, every=0.035)
    set_reflex("a while", lambda view: view["n"] % 40 > 10, for_seconds=0.05)
    set_reflex("jerk", lambda view: view["n"] % 50 in (20, 21), controller(lambda view: {"speed": -0.1}))
    set_reflex("limit", lambda view: view["command"]["tau"][0] > 4, "stop")
    run_controller(integrate, max_seconds=0.4, resume=True)
    facts.set("gain", 1.0)
    run_controller(integrate, max_seconds=0.2, resume=True)
    reflexarc.drop_reflex("jerk")
    hold({"tau": [1, 2, 3]})
    with stream(50, timeout=10) as policy:
        policy.send({"speed": [0.1, 0.2, 0.3]})
        sleep(0.1)
    release()
    with escalates("STOPPED"):
        act({"tau": [4.5, 0, 0]})
    with escalates("COMMAND_REFUSED"):
        act({"speed": 2}, seconds=10)
    sleep(0.05)


def test_the_same_edges_and_commands_come_out_and_no_device_is_attached(cart, capsys):
    with reflexarc.start(cart.driver, folder=cart.folder, quiet=True) as run:
        busy_program()
    log = (cart.folder / "log").read_text()
    assert replay(Trace(run.trace), None) == 0, capsys.readouterr().out
    assert (cart.folder / "log").read_text() == log


def test_a_stepped_run_replays_too(cart, capsys):
    with Rig(Cart(cart.folder).profile) as rig:
        busy_program()
        rig.set(n=20)
        rig.advance(0.1)
    assert replay(Trace(rig.run.trace), None) == 0, capsys.readouterr().out
    assert int(re.search(r"came out of (\d+) cycles", capsys.readouterr().out)[1]) > 100


@pytest.mark.parametrize(
    ("what", "difference"),
    [
        ("edge", "'mood' did not hold in the recording, and holds in the replay"),
        ("command", "speed was 0.25 in the recording, and is 0.5"),
    ],
)
def test_the_first_difference_is_named(what, difference, monkeypatch):
    monkeypatch.setenv("MOOD", "1")  # a trace's code is confined, so in the replay it does not see this
    with reflexarc.start("sim:stepped-rover") as run:
        if what == "edge":
            set_reflex("mood", lambda view: view["time"] > 0.045 and not os.getenv("MOOD"))
        run_controller(
            lambda view: {"speed": int(os.getenv("MOOD", "2")) / 4 if view["time"] > 0.075 else 0.1}, max_seconds=0.2
        )
    done = command_line("trace", "replay", run.trace)
    assert done.returncode == 1
    assert f"at {0.05 if what == 'edge' else 0.08:.3f} s" in done.stdout
    assert difference in done.stdout


def test_a_new_program_is_shown_what_it_would_have_done(tmp_path):
    with reflexarc.start("sim:rover", quiet=True) as run:
        set_reflex("far", lambda view: view["x"] > 0.3, "FAR")
        hold({"speed": 1})
        eventually(lambda: run.events)
    (tmp_path / "new.py").write_text(
        "from reflexarc import *\n"
        "set_reflex('far', lambda view: view['x'] > 0.1, 'stop')\n"
        "act({'speed': 1}, seconds=100)\n"
    )
    done = command_line("trace", "replay", "--program", tmp_path / "new.py")
    assert "far holds" in done.stdout
    assert "new.py is cut short by STOPPED" in done.stdout
    recorded, replayed = (float(word) for word in re.findall(r"1 times, first at (\S+) s", done.stdout))
    assert replayed < recorded


def test_devices_at_different_rates_and_a_fault_of_one_replay(cart, capsys):
    (cart.folder / "slow").mkdir()
    (cart.folder / "robot.toml").write_text(f"""
[devices.fast]
driver = "{cart.driver}"
args = {{ folder = "." }}

[devices.slow]
driver = "{cart.driver}"
prefix = "slow_"
args = {{ folder = "slow", max_hz = 30, reaction_delay_ms = 40 }}
""")
    with reflexarc.start(cart.folder / "robot.toml", quiet=True) as run:
        set_reflex("stale", lambda view: view["age"]["slow_n"] > 0.02)
        set_reflex("guard", lambda view: view["slow_x"] > 1, "stop")
        for law in (lambda view: {"speed": view["slow_n"] % 2}, lambda view: {"slow_speed": view["dt"]}):
            reflexarc.prepare(law)
            run_controller(law, max_seconds=0.3)
        hold({"speed": 0.5})
        (cart.folder / "slow" / "raise").touch()
        with escalates("STOPPED"):
            sleep(60)
        sleep(0.1)
    assert replay(Trace(run.trace), None) == 0, capsys.readouterr().out


def test_the_code_in_a_trace_is_confined(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return make_folder, (str(tmp_path / "made"),)

    def make_folder(path):
        return ctypes.CDLL(None).mkdir(path.encode(), 0o700) * 0

    made = MakesFolder()
    with reflexarc.start("sim:stepped-rover") as run:
        run_controller(lambda view: {"speed": 0.1 + made}, max_seconds=0.05)
    (tmp_path / "made").rmdir()
    assert "The same edges and commands" in command_line("trace", "replay", run.trace).stdout
    assert not (tmp_path / "made").exists()
