"""A model behind Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any

import anthropic

from reflexarc.control.model import endpoints
from reflexarc.control.model.talk import PICTURE_TYPE, DeclinedError, Observation, Reply, Request, ToolCall
from reflexarc.drivers.errors import UsageError

_CUT_OFF = ("max_tokens", "model_context_window_exceeded")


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
                timeout=self._client.timeout,  # without one of its own, the SDK refuses to wait for a long reply
            )
            if message.stop_reason == "refusal":
                raise DeclinedError(getattr(message.stop_details, "explanation", None))
            blocks, usage = message.content, message.usage
            kinds = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
            return Reply(
                text="".join(block.text for block in blocks if block.type == "text"),
                calls=tuple(ToolCall(b.id, b.name, json.dumps(b.input)) for b in blocks if b.type == "tool_use"),
                tokens=sum(getattr(usage, kind, 0) or 0 for kind in kinds),
                is_cut_off=message.stop_reason in _CUT_OFF,
                thoughts=_with_thoughts(blocks),
            )

    def close(self) -> None:
        self._client.close()


def _with_thoughts(blocks: list[Any]) -> list[Any]:
    """The API gives, but will not take back, a blank text or a reply that ends in a thought."""
    kept = [block.to_dict() for block in blocks if block.type != "text" or block.text.strip()]
    are_thoughts = ["thinking" in block["type"] for block in kept]
    return kept if any(are_thoughts) and not are_thoughts[-1] else []


def _messages(request: Request) -> Iterator[Any]:
    yield {"role": "user", "content": request.opening}
    for exchange in request.exchanges:
        reply = exchange.reply
        said: list[Any] = [{"type": "text", "text": reply.text}] if reply.text else []
        said += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.sound_arguments)}
            for call in reply.calls
        ]
        yield {"role": "assistant", "content": reply.thoughts if exchange.keeps_thoughts else said}
        results = [_result(call, seen) for call, seen in zip(reply.calls, exchange.observations, strict=False)]
        yield {"role": "user", "content": results or _blocks(exchange.observations[0])}


def _result(call: ToolCall, seen: Observation) -> dict[str, Any]:
    is_error = seen.is_error and not seen.pictures  # an error may hold only text
    return {"type": "tool_result", "tool_use_id": call.id, "content": _blocks(seen), "is_error": is_error}


def _blocks(seen: Observation) -> list[Any]:
    sources = [{"type": "base64", "media_type": PICTURE_TYPE, "data": picture} for picture in seen.pictures]
    return [{"type": "text", "text": seen.text}, *({"type": "image", "source": source} for source in sources)]
