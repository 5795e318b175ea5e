"""The differential-drive sketch, compiled for an Uno and run on simavr, frame by frame."""

import contextlib
import math
import time

import numpy as np
import pytest

from reflexarc.drivers.frames import STATE_RECORD, Kind, frame, read_profile
from reflexarc.drivers.ports.port import wait
from reflexarc.drivers.ports.serial_line import SerialPort

STATE = np.dtype([*STATE_RECORD.descr, ("applied", "d", 2), *((name, "d") for name in ("x", "y", "heading", "bumped"))])


class Link:
    def __init__(self, port, command_frame):
        self.port, self._command_frame, self._number = port, command_frame, 0
        self.profile = read_profile(self._ask(frame(Kind.HELLO, 1), Kind.PROFILE))

    def _ask(self, question, kind):
        while True:
            self.port.send(question)
            again = time.monotonic() + 0.2
            while (remaining := again - time.monotonic()) > 0:
                if answers := [data for data in self.port.receive(wait([self.port], remaining)) if data[1] == kind]:
                    return answers[-1]

    def state(self):
        return np.frombuffer(self._ask(frame(Kind.READ, 1), Kind.STATE), STATE)[0]

    def drive(self, speed, turn):
        """Command until the board takes one, and return the state that says so."""
        state, first = self.state(), self._number + 1
        while state["received"] < first:
            self._number += 1
            self.port.send(
                self._command_frame(1, self._number, int(state["stamp"]), (speed, turn), trips=state["trips"])
            )
            state = self.state()
        return state


@pytest.fixture
def link(uno, command_frame):
    with contextlib.closing(SerialPort(f"serial:{uno.port}")) as port:
        yield Link(port, command_frame)


@pytest.mark.parametrize("uno", [400], indirect=True)
def test_it_describes_itself_after_a_reset_and_boot_noise(link):
    assert list(link.profile.state) == ["x", "y", "heading", "bumped"]
    assert [(entry.low, entry.high, entry.safe) for entry in link.profile.inputs.values()] == [
        (-0.7, 0.7, 0),
        (-3, 3, 0),
    ]
    assert link.profile.hardware_timeout_ms == link.profile.watchdog_ms
    assert not link.state()["bumped"]


def test_commands_turn_the_wheels_and_the_wheels_move_the_pose(uno, link):
    while link.drive(-0.7, 0)["x"] > -0.05:
        pass
    uno.await_power(-255, -255)
    while (state := link.drive(0, 3))["heading"] < 0.3:
        pass
    uno.await_power(-87, 87)
    assert abs(state["y"]) < 0.02


@pytest.mark.parametrize("speed", [math.nextafter(0.7, 1), math.nan])
def test_a_value_past_its_limit_stops_the_motors(uno, link, speed):
    link.drive(0.7, 0)
    uno.await_power(255, 255)
    state = link.drive(speed, 0)
    assert (state["refused_owner"], state["refused_value"].tobytes()) == (1, np.float64(speed).tobytes())
    assert uno.next_power()[1:] != (255, 255)
    assert list(state["applied"]) == [0, 0]


def test_it_stops_by_itself_on_its_own_clock_while_it_is_still_polled(uno, link):
    link.drive(0.7, 0)
    link.port.send(frame(Kind.READ, 1, 5000))
    started, stopped = uno.await_power(255, 255), uno.await_power(0, 0)
    assert stopped - started == pytest.approx(link.profile.hardware_timeout_ms, abs=15)
