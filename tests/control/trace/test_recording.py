import contextlib
import json
import resource
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
import pytest
from pybag.mcap.record_reader import McapRecordReaderFactory
from waiting import command_line, escalates, eventually, named, processes

import reflexarc
from reflexarc import Driver, Profile, Signal, UsageError, act, facts, prepare, run_controller, set_reflex, sleep
from reflexarc.control.trace import store
from reflexarc.control.trace.reader import Trace
from reflexarc.control.trace.story import tell_story


class Scanner(Driver):
    """Its states are large and do not compress."""

    profile = Profile(max_hz=500, physical=False, watchdog_ms=5000, state={"scan": Signal(shape=(4000,))})

    def read(self):
        return {"scan": np.random.default_rng().random(4000)}


class SteppedScanner(Scanner):
    """Its time waits for the recorder, so no state is dropped."""

    profile = Profile(step_seconds=0.01, physical=False, state=Scanner.profile.state)

    def write(self, command):
        pass


class Nudge(reflexarc.ClosedLoop):
    def do(self):
        act({"speed": 0.125})


def topics(path, wanted=""):
    return {message.topic for message in Trace(path).messages(lambda topic: topic.startswith(wanted))}


def read_independently(path):
    reader, messages = McapRecordReaderFactory.from_file(path), defaultdict(list)
    channels, schemas = reader.get_channels(), reader.get_schemas()
    for channel in channels.values():
        schema = schemas[channel.schema_id]
        assert (channel.message_encoding, schema.encoding) == ("json", "jsonschema")
        assert json.loads(schema.data)["type"] == "object"
    for message in reader.get_messages():
        messages[channels[message.channel_id].topic].append(json.loads(message.data))
    return messages


def test_a_run_records_all_that_happened_in_a_file_that_another_library_reads(cart):
    def logs_compiled(view):
        return {"speed": 0.25, "log": {"error": 1 - view["x"]}}

    def back_away():
        act({"speed": -1}, seconds=0.05)

    with reflexarc.start(cart.driver, folder=cart.folder, pauses=True, quiet=True) as run:
        facts.set("gain", 2.5)
        set_reflex("far", lambda view: view["x"] > 0.02, back_away, again_seconds=100)
        prepare(logs_compiled)
        run_controller(logs_compiled, until=lambda view: view["x"] < -0.01 or view["elapsed"] > 0.3)
        run_controller(lambda view: {"speed": 0.5, "log": {"note": sorted("ba")}}, max_seconds=0.2)
        assert Nudge().ok
        set_reflex("no", lambda view: view["command"]["speed"] == 1, "stop")
        with escalates("STOPPED"):
            act({"speed": 1})
    assert run.trace.parent == store.traces_folder()
    assert run.trace.stat().st_mode & 0o077 == 0

    recorded = read_independently(run.trace)
    driven = [command for command in recorded["/command"] if command["values"]["speed"]]
    assert [command["values"]["speed"] for command in driven] == [speed for speed in cart.speeds if speed]
    assert {command["owners"]["speed"] for command in driven if command["values"]["speed"] < 0} == {"far"}
    assert recorded["/state"][-1]["signals"]["door"] == "shut"
    assert recorded["/state"][-1]["receipt"]["received"] >= len(driven)
    logs = [message["log"] for topic, messages in recorded.items() if topic.startswith("/log/") for message in messages]
    assert {"error": 1.0} in logs
    assert {"note": ["a", "b"]} in logs
    assert recorded["/facts/gain"] == [{"name": "gain", "value": 2.5}]
    assert any('"log": {"error": 1 - view["x"]}' in function["source"] for function in recorded["/function"])
    assert {"/rule", "/unit_end", "/call_paused", "/call_resumed", "/edge", "/skill_step"} <= recorded.keys()

    story = command_line("trace", "show").stdout
    for line in ("far holds: x = 0.02", "far takes the body from", "far ended: returned", "the stop node 'no' holds"):
        assert line in story
    assert command_line("trace", "plot", "-o", cart.folder / "run.png").returncode == 0
    assert (cart.folder / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_trace_is_readable_after_every_process_is_killed(cart):
    trace = cart.folder / "killed.mcap"
    script = f"import reflexarc as r\nr.start({cart.driver!r}, folder={str(cart.folder)!r}, trace={str(trace)!r})"
    with subprocess.Popen([sys.executable, "-P", "-c", script + "\nr.act({'speed': 1}, seconds=100)"]) as host:
        eventually(lambda: cart.is_moving and trace.stat().st_size and "/command" in topics(trace))
        family = [psutil.Process(host.pid), *psutil.Process(host.pid).children(recursive=True)]
        for process in sorted(family, key=lambda process: process.name() != "arc-recorder"):
            process.suspend()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    story = list(tell_story(Trace(trace)))
    assert "has the body" in story[-2]
    assert "killed" in story[-1]
    assert command_line("trace", "replay", trace).returncode == 0


def test_a_full_disk_ends_the_trace_and_not_the_run():
    with reflexarc.start(Scanner, quiet=True) as run:
        processes("recorder")[0].rlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))
        set_reflex("scan", lambda view: view["scan"].min() < 0)
        (failure,) = eventually(lambda: named(run.events, "TRACE_FAILED"))
        assert "File too large" in failure.detail["reason"]
        cycles = run.timing().cycles
        eventually(lambda: run.timing().cycles > cycles + 10)
    assert "/state" in topics(run.trace)


def test_a_recorder_that_is_stuck_holds_no_cycle_up_and_what_it_missed_is_counted():
    with reflexarc.start(Scanner, quiet=True) as run:
        (recorder,) = processes("recorder")
        recorder.suspend()
        try:
            set_reflex("scan", lambda view: view["scan"].min() < 0)
            eventually(lambda: run.timing().unrecorded)
            cycles = run.timing().cycles
            eventually(lambda: run.timing().cycles > cycles + 10)
        finally:
            recorder.resume()
        eventually(lambda: run.trace.stat().st_size and topics(run.trace, "/dropped"))
    assert any("records are missing" in line for line in tell_story(Trace(run.trace)))


def test_a_long_run_keeps_its_newest_records_within_its_limit(tmp_path):
    (tmp_path / "robot.toml").write_text(f'trace_mb = 8\n[devices.scanner]\ndriver = "{__file__}:SteppedScanner"\n')
    with reflexarc.start(tmp_path / "robot.toml", trace=tmp_path / "long.mcap"):
        sleep(3)
    parts = [tmp_path / "long.earlier.mcap", tmp_path / "long.mcap"]
    assert sum(part.stat().st_size for part in parts) < 12 << 20
    assert Trace(parts[1]).header["part"] > 2
    steps = [round(100 * state.time) for part in parts for state in Trace(part).messages("/state".__eq__)]
    assert sorted(set(steps)) == list(range(steps[0], 301))


def test_old_traces_make_room_and_no_other_file_is_overwritten(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "FOLDER_MB", 1)
    for _ in range(4):
        store.new_trace_path().write_bytes(bytes(400_000))
    assert len(list(store.traces_folder().iterdir())) == 3

    (tmp_path / "program.py").write_text("precious")
    with pytest.raises(UsageError, match="would be overwritten"):
        reflexarc.start("sim:rover", trace=tmp_path / "program.py")
    with pytest.raises(UsageError, match="not a reflexarc trace"):
        Trace(tmp_path / "program.py")


def test_a_trace_of_the_first_format_opens():
    story = "\n".join(tell_story(Trace(Path(__file__).with_name("format-1.mcap"))))
    assert "far holds: x = 0.104" in story
    assert "cut short by STOPPED" in story
