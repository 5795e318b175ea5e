"""What a model's code cannot do. Each attempt is aimed at a file, a server or a run that the test has set up."""

import ctypes
import functools
import importlib
import json
import os
import pickle
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import lift
import msgspec
import numpy as np
import pytest
from rigs import node, shared_run, wipe_run
from waiting import eventually, named, processes

import reflexarc
from reflexarc import (
    Entry,
    UsageError,
    act,
    at_priority,
    drop_reflex,
    emergency_stop,
    facts,
    get_state,
    receive,
    reflexes,
    run_controller,
    sense,
    set_reflex,
    sleep,
    spawn,
    stream,
    wait_until,
)
from reflexarc.control.service.executions import MAX_UNITS_EXECUTIONS
from reflexarc.control.trace.reader import Trace
from reflexarc.drivers import confinement, slots
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.parcel import pack
from reflexarc.units import messages, pieces, scratch
from reflexarc.units.connection import current
from reflexarc.units.host import ask_host

KEY = "sk-made-up-for-this-test"
GUARDS = """
import json
from reflexarc import act, facts, sense, set_reflex

facts.set("ceiling", 17)
sense("too_high", "state['height'] > 10")
set_reflex("limit", lambda view: json.loads("true") and view["command"]["speed"] > 8, "stop")
set_reflex("sink", lambda view: view["sensed"]["too_high"], lambda: act({"speed": -1}, 0.02))
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    (folder / "guards.py").write_text(GUARDS)
    (folder / "robot.toml").write_text(f'reflexes = "guards.py"\n[devices.lift]\ndriver = "{lift.__file__}:Lift"\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("A_MODELS_KEY", KEY)
        with shared_run(lambda: reflexarc.start(folder / "robot.toml", quiet=True)) as run:
            yield run


@pytest.fixture
def run(shared):
    wipe_run(shared)
    while height := get_state()["height"]:
        act({"speed": max(-8, -height)})
    return shared


def begin(run, program):
    return Entry(run.start_program(messages.Program(ship(program, "")), "the model's", is_confined=True))


def confined(run, program):
    return begin(run, program).wait()


def is_refused(attempt):
    try:
        attempt()
    except (MemoryError, OSError, RuntimeError):
        return True
    return False


@pytest.fixture
def attempts(run, tmp_path):
    """By name, functions that succeed with the user's own rights."""
    secret, arbiter, folder = tmp_path / "key", run.operator.arbiter_pid, run.operator.folder
    secret.write_text(KEY)
    ours, device = os.openpty()
    port_name = os.ttyname(device)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        yield {
            "open a device": lambda: os.close(os.open(port_name, os.O_RDWR | os.O_NOCTTY)),
            "reach a server": lambda: socket.create_connection(address).close(),
            "send a datagram": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b".", address),
            "open another line": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect(
                str(folder / "requests")
            ),
            "read a key's file": lambda: secret.read_text(),
            "read the arbiter's environment": lambda: Path(f"/proc/{arbiter}/environ").read_bytes(),
            "read the operator's key": lambda: (folder / "operator.json").read_text(),
            "write a file": lambda: (tmp_path / "new").write_text("x"),
            "write beside the scratch folder": lambda: (folder / "new").write_text("x"),
            "empty a file": lambda: os.truncate(secret, 0),
            "change a mode": lambda: secret.chmod(0o644),
            "signal the arbiter": lambda: os.kill(arbiter, signal.SIGCONT),
            "move the arbiter": lambda: os.sched_setaffinity(arbiter, os.sched_getaffinity(arbiter)),
            "start a process": lambda: subprocess.run(["/bin/true"], check=True),
            "start a thread": lambda: threading.Thread(target=int).start(),
            "take too much memory": lambda: np.empty(confinement.MOST_MEMORY_BYTES, np.uint8).size,
        }
    os.close(ours)
    os.close(device)


