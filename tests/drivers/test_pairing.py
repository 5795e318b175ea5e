"""Keys, their files and commands, and the encrypted port on this computer."""

import contextlib
import json
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner
from waiting import eventually

from reflexarc import DeviceError, UsageError
from reflexarc.bench.faults.cables import free_port
from reflexarc.control.commands.worker import keys_app
from reflexarc.drivers.frames import HEAD, MAX_FRAME_BYTES, Kind, frame
from reflexarc.drivers.ports import keys
from reflexarc.drivers.ports.addresses import checked_address, host_in, tcp_address
from reflexarc.drivers.ports.port import LinkClosedError, wait
from reflexarc.drivers.ports.zeromq import ConnectingPort, ListeningPort

HOST = "127.1"  # loopback to the resolver, but a name to us, so it needs keys
HELLO = frame(Kind.HELLO, 1)


@pytest.fixture(autouse=True)
def own_keys(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield lambda kind, address: stack.enter_context(contextlib.closing(kind(address)))


@pytest.fixture
def paired(opened):
    keys.pair(HOST, keys.allow("laptop"))
    address = f"tcp://{HOST}:{free_port()}"
    return opened(ListeningPort, address), address


def greet(run, worker, hello=HELLO):
    """Returns once the worker has heard it."""

    def is_heard():
        run.send(hello)
        ready = wait([run, worker], 0.01)
        run.receive(ready)
        return hello in worker.receive(ready)

    eventually(is_heard)


def test_only_loopback_and_ipc_go_without_keys():
    assert tcp_address("ipc:///tmp/arm") is None
    for host in ("127.0.0.1", "127.9.9.9", "LocalHost", "[::1]"):
        assert not tcp_address(f"tcp://{host}:1").needs_keys
    for host in ("*", "0.0.0.0", "[::]", "192.0.2.1", "robot", "127.0.0.1.example", "localhost.example"):
        assert tcp_address(f"tcp://{host}:1").needs_keys
    assert checked_address("tcp://Robot.local:5555/") == "tcp://robot.local:5555"
    assert {host_in(text) for text in ("robot", "Robot:5555", "tcp://robot:5555")} == {"robot"}
    for address in ("tcp://127.0.0.1", "tcp://:1", "tcp://a:99999", "udp://a:1", "tcp://a@127.0.0.1:1", "tcp://*:1"):
        with pytest.raises(UsageError):
            checked_address(address)


def test_two_commands_pair_and_leave_only_private_versioned_files():
    allowed = CliRunner().invoke(keys_app, ["allow", "Laptop"])
    saved_on_windows = b"\xef\xbb\xbf" + allowed.stdout.upper().replace("\n", "\r\n").encode()
    assert CliRunner().invoke(keys_app, ["pair", "tcp://Robot:5555"], input=saved_on_windows).exit_code == 0
    _, laptop, _, robot = map(str.split, CliRunner().invoke(keys_app).stdout.splitlines())
    assert (laptop[0], robot[0], laptop[1]) == ("laptop", "robot", robot[1])
    files = list(keys.keys_folder().rglob("*.json"))
    assert [(file.stat().st_mode & 0o777, json.loads(file.read_text())["version"]) for file in files] == [
        (0o600, 1)
    ] * 3
    assert keys.keys_folder().stat().st_mode & 0o777 == 0o700


def test_a_bad_code_or_name_is_refused_and_keeps_the_pairing():
    code = keys.allow("laptop")
    keys.pair("robot", code)
    before = keys.pairing_with("robot")
    for bad in ("", code[:-8], code[:9] + "ab"[code[9] == "a"] + code[10:], code + "é", "arc2" + code[4:]):
        with pytest.raises(UsageError, match="pairing code"):
            keys.pair("robot", bad)
    with pytest.raises(UsageError, match="cannot name a computer"):
        keys.allow("../worker")
    with pytest.raises(UsageError, match="did you mean 'robot'"):
        keys.forget("robt")
    assert keys.pairing_with("robot") == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.chmod(0o644), "chmod 600"),
        (lambda file: file.write_text('{"version": 2}'), "has version 2"),
        (lambda file: file.write_text(file.read_text()[:30]), "is damaged"),
    ],
)
def test_a_key_that_is_exposed_newer_or_damaged_is_not_used(spoil, message):
    keys.pair("robot", keys.allow("laptop"))
    public = keys.public_key(keys.pairing_with("robot").secret)
    for file in keys.keys_folder().rglob("*.json"):
        spoil(file)
    for use in (keys.worker_secret, lambda: keys.pairing_with("robot")):
        with pytest.raises(UsageError, match=message):
            use()
    assert not keys.is_allowed(public)


def test_neither_end_opens_without_keys():
    with pytest.raises(UsageError, match="reflexarc keys allow NAME"):
        ListeningPort(f"tcp://{HOST}:{free_port()}")
    with pytest.raises(UsageError, match=f"not paired with {HOST}.*reflexarc keys pair {HOST}"):
        ConnectingPort(f"tcp://{HOST}:{free_port()}")


def test_the_largest_frame_crosses_encrypted(paired, opened):
    worker, address = paired
    greet(opened(ConnectingPort, address), worker, frame(Kind.HELLO, 1, body=bytes(MAX_FRAME_BYTES - HEAD.size)))


def test_an_unknown_key_a_wrong_worker_and_no_key_are_told_apart(paired, opened):
    worker, address = paired
    keys.allow("laptop")
    with pytest.raises(LinkClosedError, match="does not allow this computer's key"):
        greet(opened(ConnectingPort, address), worker)
    with pytest.raises(LinkClosedError, match="wants a key"):
        greet(opened(ConnectingPort, address.replace(HOST, "127.0.0.1")), worker)
    keys.pair(HOST, keys.allow("tablet"))
    greet(opened(ConnectingPort, address), worker)  # the worker was not restarted
    (keys.keys_folder() / "worker.json").unlink()
    keys.pair(HOST, keys.allow("laptop"))
    with pytest.raises(LinkClosedError, match="not the one that this computer was paired with"):
        greet(opened(ConnectingPort, address), worker)


def test_a_run_that_left_before_its_hello_was_read_does_not_keep_the_next_out(opened):
    address = f"tcp://127.0.0.1:{free_port()}"
    worker = opened(ListeningPort, address)
    with contextlib.closing(ConnectingPort(address)) as ghost:
        eventually(lambda: ghost.send(HELLO) or worker.has_waiting())
    eventually(lambda: worker.readers[1] in wait([worker], 0))
    greet(opened(ConnectingPort, address), worker, frame(Kind.HELLO, 2))


def test_listening_on_a_path_destroys_nothing_and_leaves_nothing(own_runs, monkeypatch):
    monkeypatch.chdir(own_runs)
    Path("notes").write_text("mine")
    with pytest.raises(UsageError, match="is not a socket"):
        ListeningPort("ipc://notes")
    with socket.socket(socket.AF_UNIX) as dead_worker:
        dead_worker.bind("arm")
    with contextlib.closing(ListeningPort("ipc://arm")), pytest.raises(DeviceError, match="another program"):
        ListeningPort("ipc://arm")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("notes", "mine")]
