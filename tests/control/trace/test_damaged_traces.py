"""A trace that is damaged, or made by hand, gets a message and is not played."""

import json

import pytest
from mcap.writer import Writer
from rigs import shared_run

import reflexarc
from reflexarc import UsageError, run_controller, set_reflex
from reflexarc.control.trace import notes
from reflexarc.control.trace.reader import Trace
from reflexarc.control.trace.replay import replay
from reflexarc.drivers.slots import encode_plain
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.tape import DOWN_SHIFT, MARK, Marks


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "run.mcap"
    with shared_run(lambda: reflexarc.start("sim:stepped-rover", trace=path, quiet=True)):
        set_reflex("never", lambda view: str(view) == "")
        run_controller(lambda view: {"speed": len(str(0)) / 10}, max_seconds=0.03)
    return path


def altered(path, marks=b"", steps=()):
    trace = Trace(path)
    tape, edits = trace.tape_and_edits()
    edits[-2].steps.extend(steps)
    trace.tape_and_edits = lambda: (bytearray(marks) + tape, edits)
    return trace


@pytest.mark.parametrize(
    "step",
    [
        (),
        ("end",),
        ("forget", "x"),
        ("set", "functions", 1, {"address": 8}),
        ("set", "functions", 1, {"lane": 0}),
        ("fill", "functions", 1, {}),
        ("set", "plan", 0, {"tape": 8}),
        ("set", "plan", 1, {"has_nodes": True}),
        ("set", "plan", 0, {"node_count": 10**6}),
        ("set", "devices", 0, {"socket": 3}),
        ("set", "nodes", -1, {"serial": 1}),
        ("set", "nodes", 1, {"parent": 10**6}),
        ("set", "nodes", 1, {"function": 1.5}),
        ("set", "nodes", 1, {"action_device": 1}),
        ("set", "executions", 1, {"decided": 8}),
        ("set", "executions", 1, {"source": 4}),
        ("fill", "executions", 1, {"source": 3}),
        ("fill", "executions", 1, {"row_count": 9}),
        ("point", 1, "decided", bytes(4096)),
        ("point", 1, "output", bytes(8)),
        ("define", {"pickled": b"", "parts": []}),
        ("order", encode_plain(orders.Define([1], ["condition"], b""))),
        ("order", encode_plain(orders.SetSenses({"x": (99, 1)}))),
    ],
    ids=lambda step: f"{step!r:.50}",
)
def test_an_impossible_edit_is_refused(path, step):
    with pytest.raises(UsageError, match=r"run\.mcap is damaged"):
        replay(altered(path, steps=[step]), None)


@pytest.mark.parametrize(
    ("kind", "slots", "subject", "code", "time"),
    [
        (Marks.NOTHING, -5, 0, 0, 0),
        (99, 0, 0, 0, 0),
        (Marks.FRAME, 1, 0, 0, 0),
        (Marks.FRAME, 100, 1, 0, 0),
        (Marks.FRAME, 100_000, 0, 0, 0),
        (Marks.CYCLE, 0, 1, 2 << DOWN_SHIFT, 0),
        (Marks.CYCLE, 0, 1, 0, float("nan")),
        (Marks.CALLED, 0, 10**6, 0, 0),
    ],
)
def test_an_impossible_mark_is_refused(path, kind, slots, subject, code, time):
    mark = MARK.pack(kind, slots, subject, code, time) + bytes(8 * max(slots, 0))
    with pytest.raises(UsageError, match="damaged: its tape has an impossible record"):
        replay(altered(path, marks=mark), None)


def test_an_edit_that_does_not_follow_from_those_before_ends_the_replay(path):
    trace = altered(path)
    trace.tape_and_edits()[1][0].steps.append(("forget", 99))
    with pytest.raises(UsageError, match="a function that is not defined"):
        replay(trace, None)


@pytest.mark.parametrize("change", [{"format": None}, {"devices": []}, {"devices": [{}]}, {"budget_seconds": -1}])
def test_a_damaged_header_gets_a_message(path, tmp_path, change):
    with (tmp_path / "new.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_metadata(notes.HEADER, {name: json.dumps(v) for name, v in (Trace(path).header | change).items()})
        writer.finish()
    with pytest.raises(UsageError, match="is damaged"):
        Trace(tmp_path / "new.mcap")
