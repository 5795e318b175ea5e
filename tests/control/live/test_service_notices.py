import contextlib
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from waiting import COMMAND, eventually, processes


@pytest.fixture
def manager(own_runs, monkeypatch):
    """Stands for systemd."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address := str(Path(own_runs, "notify")))
        listener.settimeout(120)
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        monkeypatch.setenv("WATCHDOG_USEC", "200000")
        yield listener


@contextlib.contextmanager
def service(*arguments):
    with subprocess.Popen([COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as host:
        try:
            yield host
        finally:
            host.terminate()


def notices_for(manager, seconds):
    """Until there has been none for so long, or there have been too many."""
    heard = []
    manager.settimeout(seconds)
    with contextlib.suppress(TimeoutError):
        while len(heard) < 20:
            heard.append(manager.recv(100))
    manager.settimeout(120)
    return heard


def test_a_service_is_ready_then_alive_and_stops_cleanly(cart, manager):
    (cart.folder / "program.py").write_text("from reflexarc import *\nprint('on duty')\nact({'speed': 1}, seconds=1e6)")
    robot = ["--robot", cart.driver, f"--arg=folder={cart.folder}"]
    with service("run", cart.folder / "program.py", *robot, "--stay") as host:
        assert [manager.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        eventually(lambda: cart.is_moving)
        notices_for(manager, 0.01)  # a full queue would drop the next
        host.terminate()
        eventually(lambda: manager.recv(100) == b"STOPPING=1")
        log = host.communicate()[0]
    assert host.returncode == 0
    assert "on duty\n" in log
    assert "\x1b" not in log
    assert not cart.is_moving


def test_a_run_that_does_not_answer_stops_feeding_the_watchdog(cart, manager):
    (cart.folder / "program.py").touch()
    with service("run", cart.folder / "program.py", "--robot", "sim:rover", "--stay") as host:
        eventually(lambda: manager.recv(100) == b"WATCHDOG=1")
        for role in ("arbiter", "reactive"):
            (process,) = processes(role, under=host.pid)
            process.suspend()
            try:
                assert len(notices_for(manager, 0.25)) < 20
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):  # a cycle that is silent for long is replaced
                    process.resume()
            assert manager.recv(100) == b"WATCHDOG=1"


def test_a_worker_says_when_it_is_ready(manager, own_runs):
    with service("worker", "sim:rover", "--listen", f"ipc://{own_runs}/rover") as host:
        assert manager.recv(100) == b"READY=1"
        assert Path(own_runs, "rover").is_socket()
    assert host.returncode == 0
