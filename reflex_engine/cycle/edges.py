"""What follows when a condition's result is known: the node holds or does not, and its branch opens or closes."""

from reflexarc.reflex_engine.cycle.agendas import following
from reflexarc.reflex_engine.cycle.arbiter_link import report
from reflexarc.reflex_engine.cycle.native import native
from reflexarc.reflex_engine.cycle.recording import note
from reflexarc.reflex_engine.layout import TIME
from reflexarc.reflex_engine.plan import Node, Plan
from reflexarc.reflex_engine.reports import News
from reflexarc.reflex_engine.tape import Marks

INSTANT = 1e-9  # sums of steps are not exact


@native
def take_result(plan: Plan, row: int, is_true: bool) -> None:
    node = plan.nodes[row]
    if is_true and not node.is_true:
        node.true_since = node.judged_at
    node.is_true = is_true
    holds = is_true and plan.heap[TIME] - node.true_since >= node.for_seconds - INSTANT
    settle(plan, row, holds, holds or plan.is_rehearsal != 0)


@native
def settle(plan: Plan, row: int, holds: bool, is_open: bool) -> None:
    node = plan.nodes[row]
    if node.is_open and not is_open:
        _close_branch(plan, row)
    probe, node.probe, node.is_open = node.probe, 0, is_open
    _set_holds(plan, node, holds)
    if probe:
        report(plan, News.JUDGED.value, node.serial, probe)


@native
def _close_branch(plan: Plan, top: int) -> None:
    row = plan.nodes[top].first_child
    while row:
        node = plan.nodes[row]
        was_open = node.is_open != 0
        node.is_open = node.is_true = False
        plan.functions[node.function].judged_version = 0
        _set_holds(plan, node, False)
        row = following(plan, row, top, was_open)


@native
def _set_holds(plan: Plan, node: Node, holds: bool) -> None:
    if not node.probe:
        plan.agendas[node.agenda].entries[node.entry].expected = holds
    if holds == node.holds:
        return
    node.holds = holds
    if node.stops:
        plan.holding_guards += 1 if holds else -1
    report(plan, News.EDGE.value, node.serial, int(holds))
    note(plan, Marks.EDGE.value, node.serial, 2 * plan.version + holds)
    above = node.parent if holds else 0
    # The arbiter says whether a response above gives way to this node. The operator's give way only to one another.
    while above and plan.nodes[above].is_protected == node.is_protected:
        plan.executions[plan.nodes[above].response].deferred_until = plan.reported
        above = plan.nodes[above].parent
