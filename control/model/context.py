"""What of a long episode is sent to the model: the task, and as many of the latest turns as fit."""

from collections.abc import Sequence
from dataclasses import replace

from reflexarc.control.model.talk import Exchange, Observation, Request, ToolSpec

MOST_PICTURES = 8
_BYTES_PER_TOKEN = 3  # fewer than in prose, as in code and numbers
_TOKENS_PER_PICTURE = 1400
_KEPT_SHARE = 0.6


def tokens_in(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + 1


class Context:
    """It is cut seldom and by much, since an endpoint's cache serves only a beginning that has not changed."""

    def __init__(
        self, system: str, opening: str, tools: Sequence[ToolSpec], most_tokens: int, has_pictures: bool = True
    ) -> None:
        self._system, self._opening, self._tools, self._most_tokens = system, opening, tools, most_tokens
        self._has_pictures = has_pictures
        self._exchanges: list[Exchange] = []
        self._dropped = 0

    def add(self, exchange: Exchange) -> None:
        self._exchanges.append(exchange if self._has_pictures else _without_pictures(exchange))
        if self.tokens > self._most_tokens or self.pictures > MOST_PICTURES:
            self._cut()

    def tell(self, news: Observation) -> None:
        """Add to what the model was last told."""
        if not self._exchanges:
            self._opening += f"\n\n{news.text}"
            return
        exchange = self._exchanges.pop()
        *others, last = exchange.observations
        last = replace(last, text=f"{last.text}\n\n{news.text}", pictures=last.pictures + news.pictures)
        self.add(replace(exchange, observations=[*others, last]))

    def request(self) -> Request:
        note = (
            f"\n\n(Your first {self._dropped} turns have been dropped to save room. What they defined is still there: "
            "see dir(), reflexes(), facts.all() and recall().)"
        )
        return Request(self._system, self._opening + (note if self._dropped else ""), [*self._exchanges], self._tools)

    @property
    def tokens(self) -> int:
        """An estimate, on the high side."""
        return tokens_in(f"{self._system}{self._opening}{self._tools}") + sum(map(_tokens_of, self._exchanges))

    @property
    def pictures(self) -> int:
        return sum(len(seen.pictures) for exchange in self._exchanges for seen in exchange.observations)

    def shrink(self) -> bool:
        """For an endpoint that takes less than was thought. Returns whether there was anything to drop."""
        if len(self._exchanges) < 2:
            return False
        self._most_tokens = self.tokens - 1
        self._cut()
        return True

    def forgo_pictures(self) -> bool:
        """For an endpoint that takes none. Returns whether there were any."""
        if not self.pictures:
            return False
        self._has_pictures = False
        self._exchanges = [replace(_without_pictures(exchange), is_in_place=False) for exchange in self._exchanges]
        return True

    def _cut(self) -> None:
        is_too_long = self.tokens > self._most_tokens
        self._exchanges[:-1] = map(_without_pictures, self._exchanges[:-1])
        self._exchanges = [replace(exchange, is_in_place=False) for exchange in self._exchanges]
        excess = self.tokens - _KEPT_SHARE * self._most_tokens if is_too_long else 0
        while excess > 0 and len(self._exchanges) > 1:
            excess -= _tokens_of(self._exchanges.pop(0))
            self._dropped += 1


def _tokens_of(exchange: Exchange) -> int:
    reply = exchange.reply
    said = tokens_in(f"{reply.text}{reply.calls}{reply.thoughts}")
    return said + sum(tokens_in(seen.text) + _TOKENS_PER_PICTURE * len(seen.pictures) for seen in exchange.observations)


def _without_pictures(exchange: Exchange) -> Exchange:
    observations = [
        replace(seen, text=f"{seen.text}\n(The pictures are left out.)", pictures=()) if seen.pictures else seen
        for seen in exchange.observations
    ]
    return replace(exchange, observations=observations)
