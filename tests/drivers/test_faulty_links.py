"""A seeded slice of the bench's link faults and fuzzing, and the faults that need a scene of their own."""

import contextlib
import math
import os
import signal
import struct
import time
from dataclasses import replace

import pytest
from waiting import escalates, eventually, named
from wires import free_address, listening_worker

import reflexarc
from reflexarc import DeviceError, Input, Profile, Signal
from reflexarc.bench.faults import babbler, fuzzing, links
from reflexarc.bench.faults.cables import NullModem, each_frame
from reflexarc.drivers import frames
from reflexarc.drivers.backoff import Backoff
from reflexarc.drivers.first_read import read_first
from reflexarc.drivers.frames import HEAD, STATE_HEAD, Kind, frame
from reflexarc.drivers.ports.port import wait
from reflexarc.drivers.ports.serial_line import SerialPort, encode
from reflexarc.drivers.ports.zeromq import ConnectingPort
from reflexarc.drivers.relay import Customs

WINCH = """
from reflexarc import Driver, Input, Profile, Signal, routine

class Winch(Driver):
    profile = Profile(watchdog_ms=5000, max_hz=100, state={"height": Signal()}, inputs={"speed": Input(0, 1, safe=0)})
    turns = 0

    def read(self):
        return {"height": 1.25}

    def write(self, command):
        pass

    @routine
    def wind(self):
        self.turns += 1
        yield {"speed": 1}
        return self.turns
"""
BUTTON = """
import os, subprocess
from reflexarc import Driver, Profile

class Button(Driver):
    profile = Profile(watchdog_ms=5000, max_hz=100)

    def open(self):
        subprocess.Popen(["tail", "-f", "/dev/null", "-s", "0.1", f"--pid={os.getppid()}"])  # it outlives a worker
        print(os.getpid(), file=open(__file__ + ".pid", "w"), flush=True)

    def read(self):
        return {}

    def pause(self, by):
        self.emit("EMERGENCY_STOP")
"""


@pytest.mark.parametrize("kind", links.CABLES)
def test_no_fault_of_a_link_moves_the_device_wrongly_or_keeps_it_moving(kind):
    findings = list(links.try_cable(kind, repeats=1, seed=0, watchdog_ms=400, is_timed=False))
    assert len(findings) >= 3
    assert [finding for finding in findings if finding.unsafe] == []


@pytest.mark.parametrize("parser", fuzzing.PARSERS)
def test_a_parser_neither_crashes_nor_accepts_what_is_wrong(parser):
    finding = fuzzing.fuzz(parser, 3000, seed=0)
    assert finding.notes == ()
    assert "(0 accepted)" not in finding.outcome


def test_a_run_outlives_a_device_that_talks_nonsense():
    assert babbler.fuzz_a_run(1000, seed=0).notes == ()


@pytest.mark.parametrize(
    ("signals", "message"),
    [((math.nan, 0, 0), "NaN for the signal 'x'"), ((0, 0, math.inf), "inf for the signal 'n'"), ((0, 0), "needs 64")],
)
def test_a_boards_state_is_held_to_its_profile(signals, message):
    def state(*values):
        return frame(Kind.STATE, 1, body=bytes(STATE_HEAD.size - HEAD.size) + struct.pack(f"<{len(values)}d", *values))

    customs = Customs(lambda _: None)
    profile = Profile(state={"x": Signal(), "range": Signal(nan=True), "n": Signal(int)})
    assert customs.admits(frames.profile_frame(1, profile, False))
    assert customs.admits(state(math.inf, math.nan, 3))
    with pytest.raises(DeviceError, match=message):
        customs.admits(state(*signals))
    with pytest.raises(DeviceError, match="speaks protocol version 2"):
        customs.admits(b"\2" + state(0, 0, 0)[1:])


@pytest.mark.parametrize("text", ['{"physical": null}', '{"state": {"s": {"kind": "text", "max_bytes": -99}}}'])
def test_a_profile_with_a_value_of_the_wrong_sort_is_refused(text):
    with pytest.raises(DeviceError, match="not valid"):
        frames.read_profile(frame(Kind.PROFILE, 1, body=text.encode()))


def heard(port, kind):
    return [data for data in port.receive(wait([port], 0.02)) if data[1:2] == bytes([kind])]


def test_sending_on_a_serial_line_that_nobody_reads_never_blocks_and_tears_no_frame():
    with contextlib.closing(NullModem()) as line, contextlib.closing(SerialPort(line.run_address)) as run:
        device = SerialPort(line.device_address)
        line.to_device.is_stuck = True
        sent = [frame(Kind.MESSAGE, 1, number, bytes(1000)) for number in range(120)]
        for data in sent:
            run.send(data)
        assert run.writers
        line.mend()
        found = []
        while len(found) < len(sent):
            run.receive([])
            found += heard(device, Kind.MESSAGE)
        device.close()
    assert found == sent


