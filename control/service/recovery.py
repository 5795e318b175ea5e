"""Brings a new reactive process or interpreter up to date, and ends what was lost with the old one."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.forks import Forks
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.plan import CONFINED
from reflexarc.units.outcomes import REACTIVE_FAULT

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service


class Recovery:
    def __init__(self, run: "Service") -> None:
        self._run = run

    def restart_reactive(self, how: str, running: int) -> None:
        """Make the devices safe, end every execution, and start another process with the tree as it is."""
        run = self._run
        if run.player:
            run.player.give_up(f"the replay cannot go on: its reactive process {how}")
        for link in run.devices.links:
            link.reconnect("it is being connected to a new reactive process")
        event = Event(REACTIVE_FAULT, {"reason": f"the reactive process {how}, and is being started again"})
        run.engine.start_reactive()
        run.engine.reactive.post(run.setup)
        run.engine.reactive.post(run.senses.order)
        run.facts.share_with_translator(everything=True)
        run.nodes.forget_results()
        run.executions.end_all(event)
        run.arbiter.raise_event(event)
        run.functions.translate_again(lambda part: True)
        if culprit := run.functions.by_serial.get(running):
            run.functions.fault(culprit, f"the reactive process {how} while running it")
        if step := run.layout.profile.step_seconds:
            run.plan.set("devices", 0, steps=round(run.cycle_time / step))
        run.plan.write_all_again()

    def start_interpreters(self, forks: Forks, lane: int) -> None:
        briefing, on_lost = partial(self._briefing, lane), partial(self._on_interpreter_lost, lane)
        self._run.engine.interpreters[lane].start(forks, briefing, on_lost, partial(self._on_unloadable, lane))

    def _briefing(self, lane: int) -> Iterable[orders.Order]:
        run = self._run
        # At real-time priority, confined code could take the processor from the cycle.
        yield msgspec.structs.replace(run.setup, is_realtime=run.setup.is_realtime and lane != CONFINED)
        yield run.senses.order
        yield from run.facts.orders_for_interpreter()
        yield from run.units.orders_for_interpreter()
        yield from run.functions.orders_for_interpreter(lane)

    def _on_interpreter_lost(self, lane: int) -> None:
        """A controller must not carry on with its memory silently set back."""
        run = self._run
        for execution in list(run.executions.by_serial.values()):
            for function in execution.functions if execution.use else ():
                has_memory = function.part.has_memory or function.part.shares_memory
                if has_memory and function.lane == lane and not function.is_compiled:
                    run.functions.fault(function, "its memory was lost with the interpreter, which had to be replaced")

    def _on_unloadable(self, lane: int, serial: int, reason: str) -> None:
        function = self._run.functions.by_serial.get(serial)
        if function and function.lane == lane:
            function.definition.is_fatal = True  # a stop node stays, and would end each new interpreter too
            if not function.fault:
                self._run.functions.fault(function, reason)
