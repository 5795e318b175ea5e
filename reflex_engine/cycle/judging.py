"""Goes through an agenda and judges its nodes, skipping the branches that are closed."""

from reflexarc.reflex_engine.cycle.agendas import agenda_of, lay_out
from reflexarc.reflex_engine.cycle.asking import ask, ask_and_wait, turn_of
from reflexarc.reflex_engine.cycle.budgets import enter_protected, leave_protected
from reflexarc.reflex_engine.cycle.edges import INSTANT, settle, take_result
from reflexarc.reflex_engine.cycle.functions import consult, is_answer, is_cheap, is_native, reads_have_changed
from reflexarc.reflex_engine.cycle.native import call_shape, native, slot, wall_ns
from reflexarc.reflex_engine.cycle.recording import is_left_out, is_scheduled
from reflexarc.reflex_engine.layout import DT, ELAPSED, TIME, Outcome
from reflexarc.reflex_engine.plan import LANES, OUTBOX_WORDS, PHASES, STRETCH, Agenda, Function, Node, Phase, Plan


@native
def judge_now(plan: Plan, phase: int) -> int:
    """Judge a phase, with the interpreter's help while the budget lasts. Returns how many answers are missing."""
    if plan.tree_changed:
        lay_out(plan)
    unanswered = 0
    if plan.agendas[agenda_of(phase, True)].length:
        enter_protected(plan)
        unanswered = _judge_agenda(plan, agenda_of(phase, True))
        leave_protected(plan)
    return unanswered + _judge_agenda(plan, agenda_of(phase, False))


@native
def _judge_agenda(plan: Plan, index: int) -> int:
    while plan.agendas[index].length:
        _go_round(plan, index)
        if not (ask_and_wait(plan, index % PHASES, plan.unanswered != 0) or plan.tree_changed):
            return plan.unanswered
        if plan.tree_changed:
            lay_out(plan)
    return 0


