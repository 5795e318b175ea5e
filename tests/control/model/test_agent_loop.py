"""The agent on the stepped rover, against a scripted server: no real model takes part."""

import base64
import io
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from rigs import shared_run
from scripted_model import APIS, ROVER_TASK, Fails, Says, ScriptedModel, calls, check_rover_task, runs
from waiting import eventually

from reflexarc import Agent
from reflexarc.control.model.endpoints import open_endpoint

FINISH = runs("finish()")


@pytest.fixture(scope="module")
def server():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def agent(server):
    with shared_run(lambda: Agent("sim:stepped-rover", server.model("openai"), quiet=True)) as shared:
        yield shared


@pytest.fixture
def do(agent, server, monkeypatch):
    def do(*steps, sub_agent=(), model=None, ends="finished", **limits):
        if model:
            monkeypatch.setattr(agent._session, "model", model)
            monkeypatch.setattr(agent._session, "endpoint", open_endpoint(model))
        server.play(*steps, sub_agent=sub_agent)
        outcome = agent.do("a task", **{"max_seconds": 120} | limits)
        assert outcome.ended == ends, (outcome, server.told)
        assert [unit for unit in agent.run.overview(0)["units"] if unit["kind"] != "reflex"] == []
        return outcome

    return do


def test_a_model_hears_only_what_its_tree_could_not_handle(server):
    """Through the other SDK, the command line's test does the same."""
    server.play(*(calls(name, **arguments) for name, arguments in ROVER_TASK))
    with Agent("sim:stepped-rover", server.model("anthropic"), quiet=True) as agent:
        outcome = agent.do("Find the ledge.")
    assert outcome and outcome.result == {"on_the_ground": True, "backs_off": True, "at": 51.507351}
    assert (outcome.turns, outcome.tokens, len(server.asked)) == (5, 5000, 5)
    assert "Your task: Find the ledge." in server.told[0] and "Tree: empty" in server.told[0]
    check_rover_task(server.told[1:])


def test_what_one_program_defines_is_there_for_the_next(do, server):
    defines = """
import xml.dom.minidom, dataclasses
gain, seen, count = 2, [], 0
alias, pending = seen, (n for n in range(3))
@dataclasses.dataclass
class Point:
    x: float
here = Point(1)
def scaled(x):
    global count
    count += 1
    return gain * x if x else pending
is_far = lambda view: view["x"] > gain
big, claim = np.zeros(3_000_000), "mine"
1 / 0
"""
    uses = """
gain = 10
seen.append(scaled(3))
prepare(is_far)
xml.dom.minidom.parseString("<a/>")
alias, count, isinstance(here, Point), "pending" in dir()
"""
    crashes = "lost = 1\nimport os\nos._exit(3)"
    outcome = do(runs(defines), runs(uses), runs(crashes), runs("def ("), runs("finish([scaled(1), count])"))
    _, defined, used, crashed, garbled = server.told
    assert "ZeroDivisionError: division by zero (<program" in defined and "line 15)" in defined
    assert "[pending will not be there for the next program: TypeError" in defined and "[big will not" in defined
    assert "from reflexarc import claim]" in defined and "hidden" not in used
    assert "Value: [[30], 1, True, False]" in used
    assert "What it defined is lost" in crashed and "SyntaxError" in garbled
    assert outcome.result == [10, 2]


def test_a_models_programs_are_confined(do, tmp_path):
    (tmp_path / "private").write_text("mine")
    reads = f"try:\n    finish(open({str(tmp_path / 'private')!r}).read())\nexcept PermissionError:\n    finish('no')"
    assert do(runs(reads)).result == "no"


def test_an_event_wakes_the_model_while_its_program_runs(do, server):
    program = """
set_reflex("alarm", lambda view: view["facts"].get("alarm", False), "ALARM")
kept = "yes"
print("before")
facts.set("alarm", True)
try:
    receive()
finally:
    print("after")
    drop_reflex()
"""
    steps = runs(program), runs("1"), calls("look"), calls("wait", seconds=0), calls("cancel"), runs("finish(kept)")
    assert do(*steps).result == "yes"
    _, woken, refused, looked, waited, cancelled = server.told
    assert "is still running" in woken and "- ALARM: reflex='alarm'" in woken and "before" in woken
    assert "That was not done" in refused and "cancel it" in refused
    assert "Units: [{'id'" in looked and "before" not in looked and "ALARM" not in looked
    assert "is still running" in waited
    assert "was cancelled" in cancelled and "after" in cancelled


def test_floods_of_output_and_events_take_one_turn_of_bounded_size(do, server):
    program = """
class Tries(ClosedLoop):
    tries = 200
    do = check = lambda self: print("x" * 5000)
Tries()
"""
    do(runs(program), FINISH)
    assert len(server.asked) == 2 and len(server.told[1]) < 9000 and "times; the last" in server.told[1]


