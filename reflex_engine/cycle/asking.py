"""Puts the queued functions to the interpreters, and takes their answers, now or in a later cycle."""

from reflexarc.reflex_engine.cycle.agendas import agenda_of
from reflexarc.reflex_engine.cycle.arbiter_link import attach, report, send_reports
from reflexarc.reflex_engine.cycle.edges import take_result
from reflexarc.reflex_engine.cycle.functions import count_overrun, fault, is_answer
from reflexarc.reflex_engine.cycle.native import (
    NO_DESCRIPTOR,
    address_of,
    copy_slots,
    exchange_of,
    has_rung,
    is_ready,
    native,
    ring,
    slot,
    wait_for,
    wall_ns,
    watch,
)
from reflexarc.reflex_engine.cycle.recording import is_scheduled, note, record
from reflexarc.reflex_engine.exchange import DATA_SLOTS, MAX_QUESTIONS, PACKED_LOG_SLOTS, REASON_SLOTS, Question
from reflexarc.reflex_engine.layout import TIME, Outcome
from reflexarc.reflex_engine.plan import CONFINED, LANES, PROTECTED, TRUSTED, Asked, Function, Lane, Phase, Plan
from reflexarc.reflex_engine.reports import News
from reflexarc.reflex_engine.tape import Marks

_SILENT_NS = 3_000_000_000
_LONGEST_WAIT_NS = 100_000_000
_REPLAY_PATIENCE_NS = 20_000_000_000


@native
def ask(plan: Plan, lane: Lane, phase: int) -> None:
    """Hand over the queue if the interpreter is free. What is not handed over is queued again when it is next due."""
    queued, lane.queued = lane.queued, 0
    if lane.asked_ns or not queued:
        plan.is_behind |= queued != 0
        return
    exchange = exchange_of(lane)
    copy_slots(address_of(exchange.heap), slot(plan, 0), plan.view_slots)
    count = data = 0
    for row in lane.queue[:queued]:
        function, question, asked = plan.functions[row], exchange.questions[count], lane.asked[count]
        if data + function.memory_slots + plan.output_slots + PACKED_LOG_SLOTS > DATA_SLOTS:
            plan.is_behind = True
            break
        asked.row, asked.serial, asked.data, asked.memory_slots = row, function.serial, data, function.memory_slots
        question.serial, question.elapsed, question.dt = function.serial, function.elapsed, function.dt
        question.data, question.memory_slots = data, function.memory_slots
        question.has_memory = function.memory_is_native
        copy_slots(address_of(exchange.data) + 8 * data, slot(plan, function.memory), function.memory_slots)
        data += function.memory_slots + (plan.output_slots + PACKED_LOG_SLOTS if function.output else 0)
        function.is_asked, function.asked_probe = True, plan.nodes[function.node].probe
        if is_scheduled(plan, function):
            note(plan, Marks.CALLED.value, row, plan.version)
        count += 1
    exchange.count, exchange.reached, exchange.until_ns = count, 0, plan.spent_ns
    exchange.asked += 1
    lane.count, lane.asked_ns, lane.phase, lane.version = count, wall_ns(plan), phase, plan.version
    lane.turn, lane.time = turn_of(plan, phase), plan.heap[TIME]
    ring(plan, lane.question_bell)


@native
def turn_of(plan: Plan, phase: int) -> int:
    """An answer stands for as long as this does not change."""
    return plan.turn if phase == Phase.GUARD else plan.round if phase == Phase.LEAD else -plan.version


@native
def is_asking(plan: Plan) -> bool:
    return plan.lanes[TRUSTED].asked_ns | plan.lanes[CONFINED].asked_ns | plan.lanes[PROTECTED].asked_ns != 0


@native
def last_asked_version(plan: Plan) -> int:
    return max(plan.lanes[TRUSTED].version, plan.lanes[CONFINED].version, plan.lanes[PROTECTED].version)


@native
def is_rest_owed(plan: Plan) -> bool:
    """Whether an interpreter is free again that was too busy, or not ready, for the rest of the tree."""
    is_owed = False
    for index in range(LANES):
        is_owed |= plan.lanes[index].rest_is_owed != 0 and not plan.lanes[index].asked_ns
    return is_owed


@native
def watch_bells(plan: Plan) -> None:
    """They take the first places among the watched descriptors."""
    for index in range(LANES):
        lane = plan.lanes[index]
        watch(plan, index, lane.answer_bell if lane.asked_ns else NO_DESCRIPTOR, False)


@native
def have_answered(plan: Plan) -> bool:
    return is_ready(plan, TRUSTED) or is_ready(plan, CONFINED) or is_ready(plan, PROTECTED)


@native
def ask_and_wait(plan: Plan, phase: int, is_needed: bool) -> bool:
    """Whether answers came while the budget lasted, so that the phase should be gone through again."""
    for index in range(LANES):
        is_needed |= plan.lanes[index].queued != 0
        ask(plan, plan.lanes[index], phase)
    if not (is_needed and is_asking(plan)):
        return False
    watch_bells(plan)
    wait_for(plan, LANES, min(plan.spent_ns, plan.due_ns, plan.began_ns + _LONGEST_WAIT_NS))
    # A replay's interpreter may have only just been started, and no robot is waiting.
    while plan.is_faithful and wall_ns(plan) < plan.edited_ns + _REPLAY_PATIENCE_NS:
        if wall_ns(plan) > plan.alive_ns + _LONGEST_WAIT_NS:
            plan.alive_ns = wall_ns(plan)
            report(plan, News.ALIVE.value, 0, 0)
            send_reports(plan)
        if have_answered(plan):
            break
        wait_for(plan, LANES, wall_ns(plan) + _LONGEST_WAIT_NS)
    has_answers = take_answers(plan)
    plan.is_behind |= not has_answers
    return has_answers


