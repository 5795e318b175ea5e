"""Calling the user's functions within the budget: compiled ones at once, the others by way of the interpreter."""

import numpy as np

from reflexarc.reflex_engine.cycle.arbiter_link import report
from reflexarc.reflex_engine.cycle.native import (
    call_shape,
    copy_slots,
    exchange_of,
    native,
    pointer_to,
    processor_ns,
    slot,
    view_memory,
    wall_ns,
)
from reflexarc.reflex_engine.cycle.recording import is_scheduled, note, record
from reflexarc.reflex_engine.exchange import MAX_QUESTIONS
from reflexarc.reflex_engine.layout import DEADLINE, DT, ELAPSED, Outcome
from reflexarc.reflex_engine.plan import TRUSTED, Function, Plan
from reflexarc.reflex_engine.reports import News, Report
from reflexarc.reflex_engine.tape import Marks

OVERRUNS_TO_FAULT = 3


@native
def is_answer(outcome: int) -> bool:
    return outcome <= Outcome.TRUE


@native
def is_native(function: Function) -> bool:
    return function.address != 0 and (function.memory_slots == 0 or function.memory_is_native != 0)


@native
def is_cheap(function: Function) -> bool:
    """Whether calling it costs less than finding out if that is needed, and changes nothing."""
    return function.address != 0 and function.is_bounded != 0 and function.memory_slots == 0


@native
def reads_have_changed(plan: Plan, function: Function) -> bool:
    if function.reads < 0 or function.judged_version == 0:
        return function.judged_version != plan.version
    reads, bit = function.reads, 0
    while reads:
        if reads & 1 and plan.changed_in[bit] > function.judged_version:
            return True
        reads, bit = reads >> 1, bit + 1
    return False


@native
def consult(plan: Plan, row: int) -> int:
    """Call a function's compiled code. If it has none that can answer, queue it for the interpreter."""
    function = plan.functions[row]
    if function.has_faulted or function.is_asked:
        return Outcome.UNANSWERED.value
    if is_native(function):
        outcome = _run_compiled(plan, row)
        if is_answer(outcome):
            function.result, function.ran_compiled = outcome, True
            function.judged_version = plan.version
            _record_call(plan, row)
        if outcome != Outcome.ASK_PYTHON:
            plan.is_behind |= not is_answer(outcome)
            return outcome
    lane = plan.lanes[function.lane]
    if lane.queued < MAX_QUESTIONS:
        lane.queue[lane.queued] = row
        lane.queued += 1
    else:
        plan.is_behind = True
    return Outcome.UNANSWERED.value


@native
def _record_call(plan: Plan, row: int) -> None:
    function = plan.functions[row]
    if is_scheduled(plan, function):
        note(plan, Marks.CALLED.value, row, plan.version)
    if function.log_slots:
        record(plan, Marks.LOG.value, function.serial, 1, slot(plan, plan.log), function.log_slots)


@native
def _run_compiled(plan: Plan, row: int) -> int:
    function = plan.functions[row]
    is_measured = plan.measured_functions != 0 and not (function.node and is_cheap(function))
    began_ns = wall_ns(plan) if is_measured else 0
    plan.heap[ELAPSED], plan.heap[DT] = function.elapsed, function.dt
    if function.output:
        for flag in range(plan.input_slots, plan.output_slots):
            plan.heap[plan.output + flag] = 0.0
    if function.is_bounded:
        outcome = call_shape(function.address, slot(plan, 0), function.block)
    else:
        outcome = _run_timed(plan, function)
    if is_measured:
        function.cost_ns = wall_ns(plan) - began_ns
    if function.output and outcome == Outcome.TRUE:
        copy_slots(slot(plan, function.output), slot(plan, plan.output), plan.output_slots)
    return outcome


@native
def _run_timed(plan: Plan, function: Function) -> int:
    started_ns = wall_ns(plan)
    deadline_ns = min(plan.due_ns, started_ns + plan.abort_ns)
    if started_ns >= min(plan.spent_ns, deadline_ns):
        return Outcome.UNANSWERED.value
    view_memory(pointer_to(slot(plan, DEADLINE)), 1, np.int64)[0] = deadline_ns
    exchange_of(plan.lanes[TRUSTED]).running = function.serial
    before = processor_ns(plan)
    outcome = call_shape(function.address, slot(plan, 0), function.block)
    used_ns = processor_ns(plan) - before
    exchange_of(plan.lanes[TRUSTED]).running = 0
    if outcome != Outcome.ABORTED:
        count_overrun(plan, function, used_ns > plan.budget_ns)
    elif used_ns > plan.budget_ns or (function.was_cut and used_ns > plan.budget_ns // 2):
        count_overrun(plan, function, True)
    # One that began late, or in a stall of the machine, is not at fault: it goes first in the next cycle.
    function.was_cut = outcome == Outcome.ABORTED
    return outcome


@native
def count_overrun(plan: Plan, function: Function, has_overrun: bool) -> None:
    function.overruns = function.overruns + 1 if has_overrun else 0
    if function.overruns >= OVERRUNS_TO_FAULT:
        fault(plan, function, Outcome.ABORTED.value)


@native
def fault(plan: Plan, function: Function, outcome: int) -> Report:
    function.has_faulted = True
    plan.tree_changed |= function.node != 0
    return report(plan, News.FAULT.value, function.serial, outcome)
