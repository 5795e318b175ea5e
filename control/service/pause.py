"""The operator's pause. The rules pause the model's executions; this stops its units' clocks as well."""

import weakref
from typing import TYPE_CHECKING

from reflexarc.control.service.calls import Call
from reflexarc.control.service.reactor import Callback, Countdown
from reflexarc.units import messages

if TYPE_CHECKING:
    from reflexarc.control.service.executions import Execution
    from reflexarc.control.service.service import Service
    from reflexarc.control.service.units import Unit

_PUT_OFF = (
    *(messages.SetReflex, messages.DropReflexes, messages.SetFact, messages.DropFact),
    *(messages.DefineSense, messages.DropSense, messages.Spawn, messages.Send, messages.Cancel),
)


class Pause:
    def __init__(self, run: "Service") -> None:
        self._run, self._body = run, run.arbiter.body
        self._paused_by = 0  # a process
        # To units' ids: a unit refers to its own countdowns, so as a value it would keep both for ever.
        self._countdowns: weakref.WeakKeyDictionary[Countdown, int] = weakref.WeakKeyDictionary()
        self._waits: weakref.WeakKeyDictionary[Execution, int] = weakref.WeakKeyDictionary()
        self._put_off: list[tuple[Call, Unit, messages.Request]] = []

    def _holds_up(self, unit: "Unit") -> bool:
        """Not a script that has paused the run itself, since it would never come to resume it."""
        unit = unit.principal
        if not self._body.is_model_paused or unit.holder.node or unit.holder.is_protected:
            return False
        return unit is not self._run.operator and unit.pid != self._paused_by

    def after(self, unit: "Unit", seconds: float, callback: Callback) -> Countdown:
        """Call back after so many seconds of the unit's own time."""
        countdown = Countdown(self._run.timers, seconds, callback)
        self._countdowns[countdown] = unit.id
        countdown.set_running(not self._holds_up(unit))
        return countdown

    def let_wait(self, wait: "Execution", unit: "Unit") -> None:
        """Start a wait that the cycle times, or keep it until the pause is over."""
        self._waits[wait] = unit.id
        self._run.executions.write(wait, is_granted=not self._holds_up(unit))

    def puts_off(self, call: Call, unit: "Unit", request: messages.Request) -> bool:
        """Confined code changes nothing meanwhile, or a new node could move the robot for it."""
        if not (unit.is_confined and self._holds_up(unit) and isinstance(request, _PUT_OFF)):
            return False
        self._put_off = [*(waiting for waiting in self._put_off if waiting[0].is_open), (call, unit, request)]
        self._run.turnstile.rest(unit.id)
        return True

    def set(self, call: Call, _operator: "Unit", request: messages.PauseModel) -> None:
        if request.is_paused not in (None, self._body.is_model_paused):
            self._body.is_model_paused, self._paused_by = bool(request.is_paused), request.pid
            running = self._run.units.running
            for countdown, number in list(self._countdowns.items()):
                if number in running:
                    countdown.set_running(not self._holds_up(running[number]))
            for wait, number in list(self._waits.items()):
                if wait.serial in self._run.executions.by_serial and number in running:
                    self.let_wait(wait, running[number])
            put_off, self._put_off = self._put_off, []
            for waiting in put_off:
                if waiting[0].is_open:
                    self._run.reception.route(*waiting)
        call.reply(self._body.is_model_paused)
