"""Takes each execution one step on: has it arrived, is its time up, and if neither, what does it command?"""

from reflexarc.reflex_engine.cycle.arbiter_link import report
from reflexarc.reflex_engine.cycle.asking import ask_and_wait
from reflexarc.reflex_engine.cycle.budgets import enter_protected, leave_protected
from reflexarc.reflex_engine.cycle.delays import delay_output, has_waiting, is_delayed, place_of, take_back_waiting
from reflexarc.reflex_engine.cycle.edges import INSTANT
from reflexarc.reflex_engine.cycle.endings import end, is_expired, lowest_bit
from reflexarc.reflex_engine.cycle.functions import consult, is_answer, is_native, reads_have_changed
from reflexarc.reflex_engine.cycle.native import copy_slots, native, slot
from reflexarc.reflex_engine.cycle.recording import is_left_out
from reflexarc.reflex_engine.cycle.states import WRAP
from reflexarc.reflex_engine.layout import DT, TIME, Outcome
from reflexarc.reflex_engine.plan import LATEST, PROTECTED, Execution, Function, Phase, Plan, Source
from reflexarc.reflex_engine.reports import Ending, News

_STEPPED_WAITS, _RESPONSES, _OTHERS, _WAITS = range(4)
_STUCK_NS = 250_000_000


@native
def advance_executions(plan: Plan) -> None:
    """Responses go first, because those that start by themselves displace the rest at once.

    The first for which there is no time goes first in its group in the next cycle, so that none starves.
    """
    taken, count = 0, plan.execution_count
    first, plan.first_execution = plan.first_execution, 0
    for group in (_STEPPED_WAITS, _RESPONSES, _OTHERS, _WAITS):
        for place in range(first, first + count):
            row = place % count
            execution = plan.executions[row]
            if execution.source != Source.FREE and not execution.has_ended and _group_of(plan, execution) == group:
                plan.is_passed_over = False
                _advance(plan, execution, taken if group == _OTHERS else 0)
                if execution.is_active and is_delayed(plan, execution):
                    delay_output(plan, execution)
                if plan.is_passed_over and not (plan.first_execution or plan.is_stepped or plan.tape):
                    plan.first_execution = row
                if group == _RESPONSES and execution.is_active:
                    taken |= execution.wants
    if taken:
        _rank_responses(plan)


@native
def _group_of(plan: Plan, execution: Execution) -> int:
    """In stepped time the waits go first of all: a unit that wakes may change what the others decide on."""
    if execution.source == Source.NOTHING:  # on the wall clock they get the time that the others leave
        return _STEPPED_WAITS if plan.is_stepped else _WAITS
    return _RESPONSES if execution.may_take else _OTHERS


@native
def _rank_responses(plan: Plan) -> None:
    for row in range(1, plan.execution_count):
        winner = plan.executions[row]
        for other in range(1, plan.execution_count if winner.may_take and winner.is_active else 0):
            loser = plan.executions[other]
            if loser.may_take and loser.precedence < winner.precedence and loser.wants & winner.wants:
                loser.is_active = False


@native
def _advance(plan: Plan, execution: Execution, taken: int) -> None:
    was_active = execution.is_active
    if was_active:
        execution.elapsed += plan.heap[TIME] - execution.active_at
    execution.active_at = plan.heap[TIME]
    has_taken_its_steps = 0 < execution.max_steps <= execution.decisions
    if has_taken_its_steps and not execution.is_closing and (execution.pace & plan.fresh or not execution.pace):
        _drain(plan, execution)  # only now, since a step lasts until its own device's next state
    if execution.is_closing:
        _await_receipts(plan, execution)
        return
    execution.is_active = _has_the_body(plan, execution, taken)
    if not execution.is_active:
        if was_active:  # what it had queued is out of date by the time that it goes on
            take_back_waiting(plan, execution)
            execution.row_count = execution.ticks = execution.latest = execution.output = 0
            execution.has_decision = execution.is_unsent = execution.has_until_answer = False
        if plan.is_rehearsal and execution.is_armed and plan.acknowledged == plan.reported:
            _call(plan, execution, execution.controller)  # only so that its cost is measured
            if execution.until:
                _call(plan, execution, execution.until)
        return
    is_given = execution.source == Source.FIXED or execution.source == Source.STREAM
    if (plan.is_stepped or plan.is_faithful) and execution.is_unsent and is_given:
        execution.is_unsent, execution.ticks = False, execution.ticks - 1  # its unit may have changed it since
    if execution.is_unsent and plan.clock_ns - execution.decided_ns < plan.patience_ns:
        return
    if (execution.pace & plan.fresh or not execution.pace or not execution.ticks) and not has_taken_its_steps:
        _step(plan, execution)
        execution.is_active &= _has_the_body(plan, execution, taken)  # it may want more channels now


