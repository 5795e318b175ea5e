"""The loop of the cycle's thread. It never takes the GIL, allocates, or waits without a deadline."""

from reflexarc.reflex_engine.cycle.agendas import lay_out
from reflexarc.reflex_engine.cycle.arbiter_link import apply_edits, attach, bucket, report, send_reports
from reflexarc.reflex_engine.cycle.asking import (
    have_answered,
    is_asking,
    is_rest_owed,
    last_asked_version,
    take_answers,
    watch_bells,
    watch_interpreters,
)
from reflexarc.reflex_engine.cycle.budgets import NEVER, start_budgets
from reflexarc.reflex_engine.cycle.commands import enforce_stops, judge_guards, merge, send_commands
from reflexarc.reflex_engine.cycle.costs import measure_some
from reflexarc.reflex_engine.cycle.edges import INSTANT
from reflexarc.reflex_engine.cycle.endings import end_the_doomed, is_under_way
from reflexarc.reflex_engine.cycle.executions import advance_executions
from reflexarc.reflex_engine.cycle.judging import judge_now, judge_rest
from reflexarc.reflex_engine.cycle.native import (
    NO_DESCRIPTOR,
    address_of,
    is_ready,
    native,
    slot,
    wait_for,
    wall_ns,
    watch,
)
from reflexarc.reflex_engine.cycle.playback import NO_CYCLE, play_to_next_cycle
from reflexarc.reflex_engine.cycle.recording import (
    is_recorder_behind,
    is_recording_due,
    note,
    record_cycle,
    send_recording,
)
from reflexarc.reflex_engine.cycle.states import all_are_current, follow_connection, take_states, tend_device
from reflexarc.reflex_engine.layout import TIME
from reflexarc.reflex_engine.plan import FACTS_BIT, HEARTBEAT_SECONDS, LANES, Phase, Plan
from reflexarc.reflex_engine.reports import News, Timing
from reflexarc.reflex_engine.tape import DECIDED, REST_FIRST, SENT, Marks

_HEARTBEAT_NS = int(HEARTBEAT_SECONDS * 1e9)
_TIMING_SLOTS = Timing.dtype.itemsize // 8
_ARBITER, _RECORDER, _FIRST_DEVICE = LANES, LANES + 1, LANES + 2  # places among the watched descriptors
_REPLAYED_AT_A_TIME = 256
_LAST_RECORDS_NS = 3_000_000_000


def run(plans: list[Plan]) -> None:
    """Run until the arbiter's socket closes."""
    plan = plans[0]
    while not plan.is_closed:
        _wait(plan)
        has_answers = _take_what_has_come(plan)
        end_the_doomed(plan)
        if plan.is_faithful:
            _replay(plan)
        elif plan.is_stepped and all_are_current(plan):
            _step(plan)
        elif plan.fresh and _is_needed(plan) and all_are_current(plan):
            _cycle(plan)
        else:
            if has_answers and plan.owed and all_are_current(plan):
                _send_late(plan)
            if is_rest_owed(plan):
                plan.spent_ns = plan.clock_ns + plan.budget_ns  # for the interpreter: compiled code is still due
                judge_rest(plan)
        _keep_house(plan)
        send_reports(plan)
    while plan.recording_bytes and wall_ns(plan) < plan.clock_ns + _LAST_RECORDS_NS:
        watch(plan, 0, plan.recorder_socket, True)
        wait_for(plan, 1, plan.clock_ns + _LAST_RECORDS_NS)
        send_recording(plan)


@native
def _cycle(plan: Plan) -> None:
    """One cycle on the wall clock. What a command waits for comes first."""
    _begin(plan)
    is_sent = _decide(plan)
    if is_sent:
        send_commands(plan, False)
        _finish_round(plan)
    else:
        plan.timing.withheld += 1
    judge_rest(plan)
    record_cycle(plan, DECIDED | SENT if is_sent else DECIDED)
    _count_cycle(plan)


