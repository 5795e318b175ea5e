import asyncio
import contextlib
import io
import os
import subprocess
import sys
import termios
import threading
import time

import psutil
import pytest
from waiting import COMMAND, command_line, eventually

from reflexarc.control.live import choose_run, connector_of
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import open_run
from reflexarc.control.run_handle import Run
from reflexarc.control.watch.app import Viewer
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.extras import missing_extra
from reflexarc.units import messages

TREE = """
from reflexarc import *
set_reflex("rolling", lambda view: view["command"]["speed"] > 0)
set_reflex("flee", lambda view: view["alarm"], lambda: act({"speed": 0.1}, seconds=1000), under="rolling")
set_reflex("[red]odd[/]", lambda view: repr(view["x"]) == "never", "ODD")
print("[bold]plain[/bold] \\x1b]0;title\\x07")
run_controller(lambda view: {"speed": 0.5}, resume=True)
"""


def launch(run, folder, source):
    (folder / "program.py").write_text(source)
    return run.operator.request(messages.RunProgram(messages.Program(path=str(folder / "program.py")), "program.py"))


@pytest.fixture
def driving(cart):
    with open_run(find_robot(cart.driver, {"folder": str(cart.folder)}), quiet=True, trace=False) as run:
        launch(run, cart.folder, TREE)
        eventually(lambda: cart.is_moving)
        yield run


def screen(viewer):
    return "\n".join(strip.text for strip in viewer.screen._compositor.render_strips())


async def until(check):
    give_up = time.monotonic() + 60
    while not check():
        assert time.monotonic() < give_up, "it never came true"
        await asyncio.sleep(0.05)


async def shows(viewer, *words):
    """Wait for one line of the screen to have all of these."""
    await until(lambda: any(all(word in line for word in words) for line in screen(viewer).splitlines()))


def watch(viewer, steps, size=(80, 24)):
    async def main():
        async with viewer.run_test(size=size) as pilot:
            await steps(viewer, pilot)

    asyncio.run(main())


def test_it_shows_the_run_obeys_its_keys_and_says_when_the_run_has_ended(driving, cart):
    async def steps(viewer, pilot):
        await shows(viewer, "rolling", "holding", "compiled", "s│")
        await shows(viewer, "body ← program.py")
        await shows(viewer, "door", "shut")
        await shows(viewer, "judging p99", "of 2.5 ms")
        await shows(viewer, "[red]odd[/]", "interpreted")
        await shows(viewer, r"│[bold]plain[/bold] \x1b]0;title\x07")
        assert "\x1b" not in screen(viewer)
        assert "─ map" not in screen(viewer)

        await pilot.press("p")
        await shows(viewer, "PAUSED")
        await until(lambda: not cart.is_moving)
        await pilot.press("r")
        await until(lambda: cart.is_moving)

        cart.order("alarm")
        await shows(viewer, "flee", "responding")

        await pilot.press("space")
        await shows(viewer, "EMERGENCY STOP: nothing moves")
        await until(lambda: not cart.is_moving)
        await pilot.press("ctrl+r")
        await shows(viewer, " s  running")

        await pilot.resize_terminal(20, 6)
        await pilot.pause(0.3)
        await pilot.resize_terminal(80, 24)
        psutil.Process(driving.operator.arbiter_pid).terminate()
        await shows(viewer, "THE RUN HAS ENDED")
        await pilot.press("space", "q")

    viewer = Viewer(choose_run())
    watch(viewer, steps)
    assert viewer.return_code == 0


def test_the_emergency_stop_works_while_polling_is_stuck(driving, cart, monkeypatch):
    released, overview = threading.Event(), Run.overview
    monkeypatch.setattr(Run, "overview", lambda run, **options: released.wait() and overview(run, **options))

    async def steps(viewer, pilot):
        await shows(viewer, "NO ANSWER")
        await pilot.press("space")
        await until(lambda: not cart.is_moving)
        assert overview(driving)["is_halted"]
        released.set()

    watch(Viewer(connector_of(driving)), steps)


def test_it_maps_the_rover_and_is_no_unit_for_stepped_time_to_wait_for(tmp_path):
    async def steps(viewer, pilot):
        for mark in ("⌂", "→", "ledge"):
            await shows(viewer, mark)
        assert run.overview()["units"] == []
        launch(run, tmp_path, "from reflexarc import *\nact({'speed': 0.1}, seconds=5)\nprint('arrived')")
        await shows(viewer, "│x ", "0.5 m")
        await shows(viewer, "arrived")

    with open_run(find_robot("sim:stepped-rover", {}), quiet=True, trace=False) as run:
        watch(Viewer(connector_of(run)), steps, size=(130, 40))


def test_of_several_runs_the_user_chooses_one(driving, monkeypatch):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    with open_run(find_robot("sim:stepped-rover", {}), quiet=True, trace=False) as other:
        with pytest.raises(UsageError, match="there are 2 live runs"):
            choose_run()
        monkeypatch.setattr(sys, "stdin", Keyboard("7\n1\n2\n"))
        with choose_run()() as first, choose_run()() as second:
            assert {first.operator.folder, second.operator.folder} == {driving.operator.folder, other.operator.folder}


def test_on_a_terminal_the_demo_opens_in_it_and_leaves_its_story_behind():
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (30, 100))
    environment = os.environ | {"TERM": "xterm-256color"}
    shown, has_left = b"", False
    with subprocess.Popen([COMMAND, "demo"], stdin=terminal, stdout=terminal, stderr=terminal, env=environment) as demo:
        os.close(terminal)
        with contextlib.suppress(OSError):  # it is how the terminal's end shows
            while chunk := os.read(keyboard, 1 << 16):
                shown += chunk
                if b"heading for" in shown and b"EMERGENCY STOP" in shown and not has_left:
                    has_left = os.write(keyboard, b"q") == 1
    os.close(keyboard)
    during, _, after = shown.decode(errors="replace").rpartition("\x1b[?1049l")  # back from the alternate screen
    assert demo.returncode == 0, after
    assert "EMERGENCY STOP" in during
    assert "patrol: heading for (5.0, 0.0)" in after
    assert "deciding a command" in after


def test_it_says_what_it_lacks():
    without_textual = "import sys; sys.modules['textual'] = None; from reflexarc.control.cli import main; main()"
    done = subprocess.run([sys.executable, "-Pc", without_textual, "watch"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"reflexarc: {missing_extra('watch', 'textual')}\n")
    done = command_line("watch")
    assert (done.returncode, done.stderr) == (2, "reflexarc: there is no live run\n")
