"""Measures, between cycles, the conditions that are too quick to be timed as they are judged."""

from reflexarc.reflex_engine.cycle.functions import is_cheap
from reflexarc.reflex_engine.cycle.native import call_shape, native, slot, wall_ns
from reflexarc.reflex_engine.plan import Plan

_FUNCTIONS_AT_A_TIME = 4
_CALLS = 16


@native
def measure_some(plan: Plan) -> None:
    for _ in range(min(_FUNCTIONS_AT_A_TIME, plan.measured_functions)):
        plan.measured = (plan.measured + 1) % plan.measured_functions
        function = plan.functions[plan.measured]
        if function.node and is_cheap(function):
            call_shape(function.address, slot(plan, 0), function.block)
            before_ns, began_ns = wall_ns(plan), wall_ns(plan)
            for _ in range(_CALLS):
                call_shape(function.address, slot(plan, 0), function.block)
            clock_ns = began_ns - before_ns
            function.cost_ns = max(1, (wall_ns(plan) - began_ns - clock_ns) // _CALLS)