@native
def judge_rest(plan: Plan) -> None:
    """Judge what no command waits for. The interpreters' answers are taken whenever they come."""
    if plan.tree_changed:
        lay_out(plan)
    for index in range(LANES):
        plan.lanes[index].rest_is_owed = False
    # While the arbiter is behind with the edges, nodes keep their results: chatter cannot flood it.
    if plan.agendas[agenda_of(Phase.REST.value, True)].length:
        enter_protected(plan)
        _judge_without_waiting(plan, agenda_of(Phase.REST.value, True), OUTBOX_WORDS)
        leave_protected(plan)
    _judge_without_waiting(plan, agenda_of(Phase.REST.value, False), OUTBOX_WORDS // 8)


@native
def _judge_without_waiting(plan: Plan, index: int, most_unsent_bytes: int) -> None:
    if plan.outbox_bytes >= most_unsent_bytes:
        plan.is_behind = True
    elif plan.agendas[index].length:
        _go_round(plan, index)
        for number in range(LANES):
            lane = plan.lanes[number]
            lane.rest_is_owed |= lane.queued != 0 and lane.asked_ns != 0 and lane.phase != Phase.REST
            ask(plan, lane, Phase.REST.value)


@native
def _go_round(plan: Plan, index: int) -> None:
    """One lap from the cursor, which is left at the first node without an answer, so that no node starves."""
    agenda, phase, began_ns = plan.agendas[index], index % PHASES, wall_ns(plan)
    start = agenda.cursor if agenda.cursor < agenda.length else 0
    agenda.cursor, plan.unanswered, plan.laps = -1, 0, plan.laps + 1
    agenda.lap = plan.laps
    plan.heap[ELAPSED] = 0.0
    is_whole = _judge_span(plan, index, start, agenda.length)
    reported = plan.reported
    is_whole = is_whole and _judge_span(plan, index, 0, start)
    if phase != Phase.REST and plan.reported != reported:  # a branch may have opened whose end has been passed over
        is_whole = is_whole and _judge_span(plan, index, start, agenda.length)
    plan.is_behind |= not is_whole
    if not is_whole and phase != Phase.REST:
        plan.unanswered += agenda.is_guarding
    # The phases that a command waits for start at the top, unless the budget ran out before they were through.
    first = plan.nodes[agenda.nodes[max(agenda.cursor, 0)]]
    resumes = phase == Phase.REST or not is_whole or is_native(plan.functions[first.function])
    agenda.cursor = max(agenda.cursor, 0) if resumes else 0
    plan.judging_ns += wall_ns(plan) - began_ns


@native
def _judge_span(plan: Plan, index: int, at: int, end: int) -> bool:
    agenda = plan.agendas[index]
    while at < end and not plan.nodes[plan.nodes[agenda.nodes[at]].parent].is_open:
        at += 1
    while at < end:
        stretch_end = min(end, at - at % STRETCH + STRETCH)
        while at < stretch_end:
            at = _pass_unchanged(agenda, slot(plan, 0), at, stretch_end)
            if at < stretch_end:
                node = plan.nodes[agenda.nodes[at]]
                if node.agenda == index and not _judge(plan, agenda.nodes[at]):
                    node.unanswered_in = plan.laps
                    plan.unanswered += node.is_guarding != 0 or plan.is_stepped != 0
                    if agenda.cursor < 0 and not plan.functions[node.function].is_asked:
                        agenda.cursor = at
                at += 1 if node.is_open else 1 + agenda.entries[at].span
        if at < end and wall_ns(plan) > plan.spent_ns:
            agenda.cursor = at if agenda.cursor < 0 else agenda.cursor
            return False
    return True


@native
def _pass_unchanged(agenda: Agenda, heap: int, at: int, end: int) -> int:
    """The hot loop: on to the first node whose result is new, or is not simply its compiled condition's."""
    while at < end:
        entry = agenda.entries[at & 0x7FFFFFFF]  # the mask spares the test for a negative index
        if entry.batch and at + entry.batch <= end and _is_batch_unchanged(agenda, heap, at, at + entry.batch):
            at += entry.batch
            continue
        if not entry.address or call_shape(entry.address, heap, entry.block) != entry.expected:
            break
        at += 1
        if entry.span and not entry.expected:
            at += entry.span
    return at


@native
def _is_batch_unchanged(agenda: Agenda, heap: int, start: int, end: int) -> bool:
    """If not, it is gone through again in the tree's order, so the order of edges never depends on addresses."""
    for place in range(start, end):
        entry = agenda.entries[agenda.by_shape[place & 0x7FFFFFFF] & 0x7FFFFFFF]
        if call_shape(entry.address, heap, entry.block) != entry.expected:
            return False
    return True


@native
def _judge(plan: Plan, row: int) -> bool:
    """Whether the node has its answer."""
    node = plan.nodes[row]
    function = plan.functions[node.function]
    if node.is_helpless:  # what cannot be judged stops the robot, and starts nothing
        node.is_true, function.judged_version = False, 0
        settle(plan, row, node.stops != 0, node.is_guarding != 0)
        return True
    if _is_due(plan, node, function):
        function.dt = plan.heap[DT]
        lane = plan.lanes[function.lane]
        queued, turn = lane.queued, turn_of(plan, node.phase)
        if not is_answer(consult(plan, node.function)):
            # With no time to run it again, what it said of this same command stands.
            is_out_of_time = lane.queued == queued and not (function.is_asked or function.has_faulted)
            return is_out_of_time and function.judged_turn == turn and function.judged_version != 0 and not node.probe
        node.judged_at, function.judged_turn = plan.heap[TIME], turn
    take_result(plan, row, function.result == Outcome.TRUE)
    return True


@native
def _is_due(plan: Plan, node: Node, function: Function) -> bool:
    if plan.is_faithful and is_scheduled(plan, function):
        return not is_left_out(plan, function) and function.judged_version != plan.version
    if node.probe or function.judged_version == 0:
        return True
    if function.judged_turn == turn_of(plan, node.phase) and not function.ran_compiled:
        return False
    if plan.is_rehearsal:
        return True
    if node.every:
        return plan.heap[TIME] - node.judged_at >= node.every - INSTANT
    is_for_new_command = node.phase == Phase.GUARD and function.reads < 0
    return (
        is_for_new_command or reads_have_changed(plan, function) or (is_cheap(function) and function.ran_compiled != 0)
    )
