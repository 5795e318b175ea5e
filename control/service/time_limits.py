"""Limits on how long a thread of a unit may go on moving and waiting, which is a closed loop's `max_seconds`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call, Line, Refusal
from reflexarc.control.service.reactor import Countdown
from reflexarc.drivers.errors import UsageError
from reflexarc.units import messages
from reflexarc.units.outcomes import OUT_OF_TIME

if TYPE_CHECKING:
    from reflexarc.control.service.executions import Execution
    from reflexarc.control.service.service import Service
    from reflexarc.control.service.units import Unit

MAX_LIMITS = 100  # of one unit at once

# Never a call that lets go or stops.
_CUT_SHORT = (
    *(messages.RunController, messages.Act, messages.Hold, messages.Call, messages.OpenStream, messages.FeedStream),
    *(messages.WaitUntil, messages.Sleep, messages.GetState, messages.Join, messages.Receive),
)


@dataclass(eq=False)
class TimeLimit:
    line: Line  # each thread has its own
    event: Event
    countdown: Countdown = field(init=False)
    holds: list["Execution"] = field(default_factory=list)  # those set under it
    call: Call | None = None  # the last that it would cut short
    is_owed: bool = False  # it ran out between two calls, so the next one raises


class TimeLimits:
    def __init__(self, run: "Service") -> None:
        self._run = run

    def begin(self, call: Call, unit: "Unit", request: messages.BeginLimit) -> None:
        if len(unit.limits) >= MAX_LIMITS:
            raise UsageError(f"a unit may have {MAX_LIMITS} closed loops with max_seconds running at once")
        limit = TimeLimit(call.line, Event(OUT_OF_TIME, {"limit": request.number}))
        limit.countdown = self._run.pause.after(unit, request.seconds, lambda: self._run_out(limit))
        unit.limits[request.number] = limit
        call.reply()

    def end(self, call: Call, unit: "Unit", request: messages.EndLimit) -> None:
        if limit := unit.limits.pop(request.number, None):
            limit.countdown.cancel()
        call.reply(limit.countdown.left if limit else 0.0)

    def check(self, call: Call, unit: "Unit", request: messages.Request) -> None:
        for limit in _over(call, unit) if isinstance(request, _CUT_SHORT) else ():
            limit.call = call
            if limit.is_owed:
                limit.is_owed = False
                raise Refusal(limit.event)

    def note_hold(self, call: Call, unit: "Unit", hold: "Execution") -> None:
        for limit in _over(call, unit):
            limit.holds = [*(other for other in limit.holds if not other.cut and other is not hold), hold]

    def _run_out(self, limit: TimeLimit) -> None:
        for hold in limit.holds:  # the line that would have released it is not reached
            self._run.executions.cut(hold, Event("cancelled"))
        if limit.call and limit.call.is_open:
            limit.call.interrupt(limit.event)
        else:
            limit.is_owed = True


def _over(call: Call, unit: "Unit") -> list[TimeLimit]:
    return [limit for limit in unit.limits.values() if limit.line is call.line]
