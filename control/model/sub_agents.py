"""Sub-agents. Each is a unit that can be awaited, told and cancelled, while its talk goes on here, in the host."""

import contextlib
import secrets
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from reflexarc.control.launch import Asker
from reflexarc.control.model.limits import Outcome
from reflexarc.control.model.loop import PATIENCE_SECONDS, Loop
from reflexarc.control.model.seat import Seat
from reflexarc.drivers.errors import UsageError, explain
from reflexarc.units import episode, messages
from reflexarc.units.connection import RunEndedError
from reflexarc.units.outcomes import Event
from reflexarc.units.values import Value

if TYPE_CHECKING:
    from reflexarc.control.model.session import Session

MAX_SUB_AGENTS = 4
AGENT_ASKS = "AGENT_ASKS"
_CANCELLED = Outcome("cancelled", "its unit has ended")

Text = Annotated[str, msgspec.Meta(max_length=episode.MAX_TASK_CHARS)]


@dataclass
class _SubAgent:
    seat: Seat
    last_word: str = field(default_factory=secrets.token_hex)


class SubAgents:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._by_unit: dict[int, _SubAgent] = {}
        self._talking: set[Seat] = set()  # until its last program has ended, which can be after its unit
        self._lock = threading.Lock()
        session.run.answer(episode.AGENT_BEGIN, self._begin)
        session.run.answer(episode.AGENT_MESSAGE, self._pass_on)
        session.run.answer(episode.AGENT_RESULT, self._result)

    @property
    def seats(self) -> list[Seat]:
        with self._lock:
            return list(self._talking)

    def on_unit_ended(self, unit: object) -> None:
        if isinstance(unit, int) and (agent := self._by_unit.pop(unit, None)):
            agent.seat.end(_CANCELLED)

    def end_all(self) -> None:
        self._by_unit.clear()
        for seat in self.seats:
            seat.end(_CANCELLED)
            seat.await_wound_up()

    def _begin(self, asker: Asker, task: Text) -> str:
        session = self._session
        if asker.kind != "agent" or asker.unit in self._by_unit:
            raise UsageError("a sub-agent is started with delegate")

        def ask(question: str) -> None:
            session.seat.inbox.add(Event(AGENT_ASKS, {"unit": asker.name, "entry": asker.unit, "question": question}))

        agent = _SubAgent(Seat(session, PATIENCE_SECONDS, is_main=False, carried=session.seat.carried))
        loop = session.loop_for(agent.seat, f"{asker.name} {asker.unit}", ask)
        with self._lock:
            if session.seat.is_over:
                raise UsageError("the episode is over")
            if sum(not seat.is_over for seat in self._talking) >= MAX_SUB_AGENTS:
                raise UsageError(f"there may be at most {MAX_SUB_AGENTS} sub-agents at once")
            self._talking.add(agent.seat)
            self._by_unit[asker.unit] = agent
        if session.run.report_of(asker.unit):  # it was cancelled while it asked
            self.on_unit_ended(asker.unit)
        threading.Thread(target=self._work, args=(asker.unit, agent, loop, task), daemon=True).start()
        return agent.last_word

    def _work(self, unit: int, agent: _SubAgent, loop: Loop, task: str) -> None:
        try:
            loop.work(task)
        except Exception as error:  # whoever waits for it must hear of that too
            agent.seat.end(Outcome("stalled", explain(error)))
            agent.seat.await_wound_up()
        with self._lock:
            self._talking.discard(agent.seat)
        with contextlib.suppress(RunEndedError, UsageError):
            self._session.run.operator.request(messages.Send(unit, Value.of(agent.last_word, "", is_confined=False)))

    def _seat_of(self, asker: Asker) -> Seat:
        if not (agent := self._by_unit.get(asker.unit)):
            raise UsageError("this unit is no sub-agent")
        return agent.seat

    def _pass_on(self, asker: Asker, text: Text) -> None:
        self._seat_of(asker).add_message(text)

    def _result(self, asker: Asker) -> Any:
        outcome = self._seat_of(asker).outcome
        if outcome is None or outcome.ended != "finished":
            raise UsageError("it has not finished" if outcome is None else outcome.reason)
        return outcome.result
