"""The tree's nodes in the plan, with their conditions and their responses."""

import heapq
import itertools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reflexarc.control.arbiter import effects
from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call
from reflexarc.control.service.engine import Heard
from reflexarc.control.service.executions import Execution
from reflexarc.control.service.functions import Function, check_room, tier_of
from reflexarc.control.service.units import Unit
from reflexarc.drivers.errors import UsageError
from reflexarc.reflex_engine.plan import Source
from reflexarc.reflex_engine.plan_writer import Rows
from reflexarc.reflex_engine.tree import Does, Node, Reflex
from reflexarc.units import messages
from reflexarc.units.outcomes import REACTIVE_FAULT, STOPPED

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

PAGE_LENGTH = 50
_LISTING_PATIENCE_SECONDS = 1.0


@dataclass(eq=False)
class _Planted:
    """What stands in the plan for one node. One that answers an event has no row."""

    node: Node
    request: messages.SetReflex
    is_confined: bool
    row: int = 0
    condition: Function | None = None
    control: list[Function] = field(default_factory=list)
    execution: Execution | None = None  # its controller(...) response, armed or under way
    arming: tuple[int, int] = (0, 0)
    probe: int = 0
    fault: str = ""


def _size(request: messages.SetReflex) -> int:
    return len(request.program.pickled or b"") if request.program else 0


