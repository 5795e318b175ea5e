"""The loop of the cycle's thread. It never takes the GIL, allocates, or waits without a deadline."""

from reflexarc.reflex_engine.cycle.arbiter_link import apply_edits, attach, bucket, report, send_reports
from reflexarc.reflex_engine.cycle.asking import take_answers, watch_interpreter
from reflexarc.reflex_engine.cycle.commands import enforce_stops, judge_guards, merge, send_commands
from reflexarc.reflex_engine.cycle.edges import INSTANT
from reflexarc.reflex_engine.cycle.endings import end_the_doomed, is_under_way
from reflexarc.reflex_engine.cycle.executions import advance_executions
from reflexarc.reflex_engine.cycle.judging import judge_now, judge_rest
from reflexarc.reflex_engine.cycle.native import address_of, is_ready, native, slot, wait_for, wall_ns, watch
from reflexarc.reflex_engine.cycle.states import all_are_current, follow_connection, take_states, tend_device
from reflexarc.reflex_engine.layout import TIME
from reflexarc.reflex_engine.plan import FACTS_BIT, HEARTBEAT_SECONDS, Phase, Plan
from reflexarc.reflex_engine.reports import News, Timing

_HEARTBEAT_NS = int(HEARTBEAT_SECONDS * 1e9)
_TIMING_SLOTS = Timing.dtype.itemsize // 8
_ARBITER, _INTERPRETER, _FIRST_DEVICE = 0, 1, 2  # places among the watched descriptors
_NEVER = 1 << 62


def run(plans: list[Plan]) -> None:
    """Run until the arbiter's socket closes."""
    plan = plans[0]
    while not plan.is_closed:
        _wait(plan)
        _take_what_has_come(plan)
        end_the_doomed(plan)
        if all_are_current(plan):
            if plan.is_stepped:
                _step(plan)
            elif plan.fresh and _is_needed(plan):
                _cycle(plan)
            elif plan.rest_is_owed and not plan.asked_ns:
                _start_budget(plan)
                judge_rest(plan)
        _keep_house(plan)
        send_reports(plan)


@native
def _cycle(plan: Plan) -> None:
    """One cycle on the wall clock. What a command waits for comes first."""
    _begin(plan)
    if _decide(plan):
        send_commands(plan, False)
        _finish_round(plan)
    else:
        plan.timing.withheld += 1
    judge_rest(plan)
    _count_cycle(plan)


@native
def _step(plan: Plan) -> None:
    """One cycle in the device's own time, which stands still until every answer is in and has been acted on."""
    if not (plan.has_changed and plan.is_settled and plan.acknowledged == plan.reported and plan.devices[0].is_up):
        return
    if not (_is_needed(plan) or plan.alarm):
        return
    _finish_round(plan)
    _begin(plan)
    plan.is_incomplete = judge_now(plan, Phase.LEAD.value) + judge_now(plan, Phase.REST.value) != 0
    if plan.alarm and plan.heap[TIME] >= plan.alarm - INSTANT and not plan.is_incomplete:
        plan.alarm = 0.0
        report(plan, News.ALARM.value, 0, 0)
    if not plan.is_incomplete and plan.acknowledged == plan.reported:
        plan.is_incomplete |= not _decide(plan)
        is_quiet = plan.acknowledged == plan.reported and not (plan.is_incomplete or plan.awaits_routine)
        if (plan.has_cut and not plan.is_incomplete) or (is_quiet and (plan.alarm or _has_executions(plan))):
            send_commands(plan, True)
            _count_cycle(plan)
    plan.has_changed = plan.is_incomplete != 0 and not plan.asked_ns
    plan.is_urgent = plan.has_changed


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
    if plan.facts_changed:
        plan.changed_in[FACTS_BIT], plan.facts_changed = plan.version, False
    if plan.clock_ns - plan.round_ns > plan.patience_ns:
        _finish_round(plan)
    plan.owed |= plan.fresh
    plan.judging_ns = plan.sent_ns = 0
    plan.has_cut = plan.awaits_routine = False
    _start_budget(plan)


@native
def _start_budget(plan: Plan) -> None:
    plan.began_ns = plan.clock_ns
    plan.spent_ns = _NEVER if plan.is_stepped else plan.clock_ns + plan.budget_ns
    plan.due_ns = _NEVER if plan.is_stepped else plan.clock_ns + plan.abort_ns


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
    watch(plan, _ARBITER, plan.arbiter_socket, plan.outbox_bytes != 0)
    watch(plan, _INTERPRETER, plan.answer_bell, False)
    until_ns = 0 if plan.is_urgent else plan.alive_ns + _HEARTBEAT_NS
    plan.is_urgent = False
    for index in range(plan.device_count):
        watch(plan, _FIRST_DEVICE + index, plan.devices[index].socket, False)
        until_ns = min(until_ns, plan.devices[index].expected_by_ns or _NEVER)
    wait_for(plan, _FIRST_DEVICE + plan.device_count, until_ns)
    plan.clock_ns = wall_ns(plan)


@native
def _take_what_has_come(plan: Plan) -> None:
    is_edited = is_ready(plan, _ARBITER)
    if is_ready(plan, _INTERPRETER):  # before the edits, which may give its rows to others
        take_answers(plan)
    if is_edited:
        apply_edits(plan)
    for index in range(plan.device_count):
        follow_connection(plan, index)
        if is_edited or is_ready(plan, _FIRST_DEVICE + index):  # an edit may rest on a state that came just now
            take_states(plan, index)


@native
def _keep_house(plan: Plan) -> None:
    is_needed = _is_needed(plan)
    if plan.wants_state and all_are_current(plan):
        plan.wants_state = False
        attach(plan, report(plan, News.STATE.value, 0, plan.down), slot(plan, plan.now), plan.state_slots)
    for index in range(plan.device_count):
        tend_device(plan, index, is_needed)
    if not (is_needed or plan.is_stepped):
        plan.fresh = 0
    if plan.down:
        end_the_doomed(plan)
    watch_interpreter(plan)
    if plan.wants_timing:
        plan.wants_timing = False
        attach(plan, report(plan, News.TIMING.value, 0, 0), address_of(plan.timing), _TIMING_SLOTS)
    if plan.clock_ns - plan.alive_ns >= _HEARTBEAT_NS:
        plan.alive_ns = plan.clock_ns
        report(plan, News.ALIVE.value, 0, 0)