@native
def _send_late(plan: Plan) -> None:
    """Finish a withheld cycle now that an answer has come, so that the next state is judged afresh."""
    plan.spent_ns = 0  # that cycle's budget is gone, and the next one's is not to be touched
    if _decide(plan):
        send_commands(plan, False)
        _finish_round(plan)
        plan.is_behind = True
        record_cycle(plan, DECIDED | SENT)


@native
def _step(plan: Plan) -> None:
    """One cycle in the device's own time, which stands still until every answer is in and has been acted on."""
    if plan.tape and not plan.played:
        play_to_next_cycle(plan)
    is_held = plan.acknowledged != plan.reported or is_recorder_behind(plan) or plan.awaited_edit != 0
    if is_held or not (
        plan.has_changed and plan.is_settled and plan.devices[0].is_up and (_is_needed(plan) or plan.alarm or plan.tape)
    ):
        return
    _finish_round(plan)
    _begin(plan)
    flags = REST_FIRST
    plan.is_incomplete = _judge_all(plan) != 0
    if plan.alarm and plan.heap[TIME] >= plan.alarm - INSTANT and not plan.is_incomplete:
        plan.alarm = 0.0
        report(plan, News.ALARM.value, 0, 0)
    if not plan.is_incomplete and plan.acknowledged == plan.reported:
        flags |= DECIDED
        if not _decide(plan):  # which sets it too, for a controller that has not answered
            plan.is_incomplete = True
        is_quiet = plan.acknowledged == plan.reported and not (plan.is_incomplete or plan.awaits_routine)
        if (plan.has_cut and not plan.is_incomplete) or (
            is_quiet and (plan.alarm or plan.tape or _has_executions(plan))
        ):
            flags |= SENT
            send_commands(plan, True)
            _count_cycle(plan)
    record_cycle(plan, flags)
    plan.has_changed = plan.is_incomplete != 0 and not is_asking(plan)
    if plan.tape and flags & SENT:
        play_to_next_cycle(plan)
    plan.is_urgent = plan.has_changed


@native
def _replay(plan: Plan) -> None:
    """Recorded cycles, each doing what it did when it was recorded, but waiting for every answer."""
    for _ in range(_REPLAYED_AT_A_TIME):
        flags = NO_CYCLE if is_recorder_behind(plan) else play_to_next_cycle(plan)
        if flags == NO_CYCLE:
            return
        plan.clock_ns = wall_ns(plan)
        _finish_round(plan)
        _begin(plan)
        if flags & REST_FIRST:
            _judge_all(plan)
        if flags & DECIDED:
            _decide(plan)
        if flags & SENT:
            send_commands(plan, False)
        if not flags & REST_FIRST:
            judge_now(plan, Phase.REST.value)
        record_cycle(plan, flags & (DECIDED | SENT))
        if flags & SENT or not flags & REST_FIRST:
            _count_cycle(plan)
    plan.is_urgent = True


@native
def _judge_all(plan: Plan) -> int:
    return judge_now(plan, Phase.LEAD.value) + judge_now(plan, Phase.REST.value)


@native
def _decide(plan: Plan) -> bool:
    """Work out the command. Returns whether it may be sent: every stop node has let it pass, or it is all safe."""
    while True:
        unanswered = judge_now(plan, Phase.LEAD.value)
        advance_executions(plan)
        end_the_doomed(plan)
        is_driven = merge(plan)
        unanswered += judge_guards(plan)
        if not enforce_stops(plan):  # else what is left is a different command, to be judged again
            return not (unanswered and (is_driven or plan.is_stepped))


@native
def _begin(plan: Plan) -> None:
    plan.version += 1
    plan.is_behind |= is_asking(plan)
    if plan.facts_changed:
        plan.changed_in[FACTS_BIT], plan.facts_changed = plan.version, False
    if plan.clock_ns - plan.round_ns > plan.patience_ns:
        _finish_round(plan)
    plan.owed |= plan.fresh
    plan.judging_ns = plan.sent_ns = 0
    plan.has_cut = plan.awaits_routine = False
    start_budgets(plan)


@native
def _finish_round(plan: Plan) -> None:
    plan.round, plan.turn, plan.round_ns = plan.round + 1, plan.turn + 1, plan.clock_ns