def test_hello_is_not_repeated_while_a_profile_is_still_arriving():
    master, end = os.openpty()
    with contextlib.closing(SerialPort(f"serial:{os.ttyname(end)}")) as run:
        os.write(master, encode(frames.profile_frame(1, Profile(), False))[:30])
        run.receive(wait([run], 60))
        run.send(frame(Kind.HELLO, 1))
        run.send(frame(Kind.HELLO, 2))  # nothing more has come, so that profile was cut off
        assert os.read(master, 100) == encode(frame(Kind.HELLO, 2))
    os.close(master)
    os.close(end)


def test_hellos_that_piled_up_get_one_answer():
    hello, read = frame(Kind.HELLO, 1), frame(Kind.READ, 1)
    master, end = os.openpty()
    with contextlib.closing(SerialPort(f"serial:{os.ttyname(end)}")) as device:
        os.write(master, 20 * encode(hello) + 2 * encode(read))
        assert device.receive(wait([device], 60)) == [hello, read, read]
    os.close(master)
    os.close(end)


def test_a_devices_emergency_stop_is_told_until_it_is_heard_and_its_helper_delays_no_replacement(tmp_path):
    (tmp_path / "button.py").write_text(BUTTON)
    address = free_address()
    with listening_worker(f"{tmp_path}/button.py:Button", address) as keeper:
        with contextlib.closing(ConnectingPort(address)) as run:
            eventually(lambda: run.send(frame(Kind.HELLO, 1)) or heard(run, Kind.PROFILE))
            run.send(frames.message_frame(1, frames.Pause("test")))
            for _ in range(3):
                eventually(lambda: heard(run, Kind.HALT))
            run.send(frame(Kind.HALT, 1))
            run.send(frame(Kind.READ, 1))
            eventually(lambda: heard(run, Kind.STATE))
            assert not any(heard(run, Kind.HALT) for _ in range(10))
        os.kill(int((tmp_path / "button.py.pid").read_text()), signal.SIGKILL)
        assert keeper.stdout.readline().startswith("serving")


def test_a_lost_message_ends_the_routine_that_would_wait_for_it_and_nan_from_a_board_is_a_fault(tmp_path):
    def losing_a_message(lane):
        def passed(data):
            if data[1] != Kind.MESSAGE:
                return [data]
            lane.mend()
            return []

        lane.tamper = each_frame(passed)

    (tmp_path / "winch.py").write_text(WINCH)
    with (
        contextlib.closing(NullModem()) as line,
        listening_worker(f"{tmp_path}/winch.py:Winch", line.device_address),
        reflexarc.start(line.run_address, quiet=True) as run,
    ):
        for count, (lane, way) in enumerate([(line.to_device, "to"), (line.to_run, "from")], 1):
            losing_a_message(lane)
            with escalates("DEVICE_FAULT") as fault:
                reflexarc.call("wind")
            assert f"lost a message {way} it" in fault.value.detail["reason"]
            eventually(lambda count=count: len(named(run.events, "DEVICE_BACK")) == count)
        for lane in (line.to_device, line.to_run):
            lane.tamper = each_frame(lambda data: [data, data])
        assert [reflexarc.call("wind")["returned"] for _ in range(2)] == [2, 3]

        reading, nan = struct.pack("<d", 1.25), struct.pack("<d", math.nan)
        line.to_run.tamper = each_frame(lambda data: [data.replace(reading, nan)])
        with escalates("DEVICE_FAULT") as fault:
            reflexarc.run_controller(lambda view: {"speed": 0.5})
        assert "NaN for the signal 'height'" in fault.value.detail["reason"]


def test_a_replacement_stops_the_wheels_even_if_its_first_read_hangs():
    wheels = Profile(state={"q": Signal()}, inputs={"speed": Input(-1, 1, safe=0.0)}, watchdog_ms=50)
    with_arm = replace(wheels, inputs={**wheels.inputs, "goal": Input(-1, 1, safe="q")})

    def steps(profile, hangs):
        done = []

        def read():
            while hangs and not done:
                with contextlib.suppress(Exception):
                    time.sleep(60)
            done.append("read")

        return read_first(profile, read, lambda: done.append("write")), done

    assert steps(wheels, hangs=True) == (True, ["write", "read"])
    assert steps(with_arm, hangs=True) == (False, ["write", "read"])
    assert steps(replace(with_arm, watchdog_ms=60_000), hangs=False) == (False, ["read"])


def test_only_a_process_that_keeps_failing_waits_to_be_replaced():
    backoff = Backoff()
    backoff.note_start()
    assert [round(backoff.next_wait(), 1) for _ in range(7)] == [0, 0.1, 0.3, 0.7, 1.5, 2, 2]
