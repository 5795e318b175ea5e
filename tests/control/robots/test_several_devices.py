"""A 200 Hz base, a 10 Hz scanner and a 30 Hz camera as one robot."""

import itertools
import statistics

import pytest
from cart import CartLog
from simulators import write_video
from waiting import escalates, eventually, named

import reflexarc
from reflexarc import (
    DeviceError,
    UsageError,
    act,
    get_state,
    hold,
    profile,
    reflexes,
    release,
    run_controller,
    sense,
    set_reflex,
    spawn,
    wait_until,
)

LONG = 60  # seconds that a working robot never needs

SCANNER = """
import time
from pathlib import Path
from reflexarc import Driver, Profile, Signal

class Scanner(Driver):
    '''A sweep takes most of its period. A file called "held" stops one midway, and "broken" fails it.'''

    profile = Profile(max_hz=10, watchdog_ms=30_000, state={"n": Signal(int), "range": Signal()})
    n = 0

    def read(self):
        time.sleep(0.06)
        while Path("held").exists():
            Path("holding").touch()
            time.sleep(0.01)
        if Path("broken").exists():
            raise OSError("the mirror has stopped")
        self.n += 1
        return {"n": self.n, "range": 2.0}
"""

LAMP = """
from reflexarc import Driver, Input, Profile

class Lamp(Driver):
    profile = Profile(max_hz=50, watchdog_ms=5000, inputs={"light": Input(0, 1, safe=0, channel="lamp")})
    read = dict

    def write(self, command): ...
"""


def device(name, driver, *lines):
    return "\n".join([f"[devices.{name}]", f'driver = "{driver}"', *lines, ""])


BASE = device("base", CartLog.driver, 'args = { folder = ".", watchdog_ms = 5000 }')
LIDAR = device("scanner", "scanner.py:Scanner", 'prefix = "scan_"')
CAMERA = device("camera", "camera:clip.avi", "args = { watchdog_ms = 30_000 }")


@pytest.fixture
def cart(tmp_path):
    return CartLog(tmp_path)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "scanner.py").write_text(SCANNER)
    write_video(tmp_path / "clip.avi", [(255, 0, 0)] * 5 + [(0, 0, 255)] * 5)

    def started(*tables):
        (tmp_path / "robot.toml").write_text("".join(tables))
        return reflexarc.start(tmp_path / "robot.toml", quiet=True, reactive_budget_ms=50)

    return started


def test_each_device_keeps_its_own_rate_and_a_stuck_one_delays_no_other(start, cart, tmp_path):
    with start(BASE, LIDAR, CAMERA):
        assert {"n", "scan_n", "scan_range", "image"} <= set(profile().state)
        set_reflex("too_close", lambda view: view["scan_range"] < 0.2 and view["frame"] >= 0, "stop")
        before = get_state()
        sweeps = before["scan_n"] + 10
        run_controller(lambda view: {"speed": 0.5}, until=lambda view: view["scan_n"] >= sweeps, max_seconds=LONG)
        after = get_state()
        counts = {name: after[name] - before[name] for name in ("n", "frame", "scan_n")}
        assert counts["n"] > 2 * counts["frame"] > 2 * counts["scan_n"]
        assert counts["n"] <= 200 * (after["time"] - before["time"]) + 5
        driven = [entry["n"] for entry in cart.entries("speed") if entry["speed"]]
        assert statistics.median(later - earlier for earlier, later in itertools.pairwise(driven)) < 3

        cart.order("held")
        eventually((tmp_path / "holding").exists)
        readings, frames = after["n"] + 100, after["frame"] + 10
        report = run_controller(
            lambda view: {"speed": 0.5},
            until=lambda view: view["n"] > readings and view["frame"] > frames and view["age"]["scan_n"] > 0.3,
            max_seconds=LONG,
        )
        cart.withdraw("held")
        assert report["steps"] > 1


