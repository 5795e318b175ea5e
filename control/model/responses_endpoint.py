"""A model behind OpenAI's Responses API, the only one through which its reasoning models can call tools."""

from collections.abc import Iterator
from typing import Any

import openai

from reflexarc.control.model import endpoints
from reflexarc.control.model.openai_client import OpenAiClient
from reflexarc.control.model.talk import DeclinedError, Exchange, Observation, Reply, Request, ToolCall, picture_url


class SdkEndpoint(OpenAiClient):
    def reply(self, request: Request) -> Reply:
        tools: Any = [  # strict, the default, would have the model give every optional argument
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema, "strict": False}
            for t in request.tools
        ]
        with endpoints.explained_failures(self, self._model, openai):
            response = self._client.responses.create(
                model=self._model.bare_name,
                max_output_tokens=self._model.reply_tokens,
                instructions=request.system,
                input=list(_items(request)),
                tools=tools or openai.omit,
                store=False,
            )
            if response.error:
                raise RuntimeError(response.error.message)
            items = response.output
            parts = [part for item in items if item.type == "message" for part in item.content]
            refusal = "".join(part.refusal for part in parts if part.type == "refusal")
            if refusal or getattr(response.incomplete_details, "reason", None) == "content_filter":
                raise DeclinedError(refusal)
            is_replayable = all(item.encrypted_content for item in items if item.type == "reasoning")  # none is stored
            return Reply(
                text=response.output_text,
                calls=tuple(ToolCall(i.call_id, i.name, i.arguments) for i in items if i.type == "function_call"),
                tokens=int(getattr(response.usage, "total_tokens", 0) or 0),
                is_cut_off=response.status == "incomplete",
                thoughts=[item.to_dict() for item in items] if is_replayable else (),
            )


def _items(request: Request) -> Iterator[Any]:
    yield {"role": "user", "content": request.opening}
    for exchange in request.exchanges:
        yield from _said(exchange)
        for call, seen in zip(exchange.reply.calls, exchange.observations, strict=False):
            output = _parts(seen) if seen.pictures else seen.text
            yield {"type": "function_call_output", "call_id": call.id, "output": output}
        if not exchange.reply.calls:
            yield {"role": "user", "content": _parts(exchange.observations[0])}


def _said(exchange: Exchange) -> list[Any]:
    reply = exchange.reply
    if exchange.keeps_thoughts and reply.thoughts[-1]["type"] != "reasoning":  # a thought must lead to something
        return list(reply.thoughts)
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.sound_arguments}
        for call in reply.calls
    ]
    return [{"role": "assistant", "content": reply.text}] * bool(reply.text) + calls


def _parts(seen: Observation) -> list[Any]:
    pictures = [{"type": "input_image", "image_url": picture_url(one), "detail": "auto"} for one in seen.pictures]
    return [{"type": "input_text", "text": seen.text}, *pictures]
