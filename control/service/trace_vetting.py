"""Checks a trace before it is played. The cycle takes its rows and lengths on trust, and anyone can make a file."""

from typing import Any

import msgspec

from reflexarc.control.service.vetting import is_shallow, vet_parcel
from reflexarc.control.trace.notes import Edit
from reflexarc.drivers.frames import StateShape
from reflexarc.drivers.slots import MAX_SENSES, decode_array
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.parcel import Parcel
from reflexarc.reflex_engine.plan import MAX_EXECUTIONS, MAX_FUNCTIONS, MAX_NODES, Source, StateFrame
from reflexarc.reflex_engine.tape import DOWN_SHIFT, SENT, Marks, marks_in
from reflexarc.units.motion import MAX_CHUNK_SLOTS

decode_order = msgspec.msgpack.Decoder(
    orders.SetFact | orders.DropFact | orders.SetSenses | orders.SetUnit, ext_hook=decode_array
).decode

Limits = dict[str, range | None]  # by field: the whole numbers that it may hold, or `None` for any number

_FLAG, _COUNT, _NOTHING = range(2), range(1 << 62), range(1)
_NODE, _FUNCTION, _EXECUTION = range(MAX_NODES + 1), range(MAX_FUNCTIONS + 1), range(MAX_EXECUTIONS + 1)
_ROWS = {"plan": _NOTHING, "nodes": _NODE[1:], "functions": _FUNCTION[1:], "executions": _EXECUTION[1:]}
_SET_ONCE = {"source", "pace"}
_LAST_SECOND = 1e9
_MOST_FRAME_SLOTS = StateFrame.dtype.itemsize // 8


def vet_tape(tape: bytearray, layout: Layout) -> None:
    """Raises `ValueError` at the first mark that no cycle could have written."""
    frame_slots = [range(StateShape(device.profile).senses, _MOST_FRAME_SLOTS + 1) for device in layout.devices]
    subjects_and_codes: dict[int, tuple[range, range]] = dict.fromkeys(map(int, Marks), (_COUNT, _COUNT)) | {
        Marks.FRAME: (range(len(layout.devices)), _COUNT),
        Marks.CYCLE: (_COUNT, range(1 << (DOWN_SHIFT + len(layout.devices)))),
        Marks.CALLED: (_FUNCTION, _COUNT),
    }
    frame, cycle = int(Marks.FRAME), int(Marks.CYCLE)
    for kind, subject, code, time, start, end in marks_in(tape):
        subjects, codes = subjects_and_codes.get(kind, (range(0), range(0)))
        slots = (end - start) // 8
        if not (
            subject in subjects
            and code in codes
            and 0 <= time < _LAST_SECOND
            and slots >= 0
            and (kind != frame or slots in frame_slots[subject])
            and (kind != cycle or slots == (layout.output_slots if code & SENT else 0))
        ):
            raise ValueError(f"its tape has an impossible record before byte {start:,}")


def vet_edits(edits: list[Edit], layout: Layout) -> None:
    """Raises `ValueError` at the first step that no arbiter could have recorded."""
    limits = _limits(layout)
    for edit in edits:
        for step in edit.steps:
            if not _is_sound(step, layout, limits):
                raise ValueError(f"its edit {edit.number:,} has an impossible step, {step!r:.120}")


def _limits(layout: Layout) -> dict[str, Limits]:
    """The only fields of the plan that a trace may write."""
    devices, channels = range(1 << len(layout.devices)), range(-(1 << 62), 1 << 62)
    flags = "must_arrive ends_with_node is_cut is_granted is_armed"
    return {
        "plan": {
            "node_count": range(1, MAX_NODES + 2),
            "execution_count": range(1, MAX_EXECUTIONS + 2),
            "has_nodes": _FLAG,
            "tree_changed": range(1, 2),
        },
        "functions": {"node": _NODE, "has_faulted": _FLAG},
        "nodes": {"parent": _NODE, "function": _FUNCTION, "response": _EXECUTION, "stops": channels}
        | {"action_device": range(len(layout.devices)), "every": None, "for_seconds": None}
        | dict.fromkeys(["serial", "action", "probe"], _COUNT)
        | dict.fromkeys(["is_response", "is_protected", "is_true"], _FLAG),
        "executions": {"source": range(len(Source)), "controller": _FUNCTION, "until": _FUNCTION, "node": _NODE}
        | dict.fromkeys(["pace", "devices"], devices)
        | dict.fromkeys(["channels", "may_take", "wants"], channels)
        | dict.fromkeys(["serial", "max_steps", "precedence", "row_count"], _COUNT)
        | dict.fromkeys(["max_seconds", "first_row_time", "row_seconds", "dry_limit"])
        | dict.fromkeys(flags.split(), _FLAG),
    }


def _is_sound(step: tuple[Any, ...], layout: Layout, limits: dict[str, Limits]) -> bool:
    command_bytes = 8 * layout.output_slots
    match step:
        case ("set" | "fill" as verb, str(table), int(row), dict(values)) if table in limits:
            is_within = row in _ROWS[table] and all(_fits(*item, limits[table]) for item in values.items())
            return is_within and (_is_whole_row(table, values) if verb == "fill" else _SET_ONCE.isdisjoint(values))
        case ("point", int(row), "decided", bytes(slots)):
            return row in _ROWS["executions"] and len(slots) == command_bytes
        case ("point", int(row), "rows", bytes(slots)) if command_bytes:
            return row in _ROWS["executions"] and not len(slots) % command_bytes and len(slots) <= 8 * MAX_CHUNK_SLOTS
        case ("define", parcel):
            vet_parcel(msgspec.convert(parcel, Parcel), layout)
            return True
        case ("afresh", list(serials)):
            return bool(serials) and all(isinstance(serial, int) for serial in serials)
        case ("order", bytes(encoded)):
            return _is_sound_order(decode_order(encoded))
        case ("forget", int()) | ("name", int(), str()):
            return True
    return False


def _fits(field: str, value: object, limits: Limits) -> bool:
    if (allowed := limits.get(field, range(0))) is None:
        return isinstance(value, int | float)
    return isinstance(value, int) and value in allowed


def _is_whole_row(table: str, values: dict[str, Any]) -> bool:
    source = values.get("source")
    return (
        table in ("nodes", "executions")
        and "row_count" not in values
        and (source != Source.ROUTINE or values.get("pace", 0) > 0)
        and (source != Source.STREAM or values.get("row_seconds", 0) > 0)
    )


def _is_sound_order(order: orders.Order) -> bool:
    if isinstance(order, orders.SetSenses):
        return all(cell in range(MAX_SENSES) for cell, _ in order.senses.values())
    return all(map(is_shallow, msgspec.structs.astuple(order)))
