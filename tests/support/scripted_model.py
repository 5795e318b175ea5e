"""A stand-in for a model's endpoint, on loopback. It is no model: it gives the replies that a test has written.

It speaks the Messages, Chat Completions and Responses APIs, and refuses a conversation that they would refuse.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reflexarc import Model

APIS = ["anthropic", "openai", "responses"]  # as prefixes of a model's name


@dataclass
class Says:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    is_cut_off: bool = False
    thought: str = ""
    is_refusal: bool = False

    @property
    def functions(self):
        return [{"name": n, "arguments": a if isinstance(a, str) else json.dumps(a)} for n, a in self.calls]


@dataclass
class Fails:
    status: int
    message: object = "no"
    headers: dict = field(default_factory=dict)


def calls(name, **arguments):
    return Says(calls=[(name, arguments)])


def runs(code, **arguments):
    return calls("run_program", code=code, **arguments)


def _parts(content):
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        yield from _parts(part["content"]) if part["type"] == "tool_result" else [part]


def _as_messages(items):
    """The items of the Responses API, in the form of Chat Completions."""
    for item in items:
        content = item.get("content") or item.get("output") or []
        parts = [
            {"type": "text", "text": part["text"]}
            if "text" in part
            else {"type": "image_url", "image_url": {"url": part["image_url"]}}
            for part in ([] if isinstance(content, str) else content)
        ]
        message = {"role": item.get("role", "assistant"), "content": parts or content}
        match item.get("type"):
            case "reasoning":
                yield message | {"content": [item]}
            case "function_call":
                yield message | {"tool_calls": [{"id": item["call_id"]}]}
            case "function_call_output":
                yield message | {"role": "tool", "tool_call_id": item["call_id"]}
            case _:
                yield message


def _joined(messages):
    for is_said, group in itertools.groupby(messages, lambda message: message["role"] == "assistant"):
        if not is_said:
            yield from group
            continue
        said = list(group)
        content = [part for message in said for part in _parts(message["content"])]
        tool_calls = [call for message in said for call in message.get("tool_calls", ())]
        yield {"role": "assistant", "content": content, "tool_calls": tool_calls}


class Asked:
    """One request."""

    def __init__(self, path, headers, body):
        self.is_anthropic, self.headers, self.body = path.endswith("/messages"), headers, body
        self.is_responses = path.endswith("/responses")
        messages = body.get("messages") or [{"content": body["instructions"]}, *_joined(_as_messages(body["input"]))]
        self.system = body["system"] if self.is_anthropic else messages[0]["content"]
        self.messages = messages if self.is_anthropic else messages[1:]
        self.opening = self.messages[0]["content"]
        latest = list(itertools.takewhile(lambda message: message["role"] != "assistant", reversed(self.messages)))
        parts = [part for message in reversed(latest) for part in _parts(message["content"])]
        self.told = "\n".join(part["text"] for part in parts if part["type"] == "text")
        self.pictures = [
            part["source"]["data"] if self.is_anthropic else part["image_url"]["url"].partition(",")[2]
            for message in self.messages
            for part in _parts(message["content"])
            if part["type"].startswith("image")
        ]

    def flaw(self):
        open_calls = []
        for message in self.messages:
            blocks = message["content"] if isinstance(message["content"], list) else []
            if not (message["content"] or message.get("tool_calls")):
                return "a message is empty"
            if any(not block["text"].strip() for block in blocks if block["type"] == "text"):
                return "a text is blank"
            if blocks and blocks[-1]["type"] in ("thinking", "reasoning") and not message.get("tool_calls"):
                return "a reply ends in a thought"
            if any(part["type"] != "text" for block in blocks if block.get("is_error") for part in block["content"]):
                return "an error holds a picture"
            answered = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"] + [message.get("tool_call_id")]
            for call in filter(None, answered):
                if call not in open_calls:
                    return "a result has no call"
                open_calls.remove(call)
            if open_calls and message["role"] != "tool":
                return "a call has no result"
            open_calls += [b["id"] for b in blocks if b["type"] == "tool_use"]
            open_calls += [call["id"] for call in message.get("tool_calls", ())]
        return "the last turn is the model's" if open_calls or self.messages[-1]["role"] == "assistant" else None


class ScriptedModel(ThreadingHTTPServer):
    """Each step of a script is a reply, or a function of the request that gives one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ids = itertools.count()
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def play(self, *steps, sub_agent=()):
        self.steps, self.sub_agents_steps, self.asked, self.sub_agents_asked = list(steps), list(sub_agent), [], []

    @property
    def told(self):
        return [asked.told for asked in self.asked]

    def url(self, sdk):
        return f"http://127.0.0.1:{self.server_port}" + ("" if sdk == "anthropic" else "/v1")

    def model(self, sdk, **options):
        return Model(f"{sdk}:scripted", base_url=self.url(sdk), **options)

    def next_step(self, asked):
        is_sub_agent = "You are a sub-agent" in asked.system
        steps, log = (self.sub_agents_steps, self.sub_agents_asked) if is_sub_agent else (self.steps, self.asked)
        log.append(asked)
        if flaw := asked.flaw() or (not steps and "the script is over"):
            return Fails(404, flaw)
        step = steps.pop(0)
        return step(asked) if callable(step) else step

    def handle_error(self, request, client_address):
        """A client may leave before its reply."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = Asked(self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        step = self.server.next_step(asked)
        status, headers = (step.status, step.headers) if isinstance(step, Fails) else (200, {})
        if isinstance(step, Fails):
            reply = {"type": "error", "error": {"type": "error", "message": step.message}}
        else:
            form = self._message if asked.is_anthropic else self._response if asked.is_responses else self._completion
            reply = form(step)
        body = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _message(self, says):
        blocks = [{"type": "thinking", "thinking": says.thought, "signature": "signed"}] * bool(says.thought)
        blocks += [{"type": "text", "text": says.text}] * bool(says.text)
        blocks += [{"type": "tool_use", "id": self._id(), "name": name, "input": given} for name, given in says.calls]
        stop = "max_tokens" if says.is_cut_off else "tool_use" if says.calls else "end_turn"
        stop = "refusal" if says.is_refusal else stop
        head = {"id": self._id(), "type": "message", "role": "assistant", "model": "scripted"}
        return head | {"content": blocks, "stop_reason": stop, "usage": {"input_tokens": 900, "output_tokens": 100}}

    def _completion(self, says):
        tool_calls = [{"id": self._id(), "type": "function", "function": function} for function in says.functions]
        message = {"role": "assistant", "content": says.text or None, "tool_calls": tool_calls or None}
        message |= {"reasoning_content": says.thought or None, "refusal": says.text if says.is_refusal else None}
        for call in tool_calls[: bool(says.thought)]:
            call["extra_content"] = {"signature": "signed"}
        stop = "length" if says.is_cut_off else "tool_calls" if says.calls else "stop"
        head = {"id": self._id(), "object": "chat.completion", "created": 0, "model": "scripted"}
        usage = {"prompt_tokens": 900, "completion_tokens": 100, "total_tokens": 1000}
        return head | {"choices": [{"index": 0, "message": message, "finish_reason": stop}], "usage": usage}

    def _response(self, says):
        part = {"type": "output_text", "text": says.text, "annotations": []}
        part = {"type": "refusal", "refusal": says.text} if says.is_refusal else part
        items = [{"type": "reasoning", "summary": [], "encrypted_content": f"signed {says.thought}"}] * bool(
            says.thought
        )
        items += [{"type": "message", "role": "assistant", "status": "completed", "content": [part]}] * bool(says.text)
        items += [{"type": "function_call", "call_id": self._id(), **function} for function in says.functions]
        return {
            "id": self._id(),
            "object": "response",
            "status": "incomplete" if says.is_cut_off else "completed",
            "output": [item | {"id": self._id()} for item in items],
            "usage": {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000},
        }

    def _id(self):
        return f"id_{next(self.server.ids)}"

    def log_message(self, *_):
        pass


# A task on the rover. The cat steps into its way and a node copes; then it comes to the ledge, and that node does not.
SETS_A_TREE = """
def back_off():
    run_controller(lambda view: {"speed": -0.4}, until=lambda view: view["distance"] > 0.6, max_seconds=5)

