"""The cycle's side of its socket to the arbiter: edits to the plan come in, and reports go out."""

import math

from reflexarc.reflex_engine.cycle.native import (
    address_of,
    copy_slots,
    native,
    pointer_to,
    receive,
    send,
    view_memory,
)
from reflexarc.reflex_engine.layout import TIME
from reflexarc.reflex_engine.plan import INBOX_WORDS, OUTBOX_WORDS, Plan
from reflexarc.reflex_engine.reports import BUCKETS, BUCKETS_PER_DOUBLING, Report

_REPORT = Report.dtype
_REPORT_BYTES = _REPORT.itemsize


@native
def apply_edits(plan: Plan) -> None:
    """Apply each batch that has come whole. A batch is its length, then (offset, count, words...) for each edit."""
    inbox = address_of(plan.inbox)
    while True:
        size = receive(plan.arbiter_socket, inbox + plan.inbox_bytes, 8 * INBOX_WORDS - plan.inbox_bytes)
        if size <= 0:
            plan.is_closed |= size == 0
            return
        plan.inbox_bytes += size
        start = 0
        while 8 * start + 8 <= plan.inbox_bytes and 8 * (start + 1 + plan.inbox[start]) <= plan.inbox_bytes:
            at, start = start + 1, start + 1 + plan.inbox[start]
            while at < start:
                copy_slots(address_of(plan) + 8 * plan.inbox[at], inbox + 8 * (at + 2), plan.inbox[at + 1])
                at += 2 + plan.inbox[at + 1]
            plan.edited_ns, plan.has_changed = plan.clock_ns, True
        plan.inbox_bytes -= 8 * start
        if start:
            copy_slots(inbox, inbox + 8 * start, (plan.inbox_bytes + 7) // 8)


@native
def report(plan: Plan, news: int, subject: int, code: int) -> Report:
    """Queue a report, and return it for more fields to be set."""
    if plan.outbox_bytes > 7 * OUTBOX_WORDS:
        # No report may be lost, and the arbiter has long stopped reading: give up, which is safe.
        plan.is_closed, plan.outbox_bytes, plan.outbox_sent = True, 0, 0
    for word in range(_REPORT_BYTES // 8):
        plan.outbox[plan.outbox_bytes // 8 + word] = 0
    queued: Report = view_memory(pointer_to(address_of(plan.outbox) + plan.outbox_bytes), 1, _REPORT)[0]
    queued.news, queued.subject, queued.code, queued.time = news, subject, code, plan.heap[TIME]
    plan.outbox_bytes += _REPORT_BYTES
    plan.reported += 1
    return queued


@native
def attach(plan: Plan, queued: Report, address: int, slots: int) -> None:
    """Give the report that was queued last a payload."""
    queued.payload_slots = slots
    copy_slots(address_of(plan.outbox) + plan.outbox_bytes, address, slots)
    plan.outbox_bytes += 8 * slots


@native
def send_reports(plan: Plan) -> None:
    if plan.outbox_bytes:
        unsent = plan.outbox_bytes - plan.outbox_sent
        plan.outbox_sent += max(0, send(plan.arbiter_socket, address_of(plan.outbox) + plan.outbox_sent, unsent))
        if plan.outbox_sent == plan.outbox_bytes:
            plan.outbox_sent = plan.outbox_bytes = 0


@native
def bucket(nanoseconds: int) -> int:
    return min(int(math.log2(max(nanoseconds, 1)) * BUCKETS_PER_DOUBLING + 0.5), BUCKETS - 1)
