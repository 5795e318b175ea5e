import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from waiting import COMMAND, command_line, escalates, eventually

import reflexarc

ROOT = Path(__file__).parents[2]
DRIVER = """
from reflexarc import Driver, Input, Profile, Signal
from gearing import RATIO

class Cart(Driver):
    profile = Profile(max_hz=100, watchdog_ms=2000, state={"x": Signal()}, inputs={"speed": Input(-1, 1, safe=0.0)})

    def read(self):
        return {"x": RATIO}

    def write(self, command):
        pass

class Unplugged(Cart):
    def open(self):
        raise OSError("no reply from the motor board")

class Forgetful(Cart):
    def read(self):
        return {}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cart.py").write_text(DRIVER)
    (tmp_path / "gearing.py").write_text("RATIO = 3.5\n\ndef past(view):\n    return view['x'] >= RATIO\n")
    (tmp_path / "empty.py").write_text("")
    return tmp_path


def test_the_readmes_program_backs_off_resumes_and_stops_at_the_ledge(tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[:1]
    (tmp_path / "first.py").write_text(program)
    done = command_line("run", tmp_path / "first.py", "--robot", "sim:rover")
    assert done.returncode == 0, done.stderr
    assert re.search(r"STOPPED .*'by': 'no_floor'.*'interrupted_by': \['too_close'", done.stdout)


def test_the_demo_shows_each_reflex_and_ends_with_its_timing():
    done = command_line("demo")
    assert done.returncode == 0, done.stderr
    for story in (
        "too_close: backing off",
        "'no_floor' holds",
        "low_battery: charged",
        "stuck: driving",
        "and resumed",
    ):
        assert story in done.stdout
    assert re.search(r"\n    too_close +program +compiled", done.stdout)
    assert re.search(r"[\d,]+ cycles", done.stdout)


def test_programs_and_drivers_import_their_neighbours_and_the_run_ends_with_its_units(folder):
    program = """
import sys, gearing
from reflexarc import *
set_reflex("past", gearing.past, "PAST")
spawn(lambda: (sleep(0.3), print("late", get_state()["x"], sys.argv[1:] == [] or "")))
print(__name__, sys.argv[1:])
"""
    (folder / "program.py").write_bytes(b"\xef\xbb\xbf" + program.replace("\n", "\r\n").encode())
    done = command_line("run", folder / "program.py", "--robot", f"{folder}/cart.py:Cart", "--", "--fast")
    assert (done.returncode, done.stderr) == (0, "")
    for text in ("__main__ ['--fast']", "[PAST] reflex='past'", "late 3.5"):
        assert text in done.stdout


@pytest.mark.parametrize(
    ("program", "robot", "status", "message"),
    [
        ("missing.py", "sim:rover", 2, "cannot read the program missing.py"),
        ("empty.py", "sim:rovr", 2, "did you mean 'rover'"),
        ("empty.py", "wagon.py:Cart", 2, "wagon.py does not exist"),
        ("empty.py", "cart.py:Kart", 2, "did you mean 'Cart'"),
        ("empty.py", "cart.py:Unplugged", 1, r"no reply from the motor board \(.*cart.py, line 16\)"),
        ("empty.py", "cart.py:Forgetful", 1, "no value for the signal 'x'"),
        ("empty.py", "serial:/dev/ttyAbsent", 1, "/dev/ttyAbsent: No such file"),
        ("empty.py", "ipc://nobody", 1, "it does not answer"),
        ("def broken(:", "sim:rover", 1, r"SyntaxError.*line 2\)"),
        (
            "set_reflex('a', lambda view: view['distanse'] < 1, 'stop')",
            "sim:rover",
            1,
            r"did you mean 'distance'.*line 2\)",
        ),
        ("act({'speed': 3})", "sim:rover", 1, r"COMMAND_REFUSED: speed = 3.0 is above its limit of 1 .*line 2\)"),
        ("raise KeyError('\\x1b[2J')", "sim:rover", 1, r"KeyError: .*line 2\)"),
    ],
)
def test_a_mistake_gets_one_message_that_names_its_cause(program, robot, status, message, folder):
    if not program.endswith(".py"):
        (folder / "program.py").write_text(f"from reflexarc import *\n{program}\n")
        program = "program.py"
    done = command_line("run", program, "--robot", robot, cwd=folder)
    lines = [line for line in done.stderr.splitlines() if not line.startswith("Compiling")]
    assert (done.returncode, len(lines)) == (status, 1), done.stderr
    assert re.search(message, lines[0])
    assert lines[0].count("line 2") <= 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_makes_the_device_safe_and_then_cancels_the_units(number, cart):
    program = "from reflexarc import *\ntry:\n    act({'speed': 1}, seconds=100)\nfinally:\n    print('cleaned up')\n"
    (cart.folder / "program.py").write_text(program)
    command = [COMMAND, "run", cart.folder / "program.py", "--robot", cart.driver, f"--arg=folder={cart.folder}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as host:
        eventually(lambda: cart.is_moving)
        host.send_signal(number)
        output, errors = host.communicate()
    assert (host.returncode, output) == (1, "cleaned up\n")
    assert "Traceback" not in errors
    assert not cart.is_moving


def test_with_stay_the_tree_goes_on_after_the_program(cart):
    program = """
from reflexarc import *
set_reflex("flee", lambda view: view["alarm"], lambda: act({"speed": -1}))
print("set")
"""
    (cart.folder / "program.py").write_text(program)
    command = [
        COMMAND,
        "run",
        cart.folder / "program.py",
        "--robot",
        cart.driver,
        f"--arg=folder={cart.folder}",
        "--stay",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        assert host.stdout.readline() == "set\n"
        cart.order("alarm")
        eventually(lambda: -1 in cart.speeds)
        host.terminate()
        host.communicate()
    assert host.returncode == 0


def test_every_public_name_imports_and_a_driver_and_its_worker_load_neither_the_run_nor_numba():
    assert all(getattr(reflexarc, name) for name in reflexarc.__all__)
    script = "import sys, reflexarc.drivers.device_process; from reflexarc import Driver, Profile; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numba", "zmq", "reflexarc.control"} & set(loaded)


def test_stop_halts_a_live_run_and_on_a_physical_device_only_reset_lets_it_move_again(cart):
    assert command_line("stop").returncode == 1
    with reflexarc.start(cart.driver, folder=cart.folder, physical=True, quiet=True):
        reflexarc.hold({"speed": 1})
        eventually(lambda: cart.is_moving)
        assert command_line("stop").returncode == 0
        with escalates("STOPPED"):
            reflexarc.sleep(60)
        eventually(lambda: not cart.is_moving)
    with reflexarc.start(cart.driver, folder=cart.folder, physical=True, quiet=True):
        with escalates("STOPPED"):
            reflexarc.act({"speed": 1})
        assert command_line("reset").returncode == 0
        assert reflexarc.act({"speed": 1})["steps"] == 1
