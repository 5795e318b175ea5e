"""All three APIs against a scripted server, with no run."""

import socket
import threading
from dataclasses import replace

import pytest
from scripted_model import APIS, Fails, Says, ScriptedModel, calls

from reflexarc import Model, UsageError
from reflexarc.control.model.endpoints import open_endpoint
from reflexarc.control.model.talk import EndpointError, Exchange, Observation, Request
from reflexarc.control.model.tools import tool_specs

KEY = "sk-made-up-for-this-test"
AT_ONCE = {"retry-after-ms": 1}
OPENING = Request("system", "task", [], tool_specs())


@pytest.fixture(scope="module")
def server():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(params=APIS)
def sdk(request, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return request.param


def test_a_rate_limit_and_a_failure_are_retried_and_then_explained(server, sdk):
    endpoint = open_endpoint(server.model(sdk, api_key_env="OPENAI_API_KEY"))
    server.play(Fails(429, headers=AT_ONCE), Fails(503, headers=AT_ONCE), Says("here"))
    assert endpoint.reply(OPENING).text == "here"
    server.play(*[Fails(429, "slow down", AT_ONCE)] * 4)
    with pytest.raises(EndpointError, match=r"127\.0\.0\.1.* is limiting the rate of requests \(429\): slow down$"):
        endpoint.reply(OPENING)
    assert len(server.asked) == 3
    server.play(Fails(401, f"{KEY} is wrong"))
    with pytest.raises(EndpointError, match=r"refused the key \(401\): \[key\] is wrong$"):
        endpoint.reply(OPENING)
    assert len(server.asked) == 1 and KEY in str(server.asked[0].headers)
    server.play(Fails(200))
    with pytest.raises(EndpointError, match="gave no usable reply"):
        endpoint.reply(OPENING)


def test_a_silent_or_absent_endpoint_is_explained(server, sdk):
    released = threading.Event()
    server.play(lambda asked: released.wait(30) and Says("late"))
    with pytest.raises(EndpointError, match=r"too slow: no reply came within 0\.05 s"):
        open_endpoint(server.model(sdk, timeout=0.05, retries=0)).reply(OPENING)
    released.set()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        absent = Model(f"{sdk}:m", base_url=f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}", retries=0)
        with pytest.raises(EndpointError, match=r"^http://127\.0\.0\.1:\d+ cannot be reached"):
            open_endpoint(absent).reply(OPENING)


def test_another_server_is_sent_no_key_unless_one_is_named(server, sdk):
    server.play(Fails(401))
    with pytest.raises(EndpointError, match="--api-key-env"):
        open_endpoint(server.model(sdk)).reply(OPENING)
    assert KEY not in str(server.asked[0].headers)
    with pytest.raises(UsageError, match="is not set") as refusal:
        open_endpoint(server.model(sdk, api_key_env=KEY))
    assert KEY not in str(refusal.value)


def sent_back(server, sdk, says, is_in_place=True):
    endpoint = open_endpoint(server.model(sdk))
    server.play(says, calls("look"))
    reply = endpoint.reply(OPENING)
    endpoint.reply(replace(OPENING, exchanges=[Exchange(reply, [Observation("seen")], is_in_place)]))
    return str(server.asked[1].body)


def test_thoughts_go_back_with_their_calls_and_signed_ones_only_in_their_place(server, sdk):
    thinks = Says("\n\n", [("look", {})], thought="ponder")
    sent = sent_back(server, sdk, replace(thinks, text=thinks.text if sdk == "anthropic" else "So."))
    assert "ponder" in sent and "signed" in sent
    assert ("ponder" in sent_back(server, sdk, replace(thinks, text=""), is_in_place=False)) == (sdk == "openai")


def test_a_long_reply_may_be_asked_for(server, sdk):
    server.play(Says("here"))
    assert open_endpoint(server.model(sdk, reply_tokens=64_000)).reply(OPENING).text == "here"


def test_a_refusal_is_told_as_one(server, sdk):
    server.play(Says("I will not.", is_refusal=True))
    with pytest.raises(EndpointError, match="declined to go on"):
        open_endpoint(server.model(sdk)).reply(OPENING)


def test_openai_is_asked_to_store_nothing_and_to_force_no_argument(server):
    server.play(Says("here"))
    open_endpoint(server.model("responses")).reply(OPENING)
    body = server.asked[0].body
    assert body["store"] is False and {tool["strict"] for tool in body["tools"]} == {False}
