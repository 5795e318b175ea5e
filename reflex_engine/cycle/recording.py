"""Writes the tape. It is sent to the recorder now and then, and what does not fit is counted and dropped."""

from reflexarc.reflex_engine.cycle.native import address_of, copy_slots, native, pointer_to, send, slot, view_memory
from reflexarc.reflex_engine.layout import TIME
from reflexarc.reflex_engine.plan import TAPE_WORDS, Function, Plan
from reflexarc.reflex_engine.tape import BEHIND, DOWN_SHIFT, SENT, Mark, Marks

_MARK = Mark.dtype
MARK_BYTES = _MARK.itemsize
_SEND_BYTES, _SEND_NS = 1 << 14, 50_000_000


@native
def mark_at(address: int) -> Mark:
    found: Mark = view_memory(pointer_to(address), 1, _MARK)[0]
    return found


@native
def record(plan: Plan, kind: int, subject: int, code: int, payload: int, slots: int) -> None:
    if not plan.recorder_socket:
        return
    if plan.recording_bytes + 2 * MARK_BYTES + 8 * slots > 8 * TAPE_WORDS:
        plan.dropped += 1
        plan.timing.unrecorded += 1
        return
    if plan.dropped:
        _append(plan, Marks.DROPPED.value, plan.dropped, 0, 0)
        plan.dropped = 0
    _append(plan, kind, subject, code, slots)
    copy_slots(address_of(plan.recording) + plan.recording_bytes - 8 * slots, payload, slots)


@native
def _append(plan: Plan, kind: int, subject: int, code: int, slots: int) -> None:
    mark = mark_at(address_of(plan.recording) + plan.recording_bytes)
    mark.kind, mark.payload_slots, mark.subject, mark.code, mark.time = kind, slots, subject, code, plan.heap[TIME]
    plan.recording_bytes += MARK_BYTES + 8 * slots


@native
def note(plan: Plan, kind: int, subject: int, code: int) -> None:
    record(plan, kind, subject, code, 0, 0)


@native
def record_cycle(plan: Plan, flags: int) -> None:
    slots = plan.output_slots if flags & SENT else 0
    for index in range(plan.input_count if slots else 0):
        plan.heap[plan.candidate + plan.input_slots + index] = plan.inputs[index].sent_owner
    code = flags | (BEHIND if plan.is_behind else 0) | plan.down << DOWN_SHIFT
    record(plan, Marks.CYCLE.value, plan.version, code, slot(plan, plan.candidate), slots)
    plan.is_behind = False


@native
def is_scheduled(plan: Plan, function: Function) -> bool:
    """Whether what it leads to depends on the cycles in which it is called, which a replay then has to follow."""
    node = plan.nodes[function.node]
    return function.output != 0 or function.has_memory != 0 or node.every != 0 or node.for_seconds != 0


@native
def is_left_out(plan: Plan, function: Function) -> bool:
    """In a replay: the recorded cycle did not call it."""
    return plan.is_faithful != 0 and is_scheduled(plan, function) and function.called_version != plan.version


@native
def is_recorder_behind(plan: Plan) -> bool:
    return plan.recording_bytes > 4 * TAPE_WORDS


@native
def is_recording_due(plan: Plan) -> bool:
    unsent = plan.recording_bytes - plan.recording_sent
    return unsent >= _SEND_BYTES or (unsent != 0 and plan.clock_ns - plan.recorded_ns > _SEND_NS)


@native
def send_recording(plan: Plan) -> None:
    unsent = plan.recording_bytes - plan.recording_sent
    plan.recording_sent += max(0, send(plan.recorder_socket, address_of(plan.recording) + plan.recording_sent, unsent))
    if plan.recording_sent == plan.recording_bytes:
        plan.recording_sent, plan.recording_bytes, plan.recorded_ns = 0, 0, plan.clock_ns
