"""Puts the queued functions to the interpreter, and takes its answers, now or in a later cycle."""

from reflexarc.reflex_engine.cycle.arbiter_link import attach, report
from reflexarc.reflex_engine.cycle.edges import take_result
from reflexarc.reflex_engine.cycle.functions import count_overrun, fault, is_answer
from reflexarc.reflex_engine.cycle.native import (
    address_of,
    copy_slots,
    exchange_of,
    has_rung,
    native,
    ring,
    slot,
    wait_for,
    wall_ns,
    watch,
)
from reflexarc.reflex_engine.cycle.recording import is_scheduled, note, record
from reflexarc.reflex_engine.exchange import DATA_SLOTS, PACKED_LOG_SLOTS, REASON_SLOTS, Question
from reflexarc.reflex_engine.layout import TIME, Outcome
from reflexarc.reflex_engine.plan import Function, Phase, Plan
from reflexarc.reflex_engine.reports import News
from reflexarc.reflex_engine.tape import Marks

_SILENT_NS = 3_000_000_000
_LONGEST_WAIT_NS = 100_000_000


@native
def ask(plan: Plan, phase: int) -> None:
    """Hand over the queue if the interpreter is free. What is not handed over is queued again when it is next due."""
    queued, plan.queued = plan.queued, 0
    if plan.asked_ns or not queued:
        plan.is_behind |= queued != 0
        return
    exchange = exchange_of(plan)
    copy_slots(address_of(exchange.heap), slot(plan, 0), plan.view_slots)
    count = data = 0
    for row in plan.queue[:queued]:
        function, question = plan.functions[row], exchange.questions[count]
        if data + function.memory_slots + plan.output_slots + PACKED_LOG_SLOTS > DATA_SLOTS:
            plan.is_behind = True
            break
        question.serial, question.elapsed, question.dt = function.serial, function.elapsed, function.dt
        question.data, question.memory_slots = data, function.memory_slots
        question.has_memory = function.memory_is_native
        copy_slots(address_of(exchange.data) + 8 * data, slot(plan, function.memory), function.memory_slots)
        data += function.memory_slots + (plan.output_slots + PACKED_LOG_SLOTS if function.output else 0)
        function.is_asked, function.asked_probe = True, plan.nodes[function.node].probe
        plan.asked[count] = row
        if is_scheduled(plan, function):
            note(plan, Marks.CALLED.value, row, plan.version)
        count += 1
    exchange.count, exchange.reached, exchange.until_ns = count, 0, plan.spent_ns
    exchange.asked += 1
    plan.asked_ns, plan.asked_phase, plan.asked_version = wall_ns(plan), phase, plan.version
    plan.asked_turn, plan.asked_time = turn_of(plan, phase), plan.heap[TIME]
    ring(plan, plan.question_bell)


@native
def turn_of(plan: Plan, phase: int) -> int:
    """An answer stands for as long as this does not change."""
    return plan.turn if phase == Phase.GUARD else plan.round if phase == Phase.LEAD else -plan.version


@native
def ask_and_wait(plan: Plan, phase: int, is_needed: bool) -> bool:
    """Whether answers came while the budget lasted, so that the phase should be gone through again."""
    is_needed |= plan.queued != 0
    ask(plan, phase)
    if not (is_needed and plan.asked_ns):
        return False
    watch(plan, 0, plan.answer_bell, False)
    wait_for(plan, 1, min(plan.spent_ns, plan.began_ns + _LONGEST_WAIT_NS))
    has_answers = take_answers(plan)
    plan.is_behind |= not has_answers
    return has_answers


@native
def take_answers(plan: Plan) -> bool:
    exchange = exchange_of(plan)
    if not (has_rung(plan, plan.answer_bell) and plan.asked_ns and exchange.answered == exchange.asked):
        return False
    plan.asked_ns, plan.has_changed = 0, True
    for index in range(min(exchange.count, len(plan.asked))):
        function, question = plan.functions[plan.asked[index]], exchange.questions[index]
        if function.is_asked and function.serial == question.serial:  # it may have been dropped meanwhile
            function.is_asked = False
            if index < exchange.reached:
                function.cost_ns = question.processor_ns
                _take_answer(plan, function, question)
            if index >= exchange.reached or not is_answer(question.outcome):
                plan.is_behind = True
                if is_scheduled(plan, function):
                    note(plan, Marks.NOT_ANSWERED.value, plan.asked[index], plan.asked_version)
    return True


@native
def _take_answer(plan: Plan, function: Function, question: Question) -> None:
    exchange, outcome = exchange_of(plan), question.outcome
    if function.node and plan.asked_phase == Phase.REST:
        plan.agendas[Phase.REST.value].cursor = plan.nodes[function.node].entry + 1
    if outcome in (Outcome.FAULTED.value, Outcome.REFUSED.value):
        attach(plan, fault(plan, function, outcome), address_of(exchange.reason), REASON_SLOTS)
    elif outcome != Outcome.UNANSWERED and not function.awaits_compiling:
        count_overrun(plan, function, question.processor_ns > plan.interpreter_budget_ns)
    if not is_answer(outcome) or function.has_faulted:
        return

    data = address_of(exchange.data) + 8 * question.data
    function.memory_is_native = question.has_memory != 0 and question.memory_slots == function.memory_slots
    if function.memory_is_native:
        copy_slots(slot(plan, function.memory), data, function.memory_slots)
    if function.output:
        copy_slots(slot(plan, function.output), data + 8 * question.memory_slots, plan.output_slots)
        if 0 < question.log_slots <= PACKED_LOG_SLOTS:
            log = data + 8 * (question.memory_slots + plan.output_slots)
            record(plan, Marks.LOG.value, function.serial, 0, log, question.log_slots)
    function.result, function.ran_compiled, function.is_unread = outcome, False, True
    function.judged_version, function.judged_turn = plan.asked_version, plan.asked_turn
    function.judged_ns = plan.clock_ns
    if function.node:
        _take_node_answer(plan, function)


@native
def _take_node_answer(plan: Plan, function: Function) -> None:
    node = plan.nodes[function.node]
    if node.probe == function.asked_probe and plan.nodes[node.parent].is_open and not node.is_helpless:
        node.judged_at = plan.asked_time
        plan.is_behind |= node.first_child != 0 and plan.asked_phase == Phase.REST and function.result != node.is_true
        take_result(plan, function.node, function.result == Outcome.TRUE)
    else:
        function.judged_version = function.judged_turn = 0


@native
def watch_interpreter(plan: Plan) -> None:
    if plan.asked_ns and plan.clock_ns - plan.asked_ns > _SILENT_NS + 4 * plan.interpreter_budget_ns:
        plan.asked_ns = plan.clock_ns
        report(plan, News.INTERPRETER_SILENT.value, 0, 0)
