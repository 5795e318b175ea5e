"""Ending executions."""

from reflexarc.reflex_engine.cycle.arbiter_link import report
from reflexarc.reflex_engine.cycle.native import native
from reflexarc.reflex_engine.cycle.recording import note
from reflexarc.reflex_engine.plan import Execution, Plan, Source
from reflexarc.reflex_engine.reports import Ending, News
from reflexarc.reflex_engine.tape import Marks


@native
def is_under_way(execution: Execution) -> bool:
    """A response that is only waiting for its node is not."""
    is_waiting = execution.is_armed != 0 and not execution.is_active
    return execution.source != Source.FREE and not execution.has_ended and not is_waiting


@native
def end(plan: Plan, execution: Execution, ending: int, cause: int, value: float) -> None:
    execution.has_ended, execution.is_active, execution.output = True, False, 0
    plan.has_cut |= ending == Ending.STOPPED
    if ending >= Ending.REFUSED and ending != Ending.CUT:
        note(plan, Marks.ENDED.value, execution.serial, ending)
    ended = report(plan, News.ENDED.value, execution.serial, ending)
    ended.cause, ended.value, ended.seconds = cause, value, execution.elapsed
    ended.steps, ended.lost = execution.steps, execution.lost
    ended.compiled = plan.functions[execution.controller or execution.until].ran_compiled


@native
def end_those_that_drive(plan: Plan, device: int, ending: int) -> None:
    for row in range(1, plan.execution_count):
        execution = plan.executions[row]
        if is_under_way(execution) and execution.devices & 1 << device:
            end(plan, execution, ending, device, 0.0)


@native
def end_the_doomed(plan: Plan) -> None:
    """End what the arbiter has cut, or has lost its arbiter, a device or a function, whether or not a cycle runs."""
    has_expired = is_expired(plan)
    for row in range(1, plan.execution_count):
        execution = plan.executions[row]
        if not is_under_way(execution):
            continue
        controller, until = plan.functions[execution.controller], plan.functions[execution.until]
        needed = execution.devices | controller.devices | until.devices
        lost = plan.down if plan.down == (1 << plan.device_count) - 1 else plan.down & needed
        if execution.is_cut:
            end(plan, execution, Ending.CUT.value, 0, 0.0)
        elif has_expired:
            end(plan, execution, Ending.PLAN_EXPIRED.value, 0, 0.0)
        elif lost:
            end(plan, execution, Ending.DEVICE_DOWN.value, lowest_bit(lost), 0.0)
        elif controller.has_faulted or until.has_faulted:
            faulted = controller.serial if controller.has_faulted else until.serial
            end(plan, execution, Ending.FUNCTION_FAULT.value, faulted, 0.0)


@native
def is_expired(plan: Plan) -> bool:
    return plan.lease_ns != 0 and plan.clock_ns - plan.edited_ns > plan.lease_ns


@native
def lowest_bit(mask: int) -> int:
    bit = 0
    while not mask >> bit & 1:
        bit += 1
    return bit
