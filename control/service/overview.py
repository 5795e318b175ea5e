"""All that a viewer shows of a run, in one reply."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from reflexarc.control.service.calls import Call
from reflexarc.control.service.engine import Heard
from reflexarc.control.service.functions import Function, tier_of
from reflexarc.reflex_engine.plan_writer import budget_seconds
from reflexarc.reflex_engine.tree import Node
from reflexarc.units import messages

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

_OUTPUT_CHARS = 2000
_MOST_UNITS = 50


class Overview:
    def __init__(self, run: "Service") -> None:
        self._run = run
        self._asking: list[tuple[Call, messages.GetOverview]] = []

    def ask(self, call: Call, _operator: object, request: messages.GetOverview) -> None:
        """The cycle measures what functions cost only from the first time that somebody asks for nodes."""
        if not request.most_nodes:
            call.reply(self._overview(request, {}))
            return
        self._asking.append((call, request))
        self._run.plan.set("plan", wants_costs=True, measured_functions=self._run.functions.row_count)

    def on_costs(self, report: Heard) -> None:
        costs = dict(enumerate((np.frombuffer(report.payload, np.int64) / 1e9).tolist()))
        while self._asking:
            call, request = self._asking.pop()
            call.reply(self._overview(request, costs))

    def _overview(self, request: messages.GetOverview, costs: dict[int, float]) -> dict[str, Any]:
        run = self._run
        nodes = itertools.islice(_in_order(run.arbiter.tree.root), request.most_nodes)
        units = itertools.islice(run.units.running.values(), _MOST_UNITS)
        return {
            "time": run.timers.now(),
            "budget_seconds": budget_seconds(run.layout, run.setup.budget_seconds),
            "interpreter_budget_seconds": run.setup.budget_seconds,
            "is_halted": run.devices.halt_event is not None,
            "is_paused": run.arbiter.body.is_model_paused,
            "devices": [{"name": k.name, "is_online": k.is_online, "trouble": k.trouble} for k in run.devices.links],
            "faults": list(run.functions.faults),
            "node_count": len(run.arbiter.tree.nodes),
            "nodes": [self._node(node, depth, costs) for node, depth in nodes],
            "executions": [
                {
                    "unit": e.unit.name,
                    "has_body": e.use.is_granted,
                    "is_paused": e.use.is_paused,
                    **_cost(e.functions, costs),
                }
                for e in run.executions.by_serial.values()
                if e.unit and e.use
            ],
            "channels": run.arbiter.body.owners(),
            "units": [
                {"id": unit.id, "name": unit.name, "kind": unit.kind, "priority": unit.holder.priority}
                | {"seconds": run.timers.now() - unit.started}
                | {"output": unit.process.output[-_OUTPUT_CHARS:] if unit.process else ""}
                for unit in units
            ],
            **run.news.since(request.news_seen),
        }

    def _node(self, node: Node, depth: int, costs: dict[int, float]) -> dict[str, Any]:
        nodes = self._run.nodes
        cost = _cost(nodes.conditions_of(node), costs)["cost_seconds"]
        described = nodes.described(node) | {"depth": depth, "cost_seconds": cost, "last": None}
        if response := nodes.response_of(node):
            faults = [function.fault for function in response if function.fault]
            described["response"] = _cost(response, costs) | {"unit": node.name, "faults": faults}
        return described


def _in_order(parent: Node, depth: int = 0) -> Iterator[tuple[Node, int]]:
    for child in sorted(parent.children.values(), key=lambda node: node.place, reverse=True):
        yield child, depth
        yield from _in_order(child, depth + 1)


def _cost(functions: list[Function], costs: dict[int, float]) -> dict[str, Any]:
    seconds = sum(costs.get(function.row, 0.0) for function in functions)
    return {"cost_seconds": seconds, **tier_of(functions)}
