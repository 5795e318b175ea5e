"""A cycle's time. The operator's functions have a budget of their own, so that no other code can use it up."""

from reflexarc.reflex_engine.cycle.native import native, wall_ns
from reflexarc.reflex_engine.plan import Plan

NEVER = 1 << 62


@native
def start_budgets(plan: Plan) -> None:
    """Other code is aborted sooner by as much as the operator's last took, so that both end within the period."""
    plan.reserved_ns, plan.protected_ns = min(plan.protected_ns, plan.abort_ns - plan.budget_ns), 0
    plan.began_ns = plan.clock_ns
    plan.spent_ns = NEVER if _is_unlimited(plan) else plan.clock_ns + plan.budget_ns
    plan.due_ns = NEVER if _is_unlimited(plan) else plan.clock_ns + plan.abort_ns - plan.reserved_ns


@native
def _is_unlimited(plan: Plan) -> bool:
    return plan.is_stepped != 0 or plan.tape != 0


@native
def enter_protected(plan: Plan) -> None:
    """Until `leave_protected`, the limits are as if only the operator's functions had run in this cycle."""
    if plan.spent_ns and not _is_unlimited(plan):
        plan.others_spent_ns, plan.others_due_ns, plan.entered_ns = plan.spent_ns, plan.due_ns, wall_ns(plan)
        began_ns = plan.entered_ns - plan.protected_ns
        plan.spent_ns, plan.due_ns = began_ns + plan.budget_ns, began_ns + plan.abort_ns


@native
def leave_protected(plan: Plan) -> None:
    if plan.spent_ns and not _is_unlimited(plan):
        took_ns = wall_ns(plan) - plan.entered_ns
        from_reserve_ns = min(took_ns, plan.reserved_ns)
        plan.protected_ns, plan.reserved_ns = plan.protected_ns + took_ns, plan.reserved_ns - from_reserve_ns
        plan.spent_ns, plan.due_ns = plan.others_spent_ns + took_ns, plan.others_due_ns + from_reserve_ns
