"""Takes the states from a tape in place of the devices."""

from reflexarc.reflex_engine.cycle.arbiter_link import report
from reflexarc.reflex_engine.cycle.endings import end, is_under_way
from reflexarc.reflex_engine.cycle.native import address_of, copy_slots, native
from reflexarc.reflex_engine.cycle.recording import MARK_BYTES, mark_at
from reflexarc.reflex_engine.cycle.states import take_recorded_state
from reflexarc.reflex_engine.plan import Plan
from reflexarc.reflex_engine.reports import News
from reflexarc.reflex_engine.tape import DOWN_SHIFT, Mark, Marks

NO_CYCLE = -1


@native
def play_to_next_cycle(plan: Plan) -> int:
    """Returns that cycle's flags, or NO_CYCLE if the tape has ended or waits for an edit to the plan."""
    while plan.played < plan.tape_bytes:
        mark = mark_at(plan.tape + plan.played)
        if mark.kind == Marks.EDITED and plan.is_faithful and mark.subject > plan.replayed_edit:
            _report_once(plan, mark.subject)
            return NO_CYCLE
        payload = plan.tape + plan.played + MARK_BYTES
        plan.played += MARK_BYTES + 8 * mark.payload_slots
        if mark.kind == Marks.FRAME:
            copy_slots(address_of(plan.incoming), payload, mark.payload_slots)
            take_recorded_state(plan, mark.subject, mark.time, mark.code / 1e9, mark.payload_slots)
        elif mark.kind == Marks.CYCLE and (plan.is_faithful or plan.fresh):
            plan.tree_changed |= plan.down != mark.code >> DOWN_SHIFT
            plan.down, plan.version = mark.code >> DOWN_SHIFT, mark.subject - 1 if plan.is_faithful else plan.version
            return mark.code
        elif plan.is_faithful:
            _follow(plan, mark)
    _report_once(plan, -1)
    return NO_CYCLE


@native
def _report_once(plan: Plan, edit: int) -> None:
    if plan.awaited_edit != edit:
        plan.awaited_edit = edit
        report(plan, News.TAPE_STOPPED.value, edit, 0)


@native
def _follow(plan: Plan, mark: Mark) -> None:
    if mark.kind == Marks.CALLED:
        plan.functions[mark.subject].called_version = mark.code
    elif mark.kind == Marks.ENDED:
        for row in range(1, plan.execution_count):
            if plan.executions[row].serial == mark.subject and is_under_way(plan.executions[row]):
                end(plan, plan.executions[row], mark.code, 0, 0.0)
