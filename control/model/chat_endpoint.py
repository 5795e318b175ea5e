"""A model behind the Chat Completions API: Ollama, llama.cpp, vLLM or a gateway."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

import openai

from reflexarc.control.model import endpoints
from reflexarc.control.model.openai_client import OpenAiClient
from reflexarc.control.model.talk import DeclinedError, Reply, Request, ToolCall, picture_url


class SdkEndpoint(OpenAiClient):
    def reply(self, request: Request) -> Reply:
        tools: Any = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.schema}}
            for t in request.tools
        ]
        with endpoints.explained_failures(self, self._model, openai):
            completion = self._client.chat.completions.create(
                model=self._model.bare_name,
                max_tokens=self._model.reply_tokens,
                messages=list(_messages(request)),
                tools=tools or openai.omit,
            )
            choice = completion.choices[0]
            message, calls = choice.message, choice.message.tool_calls or ()
            if message.refusal or choice.finish_reason == "content_filter":
                raise DeclinedError(message.refusal)
            return Reply(
                text=str(message.content or ""),
                calls=tuple(map(_call, calls)),
                tokens=int(getattr(completion.usage, "total_tokens", 0) or 0),
                is_cut_off=choice.finish_reason == "length",
                thoughts=[_additions(part) for part in (message, *calls)],
            )


def _call(call: Any) -> ToolCall:
    arguments = call.function.arguments or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(str(call.id or f"call_{secrets.token_hex(4)}"), str(call.function.name), text)


def _additions(part: openai.BaseModel) -> dict[str, Any]:
    """Servers put a model's reasoning in fields of their own, and some refuse a call that comes back without it."""
    return {name: value for name, value in (part.model_extra or {}).items() if value is not None}


def _messages(request: Request) -> Iterator[Any]:
    yield {"role": "system", "content": request.system}
    yield {"role": "user", "content": request.opening}
    for exchange in request.exchanges:
        reply, observations = exchange.reply, exchange.observations
        of_message, *of_calls = reply.thoughts
        calls = [
            added | {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.sound_arguments}}
            for c, added in zip(reply.calls, of_calls, strict=True)
        ]
        yield of_message | {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
        for call, seen in zip(reply.calls, observations, strict=False):
            yield {"role": "tool", "tool_call_id": call.id, "content": seen.text}
        text = "The pictures:" if calls else observations[0].text  # a tool's message can hold none
        if urls := [picture_url(picture) for seen in observations for picture in seen.pictures]:
            pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            yield {"role": "user", "content": [{"type": "text", "text": text}, *pictures]}
        elif not calls:
            yield {"role": "user", "content": text}
