"""What a device can offer beyond signals and inputs."""

import pytest
from lift import Lift
from rigs import node, shared_run, wipe_run
from waiting import escalates, named

import reflexarc
from reflexarc import (
    act,
    call,
    controller,
    drop_sense,
    emergency_stop,
    get_state,
    hold,
    release,
    run_controller,
    sense,
    senses,
    set_reflex,
    sleep,
    spawn,
    stream,
)


@pytest.fixture(scope="module")
def run():
    with shared_run(lambda: reflexarc.start(Lift, quiet=True)) as run:
        yield run


@pytest.fixture
def told(run):
    """Bring the lift down, and give a function for the events from then on."""
    wipe_run(run)
    for known in senses():
        drop_sense(known["name"])
    run_controller(lambda view: {"speed": max(-9, min(9, -view["height"]))}, until=lambda view: view["height"] == 0)
    before = len(run.events)
    return lambda: run.events[before:]


def height():
    return get_state()["height"]


def now():
    return get_state()["time"]


def at_3(view):
    return view["height"] == 3


def hop():
    act({"speed": 0.5}, 0.2)


def climb_for_5_steps(**options):
    return run_controller(lambda view: {"speed": 1}, max_seconds=0.05, **options)


@pytest.mark.parametrize(
    "climb", [climb_for_5_steps, lambda: act({"speed": 1}, 0.05), lambda: call("climb", steps=5)],
    ids=["controller", "act", "routine"],
)  # fmt: skip
def test_a_lower_call_pauses_and_goes_on_without_counting_the_pause(told, climb):
    set_reflex("hop", at_3, hop)
    start = now()
    report = climb()
    assert (report["steps"], report["interrupted_by"], height()) == (5, ["hop"], 15)
    assert now() - start == pytest.approx(0.25)
    sleep(0)
    assert [event for event in told() if event.name != "CLIMB_OVER"] == [
        {"event": "PAUSED", "by": "hop"},
        {"event": "RESUMED"},
    ]


def test_a_controller_response_pauses_a_call_too(told):
    set_reflex("hop", at_3, controller(lambda view: {"speed": 0.5}))
    assert (climb_for_5_steps()["interrupted_by"], height()) == (["hop"], 5.5)


def test_resume_false_ends_a_call_on_a_device_that_pauses(told):
    set_reflex("hop", at_3, hop)
    with escalates("PREEMPTED"):
        climb_for_5_steps(resume=False)
    assert not named(told(), "PAUSED")


def test_a_paused_program_of_a_node_goes_on_in_the_same_run(told):
    set_reflex("low", lambda view: view["height"] < 1, climb_for_5_steps)
    set_reflex("hop", at_3, hop, priority=1)
    sleep(0.3)
    assert (height(), node("low")["starts"], node("low")["last"]["done"]) == (15, 1, True)


def test_a_paused_hold_comes_back_and_a_paused_stream_comes_back_empty(told):
    set_reflex("hop", lambda view: view["height"] in (3, 18), hop)
    hold({"speed": 1})
    sleep(0.25)
    release()
    assert height() == 15
    with stream(hz=100, timeout=1) as policy:
        policy.send({"speed": [1] * 100})
        sleep(0.3)
        assert height() == 28
        policy.send({"speed": 2})
        sleep(0.01)
    assert height() == 30


def test_a_routine_runs_as_an_execution_and_its_result_is_in_the_report(told):
    report = call("climb", steps=4, speed=2)
    assert (report["ended"], report["returned"], report["steps"]) == ("returned", 8, 4)
    with pytest.raises(ValueError, match="did you mean 'climb'"):
        call("clime")


@pytest.mark.parametrize("command", [{"speed": 10}, {"sped": 1}, {"speed": [1, 2]}])
def test_a_routines_commands_are_checked_like_any_other(told, command):
    with escalates("COMMAND_REFUSED") as refused:
        call("command", **command)
    assert "spe" in refused.value.detail["reason"]
    assert height() == 0


def test_a_routine_that_fails_ends_its_call_and_not_the_device(told):
    with escalates("DEVICE_FAULT") as fault:
        call("jam")
    assert "the cable has jammed" in fault.value.detail["reason"]
    assert call("climb", steps=1)["returned"] == 2


@pytest.mark.parametrize("ending", ["stop", emergency_stop], ids=["a stop node", "going safe"])
def test_a_routine_is_closed_when_it_is_stopped(told, ending):
    set_reflex("guard", at_3, ending)
    with escalates("STOPPED"):
        call("climb", steps=100)
    sleep(0.02)
    assert (height(), len(named(told(), "CLIMB_OVER"))) == (3, 1)


def test_a_routine_holds_the_body_at_the_priority_that_it_reports(told):
    set_reflex("low", at_3, hop, priority=4)
    set_reflex("high", lambda view: view["height"] == 5, hop, priority=5)
    report = call("climb", steps=7, priority=5)
    assert (report["interrupted_by"], node("low")["starts"], len(named(told(), "HELD_BACK"))) == (["high"], 0, 1)
    set_reflex("low", lambda view: view["height"] == 18, hop)
    assert climb_for_5_steps()["interrupted_by"] == ["low"]


def test_a_sense_is_computed_with_each_state_for_conditions_and_programs(told):
    assert sense("high", lambda state: state["height"] > 2) == {"value": False, "error": None}
    assert sense("twice", "2 * state['height']") == {"value": 0, "error": None}
    assert sense("pair", "def pair(state):\n    return [state['height'], 'm']")["value"] == [0, "m"]
    set_reflex("ceiling", lambda view: view["sensed"]["high"], "stop")
    with escalates("STOPPED"):
        act({"speed": 1}, 1)
    assert get_state()["sensed"] == {"high": True, "twice": 6, "pair": [3, "m"]}
    assert senses()[1] == {"name": "twice", "code": "2 * state['height']", "value": 6, "error": None}
    assert sense("twice", "lambda state: -state['height']")["value"] == -3
    drop_sense("pair")
    assert get_state()["sensed"] == {"high": True, "twice": -3}
    with pytest.raises(ValueError, match="no sense 'pair'"):
        drop_sense("pair")


def test_a_senses_code_is_its_function_alone_and_defines_it_again(told):
    def third(state):
        return 3

    first, second = (lambda state: 1), (lambda state: abs(
        -2) + 0)  # fmt: skip
    for function in (first, second, third):
        sense(f"number {function(None)}", function)
    codes = [known["code"] for known in senses()]
    assert codes[::2] == ["lambda state: 1", "def third(state):\n    return 3"]
    assert [sense("again", code)["value"] for code in codes] == [1, 2, 3]


def test_a_stop_node_whose_sense_is_dropped_holds(told):
    sense("high", "state['height'] > 2")
    set_reflex("ceiling", lambda view: view["sensed"]["high"], "stop")
    act({"speed": 1})
    drop_sense("high")
    with escalates("STOPPED"):
        act({"speed": 1})


def test_a_sense_that_fails_or_loops_faults_itself_and_not_the_device(told):
    assert "ZeroDivisionError" in sense("ratio", "1 / state['height']")["error"]
    assert "SyntaxError" in sense("garbled", "1 +")["error"]
    sense("loops", "def loops(state):\n    while state['height'] > 1: pass")
    assert spawn(climb_for_5_steps).wait()["steps"] == 5
    listed = {known["name"]: known for known in senses()}
    assert (listed["ratio"]["value"], listed["ratio"]["error"]) == (0.2, None)
    assert "ran for more than" in listed["loops"]["error"]
    assert not named(told(), "DEVICE_FAULT")
