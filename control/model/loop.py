"""The agent's loop: ask the model, do what it says, and tell it what happened, until the episode is over."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import TYPE_CHECKING

from reflexarc.control.model import prompt, tools
from reflexarc.control.model.context import Context, tokens_in
from reflexarc.control.model.endpoints import Model, without_keys
from reflexarc.control.model.limits import Allowance, Outcome
from reflexarc.control.model.seat import POLL_SECONDS, Seat
from reflexarc.control.model.talk import (
    Endpoint,
    EndpointError,
    Exchange,
    Observation,
    Reply,
    Request,
    ToolCall,
    not_done,
)
from reflexarc.drivers.errors import UsageError

if TYPE_CHECKING:
    from reflexarc.control.model.session import Session

PATIENCE_SECONDS = 300.0
_MOST_IDLE_TURNS = 3
_MOST_CALLS_A_TURN = 5
_SLOW_SECONDS = 30.0
_REFUSALS = (400, 413, 415, 422, 500)  # llama.cpp and Ollama give the last for what their model cannot take
_TOO_LONG = re.compile(r"context[ _-](length|size|window|limit)|too (long|large)", re.IGNORECASE)
_OF_PICTURES = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)
_CUT_OFF = "Your reply was cut off, so none of it was run. Be shorter."
_NUDGE = "Nothing was run. {}, or if the task is over, run a program that calls finish(result)."


class Loop:
    """One model's talk through one episode. A sub-agent's has `ask`, which passes its questions on."""

    def __init__(
        self,
        session: "Session",
        seat: Seat,
        model: Model,
        endpoint: Endpoint,
        allowance: Allowance,
        name: str = "model",
        ask: Callable[[str], None] | None = None,
    ) -> None:
        self._session, self._seat, self._allowance = session, seat, allowance
        self._model, self._endpoint, self._name, self._ask = model, endpoint, name, ask
        self._idle_turns = 0
        self._was_paused = False
        self._context: Context

    def work(self, task: str) -> Outcome:
        manner = prompt.WITH_TOOLS if self._model.tools else prompt.IN_FENCES
        system = self._session.prompt(f"{prompt.AS_SUB_AGENT}\n\n{manner}" if self._ask else manner)
        opening = f"Your task: {task}\n\n{self._seat.observe().text}"
        specs = tools.tool_specs() if self._model.tools else []
        self._context = Context(system, opening, specs, self._model.context_tokens, self._model.pictures)
        while self._may_go_on():
            self._take_turn()
        self._seat.await_wound_up()
        assert self._seat.outcome is not None
        return self._seat.outcome

    def reflect(self, question: str, allowance: Allowance) -> None:
        """One turn after the episode, in which one program may run."""
        self._allowance = allowance
        self._context.tell(Observation(question))
        if self._may_go_on():
            self._take_turn()

    def _is_over(self) -> bool:
        if (outcome := self._allowance.count_time(self._session.run.is_paused)) is not None:
            self._seat.end(outcome)
        return self._seat.is_over

    def _may_go_on(self) -> bool:
        """While the operator's pause lasts, the model is not called and nothing that it has asked for begins."""
        if self._session.run.is_paused and not self._is_over():
            self._session.say("paused by the operator")
            while self._session.run.is_paused and not self._is_over():
                time.sleep(POLL_SECONDS)
            self._was_paused = True
        return not self._is_over()

    def _take_turn(self) -> None:
        if (outcome := self._allowance.take_turn()) is not None:
            return self._seat.end(outcome)
        if self._was_paused:
            self._was_paused = False
            self._context.tell(self._observed("The operator's pause is over."))
        turn = self._allowance.turns
        self._session.say(f"turn {turn}: asking {self._model.bare_name}" + (f" as {self._name}" if self._ask else ""))
        try:
            reply = self._get_reply()
        except EndpointError as error:
            hint = "; for a model that cannot call tools, use --no-tools" if self._refuses_tools(error) else ""
            return self._seat.end(Outcome("endpoint_failed", f"{error}{hint}"))
        if reply is None:
            return None
        calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
        self._session.run.record("model_said", by=self._name, turn=turn, text=reply.text, calls=calls)
        self._session.say(reply.text, margin="| ")
        observations = self._carry_out(reply)
        told = [seen.text for seen in observations]
        self._session.run.record("model_told", by=self._name, turn=turn, texts=told)
        return self._context.add(Exchange(reply, observations))

    def _refuses_tools(self, error: EndpointError) -> bool:
        return self._model.tools and error.status in _REFUSALS and "tool" in str(error).casefold()

    # Asking.

    def _get_reply(self) -> Reply | None:
        """No endpoint says beforehand how much it takes, or whether it takes pictures, so a refusal is heeded."""
        while True:
            try:
                reply = self._await_reply(self._context.request())
            except EndpointError as error:
                if error.status not in _REFUSALS:
                    raise
                if (error.status == 413 or _TOO_LONG.search(str(error))) and self._context.shrink():
                    self._session.say("the endpoint takes less than that, so older turns are dropped")
                elif (error.status != 500 or _OF_PICTURES.search(str(error))) and self._context.forgo_pictures():
                    self._session.say("the endpoint refused a request with pictures, so they are left out")
                else:
                    raise
            else:
                return reply and self._accepted(reply)

    def _await_reply(self, request: Request) -> Reply | None:
        """On a thread that can be left behind: an SDK may sleep for as long as a server tells it to."""
        pending: Future[Reply] = Future()

        def call() -> None:
            try:
                pending.set_result(self._endpoint.reply(request))
            except BaseException as error:
                pending.set_exception(error)

        threading.Thread(target=call, name="reflexarc endpoint", daemon=True).start()
        began = noted = time.monotonic()
        while not wait([pending], POLL_SECONDS).done:
            if self._is_over():
                return None
            if time.monotonic() - noted > _SLOW_SECONDS:
                noted = time.monotonic()
                self._session.say(f"no reply after {noted - began:.0f} s; the robot is under its reflexes")
        return pending.result()

    def _accepted(self, reply: Reply) -> Reply:
        self._allowance.count_tokens(reply.tokens or self._context.tokens + tokens_in(f"{reply.text}{reply.calls}"))
        calls = tuple(
            replace(c, name=without_keys(c.name, self._endpoint), arguments=without_keys(c.arguments, self._endpoint))
            for c in reply.calls
        )
        text = without_keys(reply.text, self._endpoint).strip()
        return replace(reply, text=text or ("" if calls else "(nothing)"), calls=calls)

    # Doing.

    def _carry_out(self, reply: Reply) -> list[Observation]:
        self._idle_turns += 1  # until something is done
        if reply.is_cut_off:
            observations = [self._complain(_CUT_OFF)] + [Observation(_CUT_OFF, is_error=True)] * len(reply.calls[1:])
        else:
            observations = list(self._answer_calls(reply.calls)) or [self._answer_text(reply.text)]
        if self._idle_turns >= _MOST_IDLE_TURNS:
            reason = f"the model gave nothing to run, {_MOST_IDLE_TURNS} times in a row"
            if reply.is_cut_off:
                reason += "; its reply was cut off, so raise --reply-tokens or its server's context size"
            elif self._model.tools and not reply.calls:
                reason += "; if it cannot call tools, use --no-tools"
            self._seat.end(Outcome("stalled", reason))
        return observations

    def _answer_calls(self, calls: Sequence[ToolCall]) -> Iterator[Observation]:
        """A second program was written without knowing how the first would end, which may be with its guards unset."""
        for number, call in enumerate(calls):
            if number >= _MOST_CALLS_A_TURN and call.name != tools.EmergencyStop.name:
                yield not_done(f"one reply may make {_MOST_CALLS_A_TURN} calls.")
            elif call.name == tools.RunProgram.name and any(earlier.name == call.name for earlier in calls[:number]):
                yield not_done("one reply may run one program. See how that one went, then send this one again.")
            else:
                try:
                    yield self._use(tools.tool_called(call.name, call.arguments))
                except UsageError as error:
                    yield self._complain(not_done(error).text)

    def _answer_text(self, text: str) -> Observation:
        """Code in the words of a model that has tools may be a mere example, so it is not run."""
        try:
            tool = None if self._model.tools else tools.tool_written(text)
        except UsageError as error:
            return self._complain(not_done(error).text)
        if tool is not None:
            return self._use(tool)
        if self._ask:
            self._idle_turns = 0
            self._ask(text)
            while not (self._seat.has_message or self._is_over()):
                time.sleep(POLL_SECONDS)
            return self._seat.observe()
        if self._seat.has_unreported_program or self._session.has_units_at_work():
            return self._use(tools.Wait())
        how = "Call run_program" if self._model.tools else "Reply with a ```python block"
        return self._complain(_NUDGE.format(how))

    def _use(self, tool: tools.Tool) -> Observation:
        self._idle_turns = 0
        if not (isinstance(tool, tools.EmergencyStop) or self._may_go_on()):
            return not_done("the episode is over.")
        if self._model.tools:  # or else it stands in the reply
            self._session.say(tool.code if isinstance(tool, tools.RunProgram) else f"({tool.name})", margin="    ")
        seen = self._seat.use(tool, self._is_over)
        assert seen is not None  # it is abandoned only when the episode is over, and that is told
        self._session.say(seen.text.partition("\n")[0])
        return seen

    def _complain(self, complaint: str) -> Observation:
        self._session.say(complaint)
        return replace(self._observed(complaint), is_error=True)

    def _observed(self, preface: str) -> Observation:
        seen = self._seat.observe()
        return replace(seen, text=f"{preface}\n{seen.text}")