def test_a_failed_device_ends_only_what_drives_or_reads_it_and_nothing_restarts(start, cart):
    with start(BASE, LIDAR) as run:
        watcher = spawn(lambda: wait_until(lambda view: view["scan_range"] < 0))
        hold({"speed": 0.5})
        eventually(lambda: cart.is_moving)
        cart.order("broken")
        with escalates("ENTRY_FAILED"):
            watcher.wait(LONG)
        assert "DEVICE_FAULT" in watcher.error
        assert "scanner: OSError: the mirror has stopped" in watcher.error
        readings = get_state()["n"] + 20
        wait_until(lambda view: view["n"] > readings, max_seconds=LONG)
        assert cart.is_moving
        assert "scan_range" not in get_state()

        with escalates("STOPPED"):  # a guard that cannot see lets nothing move
            set_reflex("too_close", lambda view: view["scan_range"] < 0.2, "stop")
            wait_until(lambda view: False, max_seconds=LONG)
        with escalates("STOPPED"):
            act({"speed": 0.5}, seconds=LONG)
        eventually(lambda: not cart.is_moving)
        stopped = len(cart.speeds)

        cart.withdraw("broken")
        eventually(lambda: named(run.events, "DEVICE_BACK") and not reflexes()[0]["holds"])
        assert not any(cart.speeds[stopped:])
        hold({"speed": 0.25})
        eventually(lambda: 0.25 in cart.speeds)
        release()


def test_conditions_controllers_senses_and_programs_read_a_whole_frame(start, cart):
    def is_blue(view):
        return bool(view["image"][479, 639, 2] > 200)

    with start(BASE, CAMERA) as run:
        assert spawn(lambda: get_state()["image"].shape).wait(LONG) in ((480, 640, 3), [480, 640, 3])
        assert sense("size", lambda state: state["image"].size) == {"value": 480 * 640 * 3, "error": None}
        set_reflex("blue", is_blue, "SAW_BLUE")
        eventually(lambda: named(run.events, "SAW_BLUE"))
        mover = spawn(lambda: run_controller(lambda view: {"speed": 0.5 if is_blue(view) else -0.5}))
        eventually(lambda: {0.5, -0.5} <= set(cart.speeds))
        mover.cancel()
        assert not named(run.events, "REACTIVE_FAULT")


def test_clashing_names_are_an_error_that_names_both_devices(start):
    with pytest.raises(UsageError, match=r"'front' and 'rear' both have 'n'.*prefix"):
        start(device("front", "scanner.py:Scanner"), device("rear", "scanner.py:Scanner"))


def test_an_absent_device_is_an_error_unless_it_is_optional(start, cart):
    cart.order("broken")
    with pytest.raises(DeviceError, match="scanner: OSError: the mirror has stopped"):
        start(BASE, LIDAR)
    with start(BASE, LIDAR, "optional = true") as run:
        assert [event.detail["by"] for event in named(run.events, "DEVICE_ABSENT")] == ["scanner"]
        assert "scan_range" not in profile().state
        assert act({"speed": 0.5})["steps"] == 1


def test_a_physical_device_belongs_to_one_run_at_a_time(start):
    with start(LIDAR):
        with pytest.raises(DeviceError, match="scanner: another run is using it"):
            start(LIDAR)
        assert get_state()["scan_range"] == 2.0
    with start(LIDAR):
        assert get_state()["scan_range"] == 2.0


def test_a_call_pauses_if_the_devices_that_it_drives_do(start, cart):
    base = device("base", CartLog.driver, 'args = { folder = ".", watchdog_ms = 5000, pauses = true }')
    (cart.folder / "lamp.py").write_text(LAMP)
    with start(base, device("lamp", "lamp.py:Lamp")):
        alone = spawn(lambda: act({"speed": 0.5}, LONG))
        eventually(lambda: 0.5 in cart.speeds)
        spawn(lambda: act({"speed": -1}), priority=1)
        eventually(lambda: cart.entries("resumed") or alone.report)
        assert alone.cancel() == "cancelled"
        with_lamp = spawn(lambda: act({"speed": 0.25, "light": 1}, LONG))
        eventually(lambda: 0.25 in cart.speeds)
        spawn(lambda: act({"speed": -1}), priority=1)
        assert eventually(lambda: with_lamp.report)["ended"] == "PREEMPTED"


def test_a_run_does_not_begin_if_the_operators_file_sets_no_node(start, tmp_path):
    (tmp_path / "guards.py").write_text("def guard(): ...")
    with pytest.raises(UsageError, match=r"guards\.py set no node"):
        start('reflexes = "guards.py"\n', BASE)