set_reflex("too_close", lambda view: view["distance"] < 0.3, back_off, priority=2)
set_reflex("at_an_edge", lambda view: not view["ground_ahead"], lambda: act({"speed": 0}, 0.1), again_seconds=1000)
"""
DRIVES = """
try:
    run_controller(lambda view: {"speed": 0.8}, until=lambda view: not view["ground_ahead"], max_seconds=60)
finally:
    print("drove to", round(get_state()["x"], 1))
receive()
"""
ADDS_A_NARROWER_NODE = """
def reverse():
    run_controller(lambda view: {"speed": -0.4}, until=lambda view: view["x"] < 3.5, max_seconds=5)

set_reflex("the_ledge", lambda view: view["x"] > 3, reverse, under="at_an_edge", priority=3)
wait_until(lambda view: view["x"] < 3.5, max_seconds=10)
sleep(0.1)
"""
FINISHES = 'finish({"on_the_ground": not get_state()["fallen"], "backs_off": callable(back_off), "at": 51.507351})'
ROVER_TASK = [
    ("run_program", {"code": SETS_A_TREE}),
    ("run_program", {"code": DRIVES}),
    ("cancel", {}),
    ("run_program", {"code": ADDS_A_NARROWER_NODE}),
    ("run_program", {"code": FINISHES}),
]


def check_rover_task(told):
    """`told` is what came back from each of the task's first four calls."""
    has_set, has_driven, has_cancelled, has_added = told
    assert "ran to its end" in has_set and "Tree: 2 nodes, of which 2 act." in has_set, has_set
    assert "is still running" in has_driven, has_driven
    assert has_driven.count("\n- REFLEX_FAILED: reflex='at_an_edge', it ran to its end") == 1, has_driven
    assert re.search(r"'too_close': started (\d+), done \1, not done 0", has_driven), has_driven
    assert "was cancelled" in has_cancelled and "drove to 3.8" in has_driven + has_cancelled
    assert "'the_ledge': started 1, done 1, not done 0" in has_added and "Events" not in has_added, has_added
