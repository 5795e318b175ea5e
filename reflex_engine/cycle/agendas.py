"""Lays the tree out as one flat agenda for each phase, whenever it has changed."""

from reflexarc.reflex_engine.cycle.arbiter_link import report
from reflexarc.reflex_engine.cycle.functions import is_cheap
from reflexarc.reflex_engine.cycle.native import native
from reflexarc.reflex_engine.cycle.recording import note
from reflexarc.reflex_engine.layout import Outcome
from reflexarc.reflex_engine.plan import AGENDAS, PHASES, STRETCH, Agenda, Node, Phase, Plan
from reflexarc.reflex_engine.reports import News
from reflexarc.reflex_engine.tape import Marks

_SMALLEST_BATCH = 16
_RESTS = 1 << Phase.REST | 1 << PHASES + Phase.REST
_BUCKETS = STRETCH - 1  # a prime, so that addresses whole pages apart fall into different ones


@native
def lay_out(plan: Plan) -> None:
    plan.tree_changed = False
    count = _order_nodes(plan)
    _assign_phases(plan, count)
    for index in range(AGENDAS):
        _fill_agenda(plan, index, count if plan.nodes[0].agendas_below & 1 << index else 0)
        _find_batches(plan, plan.agendas[index])


@native
def agenda_of(phase: int, is_protected: bool) -> int:
    return phase + PHASES if is_protected else phase


@native
def following(plan: Plan, row: int, top: int, descend: bool) -> int:
    """The node after `row` in a walk of those under `top`, each before its children; 0 at the end."""
    if descend and plan.nodes[row].first_child:
        return plan.nodes[row].first_child
    while row != top and not plan.nodes[row].next_sibling:
        row = plan.nodes[row].parent
    return 0 if row == top else plan.nodes[row].next_sibling


@native
def _order_nodes(plan: Plan) -> int:
    for row in range(plan.node_count):
        plan.nodes[row].first_child = 0
    for row in range(plan.node_count - 1, 0, -1):
        node = plan.nodes[row]
        if node.serial:
            node.next_sibling, plan.nodes[node.parent].first_child = plan.nodes[node.parent].first_child, row
    plan.nodes[0].is_open, plan.nodes[0].agendas_below, plan.holding_guards = True, 0, 0
    count, row = 0, plan.nodes[0].first_child
    while row:
        node, function = plan.nodes[row], plan.functions[plan.nodes[row].function]
        is_blind = node.function == 0 or function.has_faulted != 0 or function.devices & plan.down != 0
        node.is_helpless = is_blind or plan.nodes[node.parent].is_helpless != 0
        node.is_guarding, node.agendas_below = node.stops != 0, 0
        # A node under a response may take its turn, so it has to be judged before that starts.
        node.phase = Phase.LEAD.value if node.is_response or _leads(plan.nodes[node.parent]) else Phase.REST.value
        if not plan.nodes[node.parent].is_open:  # it may have been moved here while it held
            if node.holds:
                report(plan, News.EDGE.value, node.serial, 0)
                note(plan, Marks.EDGE.value, node.serial, 2 * plan.version)
            node.holds = node.is_open = node.is_true = False
            function.judged_version = 0
        plan.holding_guards += node.stops != 0 and node.holds != 0
        plan.order[count] = row
        count, row = count + 1, following(plan, row, 0, True)
    return count


@native
def _leads(parent: Node) -> bool:
    return parent.serial != 0 and parent.phase == Phase.LEAD


@native
def _assign_phases(plan: Plan, count: int) -> None:
    for place in range(count - 1, -1, -1):
        node = plan.nodes[plan.order[place]]
        if node.stops:
            node.phase = Phase.GUARD.value
        elif node.agendas_below & ~_RESTS:
            node.phase = Phase.LEAD.value
        node.agenda = agenda_of(node.phase, node.is_protected != 0)
        node.agendas_below |= 1 << node.agenda
        plan.nodes[node.parent].agendas_below |= node.agendas_below
        plan.nodes[node.parent].is_guarding |= node.is_guarding


@native
def _fill_agenda(plan: Plan, index: int, count: int) -> None:
    agenda, length = plan.agendas[index], 0
    agenda.is_guarding = False
    for place in range(count):
        row = plan.order[place]
        node, function = plan.nodes[row], plan.functions[plan.nodes[row].function]
        if not node.agendas_below & 1 << index:
            continue
        entry = agenda.entries[length]
        is_plain = node.agenda == index and not (node.is_helpless or node.every or node.for_seconds)
        entry.address = function.address if is_plain and is_cheap(function) else 0
        entry.block, entry.span, entry.batch = function.block, 0, 0
        is_known = (node.holds == node.is_open or plan.is_rehearsal != 0) and not node.probe
        entry.expected = node.holds if is_known else Outcome.UNANSWERED.value
        if node.agenda == index:
            node.entry = length
            agenda.is_guarding |= node.is_guarding
        agenda.nodes[length] = row
        length += 1
    agenda.length = length
    for place in range(-1 if plan.is_rehearsal else length - 1, -1, -1):  # a rehearsal skips no branch
        after = place + 1
        while after < length and plan.nodes[agenda.nodes[after]].parent == agenda.nodes[place]:
            after += 1 + agenda.entries[after].span
        agenda.entries[place].span = after - place - 1


@native
def _find_batches(plan: Plan, agenda: Agenda) -> None:
    """A batch is a row of cheap, childless siblings within one stretch."""
    start = 0
    while start < agenda.length:
        end, limit = start, min(agenda.length, start - start % STRETCH + STRETCH)
        parent = plan.nodes[agenda.nodes[start]].parent
        while end < limit and agenda.entries[end].address and not agenda.entries[end].span:
            if plan.nodes[agenda.nodes[end]].parent != parent:
                break
            end += 1
        if end - start >= _SMALLEST_BATCH:
            agenda.entries[start].batch = end - start
            _group_by_shape(agenda, start, end)
        start = max(end, start + 1)


@native
def _group_by_shape(agenda: Agenda, start: int, end: int) -> None:
    """A counting sort. The processor guesses where a call goes only if it goes where the last one did."""
    starts = agenda.bucket_starts
    for bucket in range(_BUCKETS + 1):
        starts[bucket] = 0
    for at in range(start, end):
        starts[agenda.entries[at].address % _BUCKETS + 1] += 1
    for bucket in range(_BUCKETS):
        starts[bucket + 1] += starts[bucket]
    for at in range(start, end):
        bucket = agenda.entries[at].address % _BUCKETS
        agenda.by_shape[start + starts[bucket]] = at
        starts[bucket] += 1
