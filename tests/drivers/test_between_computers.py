"""A run and a worker in two network namespaces, each with its own keys, and with clocks days apart."""

import contextlib
import os
import subprocess
import sys
import uuid

import pytest
from waiting import COMMAND, eventually

HOST = "192.0.2.1"
ADDRESS = f"tcp://{HOST}:5555"
PROGRAM = f"""
import reflexarc as r
with r.start({ADDRESS!r}, quiet=True) as run:
    try:
        r.run_controller(lambda view: {{"speed": 0.5}})
    except r.Escalation as cut:
        print(cut.event, flush=True)
    while not any(event.name == "DEVICE_BACK" for event in run.events):
        r.sleep(0.05)
    print(r.act({{"speed": 0.25}})["lost_receipts"], flush=True)
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Computer:
    def __init__(self, folder, *wrapper):
        self.name = f"reflexarc-{uuid.uuid4().hex[:12]}"
        self._prefix = ["ip", "netns", "exec", self.name, *wrapper]
        self._environment = os.environ | {"XDG_CONFIG_HOME": str(folder / self.name)}

    def run(self, *command, **options):
        return subprocess.run(
            [*self._prefix, *command], env=self._environment, capture_output=True, text=True, **options
        )

    @contextlib.contextmanager
    def running(self, *command):
        with subprocess.Popen([*self._prefix, *command], env=self._environment, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.terminate()


@pytest.fixture
def computers(tmp_path):
    robot, laptop = Computer(tmp_path, "unshare", "--time", "--monotonic", "3000000"), Computer(tmp_path)
    with contextlib.ExitStack() as stack:
        try:
            for computer in (robot, laptop):
                ip("netns", "add", computer.name)
                stack.callback(ip, "netns", "delete", computer.name)
            ip("-n", robot.name, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", laptop.name)
            robot.run("true", check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network and time namespaces cannot be made here: {error}")
        for computer, address in ((robot, HOST), (laptop, "192.0.2.2")):
            ip("-n", computer.name, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", computer.name, "link", "set", "wire", "up")
        yield robot, laptop


def test_a_paired_run_drives_through_a_cut_link_and_an_unknown_key_moves_nothing(computers, cart):
    robot, laptop = computers
    laptop.run(COMMAND, "keys", "pair", HOST, input=robot.run(COMMAND, "keys", "allow", "laptop").stdout, check=True)
    serve = "worker", cart.driver, "--listen", "tcp://*:5555", f"--arg=folder={cart.folder}", "--arg=watchdog_ms=1000"
    with robot.running(COMMAND, *serve) as worker:
        assert worker.stdout.readline().startswith(b"serving")
        assert cart.entries("opened")[0]["at"] > 3_000_000
        with laptop.running(sys.executable, "-P", "-c", PROGRAM) as run:
            eventually(lambda: cart.is_moving)
            ip("-n", laptop.name, "link", "set", "wire", "down")
            eventually(lambda: not cart.is_moving)
            stopped_at = len(cart.speeds)
            assert run.stdout.readline() == b"DEVICE_FAULT\n"
            eventually(lambda: not robot.run("ss", "-Ht", "state", "established").stdout)
            ip("-n", laptop.name, "link", "set", "wire", "up")
            assert (run.stdout.read(), run.wait()) == (b"0\n", 0)

        robot.run(COMMAND, "keys", "forget", "laptop", check=True)
        refused = laptop.run(COMMAND, "check", ADDRESS)
        assert refused.returncode == 1
        assert "does not allow this computer's key" in refused.stdout + refused.stderr
    assert [speed for speed in cart.speeds[stopped_at:] if speed] == [0.25]