@native
def take_answers(plan: Plan) -> bool:
    has_answers = False
    for index in range(LANES):
        lane = plan.lanes[index]
        exchange = exchange_of(lane)
        if is_ready(plan, index) and has_rung(plan, lane.answer_bell) and exchange.answered == exchange.asked:
            _take_answers_of(plan, lane, exchange.reached)
            if lane.phase == Phase.REST:
                _move_cursor(plan, index, max(0, min(exchange.reached, lane.count)))
            has_answers = True
    return has_answers


@native
def _take_answers_of(plan: Plan, lane: Lane, reached: int) -> None:
    lane.asked_ns, plan.has_changed = 0, True
    for index in range(lane.count):
        asked, question = lane.asked[index], exchange_of(lane).questions[index]
        function = plan.functions[asked.row]
        if function.is_asked and function.serial == asked.serial:  # it may have been dropped meanwhile
            function.is_asked = False
            outcome = question.outcome if index < reached else Outcome.UNANSWERED.value
            if index < reached:
                function.cost_ns = question.processor_ns
                _take_answer(plan, lane, asked, question, max(outcome, Outcome.FALSE.value))
            if not is_answer(outcome):
                plan.is_behind = True
                # It was still starting, or loading the function. A slow device's next state may be long in coming.
                was_not_ready = outcome == Outcome.UNANSWERED and (index < reached or not reached)
                lane.rest_is_owed |= was_not_ready and lane.phase == Phase.REST and not plan.is_stepped
                if is_scheduled(plan, function):
                    note(plan, Marks.NOT_ANSWERED.value, asked.row, lane.version)


@native
def _move_cursor(plan: Plan, index: int, reached: int) -> None:
    """The next lap starts after the last node that was reached. Of two lanes, one that is short of time has the say."""
    lane, trusted, confined = plan.lanes[index], plan.lanes[TRUSTED], plan.lanes[CONFINED]
    lane.is_cut_short = reached < lane.count or reached == MAX_QUESTIONS
    leader = TRUSTED if trusted.is_cut_short else CONFINED if confined.is_cut_short else index
    node = plan.functions[lane.asked[reached - 1].row].node if reached else 0
    if node and index in (leader, PROTECTED):
        plan.agendas[agenda_of(Phase.REST.value, index == PROTECTED)].cursor = plan.nodes[node].entry + 1


@native
def _take_answer(plan: Plan, lane: Lane, asked: Asked, question: Question, outcome: int) -> None:
    exchange, function = exchange_of(lane), plan.functions[asked.row]
    if outcome in (Outcome.FAULTED.value, Outcome.REFUSED.value):
        attach(plan, fault(plan, function, outcome), address_of(exchange.reason), REASON_SLOTS)
    elif outcome != Outcome.UNANSWERED and not function.awaits_compiling:
        count_overrun(plan, function, function.cost_ns > plan.interpreter_budget_ns)
    if not is_answer(outcome) or function.has_faulted:
        return

    data = address_of(exchange.data) + 8 * asked.data
    function.memory_is_native = question.has_memory != 0 and asked.memory_slots == function.memory_slots
    if function.memory_is_native:
        copy_slots(slot(plan, function.memory), data, function.memory_slots)
    if function.output:
        copy_slots(slot(plan, function.output), data + 8 * asked.memory_slots, plan.output_slots)
        log_slots = min(question.log_slots, PACKED_LOG_SLOTS)
        if log_slots > 0:
            log = data + 8 * (asked.memory_slots + plan.output_slots)
            record(plan, Marks.LOG.value, function.serial, 0, log, log_slots)
    function.result, function.ran_compiled, function.is_unread = outcome, False, True
    function.judged_version, function.judged_turn = lane.version, lane.turn
    function.judged_ns = plan.clock_ns
    if function.node:
        _take_node_answer(plan, lane, function)


@native
def _take_node_answer(plan: Plan, lane: Lane, function: Function) -> None:
    node = plan.nodes[function.node]
    if node.probe == function.asked_probe and plan.nodes[node.parent].is_open and not node.is_helpless:
        node.judged_at = lane.time
        plan.is_behind |= node.first_child != 0 and lane.phase == Phase.REST and function.result != node.is_true
        take_result(plan, function.node, function.result == Outcome.TRUE)
    else:
        function.judged_version = function.judged_turn = 0


@native
def watch_interpreters(plan: Plan) -> None:
    for index in range(LANES):
        lane = plan.lanes[index]
        if lane.asked_ns and plan.clock_ns - lane.asked_ns > _SILENT_NS + 4 * plan.interpreter_budget_ns:
            lane.asked_ns = plan.clock_ns
            report(plan, News.INTERPRETER_SILENT.value, index, 0)