@native
def _has_the_body(plan: Plan, execution: Execution, taken: int) -> bool:
    is_deferred = plan.acknowledged < execution.deferred_until and not plan.is_faithful
    plan.is_behind |= is_deferred
    may_take = 0 if is_deferred else execution.may_take
    node = plan.nodes[execution.node]
    starts_itself = execution.is_armed != 0 and may_take != 0 and node.holds != 0 and not node.probe
    if not (execution.is_granted or (starts_itself and not is_expired(plan))):
        return False
    if execution.is_granted and execution.wants & ~(execution.channels | execution.told_wants):
        execution.told_wants = execution.wants
        report(plan, News.WANTS.value, execution.serial, execution.wants)
    return not execution.wants & (taken | ~(execution.channels | may_take))


@native
def _step(plan: Plan, execution: Execution) -> None:
    if not execution.is_draining:
        arrival = _arrival(plan, execution)
        if execution.has_ended:
            return
        if not is_answer(arrival):
            return
        is_out_of_time = execution.elapsed >= execution.max_seconds - INSTANT
        if arrival == Outcome.FALSE and (is_out_of_time and execution.must_arrive):
            end(plan, execution, Ending.TIMED_OUT.value, 0, 0.0)
            return
        execution.is_draining = arrival == Outcome.TRUE or is_out_of_time
    if execution.is_draining:
        _drain(plan, execution)
        if execution.is_closing:
            _await_receipts(plan, execution)
    elif _decide(plan, execution):
        _note_what_it_drives(plan, execution)
        execution.latest = execution.output = place_of(plan, execution, LATEST)
        copy_slots(slot(plan, execution.latest), slot(plan, execution.decided), plan.output_slots)
        execution.ticks += 1
        execution.is_unsent, execution.decided_ns = True, plan.clock_ns
    else:
        execution.latest = execution.output = 0


@native
def _drain(plan: Plan, execution: Execution) -> None:
    """It decides nothing more, and closes once its last decision has waited out the reaction delay."""
    execution.latest = execution.output = 0
    if not has_waiting(plan, execution):
        execution.is_closing, execution.is_active, execution.decided_ns = True, False, plan.clock_ns


@native
def _arrival(plan: Plan, execution: Execution) -> int:
    """Whether it has reached its end. Once its `until` has answered, a slow one does not hold it up."""
    if not execution.until:
        return int(execution.ends_with_node != 0 and not plan.nodes[execution.node].holds)
    until = plan.functions[execution.until]
    is_known = execution.has_until_answer != 0 and not until.is_unread
    # Waits that were asked in every cycle would keep the interpreter from a guard that the command waits for.
    has_had_its_turn = execution.source == Source.NOTHING and until.judged_turn == plan.round and not until.ran_compiled
    if is_known and (has_had_its_turn or not (plan.is_rehearsal or reads_have_changed(plan, until))):
        return until.result
    outcome = _call(plan, execution, execution.until)
    execution.has_until_answer |= is_answer(outcome)
    if not is_answer(outcome) and execution.devices and _is_interpreter_stuck(plan, until):
        end(plan, execution, Ending.UNANSWERED.value, until.serial, 0.0)  # or it would drive past its goal
    return outcome if is_answer(outcome) or plan.is_stepped or not is_known else Outcome.FALSE.value


@native
def _is_interpreter_stuck(plan: Plan, function: Function) -> bool:
    asked_ns = plan.lanes[function.lane].asked_ns
    is_late = asked_ns != 0 and plan.clock_ns - asked_ns > max(plan.patience_ns, _STUCK_NS)
    return is_late and not (is_native(function) or plan.tape)


@native
def _call(plan: Plan, execution: Execution, row: int) -> int:
    function = plan.functions[row]
    if is_left_out(plan, function):
        return Outcome.UNANSWERED.value
    if function.lane != PROTECTED:
        return _await_outcome(plan, execution, row)
    enter_protected(plan)
    outcome = _await_outcome(plan, execution, row)
    leave_protected(plan)
    return outcome


@native
def _await_outcome(plan: Plan, execution: Execution, row: int) -> int:
    """An answer that came too late for its own cycle, or else a new one."""
    function = plan.functions[row]
    function.elapsed = execution.elapsed
    function.dt = plan.devices[lowest_bit(execution.pace)].dt if execution.pace else plan.heap[DT]
    while not (function.is_unread and plan.clock_ns - function.judged_ns < plan.patience_ns):
        function.is_unread = False
        cycle_dt = plan.heap[DT]
        outcome = consult(plan, row)
        plan.heap[DT] = cycle_dt
        if outcome != Outcome.UNANSWERED or not ask_and_wait(plan, Phase.LEAD.value, function.is_asked != 0):
            plan.is_incomplete |= not is_answer(outcome)
            plan.is_passed_over |= outcome == Outcome.UNANSWERED and not function.is_asked
            return outcome
    function.is_unread = False
    return function.result


