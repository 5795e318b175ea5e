"""The agent's loop: ask the model, do what it says, and tell it what happened, until the episode is over."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import TYPE_CHECKING

from reflexarc.control.model import prompt, tools
from reflexarc.control.model.context import Context, tokens_in
from reflexarc.control.model.endpoints import Model, without_keys
from reflexarc.control.model.limits import Allowance, Outcome
from reflexarc.control.model.seat import POLL_SECONDS, Seat
from reflexarc.control.model.talk import Endpoint, EndpointError, Exchange, Observation, Reply, Request
from reflexarc.drivers.errors import UsageError

if TYPE_CHECKING:
    from reflexarc.control.model.session import Session

PATIENCE_SECONDS = 300.0
_MOST_IDLE_TURNS = 3
_MOST_CALLS_A_TURN = 5
_SLOW_SECONDS = 30.0
_REFUSALS = (400, 413, 415, 422, 500)  # llama.cpp gives the last for a picture that its model cannot take
_TOO_LONG = ("context", "too long", "too large")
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
        self._sends_pictures = model.pictures
        self._idle_turns = 0
        self._was_paused = False
        self._context: Context

    def work(self, task: str) -> Outcome:
        manner = prompt.WITH_TOOLS if self._model.tools else prompt.IN_FENCES
        system = self._session.prompt(f"{prompt.AS_SUB_AGENT}\n\n{manner}" if self._ask else manner)
        opening = f"Your task: {task}\n\n{self._seat.observe().text}"
        specs = tools.tool_specs() if self._model.tools else []
        self._context = Context(system, opening, specs, self._model.context_tokens)
        while self._may_go_on():
            self._take_turn()
        self._seat.await_wound_up()
        assert self._seat.outcome is not None
        return self._seat.outcome

    def reflect(self, question: str, allowance: Allowance) -> None:
        """One turn after the episode, in which one program may run."""
        self._allowance = allowance
        self._context.tell(question)
        if self._may_go_on():
            self._take_turn(most_calls=1)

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

    def _take_turn(self, most_calls: int = _MOST_CALLS_A_TURN) -> None:
        if (outcome := self._allowance.take_turn()) is not None:
            return self._seat.end(outcome)
        if self._was_paused:
            self._was_paused = False
            self._context.tell(f"The operator's pause is over.\n{self._seat.observe().text}")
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
        observations = self._carry_out(reply, most_calls)
        told = [seen.text for seen in observations]
        self._session.run.record("model_told", by=self._name, turn=turn, texts=told)
        return self._context.add(Exchange(reply, observations))

    def _refuses_tools(self, error: EndpointError) -> bool:
        return self._model.tools and error.status in _REFUSALS and "tool" in str(error).casefold()

    # Asking.

    def _get_reply(self) -> Reply | None:
        """No endpoint says beforehand how much it takes, or whether it takes pictures, so a refusal is heeded."""
        has_pictures = self._sends_pictures
        while True:
            try:
                reply = self._await_reply(self._context.request(has_pictures))
            except EndpointError as error:
                if error.status not in _REFUSALS:
                    raise
                is_too_long = error.status == 413 or any(words in str(error).casefold() for words in _TOO_LONG)
                if is_too_long and self._context.shrink():
                    self._session.say("the endpoint takes less than that, so older turns are dropped")
                elif has_pictures and self._context.pictures:
                    self._session.say("the endpoint refused a request with pictures, so they are left out")
                    has_pictures = False
                else:
                    raise
            else:
                self._sends_pictures = has_pictures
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

    def _carry_out(self, reply: Reply, most_calls: int) -> list[Observation]:
        if reply.is_cut_off:
            return [self._idle("Your reply was cut off, so none of it was run. Be shorter.")] * (len(reply.calls) or 1)
        if not reply.calls:
            return [self._answer_text(reply.text)]
        observations = []
        for call in reply.calls[:most_calls]:
            try:
                observations.append(self._use(tools.tool_called(call.name, call.arguments)))
            except UsageError as error:
                observations.append(self._idle(f"That was not done: {error}"))
        surplus = Observation(f"That was not done: one turn may make {most_calls} calls.", is_error=True)
        return observations + [surplus] * len(reply.calls[most_calls:])

    def _answer_text(self, text: str) -> Observation:
        """Code in the words of a model that has tools may be a mere example, so it is not run."""
        try:
            tool = None if self._model.tools else tools.tool_written(text)
        except UsageError as error:
            return self._idle(f"That was not done: {error}")
        if tool is not None:
            return self._use(tool)
        if self._ask:
            self._ask(text)
            while not (self._seat.has_message or self._is_over()):
                time.sleep(POLL_SECONDS)
            return self._seat.observe()
        if self._seat.has_unreported_program or self._session.has_units_at_work():
            return self._use(tools.Wait())
        return self._idle(_NUDGE.format("Call run_program" if self._model.tools else "Reply with a ```python block"))

    def _use(self, tool: tools.Tool) -> Observation:
        self._idle_turns = 0
        if not (isinstance(tool, tools.EmergencyStop) or self._may_go_on()):
            return Observation("That was not done: the episode is over.", is_error=True)
        if self._model.tools:  # or else it stands in the reply
            self._session.say(tool.code if isinstance(tool, tools.RunProgram) else f"({tool.name})", margin="    ")
        seen = self._seat.use(tool, self._is_over)
        assert seen is not None  # it is abandoned only when the episode is over, and that is told
        self._session.say(seen.text.partition("\n")[0])
        return seen

    def _idle(self, complaint: str) -> Observation:
        self._idle_turns += 1
        self._session.say(complaint)
        if self._idle_turns >= _MOST_IDLE_TURNS:
            hint = "; if it cannot call tools, use --no-tools" if self._model.tools else ""
            self._seat.end(
                Outcome("stalled", f"the model gave nothing to run, {_MOST_IDLE_TURNS} times in a row{hint}")
            )
        return Observation(f"{complaint}\n{self._seat.observe().text}", is_error=True)
