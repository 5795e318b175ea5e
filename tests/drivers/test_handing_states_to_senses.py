import signal

import numpy as np
import pytest

from reflexarc.drivers import senses as module
from reflexarc.drivers.frames import DefineSense
from reflexarc.drivers.senses import Senses
from reflexarc.drivers.slots import read_sense

STATE = {"camera": np.ones((480, 640, 3), np.uint8)}


@pytest.fixture(scope="module")
def senses():
    senses = Senses()
    order = DefineSense(1, 0, "int(state['camera'].sum())", None)
    order.walls = "attempted"
    senses.change(order)
    senses.collect(None)
    senses.compute(STATE, None)
    yield senses
    senses.close()


def test_a_confined_process_that_is_slow_to_take_a_picture_keeps_its_senses(senses):
    process = senses._processes["attempted"]._process
    process.send_signal(signal.SIGSTOP)
    senses.compute({"camera": 2 * STATE["camera"]}, 0.05)
    process.send_signal(signal.SIGCONT)
    senses.collect(None)
    assert read_sense(senses.cells[0]) == (2 * STATE["camera"].size, None)


def test_a_stepped_worker_gives_up_on_a_process_that_never_answers(senses, monkeypatch):
    monkeypatch.setattr(module, "_STUCK_SECONDS", 0.05)
    senses._processes["attempted"]._process.send_signal(signal.SIGSTOP)
    senses.compute(STATE, None)
    assert read_sense(senses.cells[0]) == (None, "the process of senses has failed")