@native
def _decide(plan: Plan, execution: Execution) -> bool:
    """Whether there is a command at `execution.decided`."""
    if execution.source == Source.CONTROLLER:
        if plan.is_stepped and plan.acknowledged != plan.reported:  # it decides once a step, when all else has
            plan.is_incomplete = True
            return False
        if is_answer(_call(plan, execution, execution.controller)):
            output = plan.functions[execution.controller].output
            copy_slots(slot(plan, execution.decided), slot(plan, output), plan.output_slots)
            execution.has_decision, execution.fresh_ns = True, plan.clock_ns
            return True
        return _last_decision_stands(plan, execution)
    if execution.source == Source.ROUTINE:
        return _take_proposal(plan, execution)
    if execution.source == Source.STREAM:
        return _play_row(plan, execution)
    return execution.source == Source.FIXED


@native
def _last_decision_stands(plan: Plan, execution: Execution) -> bool:
    """When it no longer does, the device goes safe. The execution ends, or a late answer would set it off again."""
    controller = plan.functions[execution.controller]
    if plan.is_stepped or controller.has_faulted or not execution.has_decision:
        return False
    watchdog_ns = plan.devices[lowest_bit(execution.pace)].watchdog_ns if execution.pace else 0
    if plan.clock_ns - execution.fresh_ns < max(plan.patience_ns, watchdog_ns):
        return True
    is_excused = controller.awaits_compiling != 0 and not _is_interpreter_stuck(plan, controller)
    if execution.devices and not (is_excused or plan.tape):
        end(plan, execution, Ending.UNANSWERED.value, controller.serial, 0.0)
    return False


@native
def _take_proposal(plan: Plan, execution: Execution) -> bool:
    device = plan.devices[lowest_bit(execution.pace)]
    if plan.tape and not plan.is_faithful:  # a new program's routine is whichever one the recording has now
        if execution.steps and not device.routine_owner:
            end(plan, execution, Ending.DONE.value, 0, 0.0)
        if not device.routine_owner:
            return False
    elif device.routine_owner != execution.serial:
        plan.awaits_routine = True
        return False
    copy_slots(slot(plan, execution.decided), slot(plan, plan.proposal), plan.input_slots)
    for index in range(device.first_input, device.first_input + device.input_count):
        plan.heap[execution.decided + plan.input_slots + index] = plan.heap[plan.proposal + plan.input_slots + index]
    return True


@native
def _play_row(plan: Plan, execution: Execution) -> bool:
    """The row whose time it is. Between two chunks, the last row stands."""
    if execution.first_row_time < 0:  # for now
        execution.first_row_time = plan.heap[TIME]
    row = (plan.heap[TIME] - execution.first_row_time + INSTANT) / execution.row_seconds
    if execution.row_count and row < execution.row_count:
        execution.fed_until = execution.elapsed + min(1.0, execution.row_count - row) * execution.row_seconds
        if row >= 0:
            source = slot(plan, execution.rows + int(row) * plan.output_slots)
            copy_slots(slot(plan, execution.decided), source, plan.output_slots)
            execution.has_decision = True
    elif execution.elapsed - execution.fed_until >= execution.dry_limit - INSTANT:
        end(plan, execution, Ending.TIMED_OUT.value, 0, 0.0)
        return False
    return execution.has_decision != 0


@native
def _note_what_it_drives(plan: Plan, execution: Execution) -> None:
    for index in range(plan.input_count):
        actuator = plan.inputs[index]
        if plan.heap[execution.decided + plan.input_slots + index]:
            execution.wants |= actuator.channel
            device = plan.devices[actuator.device]
            if not execution.devices & 1 << actuator.device:
                execution.devices |= 1 << actuator.device
                if not execution.pace or device.period_ns < plan.devices[lowest_bit(execution.pace)].period_ns:
                    execution.pace = 1 << actuator.device
            if device.delay and not execution.delayed_cycles[actuator.device]:
                execution.unqueued |= 1 << actuator.device


@native
def _await_receipts(plan: Plan, execution: Execution) -> None:
    for index in range(plan.device_count):
        device = plan.devices[index]
        is_awaited = 0 < (execution.last_commands[index] - device.received) % WRAP < WRAP // 2
        if execution.last_commands[index] and is_awaited:
            if plan.clock_ns - execution.decided_ns > device.watchdog_ns + 2 * device.period_ns:
                end(plan, execution, Ending.RECEIPT_LOST.value, index, 0.0)
            return
    end(plan, execution, Ending.DONE.value, 0, 0.0)