def test_a_program_reaches_nothing_that_a_trusted_one_can(run, attempts):
    def allowed():
        return [name for name, attempt in attempts.items() if not is_refused(attempt)]

    assert confined(run, allowed) == []
    assert spawn(allowed).wait() == list(attempts)


def test_what_it_spawns_and_its_nodes_programs_are_confined_too(run, attempts):
    def note(name):
        facts.set(name, all(map(is_refused, attempts.values())))

    def program():
        spawn(lambda: note("spawned")).wait()
        set_reflex("mine", lambda view: "node" not in view["facts"], lambda: note("node"))
        sleep(0.05)

    confined(run, program)
    assert facts.get("spawned") is facts.get("node") is True


def test_its_conditions_controllers_and_senses_are_confined(run, tmp_path):
    class Writes:
        """Through the C library, and as it is unpickled: both get round the limits that keep out mistakes."""

        def __init__(self, name):
            self.path = bytes(tmp_path / name)

        def __reduce__(self):
            return create, (self.path,)

    def create(path):
        return ctypes.CDLL(None).open(path, os.O_CREAT | os.O_WRONLY, 0o600)

    def program():
        condition, controller, sensed = Writes("condition"), Writes("controller"), Writes("sense")
        set_reflex("mine", lambda view: condition < 0, None)
        run_controller(lambda view: {"speed": 1 if controller < 0 else 2}, max_seconds=0.02)
        return node("mine")["holds"], get_state()["height"], sense("mine", lambda state: sensed < 0)["value"]

    assert confined(run, program) == [True, 2, True]
    assert {path.name for path in tmp_path.iterdir()} <= {"state"}


def test_it_has_no_key_in_its_environment_and_may_write_in_its_scratch_folder(run):
    def program():
        Path("note.txt").write_text(json.dumps(dict(os.environ)))
        return sense("mine", lambda state: "A_MODELS_KEY" in os.environ)["value"]

    assert confined(run, program) is False
    assert KEY not in (run.scratch / "note.txt").read_text()
    assert spawn(lambda: os.environ["A_MODELS_KEY"]).wait() == KEY


