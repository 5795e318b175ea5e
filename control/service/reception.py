"""Takes each request in: who is calling, whether they may ask that now, and which part of the run answers."""

from typing import TYPE_CHECKING

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call, Refusal
from reflexarc.control.service.functions import Function
from reflexarc.control.service.reactor import Callback
from reflexarc.control.service.routes import routes
from reflexarc.control.service.unit_pool import UnitPool
from reflexarc.control.service.units import Unit
from reflexarc.control.service.vetting import vet
from reflexarc.drivers.errors import UsageError
from reflexarc.units import messages
from reflexarc.units.outcomes import COMMAND_REFUSED

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service


class Reception:
    def __init__(self, run: "Service") -> None:
        self._run, self._routes = run, routes(run)

    def handle(self, call: Call, request: messages.Request) -> None:
        run = self._run
        is_operator = call.key == run.operator.key
        unit = run.operator if is_operator else run.units.by_key.get(call.key)
        if isinstance(request, messages.Describe):
            call.reply(run.setup.layout)
        elif isinstance(request, messages.Ready) and (pool := self._pool_starting(call.key)):
            pool.on_ready(call)
        elif not unit or isinstance(request, messages.Ready):
            call.refuse("this unit has ended")
        elif isinstance(request, messages.OperatorRequest) and not is_operator:
            call.refuse("only the operator may do that")
        elif isinstance(request, messages.Call) and run.setup.is_rehearsal:
            call.escalate(Event(COMMAND_REFUSED, {"reason": "a routine is not run while a tree is being benched"}))
        elif not unit.is_confined or self._guarded(call, lambda: vet(request, run.layout)):
            self.route(call, unit, request)

    def _pool_starting(self, key: int) -> UnitPool | None:
        run = self._run
        return next((pool for pool in (run.pool, run.quarantine.pool) if pool and pool.is_starting(key)), None)

    def route(self, call: Call, unit: Unit, request: messages.Request) -> None:
        run = self._run
        if unit.limits and not self._guarded(call, lambda: run.limits.check(call, unit, request)):
            return
        if not run.pause.puts_off(call, unit, request):
            self._guarded(call, lambda: self._routes[type(request)](call, unit, request))
            run.settle()

    @staticmethod
    def _guarded(call: Call, handler: Callback) -> bool:
        try:
            handler()
        except UsageError as error:
            call.refuse(str(error))
        except Refusal as refusal:
            call.escalate(refusal.event)
        else:
            return True
        return False

    def when_ready(self, call: Call, unit: Unit, functions: list[Function], proceed: Callback, undo: Callback) -> None:
        """Go on with a call at once, or when its functions are compiled if that is expected of them.

        A repeatable run always waits, since compiled and interpreted sums can differ in their last bit.
        """
        run = self._run

        def go_on() -> None:
            run.turnstile.occupy(unit.id)
            if call.is_open and not self._guarded(call, proceed):
                undo()

        run.turnstile.occupy(unit.id, is_capped=False)
        prepared = [function for function in functions if function.origin in run.functions.prepared]
        run.functions.when_translated(functions if run.turnstile.is_locked else prepared, go_on)