def test_the_digest_is_the_same_size_for_ten_nodes_and_ten_thousand(do, server):
    grows = """
def grow(first, last):
    for n in range(first, last):
        set_reflex(f"n{n:05}", "NEVER", "NOTED")
def stir(count):
    for n in range(count):
        set_reflex(f"n{n:05}", lambda view: view["time"] >= 0, "NOTED", priority=n)
    sleep(0.02)
"""
    answers = 'set_reflex("quiet", "NOTED", "stop")'
    do(runs(grows + answers), runs("stir(9)"), runs("grow(9, 9999); stir(40)"), runs("drop_reflex(); finish()"))
    small, large = (told[told.index("Tree:") :].partition("Memory:")[0].strip().split("\n") for told in server.told[2:])
    assert small[0].startswith("Tree: 10 nodes") and large[0].startswith("Tree: 10,000 nodes")
    assert len(small) == len(large[:-1]) == 11 and large[-1].endswith("more have changed")
    assert len("".join(large)) < len("".join(small)) + 50


@pytest.mark.parametrize("sdk", APIS)
def test_pictures_reach_a_model_that_takes_them(do, server, sdk):
    shows = "for _ in range(6): show(np.full((3000, 30, 3), (1.0, 0, 0)))\n"
    shows += "show(np.full((9, 9, 3), 200))\nshow('a cat')"
    do(runs(shows), Fails(400, "no images"), runs("show(np.eye(3))"), FINISH, model=server.model(sdk))
    _, shown, again, later = server.asked
    picture, *_, grey = (np.asarray(Image.open(io.BytesIO(base64.b64decode(one)))) for one in shown.pictures)
    assert np.allclose(grey, 200, atol=5)
    assert len(shown.pictures) == 4 and picture.shape[0] == 1024 and np.allclose(picture, (255, 0, 0), atol=5)
    assert "Of 7 pictures" in shown.told and "show takes an array" in shown.told
    assert not again.pictures and not later.pictures and "pictures are left out" in later.told


def test_a_passing_failure_costs_neither_pictures_nor_turns(do, server):
    failure = Fails(500, "context deadline exceeded")
    model = server.model("openai", retries=0)
    outcome = do(calls("look"), runs("show(np.eye(3))"), failure, FINISH, model=model, ends="endpoint_failed")
    assert "has failed (500)" in outcome.reason and len(server.asked) == 3


def test_a_picture_that_comes_with_a_complaint_is_not_lost(do, agent, server):
    def shown_meanwhile(asked):
        agent._session.seat.add_picture(np.zeros((3, 3), np.uint8))
        return calls("nothing")

    do(shown_meanwhile, FINISH, model=server.model("anthropic"))
    assert "no tool 'nothing'" in server.told[1] and len(server.asked[1].pictures) == 1


@pytest.mark.parametrize("sdk", APIS)
def test_replies_of_mere_thought_are_survived_and_the_limit_that_cuts_them_is_named(do, server, sdk):
    thinks = Says(thought="hm")
    cut_off = replace(thinks, is_cut_off=True)
    reason = do(thinks, cut_off, cut_off, model=server.model(sdk), ends="stalled").reason
    assert "--reply-tokens" in reason and "--no-tools" not in reason


def test_of_several_calls_in_a_reply_one_program_runs_and_mistakes_count_once(do, server):
    guards, drives = ("run_program", {"code": "set_reflex()"}), ("run_program", {"code": "finish('drove')"})
    mistakes = Says(calls=[("act", {})] * 3)
    assert do(mistakes, Says(calls=[guards, drives, ("look", {})]), runs("finish('saw')")).result == "saw"
    assert all(words in server.told[2] for words in ("TypeError", "one reply may run one program", "Units: "))


def test_a_model_without_tools_writes_fenced_code(do, server):
    steps = Says("```python\nanswer = 6 * 7\nreceive()\n```\n"), Says("CANCEL"), Says("```python\nfinish(answer)\n```")
    model = server.model("openai", tools=False)
    waits_briefly = Says(steps[0].text.replace("receive()", "spawn(int)\nreceive()"))
    assert do(waits_briefly, *steps[1:], model=model).result == 42
    assert "tools" not in server.asked[0].body and "```python" in server.asked[0].system
    assert "UNIT_ENDED" in server.told[1]


def test_nonsense_is_answered_and_runs_nothing(do, server):
    moves = "act({'speed': 1}, 1)"
    cut_off, garbled = replace(runs(moves), is_cut_off=True), Says(calls=[("run_program", '{"code": "act(')])
    steps = cut_off, garbled, calls("look"), Says(f"```python\n{moves}\n```"), calls("act", speed=1), Says("")
    assert "--no-tools" in do(*steps, ends="stalled").reason
    assert "cut off" in server.told[1] and "cannot be used" in server.told[2] and "no tool 'act'" in server.told[5]
    assert all(" x=0," in told for told in server.told)


