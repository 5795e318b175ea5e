"""Floods are bounded in bytes, and a disk or a folder that cannot be written costs no safety."""

import os
import resource
import threading
import time
from pathlib import Path

import pytest
from cart import Cart
from waiting import command_line, escalates, eventually, named, processes

import reflexarc
from reflexarc import (
    ClosedLoop,
    UsageError,
    drop_reflex,
    facts,
    hold,
    receive,
    set_reflex,
    sleep,
    spawn,
)
from reflexarc.bench.faults import floods, resources
from reflexarc.bench.faults.hardships import HARDSHIPS
from reflexarc.control.service.latest import Latest
from reflexarc.control.service.pace import Pace
from reflexarc.drivers import frames
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.ports.local import LocalPort, frame_sockets

MB = 1 << 20


def test_a_history_keeps_the_newest_that_fit_in_its_count_and_its_bytes():
    latest = Latest(3, 100)
    for item, size, kept in [("a", 1, "a"), ("b", 1, "ab"), ("c", 1, "abc"), ("d", 1, "bcd"), ("e", 99, "de")]:
        latest.add(item, size)
        assert "".join(latest) == kept
    latest.add("f", 500)
    assert list(latest) == ["f"]


def test_a_pace_lets_a_seconds_worth_through_and_then_has_its_sender_wait():
    pace = Pace(1000)
    assert pace.take(900) == 0
    assert 900 < pace.take(1_000_000) <= 1000


class Talkative(ClosedLoop):
    tries = 40

    def do(self):
        pass

    def check(self):
        return "x" * MB


def test_what_the_arbiter_keeps_is_bounded_in_bytes_and_room_comes_back(cart):
    large = bytes(55 * MB)
    with reflexarc.start(Cart, folder=cart.folder, quiet=True, trace=False) as run:
        deaf = spawn(lambda: sleep(3600))
        for _ in range(4):
            deaf.send(large)
        with pytest.raises(UsageError, match="256 MB of unread messages"):
            deaf.send(large)
        assert Path(f"/proc/{deaf.pid}/oom_score_adj").read_text() == "500\n"
        deaf.cancel()
        small = spawn(lambda: len(receive()))
        small.send(large)
        units = [spawn(lambda: bytes(55 * MB)) for _ in range(5)]
        eventually(lambda: len(named(run.events, "UNIT_ENDED")) == 7)
        ended = [told.detail["entry"] for told in named(run.events, "UNIT_ENDED")]
        with pytest.raises(UsageError, match="256 MB of their results"):
            min(units, key=lambda unit: ended.index(unit.id)).wait()
        assert small.wait() == len(large)

        for name in "abcd":
            set_reflex(name, "NEVER", lambda: len(large))
        with pytest.raises(UsageError, match="256 MB for nodes' programs"):
            set_reflex("e", "NEVER", lambda: len(large))
        drop_reflex(["a"])
        set_reflex("e", "NEVER", lambda: len(large))

        Talkative()
        assert [event.detail["try"] for event in run.events] == list(range(26, 41))


def test_printing_and_large_facts_are_slowed_and_a_crowd_of_callers_waits(cart):
    with reflexarc.start(Cart, folder=cart.folder, quiet=True, trace=False) as run:
        began, heard = time.monotonic(), []
        run.listen(lambda item: isinstance(item, str) and heard.append(len(item)))
        printer = spawn(floods.print_without_end)
        for _ in range(45):
            facts.set("map", bytes(MB - 100))
        assert time.monotonic() - began > 0.35
        eventually(lambda: sum(heard) > 1.2 * MB)
        assert printer.cancel() == "cancelled"
        assert sum(heard) < (time.monotonic() - began + 1.3) * MB

        (arbiter,) = processes("arbiter")
        most = max(map(int, os.listdir(f"/proc/{arbiter.pid}/fd"))) + 5  # noqa: PTH208
        arbiter.rlimit(resource.RLIMIT_NOFILE, (most, most))
        slept = []
        crowd = [threading.Thread(target=lambda: slept.append(sleep(0.05))) for _ in range(40)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in crowd:
                step(thread)
        assert len(slept) == len(crowd)


class Babbler(Cart):
    def read(self):
        if self.take("babble"):
            for number in range(2000):
                self.emit("BABBLE", number=number)
            self.emit("EMERGENCY_STOP")
        return super().read()


def test_a_flood_of_a_devices_events_faults_it_and_its_stop_outlasts_the_run_without_a_home(cart, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    with reflexarc.start(Babbler, folder=cart.folder, physical=True, quiet=True, trace=False) as run:
        hold({"speed": 0.5})
        eventually(lambda: cart.is_moving)
        cart.order("babble")
        (fault,) = eventually(lambda: named(run.events, "DEVICE_FAULT"))
        assert "events faster than the run could take them" in fault.detail["reason"]
        assert not cart.is_moving
        (stop,) = named(run.events, "EMERGENCY_STOP")
        assert "will not outlast a restart of the computer" in stop.detail["reason"]
    with reflexarc.start(Babbler, folder=cart.folder, physical=True, quiet=True, trace=False) as run:
        with escalates("STOPPED"):
            hold({"speed": 0.5})
        assert not cart.is_moving
        run.reset()
        hold({"speed": 0.5})
        eventually(lambda: cart.is_moving)


def test_an_event_that_the_run_has_no_room_for_is_a_fault_and_an_emergency_stop_still_gets_through():
    (_cycle, to_cycle), (arbiter, to_arbiter) = frame_sockets(), frame_sockets()
    port = LocalPort(to_cycle.detach(), to_arbiter.detach())
    for _ in range(2000):
        port.send(frames.message_frame(1, frames.Event("BABBLE", {})))
    port.send(frames.frame(frames.Kind.HALT, 1))
    with pytest.raises(DeviceError, match="events faster"):
        port.receive([])
    threading.Thread(target=port.close).start()
    assert list(iter(lambda: arbiter.recv(100), b""))[-1][1] == frames.Kind.HALT


@pytest.mark.parametrize(("folder", "message"), [("/dev/null/runs", "cannot write in"), ("r" * 80, "at most 76 bytes")])
def test_a_folder_of_runs_that_cannot_be_used_is_named(folder, message, monkeypatch, tmp_path):
    monkeypatch.setenv("REFLEXARC_RUNS", str(tmp_path / folder))
    done = command_line("check", "sim:rover")
    assert (done.returncode, message in done.stderr, done.stderr.count("\n")) == (2, True, 1)


def test_a_guard_still_stops_the_device_under_chatter_a_second_run_and_no_real_time_rights():
    chosen = [one for one in HARDSHIPS if any(word in one.failure for word in ("chatter", "second run", "real-time"))]
    outcomes = list(resources.carry_out(1, 5, chosen, watchdog_ms=500))
    assert [outcome.trouble for outcome in outcomes] == [""] * 3
