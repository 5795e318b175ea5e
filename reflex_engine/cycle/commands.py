"""Merges the executions' outputs into one command, lets the stop nodes judge it, and sends it."""

import numpy as np

from reflexarc.drivers.frames import COMMAND_HEAD, VERSION, Kind
from reflexarc.reflex_engine.cycle.agendas import agenda_of
from reflexarc.reflex_engine.cycle.delays import is_delayed, turn_rings
from reflexarc.reflex_engine.cycle.endings import end
from reflexarc.reflex_engine.cycle.judging import judge_now
from reflexarc.reflex_engine.cycle.native import (
    address_of,
    copy_slots,
    native,
    pointer_to,
    same_slots,
    send,
    slot,
    view_memory,
    wall_ns,
)
from reflexarc.reflex_engine.cycle.states import WRAP
from reflexarc.reflex_engine.plan import Agenda, Device, Execution, Node, Phase, Plan
from reflexarc.reflex_engine.reports import Ending

_HEAD_BYTES = COMMAND_HEAD.size


@native
def merge(plan: Plan) -> bool:
    """Put together the command about to be sent. Returns whether anybody drives anything."""
    for index in range(plan.input_count):
        plan.inputs[index].owner = 0
    for row in range(1, plan.execution_count):
        execution = plan.executions[row]
        for index in range(plan.input_count if _is_sending(execution) else 0):
            actuator = plan.inputs[index]
            is_higher = not actuator.owner or execution.precedence > plan.executions[actuator.owner].precedence
            if is_higher and plan.heap[execution.output + plan.input_slots + index]:
                actuator.owner = row
    is_driven = False
    for index in range(plan.input_count):
        actuator = plan.inputs[index]
        owner = plan.executions[actuator.owner]
        source = slot(plan, (owner.output if actuator.owner else plan.resting) + actuator.offset)
        candidate = slot(plan, plan.candidate + actuator.offset)
        has_new_value = actuator.owner != 0 and not same_slots(candidate, source, actuator.slots)
        copy_slots(candidate, source, actuator.slots)
        if has_new_value or owner.serial != actuator.judged_owner:  # what a guard has said was for another command
            actuator.judged_owner = owner.serial
            plan.turn += 1
        is_driven |= actuator.owner != 0
    return is_driven


@native
def _is_sending(execution: Execution) -> bool:
    return execution.serial != 0 and execution.is_active != 0 and execution.output != 0


@native
def judge_guards(plan: Plan) -> int:
    """Judge the stop nodes, for which `view["command"]` is the one about to be sent."""
    _swap_command_and_candidate(plan)
    unanswered = judge_now(plan, Phase.GUARD.value)
    _swap_command_and_candidate(plan)
    return unanswered


@native
def _swap_command_and_candidate(plan: Plan) -> None:
    heap = plan.heap
    for offset in range(plan.input_slots):
        sent, about_to_be = plan.command + offset, plan.candidate + offset
        heap[sent], heap[about_to_be] = heap[about_to_be], heap[sent]


@native
def enforce_stops(plan: Plan) -> bool:
    """End the executions that a holding stop node is against. Returns whether there were any."""
    if not plan.holding_guards:
        return False
    has_stopped = _enforce(plan, plan.agendas[agenda_of(Phase.GUARD.value, True)])
    return _enforce(plan, plan.agendas[agenda_of(Phase.GUARD.value, False)]) or has_stopped


@native
def _enforce(plan: Plan, agenda: Agenda) -> bool:
    has_stopped = False
    for place in range(agenda.length):
        guard = plan.nodes[agenda.nodes[place]]
        for row in range(1, plan.execution_count if guard.holds and _has_answered(plan, guard) else 0):
            execution = plan.executions[row]
            is_moving = _is_sending(execution) or (execution.is_active != 0 and is_delayed(plan, execution))
            if is_moving and execution.wants & guard.stops and not _is_under(plan, execution.node, agenda.nodes[place]):
                end(plan, execution, Ending.STOPPED.value, guard.serial, 0.0)
                has_stopped = True
                if guard.action:
                    plan.devices[guard.action_device].action = guard.action
    return has_stopped


@native
def _has_answered(plan: Plan, guard: Node) -> bool:
    """A result for an earlier command, or an earlier state, stops nothing: this command waits for its own."""
    return guard.stops != 0 and guard.unanswered_in != plan.agendas[guard.agenda].lap


@native
def _is_under(plan: Plan, row: int, above: int) -> bool:
    while row:
        row = plan.nodes[row].parent
        if row == above:
            return True
    return False


@native
def send_commands(plan: Plan, must_step: bool) -> None:
    """Answer each device's new state, and tell the others at once if their inputs have changed hands."""
    for index in range(plan.device_count):
        device = plan.devices[index]
        is_driven = has_new_owner = False
        for row in range(device.first_input, device.first_input + device.input_count):
            actuator = plan.inputs[row]
            is_driven |= actuator.owner != 0
            has_new_owner |= actuator.judged_owner != actuator.sent_owner
            actuator.sent_owner = actuator.judged_owner
        is_due = is_driven and plan.owed & 1 << index != 0
        if device.is_up and (is_due or has_new_owner or must_step or device.action):
            _send(plan, index, device)
            device.is_driven = is_driven
    copy_slots(slot(plan, plan.command), slot(plan, plan.candidate), plan.input_slots)
    _count_steps(plan)
    plan.owed = 0


@native
def _send(plan: Plan, index: int, device: Device) -> None:
    head, values = plan.outgoing.head, address_of(plan.outgoing.slots)
    device.sent = (device.sent + 1) % WRAP
    head.version, head.kind, head.connection, head.number = VERSION, Kind.COMMAND.value, device.connection, device.sent
    head.stamp, head.trips, head.action, device.action = (
        device.stamp,
        device.trips,
        0 if plan.is_rehearsal else device.action,
        0,
    )
    copy_slots(values, slot(plan, plan.candidate + device.first_slot), device.slot_count)
    owners = view_memory(pointer_to(values + 8 * device.slot_count), device.input_count, np.uint32)
    for place in range(device.input_count):
        actuator = plan.inputs[device.first_input + place]
        owners[place] = 0 if plan.is_rehearsal else actuator.sent_owner
        if actuator.owner:
            plan.executions[actuator.owner].last_commands[index] = device.sent
    plan.sent_ns = wall_ns(plan)
    plan.timing.commands += 1
    if plan.tape:
        return
    send(device.socket, address_of(plan.outgoing), _HEAD_BYTES + 8 * device.slot_count + 4 * device.input_count)
    if device.step_seconds:
        device.is_current, device.expected_by_ns = False, plan.clock_ns + device.watchdog_ns + device.period_ns


@native
def _count_steps(plan: Plan) -> None:
    for row in range(1, plan.execution_count):
        execution = plan.executions[row]
        if execution.serial and execution.is_active:
            execution.decisions += execution.is_unsent != 0 and execution.latest != 0
            if turn_rings(plan, execution) or execution.is_unsent:
                execution.steps += execution.output != 0 and execution.steps < execution.decisions
            execution.is_unsent = False