def test_turns_tokens_and_time_are_limited(do, server):
    released = threading.Event()
    assert "2 turns" in do(*[calls("look")] * 9, max_turns=2, ends="limit").reason and len(server.asked) == 2
    assert do(*[calls("look")] * 9, max_tokens=2500, ends="limit").tokens == 3000
    assert "0.3 seconds" in do(runs("receive()"), max_seconds=0.3, ends="limit").reason
    do(lambda asked: released.wait(60) and FINISH, max_seconds=0.2, ends="limit")
    released.set()


def test_an_endpoint_that_takes_less_is_sent_less(do, server):
    do(*[calls("look")] * 4, Fails(400, "the request exceeds the context size"), FINISH)
    assert len(server.asked[5].messages) < len(server.asked[4].messages)
    assert "Your task: a task" in server.asked[5].opening and "dropped" in server.asked[5].opening


def test_a_failing_endpoint_ends_the_programs_and_leaves_the_tree(do, agent):
    program = 'set_reflex("guard", lambda view: view["bumped"], "stop")\nspawn(receive)\nspawn(int)\nreceive()'
    outcome = do(runs(program), *[Fails(503, "down", {"retry-after-ms": 1})] * 3, ends="endpoint_failed")
    assert not outcome and outcome.reason.endswith("has failed (503): down")
    assert do(runs("names = [node['name'] for node in reflexes()]\ndrop_reflex()\nfinish(names)")).result == ["guard"]


def test_finish_passes_through_a_skill_and_may_come_from_any_unit(do, server):
    skill = "class Ends(ClosedLoop):\n    catches = (Exception,)\n    do = lambda self: finish('inside')\nEnds()\n1/0"
    assert do(runs(skill)).result == "inside"
    assert do(runs("spawn(lambda: finish('spawned'))\nreceive()")).result == "spawned"
    assert "before this one ended because finish was called. Its result: 'inside'" in server.told[0]


def test_a_sub_agent_shares_the_memory_asks_and_gives_its_result(do, server):
    main = (
        runs("remember('note', 'the code is 7')\nhelper = delegate('Find the code.')"),
        lambda asked: runs("1") if "AGENT_ASKS" in asked.told else calls("wait"),
        runs("helper.send('Double it.')\nfinish([helper.kind, helper.wait()])"),
    )
    helper = runs("found = recall('code')[0]['text']"), Says("What shall I do with it?"), runs("finish(found * 2)")
    assert do(*main, sub_agent=helper).result == ["agent", "the code is 7" * 2]
    assert "question='What shall I do with it?'" in "".join(server.told)
    first, _, answered = (asked.told for asked in server.sub_agents_asked)
    assert "Your task: Find the code." in first and "Memory:" in first and "the code is 7" in first
    assert "gave you the task: Double it." in answered


def test_a_sub_agent_that_fails_or_is_cancelled_ends_like_any_unit(do):
    program = """
try:
    delegate("Fail.").wait()
except Escalation as cut:
    failure = str(cut)
me = current_entry()
helper = delegate("Keep busy.")
busy = receive()
helper.cancel()
busy.wait()
finish([failure, helper.status, busy.status])
"""
    busy = runs("Entry(facts.get('me')).send(current_entry())\nreceive()")
    program = program.replace("me = current_entry()", "facts.set('me', current_entry().id)")
    failure, *statuses = do(runs(program), *[calls("wait")] * 3, sub_agent=[Fails(401), busy]).result
    assert "ENTRY_FAILED" in failure and "(401)" in failure and statuses == ["cancelled", "cancelled"]


def test_the_model_is_not_called_and_starts_nothing_while_the_operator_has_paused_it(do, agent, server):
    said, seen_in_the_pause = [], []

    def resume():
        eventually(lambda: "paused by the operator" in said)
        seen_in_the_pause.append((len(server.asked), agent.run.overview(0)["units"]))
        agent.run.resume()

    operator = threading.Thread(target=resume)
    operator.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(agent._session, "say", lambda text, **_: said.append(text))
        do(lambda asked: agent.run.pause() or runs("1"), FINISH)
    operator.join()
    assert seen_in_the_pause == [(1, [])] and "pause is over" in server.told[1]


def test_an_emergency_stop_ends_the_episode_and_no_other_begins(do, agent, server):
    do(lambda asked: agent.run.emergency_stop() or calls("wait"), ends="stopped")
    assert "reflexarc reset" in do(FINISH, ends="stopped").reason and not server.asked
    agent.run.reset()
    do(Says(calls=[("look", {})] * 6 + [("emergency_stop", {})]), lambda asked: calls("wait"), ends="stopped")
    agent.run.reset()
    do(FINISH)
