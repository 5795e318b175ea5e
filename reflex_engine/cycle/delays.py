"""Reaction delays. What an execution decides for a device waits in a ring for so many of that device's own cycles.

A ring moves on only when a command is sent, so a cycle that is withheld, or worked out twice, loses nothing.
"""

from reflexarc.reflex_engine.cycle.native import copy_slots, native, slot
from reflexarc.reflex_engine.plan import DELAYED_OUTPUT, FIRST_WAITING, LATEST, SPARE_WAITING, Device, Execution, Plan


@native
def is_delayed(plan: Plan, execution: Execution) -> bool:
    return execution.devices & plan.delayed != 0


@native
def place_of(plan: Plan, execution: Execution, decision: int) -> int:
    return execution.decided + decision * plan.output_slots


@native
def delay_output(plan: Plan, execution: Execution) -> None:
    """Make its output of the latest decision for the devices without a delay, and of older ones for the rest."""
    output, drives = place_of(plan, execution, DELAYED_OUTPUT), False
    for index in range(plan.device_count):
        device, source = plan.devices[index], execution.latest
        if device.delay and execution.devices & 1 << index:
            cycle = execution.delayed_cycles[index]
            if plan.owed & 1 << index:
                _copy_part(plan, device, _in_ring(plan, execution, device, cycle), _newcomer(plan, execution, index))
            else:
                cycle -= 1
            source = _in_ring(plan, execution, device, cycle - device.delay) if cycle >= device.delay else 0
        drives |= _copy_part(plan, device, output, source)
    execution.output = output if drives else 0


@native
def _newcomer(plan: Plan, execution: Execution, index: int) -> int:
    """What enters a device's ring now, or 0. A decision too brief to meet one of its cycles still does."""
    return place_of(plan, execution, LATEST) if execution.latest or execution.unqueued & 1 << index else 0


@native
def _in_ring(plan: Plan, execution: Execution, device: Device, cycle: int) -> int:
    return place_of(plan, execution, FIRST_WAITING + cycle % (device.delay + SPARE_WAITING))


@native
def _copy_part(plan: Plan, device: Device, target: int, source: int) -> bool:
    """Copy a device's part of a decision, or of none if `source` is 0. Returns whether that drives anything."""
    if source:
        copy_slots(slot(plan, target + device.first_slot), slot(plan, source + device.first_slot), device.slot_count)
    drives = False
    for index in range(device.first_input, device.first_input + device.input_count):
        is_driven = plan.heap[source + plan.input_slots + index] if source else 0.0
        plan.heap[target + plan.input_slots + index] = is_driven
        drives |= is_driven != 0
    return drives


@native
def turn_rings(plan: Plan, execution: Execution) -> bool:
    """A command has been sent. Returns whether it was the answer to a state of one of its delayed devices."""
    answered = execution.devices & plan.delayed & plan.owed
    for index in range(plan.device_count if answered else 0):
        if answered & 1 << index:
            execution.delayed_cycles[index] += 1
            if _newcomer(plan, execution, index):
                execution.empty_at[index] = execution.delayed_cycles[index] + plan.devices[index].delay
    execution.unqueued &= ~answered
    return answered != 0


@native
def has_waiting(plan: Plan, execution: Execution) -> bool:
    """Whether any of its decisions has yet to be sent, or to last its cycle."""
    for index in range(plan.device_count if is_delayed(plan, execution) else 0):
        cycle = execution.delayed_cycles[index] - (plan.owed & 1 << index == 0)
        if execution.unqueued & 1 << index or (execution.empty_at[index] and cycle < execution.empty_at[index]):
            return True
    return False


@native
def take_back_waiting(plan: Plan, execution: Execution) -> None:
    """It has lost the body, so what has not been sent is to be decided again, and its time does not count."""
    is_waiting, unsent_seconds = has_waiting(plan, execution), execution.elapsed
    execution.decisions = 0 if execution.max_steps and is_waiting else execution.steps
    for index in range(plan.device_count):
        device = plan.devices[index]
        if execution.devices & 1 << index:  # the least of them, so that no device is driven for too long
            cycles = min(device.delay, execution.delayed_cycles[index])
            unsent_seconds = min(unsent_seconds, cycles * (device.step_seconds or device.period_ns / 1e9))
        execution.delayed_cycles[index] = execution.empty_at[index] = 0
    execution.unqueued = 0
    if is_waiting:
        execution.elapsed, execution.is_draining = execution.elapsed - unsent_seconds, False