@native
def _count_cycle(plan: Plan) -> None:
    plan.fresh = 0
    plan.timing.cycles += 1
    plan.timing.judging[bucket(plan.judging_ns)] += 1
    if plan.sent_ns:
        plan.timing.deciding[bucket(plan.sent_ns - plan.began_ns)] += 1


@native
def _has_executions(plan: Plan) -> bool:
    for row in range(1, plan.execution_count):
        execution = plan.executions[row]
        if is_under_way(execution) and (execution.is_granted or execution.is_active or execution.is_closing):
            return True
    return False


@native
def _is_needed(plan: Plan) -> bool:
    for index in range(plan.device_count):
        if plan.devices[index].is_driven:
            return True
    return plan.has_nodes != 0 or _has_executions(plan)


@native
def _wait(plan: Plan) -> None:
    watch_bells(plan)
    watch(plan, _ARBITER, plan.arbiter_socket, plan.outbox_bytes != 0)
    watch(plan, _RECORDER, plan.recorder_socket if is_recording_due(plan) else NO_DESCRIPTOR, True)
    until_ns = 0 if plan.is_urgent else plan.alive_ns + _HEARTBEAT_NS
    plan.is_urgent = False
    for index in range(plan.device_count):
        watch(plan, _FIRST_DEVICE + index, NO_DESCRIPTOR if plan.tape else plan.devices[index].socket, False)
        until_ns = min(until_ns, plan.devices[index].expected_by_ns or NEVER)
    wait_for(plan, _FIRST_DEVICE + plan.device_count, until_ns)
    plan.clock_ns = wall_ns(plan)


@native
def _take_what_has_come(plan: Plan) -> bool:
    """Returns whether the interpreter has answered."""
    is_edited, has_answers = is_ready(plan, _ARBITER), False
    if have_answered(plan):  # before the edits, which may give its rows to others
        if plan.tree_changed:  # an answer may close a branch, and the old links lead to rows that are free
            lay_out(plan)
        has_answers = take_answers(plan)
    if is_edited:
        apply_edits(plan)
    if plan.edit != plan.recorded_edit:
        plan.recorded_edit = plan.edit
        # The interpreter may have heard of it sooner, and used it in its last answer.
        plan.is_behind |= 0 < last_asked_version(plan) >= plan.version - 1 and not plan.is_stepped
        note(plan, Marks.EDITED.value, plan.edit, 0)
    for index in range(0 if plan.tape else plan.device_count):
        follow_connection(plan, index)
        if is_edited or is_ready(plan, _FIRST_DEVICE + index):  # an edit may rest on a state that came just now
            take_states(plan, index)
    return has_answers


@native
def _keep_house(plan: Plan) -> None:
    is_needed = _is_needed(plan)
    if plan.wants_state and all_are_current(plan):
        plan.wants_state = False
        attach(plan, report(plan, News.STATE.value, 0, plan.down), slot(plan, plan.now), plan.state_slots)
    for index in range(0 if plan.tape else plan.device_count):
        tend_device(plan, index, is_needed)
    if not (is_needed or plan.is_stepped or plan.tape):
        plan.fresh = 0
    if plan.down:
        end_the_doomed(plan)
    watch_interpreters(plan)
    if plan.wants_timing:
        plan.wants_timing = False
        attach(plan, report(plan, News.TIMING.value, 0, 0), address_of(plan.timing), _TIMING_SLOTS)
    if plan.measured_functions:
        measure_some(plan)
    if plan.wants_costs:
        plan.wants_costs = False
        for row in range(plan.measured_functions):
            plan.costs[row] = plan.functions[row].cost_ns
        attach(plan, report(plan, News.COSTS.value, 0, 0), address_of(plan.costs), plan.measured_functions)
    if is_recording_due(plan):
        send_recording(plan)
    if plan.clock_ns - plan.alive_ns >= _HEARTBEAT_NS:
        plan.alive_ns = plan.clock_ns
        report(plan, News.ALIVE.value, 0, 0)
