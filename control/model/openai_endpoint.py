"""A model behind the Chat Completions API: OpenAI's own, Ollama, llama.cpp or vLLM."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

import openai

from reflexarc.control.model import endpoints
from reflexarc.control.model.talk import PICTURE_TYPE, Reply, Request, ToolCall
from reflexarc.drivers.errors import UsageError


class SdkEndpoint:
    def __init__(self, model: endpoints.Model) -> None:
        self._model = model
        try:
            self._client = openai.OpenAI(**endpoints.client_options(model, openai))
        except openai.OpenAIError:
            raise UsageError(f"{model.bare_name} needs OPENAI_API_KEY, or the --base-url of its server") from None
        self.address, self.keys = endpoints.address_of(self._client.base_url), [self._client.api_key]

    def reply(self, request: Request) -> Reply:
        tools: Any = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.schema}}
            for t in request.tools
        ]
        # OpenAI's reasoning models refuse the old name, which is the one that all other servers know.
        limit: Any = {"max_tokens" if self._model.base_url else "max_completion_tokens": self._model.reply_tokens}
        with endpoints.explained_failures(self, self._model, openai):
            completion = self._client.chat.completions.create(
                model=self._model.bare_name, messages=list(_messages(request)), tools=tools or openai.omit, **limit
            )
            choice = completion.choices[0]
            return Reply(
                text=str(choice.message.content or choice.message.refusal or ""),
                calls=tuple(_call(call) for call in choice.message.tool_calls or ()),
                tokens=int(getattr(completion.usage, "total_tokens", 0) or 0),
                is_cut_off=choice.finish_reason in ("length", "content_filter"),
            )

    def close(self) -> None:
        self._client.close()


def _call(call: Any) -> ToolCall:
    arguments = call.function.arguments or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(str(call.id or f"call_{secrets.token_hex(4)}"), str(call.function.name), text)


def _messages(request: Request) -> Iterator[Any]:
    yield {"role": "system", "content": request.system}
    yield {"role": "user", "content": request.opening}
    for exchange in request.exchanges:
        reply, observations = exchange.reply, exchange.observations
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _json(call.arguments)}}
            for call in reply.calls
        ]
        yield {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
        for call, seen in zip(reply.calls, observations, strict=False):
            yield {"role": "tool", "tool_call_id": call.id, "content": seen.text}
        text = "The pictures:" if calls else observations[0].text  # a tool's message can hold none
        urls = [f"data:{PICTURE_TYPE};base64,{picture}" for seen in observations for picture in seen.pictures]
        if urls:
            pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            yield {"role": "user", "content": [{"type": "text", "text": text}, *pictures]}
        elif not calls:
            yield {"role": "user", "content": text}


def _json(arguments: str) -> str:
    """Servers parse the calls of earlier turns, so one that was garbled would fail every later request."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (RecursionError, ValueError):
        return "{}"
