"""Asks the devices for states while they are needed, takes them into the view, and notices silence."""

from reflexarc.drivers.frames import HEAD, STATE_HEAD, VERSION, Kind
from reflexarc.reflex_engine.cycle.arbiter_link import bucket, report
from reflexarc.reflex_engine.cycle.endings import end, end_the_doomed, end_those_that_drive, is_under_way
from reflexarc.reflex_engine.cycle.native import address_of, copy_slots, native, receive, same_slots, send, slot
from reflexarc.reflex_engine.cycle.recording import record
from reflexarc.reflex_engine.layout import DT, TIME
from reflexarc.reflex_engine.plan import SENSES_BIT, Device, Key, Plan, StateFrame
from reflexarc.reflex_engine.reports import Ending, News
from reflexarc.reflex_engine.tape import Marks

WRAP = 1 << 32
_HEAD_BYTES, _STATE_HEAD_BYTES, _LARGEST_STATE = HEAD.size, STATE_HEAD.size, StateFrame.dtype.itemsize
_STREAM_MS = 1000  # asked for again after a quarter of that
_MOST_STATES_AT_ONCE = 1000


@native
def take_states(plan: Plan, index: int) -> None:
    """Take all that a device has sent. Only the latest state gets a cycle."""
    device, head = plan.devices[index], plan.incoming.head
    for _ in range(_MOST_STATES_AT_ONCE):
        size = receive(device.socket, address_of(plan.incoming), _LARGEST_STATE)
        if size <= 0:
            return
        slots = (size - _STATE_HEAD_BYTES) // 8
        is_state = head.version == VERSION and head.kind == Kind.STATE and slots >= device.frame_slots
        is_newer = not device.is_up or 0 < (head.number - device.number) % WRAP < WRAP // 2
        if is_state and is_newer and device.connection and head.connection == device.known_connection:
            _keep_time(plan, index)
            _take_receipt(plan, index)
            _take_signals(plan, index, slots)
            record(plan, Marks.FRAME.value, index, round(device.dt * 1e9), address_of(plan.incoming), size // 8)


@native
def take_recorded_state(plan: Plan, index: int, time: float, dt: float, frame_slots: int) -> None:
    """Take the frame at `plan.incoming` as if it had come at `time`, with a receipt for every command."""
    device = plan.devices[index]
    device.time, device.dt, device.received = time, dt, device.sent
    device.routine_owner = plan.incoming.head.routine_owner
    if not device.is_up:
        _set_up(plan, index, True)
    _note_arrival(plan, index)
    _take_signals(plan, index, frame_slots - _STATE_HEAD_BYTES // 8)


@native
def _note_arrival(plan: Plan, index: int) -> None:
    device = plan.devices[index]
    plan.heap[TIME] = plan.heap[plan.read_at + index] = device.time
    plan.heap[DT] = device.dt
    plan.fresh |= 1 << index
    plan.has_changed = device.is_current = True


@native
def _keep_time(plan: Plan, index: int) -> None:
    device, head = plan.devices[index], plan.incoming.head
    is_steady = device.is_current != 0 and device.is_streaming != 0
    if device.step_seconds:
        device.dt = device.step_seconds
        device.steps += (head.received - device.received) % WRAP - (head.lost - device.lost) % WRAP
        device.time = device.steps * device.step_seconds
    else:
        since_ns = plan.clock_ns - device.arrived_ns if is_steady else 0
        device.dt = (since_ns or device.period_ns or 1_000_000) / 1e9
        device.time = (plan.clock_ns - plan.origin_ns) / 1e9
    if is_steady and device.period_ns and not device.step_seconds:
        periods = (head.number - device.number) % WRAP
        plan.timing.missed += periods - 1 + (plan.fresh >> index & 1)
        plan.timing.jitter[bucket(abs(plan.clock_ns - device.arrived_ns - periods * device.period_ns))] += 1
    device.number, device.stamp, device.arrived_ns = head.number, head.stamp, plan.clock_ns
    is_paced = device.is_streaming != 0 and device.period_ns != 0
    device.expected_by_ns = plan.clock_ns + device.watchdog_ns if is_paced else 0
    _note_arrival(plan, index)
    if device.step_seconds and head.received != device.sent:  # it was sent unasked, before the step under way
        device.is_current, device.expected_by_ns = False, plan.clock_ns + device.watchdog_ns
    if not device.is_up:
        _set_up(plan, index, True)
        report(plan, News.ONLINE.value, index, device.connection)


@native
def _take_receipt(plan: Plan, index: int) -> None:
    device, head = plan.devices[index], plan.incoming.head
    if head.trips != device.trips:
        end_those_that_drive(plan, index, Ending.WATCHDOG.value)
    lost = (head.lost - device.lost) % WRAP
    if lost or head.refused_owner:
        for row in range(1, plan.execution_count):
            execution = plan.executions[row]
            if is_under_way(execution) and execution.devices & 1 << index:
                execution.lost += lost
                if execution.serial == head.refused_owner:
                    end(
                        plan, execution, Ending.REFUSED.value, device.first_slot + head.refused_slot, head.refused_value
                    )
                elif lost and execution.is_closing and execution.lost >= execution.steps:
                    end(plan, execution, Ending.RECEIPT_LOST.value, index, 0.0)
    device.received, device.lost, device.trips = head.received, head.lost, head.trips
    device.routine_owner = head.routine_owner


@native
def _take_signals(plan: Plan, index: int, slots: int) -> None:
    device, frame = plan.devices[index], address_of(plan.incoming.slots)
    for place in range(device.input_count):
        actuator = plan.inputs[device.first_input + place]
        applied = frame + 8 * (actuator.offset - device.first_slot)
        if not actuator.has_constant_safe:
            copy_slots(slot(plan, plan.resting + actuator.offset), applied, actuator.slots)
        if device.routine_owner:
            copy_slots(slot(plan, plan.proposal + actuator.offset), applied + 8 * device.proposal, actuator.slots)
            is_driven = plan.incoming.slots[device.proposal + device.slot_count + place]
            plan.heap[plan.proposal + plan.input_slots + device.first_input + place] = is_driven
    for row in range(device.first_key, device.first_key + device.key_count):
        key = plan.keys[row]
        if key.source + key.slots > slots:  # a sense that is not defined
            plan.heap[key.now] = 0.0
        elif not device.has_history or not same_slots(slot(plan, key.now), frame + 8 * key.source, key.slots):
            is_first = not device.has_history or (key.bit == SENSES_BIT and plan.heap[key.now] == 0.0)
            copy_slots(slot(plan, key.now), frame + 8 * key.source, key.slots)
            _note_change(plan, key, is_first)
    device.has_history = True


@native
def _note_change(plan: Plan, key: Key, is_first: bool) -> None:
    plan.changed_in[key.bit] = plan.version + 1
    is_counted = is_first or not key.noise
    for offset in range(0 if is_counted else key.slots):
        now, before = plan.heap[key.now + offset], plan.heap[key.counted + offset]
        is_counted |= abs(now - before) >= key.noise or (now != now) != (before != before)
    if is_counted:
        copy_slots(slot(plan, key.was), slot(plan, key.now if is_first else key.counted), key.slots)
        copy_slots(slot(plan, key.counted), slot(plan, key.now), key.slots)
        plan.heap[key.changed_at] = plan.heap[TIME]


@native
def _set_up(plan: Plan, index: int, is_up: bool) -> None:
    plan.devices[index].is_up = is_up
    plan.down = plan.down & ~(1 << index) if is_up else plan.down | 1 << index
    plan.tree_changed = plan.has_changed = True


@native
def follow_connection(plan: Plan, index: int) -> None:
    """Start afresh if the arbiter has lost the device, or has connected to it anew."""
    device = plan.devices[index]
    if device.connection != device.known_connection:
        _set_up(plan, index, False)
        end_the_doomed(plan)  # now, because its next state may bring it back before a cycle has seen it down
        device.known_connection = device.connection
        device.sent = device.received = device.lost = device.trips = device.expected_by_ns = 0
        device.is_driven = device.is_streaming = device.is_current = False
        if device.connection:
            _ask_for_states(plan, device, 0)


@native
def tend_device(plan: Plan, index: int, is_needed: bool) -> None:
    """Keep states coming while they are needed, and no longer."""
    device = plan.devices[index]
    if device.expected_by_ns and plan.clock_ns > device.expected_by_ns:
        report(plan, News.SILENT.value, index, device.connection)
        device.connection = 0
        follow_connection(plan, index)
    if not device.is_up or device.step_seconds:
        return
    if is_needed and device.period_ns:
        if not device.is_streaming or plan.clock_ns > device.renew_at_ns:
            _ask_for_states(plan, device, _STREAM_MS + 4 * device.period_ns // 1_000_000)
    elif device.is_streaming and device.period_ns:
        _ask_for_states(plan, device, 0)
        device.expected_by_ns = 0
    elif (is_needed or (plan.wants_state and not device.is_current)) and not device.expected_by_ns:
        _ask_for_states(plan, device, 0)
    device.is_streaming = is_needed
    device.is_current &= is_needed or plan.wants_state != 0


@native
def _ask_for_states(plan: Plan, device: Device, milliseconds: int) -> None:
    head = plan.outgoing.head
    head.version, head.kind, head.connection, head.number = VERSION, Kind.READ.value, device.connection, milliseconds
    send(device.socket, address_of(plan.outgoing), _HEAD_BYTES)
    device.renew_at_ns = plan.clock_ns + _STREAM_MS * 250_000
    device.expected_by_ns = device.expected_by_ns or plan.clock_ns + device.watchdog_ns + device.period_ns


@native
def all_are_current(plan: Plan) -> bool:
    for index in range(plan.device_count):
        if plan.devices[index].is_up and not plan.devices[index].is_current:
            return False
    return True