class Nodes:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self._rows = Rows()
        self._planted: dict[int, _Planted] = {}  # by the node's serial
        self._probes = itertools.count(1)
        self._listings: list[tuple[Call, messages.ListReflexes]] = []
        self._count = 0  # of those with a condition
        self._bytes = 0

    def row_of(self, node: Node | None) -> int:
        planted = self._planted.get(node.serial) if node else None
        return planted.row if planted else 0

    # Calls.

    def set_reflex(self, call: Call, unit: Unit, request: messages.SetReflex) -> None:
        run, when = self._run, request.when
        reflex = Reflex(
            name=request.name,
            does=Does(request.does),
            under=request.under,
            priority=request.priority,
            again_seconds=request.again_seconds,
            answers=when if isinstance(when, str) else None,
            tells=request.tells,
            stops=request.stops,
            is_protected=unit.holder.is_protected,
        )
        run.arbiter.tree.check(reflex)
        replaced = run.arbiter.tree.nodes.get(request.name)
        freed = _size(self._planted[replaced.serial].request) if replaced else 0
        check_room(_size(request), self._bytes - freed, "nodes' programs")
        condition = [] if isinstance(when, str) else run.functions.define(when, unit.lane)
        control: list[Function] = []

        def plant() -> None:
            node = run.arbiter.set_reflex(reflex, unit.principal.holder)
            when = next(iter(condition), None)
            planted = _Planted(node, request, unit.is_confined, condition=when, control=control)
            self._plant(planted)
            if when and when.fault:  # while the call waited for the compiler
                self._on_fault(planted, when)
            call.reply()

        def forget() -> None:
            for function in (*condition, *control):
                run.functions.forget(function)

        try:
            control += run.functions.define(request.control.parcel, unit.lane) if request.control else []
        except UsageError:
            forget()
            raise
        call.on_abandon = forget
        run.reception.when_ready(call, unit, [*control, *condition], plant, forget)

    def _plant(self, planted: _Planted) -> None:
        """A node that is replaced keeps its row, so the nodes under it stay, and no cycle goes by without it."""
        run, node, request = self._run, planted.node, planted.request
        if old := self._planted.get(node.serial):
            self._uproot(old, keeps_row=planted.condition is not None)
            planted.row = old.row
        self._planted[node.serial] = planted
        self._bytes += _size(request)
        run.trace.on_node(node, planted.condition.part if planted.condition else None)
        if not planted.condition:
            return
        if not planted.row:
            planted.row = self._rows.take()
            run.plan.fill("nodes", planted.row, serial=node.serial)
            self._count_rows(+1)
        planted.condition.on_fault = lambda function: self._on_fault(planted, function)
        device, action = self._action_of(planted)
        run.plan.set("functions", planted.condition.row, node=planted.row)
        self._write(
            planted,
            parent=self.row_of(node.parent),
            function=planted.condition.row,
            stops=request.stops,
            action_device=device,
            action=action,
            is_response=bool(planted.control),
            is_protected=node.reflex.is_protected,
            every=0 if request.stops else request.every,  # a guard judges every command
            for_seconds=request.for_seconds,
            is_true=False,
        )

    def _action_of(self, planted: _Planted) -> tuple[int, int]:
        """The device, and the number by which its commands name the action, which is 0 for none."""
        if not planted.request.action:
            return 0, 0
        device, name = self._run.layout.find("actions", planted.request.action)
        return device, self._run.layout.devices[device].profile.actions.index(name) + 1

    def _write(self, planted: _Planted, **fields: float) -> None:
        self._run.plan.set("nodes", planted.row, **fields)
        self._run.plan.set("plan", tree_changed=True)

    def _count_rows(self, change: int) -> None:
        self._count += change
        self._run.plan.set("plan", node_count=self._rows.count, has_nodes=self._count > 0, tree_changed=True)

    def _uproot(self, planted: _Planted, keeps_row: bool = False) -> None:
        run = self._run
        self._bytes -= _size(planted.request)
        if execution := planted.execution:
            run.executions.cut(execution, Event("cancelled")) if execution.use else run.executions.discard(execution)
            self._set_response(planted, None)
        for function in (*filter(None, [planted.condition]), *planted.control):
            run.functions.forget(function)
        if planted.row and not keeps_row:
            run.plan.fill("nodes", planted.row)
            self._rows.give_back(planted.row)
            self._count_rows(-1)
            planted.row = 0

    def drop(self, call: Call, unit: Unit, request: messages.DropReflexes) -> None:
        self._run.arbiter.drop_reflexes(request.names, unit.holder)
        call.reply()

    def list_some(self, call: Call, unit: Unit, request: messages.ListReflexes) -> None:
        """It waits a moment for the nodes that have just been set to be judged."""
        self._run.arbiter.tree.find(request.under)
        call.wait_on_run(unit.id)
        call.timer = self._run.reactor.timers.after(_LISTING_PATIENCE_SECONDS, lambda: self._list(call, request))
        self._listings.append((call, request))

    def answer_listings(self) -> None:
        while self._listings and not self._run.arbiter.turns.undecided:
            self._list(*self._listings.pop())

    def _list(self, call: Call, request: messages.ListReflexes) -> None:
        tree = self._run.arbiter.tree
        parent = tree.root if request.under is None else tree.nodes.get(request.under)
        children = parent.children.values() if parent else ()
        page = heapq.nlargest(request.start + PAGE_LENGTH, children, key=lambda node: node.place)[request.start :]
        call.reply([self.described(node) for node in page])

    def conditions_of(self, node: Node) -> list[Function]:
        """One, or none if it answers an event or is broken."""
        return [*filter(None, [self._planted[node.serial].condition])]

    def response_of(self, node: Node) -> list[Function]:
        """The functions of its `controller(...)`, if it has one."""
        return self._planted[node.serial].control

    def described(self, node: Node) -> dict[str, Any]:
        planted = self._planted[node.serial]
        tier = tier_of([*self.conditions_of(node), *planted.control])
        described = {
            "name": node.name,
            "holds": node.holds,
            "running": node in self._run.arbiter.turns.responding,
            "starts": node.starts,
            "last": node.last,
            "does": node.reflex.does.value,
            "priority": node.reflex.priority,
            "children": len(node.children),
            "protected": node.reflex.is_protected,
        }
        return described | ({"compiled": False, "fault": planted.fault} if node.is_broken else tier)

    # What the arbiter decides.

    def probe(self, node: Node) -> None:
        if (planted := self._planted.get(node.serial)) and planted.row:
            planted.probe = next(self._probes)
            self._write(planted, probe=planted.probe)

    def remove(self, node: Node) -> None:
        self._uproot(self._planted.pop(node.serial))

    def move(self, node: Node) -> None:
        planted = self._planted[node.serial]
        if planted.condition:
            self._run.functions.forget(planted.condition)
        planted.condition = None
        self._write(planted, parent=self.row_of(node.parent), function=0)

    def arm(self, node: Node, may_take: int, rank: int) -> None:
        planted = self._planted[node.serial]
        planted.arming = (may_take, rank)
        execution = planted.execution or self._create_response(planted)
        execution.may_take = may_take
        self._run.executions.write(execution, may_take=may_take, precedence=2 + rank)

    def act(self, node: Node) -> None:
        """The action goes with the next command, which is the one that makes the device safe."""
        device, action = self._action_of(self._planted[node.serial])
        if action:
            self._run.plan.set("devices", device, action=action)

    def start(self, effect: effects.Start) -> None:
        run, planted = self._run, self._planted[effect.node.serial]
        if planted.request.program:
            unit = run.units.add(effect.holder, is_confined=planted.is_confined)
            run.units.launch(unit, planted.request.program, effect.event)
        elif planted.request.control:
            execution = planted.execution or self._create_response(planted)
            run.executions.start(
                execution, run.units.add(effect.holder, "controller"), 0, planted.request.control.resume
            )

    def _create_response(self, planted: _Planted) -> Execution:
        run, control = self._run, planted.request.control
        assert control
        execution = run.executions.create(
            Source.CONTROLLER,
            lambda *ending: self._on_response_end(planted, *ending),
            planted.control,
            control.max_seconds,
            node=planted.row,
            ends_with_node=len(planted.control) == 1,
            is_armed=True,
            wants=0 if run.layout.channels else run.layout.all_channels,
        )
        self._set_response(planted, execution)
        return execution

    def _set_response(self, planted: _Planted, execution: Execution | None) -> None:
        planted.execution = execution
        self._run.plan.set("nodes", planted.row, response=execution.row if execution else 0)

    def _on_response_end(
        self, planted: _Planted, execution: Execution, report: dict[str, Any], event: Event | None
    ) -> None:
        run = self._run
        if planted.execution is execution:
            self._set_response(planted, None)
            run.functions.start_afresh(planted.control)
            if not execution.unit:  # it ended before the arbiter had given it the turn
                self.arm(planted.node, *planted.arming)
        if execution.unit:
            error = f"{event.name}: {event.detail.get('reason', '')}" if event else None
            run.units.end(
                execution.unit, messages.End(event.name, error=error) if event else messages.End("returned", report)
            )

    # What the cycle reports.

    def on_edge(self, report: Heard) -> None:
        planted = self._planted.get(report.subject)
        if not (planted and planted.row):
            return
        node, holds = planted.node, bool(report.code)
        if node.children and any(above.reflex.takes_turns for above in node.lineage()):
            self._await_slow_children(node) if holds else self._stop_awaiting_children(node)
        self._run.arbiter.note_edge(node, holds)

    def _await_slow_children(self, node: Node) -> None:
        """An interpreted condition answers a cycle or more after its parent's, and must still go before it."""
        for child in node.children.values():
            condition = self._planted[child.serial].condition
            if condition and not condition.is_compiled:
                self._run.arbiter.judge_again(child)

    def _stop_awaiting_children(self, node: Node) -> None:
        """A condition that held too briefly for them to answer still has its turn."""
        arbiter = self._run.arbiter
        if awaited := [child for child in arbiter.turns.undecided if child.parent is node]:
            for child in awaited:
                arbiter.note_judged(child)
            self._run.settle()

    def on_judged(self, report: Heard) -> None:
        if (planted := self._planted.get(report.subject)) and planted.probe == report.code:
            self._run.arbiter.note_judged(planted.node)

    def stopped_by(self, serial: int) -> Event:
        planted = self._planted.get(serial)
        if not planted:
            return Event(STOPPED, {"reason": "a stop node held, which has since been dropped", "by": None})
        name = planted.node.name
        planted.node.starts += 1
        reason = (
            f"the stop node {name!r} is broken: {planted.fault}"
            if planted.node.is_broken
            else f"the stop node {name!r} holds"
        )
        return Event(STOPPED, {"reason": reason, "by": name})

    def _on_fault(self, planted: _Planted, function: Function) -> None:
        node = planted.node
        for below in node.branch():
            self._planted[below.serial].fault = function.fault
        detail = {"reflex": node.name, "reason": f"the condition of {node.name!r} failed: {function.fault}"}
        self._run.arbiter.fault(node, Event(REACTIVE_FAULT, detail | function.place))
        self._run.settle()

    def forget_results(self) -> None:
        """For a new cycle, which knows of no node that holds."""
        for planted in self._planted.values():
            if planted.row:
                self._run.arbiter.note_edge(planted.node, False)
                self._run.arbiter.judge_again(planted.node)