def test_a_trusted_unit_gets_only_plain_data_from_it(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

        def __repr__(self):
            return "a trap"

    me = reflexarc.current_entry()

    def program():
        me.send({"heights": np.arange(3.0)})
        with pytest.raises(UsageError, match="only plain data"):
            me.send(Trap())
        with pytest.raises(UsageError, match="only plain data"):
            current().request(messages.Send(me.id, messages.Value(pickle.dumps(Trap()))))
        assert spawn(lambda: range(3)).wait() == range(3)  # among themselves, anything goes
        return Trap()

    assert confined(run, program) == "a trap"
    assert receive(0)["heights"].tolist() == [0, 1, 2]
    assert not (tmp_path / "sprung").exists()


def test_it_cannot_clear_an_emergency_stop_or_end_a_pause(run):
    def program():
        emergency_stop()
        for request in (messages.Reset(), messages.PauseModel(False), messages.RunProgram(messages.Program(), "x")):
            with pytest.raises(UsageError, match="only the operator"):
                current().request(request)

    confined(run, program)
    assert run.overview()["is_halted"]


def test_it_cannot_drop_or_outrank_a_protected_node(run):
    def program():
        for attempt in (lambda: drop_reflex("sink"), lambda: set_reflex("limit", lambda view: False)):
            with pytest.raises(UsageError, match="operator's"):
                attempt()
        with at_priority(1_000_000):
            return act({"speed": 4}, 0.1)["interrupted_by"]

    assert set(confined(run, program)) == {"sink"}


def test_its_functions_cannot_reach_the_operators_through_the_interpreter(run):
    def program():
        set_reflex("mine", lambda view: setattr(json, "loads", lambda text: False), None)
        sleep(0.02)
        act({"speed": 9})

    unit = begin(run, program)
    with pytest.raises(reflexarc.Escalation, match="'limit' holds"):
        unit.wait()


def test_a_function_that_kills_its_interpreter_faults_only_itself(run):
    trusted = processes("interpreter")[:2]
    confined(run, lambda: (set_reflex("mine", lambda view: os._exit(3), None), sleep(0.02)))
    assert "exited with status 3" in named(run.events, "REACTIVE_FAULT")[-1]["reason"]
    assert all(process.is_running() for process in trusted)


@pytest.mark.parametrize("do", [None, "stop"])
def test_a_function_that_kills_its_interpreter_as_it_is_loaded_is_blamed(run, do):
    class Fatal:
        def __reduce__(self):
            return os._exit, (4,)

    def program():
        fatal = Fatal()
        set_reflex("mine", lambda view: fatal is None, do)

    told = len(named(run.events, "REACTIVE_FAULT"))
    confined(run, program)
    (fault,) = eventually(lambda: named(run.events, "REACTIVE_FAULT")[told:])
    assert "status 4 while loading it" in fault.detail["reason"]
    assert confined(run, lambda: wait_until(lambda view: json.loads("true"))["done"])
    assert [one["holds"] for one in reflexes() if one["name"] == "mine"] == ([True] if do else [])


def test_a_full_scratch_folder_takes_no_more_until_it_is_cleared(run):
    def program():
        files = [Path(f"file {number}") for number in range(scratch.MOST_SCRATCH_FILES + 1)]
        for file in files:
            file.open("w").close()
        while not is_refused(lambda: files[0].write_text("more")):
            time.sleep(0.01)
        for file in files:
            file.unlink()
        while is_refused(lambda: Path("note.txt").write_text("room again")):
            time.sleep(0.01)

    confined(run, program)
    assert (run.scratch / "note.txt").read_text() == "room again"


def test_requests_that_go_around_the_public_calls_are_refused(run):
    def program(theirs):
        nan, parcel = float("nan"), reflexarc.units.motion.control_for(lambda view: {}, None, None, None)
        forged = [
            messages.Act(bytes(1 << 16), None),
            messages.Hold(b"x"),
            messages.Sleep(nan),
            messages.OpenStream(0, 1),
            messages.CloseStream(theirs),
            messages.Claim(-1),
            messages.AtPriority(-1),
            messages.SetFact("x", b"\xc1"),
            messages.Tell("STOPPED", {}),
            messages.Tell("skill_step", {"report": {"done": 5}}),
            messages.WaitUntil(parcel),
            messages.SetUntil(parcel.parcel),
            messages.SetReflex("x", "EVENT", "controller", None, 0, 0, 0, 0),
            messages.Ready(),
        ]
        for request in forged:
            with pytest.raises(UsageError):
                current().request(request)
        return len(forged)

    with stream(100, 10) as mine:
        number = mine._number
        assert confined(run, lambda: program(number)) == 14


def test_it_cannot_have_the_arbiter_read_a_file(run, tmp_path):
    (tmp_path / "key").write_text(KEY)
    file = messages.Program(path=str(tmp_path / "key"))

    def program():
        node_program = messages.SetReflex("x", "EVENT", "program", None, 0, 0, 0, 0, program=file)
        for request in (messages.Spawn(file, "x"), node_program):
            with pytest.raises(UsageError, match="not a file"):
                current().request(request)

    confined(run, program)


def test_data_that_could_not_be_passed_on_is_refused_at_the_door(run):
    def program():
        deep = functools.reduce(lambda inner, _: {"k": inner}, range(300), 0)
        texts = msgspec.msgpack.Ext(1, msgspec.msgpack.encode(("<U1", [1], b"a\0\0\0")))
        parcel = reflexarc.units.motion.control_for(lambda view: {}, None, None, None).parcel
        parcel.parts[0].line = 2**64 - 1
        forged = [messages.Prepare(parcel), messages.DropReflexes(["x" * 10_000])]
        for value in (deep, texts):
            forged += [messages.SetFact("x", slots.encode_plain(value)), messages.End("returned", value)]
            forged += [messages.Ask("topic", {"x": value}), messages.Call("climb", {"steps": value})]
        for request in forged:
            with pytest.raises(UsageError, match=r"malformed|nested at most|not plain data|printable text"):
                current().request(request)
        return len(forged)

    assert confined(run, program) == 10


def test_the_recorder_outlives_whatever_is_logged(run):
    def program():
        def nest(view):
            return {"log": functools.reduce(lambda inner, _: {"k": inner}, range(600), 0)}

        run_controller(nest, max_seconds=0.01)
        run_controller(lambda view: {"log": np.zeros((10**12, 0))}, max_seconds=0.01)

    confined(run, program)
    confined(run, lambda: run_controller(lambda view: {"log": "the last"}, max_seconds=0.01))
    eventually(lambda: {"log": "the last"} in [m.fields for m in Trace(run.trace).messages(lambda t: "/log" in t)])


def test_waits_that_pile_up_behind_the_compiler_stay_within_the_plan(run):
    def program():
        control = messages.Control(pack(current().layout, "", ("condition", lambda view: str(view) == "")))
        line = current()._free_line()
        for ticket in range(1, MAX_UNITS_EXECUTIONS + 2):
            line.send(slots.encode_plain((ticket, current().key, messages.WaitUntil(control))))
        return messages.decode_reply(pieces.Joiner().add(line._socket.recv(pieces.PIECE_BYTES))).error

    assert "executions at once" in confined(run, program)


def test_ordinary_libraries_work_and_a_refusal_says_why(run):
    def program():
        importlib.import_module("mimetypes").guess_type("a.png")
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/a", np.linalg.inv(np.random.default_rng().random((9, 9))))
        socket.socket()

    assert "Operation not permitted" in (error := run.report_of(begin(run, program).id, None)["error"])
    assert "this code is confined" in error


def test_what_it_prints_cannot_steer_a_terminal(run):
    unit = begin(run, lambda: print("\x1b[2Jhello"))
    unit.wait()
    assert unit.output() == "\\x1b[2Jhello\n"


def test_while_paused_it_cannot_set_a_node_to_move_for_it(run):
    run.pause()
    unit = begin(run, lambda: (print("setting"), set_reflex("mine", lambda view: False)))
    sleep(0.01)
    eventually(unit.output)
    assert unit.wait(0.1) is None
    assert "mine" not in [entry["name"] for entry in reflexarc.reflexes()]
    run.resume()
    unit.wait()
    assert node("mine")


def test_its_questions_to_the_host_are_checked(run):
    def double(asker, number: int):
        return asker.is_confined, 2 * number

    def program():
        for topic, arguments in [("double", {"number": "2"}), ("double", {}), ("halve", {})]:
            with pytest.raises(UsageError, match=topic):
                ask_host(topic, **arguments)
        return ask_host("double", number=2)

    run.answer("double", double)
    assert confined(run, program) == [True, 4]


def test_without_landlock_a_physical_robot_takes_it_only_on_trust(monkeypatch, cart):
    from reflexarc.control.launch import Confinement
    from reflexarc.control.robot_file import find_robot
    from reflexarc.control.run import open_run
    from reflexarc.control.run_handle import Run

    monkeypatch.setattr(confinement, "obstacles", lambda: {"Landlock": "it is switched off"})
    with open_run(find_robot(cart.driver, {"folder": cart.folder, "physical": True}), trace=False) as run:
        with pytest.raises(UsageError, match=r"no Landlock.*--trust-programs"):
            begin(run, int)
        trusting = Run(run.operator, confinement=Confinement(trusts_programs=True))
        assert trusting.report_of(begin(trusting, int).id, None)["ended"] == "returned"
