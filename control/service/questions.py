"""Passes units' questions to the host, and its answers back: the arbiter itself does nothing slow."""

import itertools
from collections import deque

from reflexarc.control.launch import Asker
from reflexarc.control.service.calls import Call
from reflexarc.control.service.units import Unit
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import encode_plain
from reflexarc.units import messages

MAX_OPEN_QUESTIONS, MAX_OPEN_QUESTION_BYTES = 256, 128 << 20


class Questions:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._open: dict[int, Call] = {}
        self._sizes: dict[int, int] = {}
        self._unheard: deque[tuple[int, Asker, messages.Ask]] = deque()
        self._host: Call | None = None

    def ask(self, call: Call, unit: Unit, request: messages.Ask) -> None:
        size = len(encode_plain(request))
        if len(self._open) >= MAX_OPEN_QUESTIONS or size + sum(self._sizes.values()) > MAX_OPEN_QUESTION_BYTES:
            limit = f"{MAX_OPEN_QUESTIONS} calls or {MAX_OPEN_QUESTION_BYTES >> 20} MB"
            raise UsageError(f"the host is still busy with earlier calls, and at its limit of {limit}")
        number = next(self._numbers)
        self._open[number], self._sizes[number] = call, size
        asker = Asker(unit.id, unit.name, unit.kind, unit.holder.node is not None, unit.is_confined)
        self._unheard.append((number, asker, request))
        if unit.kind == "agent":  # it waits for a model, whose programs need time to move
            call.wait_on_run(unit.id)
        self._pass_on()

    def await_one(self, call: Call, _operator: Unit, _request: messages.AwaitQuestion) -> None:
        self._host = call
        self._pass_on()

    def _pass_on(self) -> None:
        if self._host and self._host.is_open and self._unheard:
            number, asker, request = self._unheard.popleft()
            self._host.reply((number, asker, request.topic, request.arguments))

    def answer(self, call: Call, _operator: Unit, request: messages.Answer) -> None:
        asking = self._open.pop(request.question)
        del self._sizes[request.question]
        asking.reply(request.value) if request.error is None else asking.refuse(request.error)
        call.reply()
