"""A model behind Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any

import anthropic

from reflexarc.control.model import endpoints
from reflexarc.control.model.talk import PICTURE_TYPE, Observation, Reply, Request, ToolCall
from reflexarc.drivers.errors import UsageError

_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "refusal")


class SdkEndpoint:
    def __init__(self, model: endpoints.Model) -> None:
        self._model = model
        try:
            client = self._client = anthropic.Anthropic(**endpoints.client_options(model, anthropic))
        except anthropic.AnthropicError as error:
            raise UsageError(str(error)) from None
        self.address = endpoints.address_of(client.base_url)
        self.keys = [key for key in (client.api_key, client.auth_token) if key]
        if not (self.keys or client.credentials):
            raise UsageError(f"{model.bare_name} needs a key: set ANTHROPIC_API_KEY")

    def reply(self, request: Request) -> Reply:
        tools: Any = [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in request.tools]
        with endpoints.explained_failures(self, self._model, anthropic):
            message = self._client.messages.create(
                model=self._model.bare_name,
                max_tokens=self._model.reply_tokens,
                system=request.system,
                messages=list(_messages(request)),
                tools=tools or anthropic.omit,
                cache_control={"type": "ephemeral"},
            )
            blocks, usage = message.content, message.usage
            kinds = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
            is_thought_out = any("thinking" in block.type for block in blocks)
            return Reply(
                text="".join(block.text for block in blocks if block.type == "text"),
                calls=tuple(ToolCall(b.id, b.name, json.dumps(b.input)) for b in blocks if b.type == "tool_use"),
                tokens=sum(getattr(usage, kind, 0) or 0 for kind in kinds),
                is_cut_off=message.stop_reason in _CUT_OFF,
                verbatim=[block.to_dict() for block in blocks] if is_thought_out else None,
            )

    def close(self) -> None:
        self._client.close()


def _messages(request: Request) -> Iterator[Any]:
    yield {"role": "user", "content": request.opening}
    for exchange in request.exchanges:
        reply = exchange.reply
        said: list[Any] = [{"type": "text", "text": reply.text}] if reply.text else []
        said += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)} for c in reply.calls
        ]
        yield {"role": "assistant", "content": reply.verbatim or said}
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": _blocks(seen), "is_error": seen.is_error}
            for call, seen in zip(reply.calls, exchange.observations, strict=False)
        ]
        yield {"role": "user", "content": results or _blocks(exchange.observations[0])}


def _blocks(seen: Observation) -> list[Any]:
    sources = [{"type": "base64", "media_type": PICTURE_TYPE, "data": picture} for picture in seen.pictures]
    return [{"type": "text", "text": seen.text}, *({"type": "image", "source": source} for source in sources)]
