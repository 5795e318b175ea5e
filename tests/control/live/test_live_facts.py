import itertools
import stat
import subprocess
import sys

import numpy as np
import psutil
from waiting import command_line, eventually

import reflexarc
from reflexarc import facts, prepare, run_controller, spawn


def follow_the_gain():
    def control(view):
        return {"speed": 0.25 * view["facts"]["gain"]}

    prepare(control)
    return run_controller(control, until=lambda view: view["alarm"])


def test_a_gain_in_a_fact_changes_a_compiled_controller_on_the_next_cycle(cart):
    with reflexarc.start(cart.driver, folder=str(cart.folder), quiet=True) as run:
        facts.set("gain", 1.0)
        spawn(follow_the_gain)
        eventually(lambda: cart.is_moving)

        facts.set("gain", 2.0)
        assert [execution["compiled"] for execution in run.overview()["executions"]] == [True]
        changed_by = reflexarc.get_state()["n"]
        eventually(lambda: cart.entries("speed")[-1]["n"] > changed_by + 1)
        assert {entry["speed"] for entry in cart.entries("speed") if entry["n"] > changed_by + 1} == {0.5}

        assert command_line("facts", "set", "gain", "-3").returncode == 0
        assert repr(facts.get("gain")) == "-3.0"
        eventually(lambda: cart.speeds[-1] == -0.75)
        assert [speed for speed, _ in itertools.groupby(itertools.dropwhile(lambda s: not s, cart.speeds))] == [
            0.25,
            0.5,
            -0.75,
        ]


def test_other_processes_of_the_owner_read_and_change_facts_and_nobody_else_can(cart):
    with reflexarc.start(cart.driver, folder=str(cart.folder), quiet=True) as run:
        script = (
            "import reflexarc\nwith reflexarc.connect(): reflexarc.facts.set('mode', reflexarc.get_state()['door'])"
        )
        subprocess.run([sys.executable, "-Pc", script], check=True)
        facts.set("pose", np.zeros(2))
        command_line("facts", "set", "pose", "[1, 2.5]", check=True)
        assert facts.get("pose").dtype == float
        assert command_line("facts", "get").stdout == 'mode = "shut"\npose = [1.0, 2.5]\n'
        command_line("facts", "drop", "pose", check=True)
        assert facts.all() == {"mode": "shut"}
        assert command_line("facts", "get", "mode").stdout == '"shut"\n'
        done = command_line("facts", "get", "mood")
        assert (done.returncode, done.stderr) == (2, "reflexarc: there is no fact 'mood'; did you mean 'mode'?\n")

        folder = run.operator.folder
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        arbiter = psutil.Process(run.operator.arbiter_pid)
        sockets = [each for process in (arbiter, *arbiter.children(True)) for each in process.net_connections("all")]
        addresses = {each.laddr for each in sockets if each.laddr}
        assert addresses
        assert all(str(address).startswith(f"{folder}/") for address in addresses)
