"""Checks a confined unit's requests. The public calls do that for others, but its code can go around them."""

import math
from typing import Any

import msgspec

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.slots import decode_plain, encode_plain
from reflexarc.reflex_engine.layout import Layout
from reflexarc.reflex_engine.parcel import Parcel, Part
from reflexarc.reflex_engine.translator.captured import Description, Function, Source
from reflexarc.units import arguments, messages
from reflexarc.units.knowledge import MAX_FACT_BYTES
from reflexarc.units.motion import MAX_CHUNK_SLOTS

_MOST_DETAIL_BYTES = 1 << 16
_MOST_DEPTH = 50  # far from where any process that has to pass a value on runs out of stack
_LINES = range(1 << 31)
_NESTS = (dict, list, tuple)
_STEP_KEYS = {"skill", "try", "ok", "reason", "seconds"}  # readers of events take others for the arbiter's own
_NAMES = ("name", "under", "when", "topic")
_SECONDS = ("seconds", "max_seconds", "timeout", "every", "again_seconds", "for_seconds")
_CHANNELS = ("channels", "claims", "stops")


def vet(request: messages.Request, layout: Layout) -> None:
    try:
        _vet_fields(request, layout)
        is_sound = _is_sound(request, layout)
    except UsageError:
        raise
    except (RecursionError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise UsageError(f"this {type(request).__name__} request is malformed or too large")


def _vet_fields(part: msgspec.Struct, layout: Layout) -> None:
    for field, value in msgspec.structs.asdict(part).items():
        if isinstance(value, messages.Control):
            _vet_fields(value, layout)
        elif isinstance(value, Parcel):
            vet_parcel(value, layout)
        elif isinstance(value, messages.Program) and (value.path or not value.pickled):
            raise UsageError("confined code can start a function, but not a file")  # the arbiter would read it
        elif field in ("arguments", "detail", "returned") and not is_shallow(value):
            raise UsageError(f"its {field} may be nested at most {_MOST_DEPTH} deep")
        elif value is None:
            continue
        elif field in _NAMES:
            arguments.name("it", value)
        elif field == "names":
            arguments.names("a reflex", value)
        elif field in _SECONDS:
            arguments.seconds(field, value)
        elif field == "priority":
            arguments.priority(value)
        elif field in _CHANNELS and value & ~layout.all_channels:
            raise ValueError(field)


def vet_parcel(parcel: Parcel, layout: Layout) -> None:
    if len(parcel.parts) not in (1, 2):
        raise ValueError("a parcel has one function or two")
    for part in parcel.parts:
        described = msgspec.msgpack.decode(part.description, type=Description)
        sources = [value.source for value in described.values if isinstance(value, Function)]
        places: list[Part | Description | Source] = [part, described, *sources]
        if not all(place.line in _LINES and len(place.filename) <= _MOST_DETAIL_BYTES for place in places):
            raise ValueError("a function has no sound file and line")
        if not part.reads.signals <= layout.signals.keys():
            raise ValueError("a function reads a signal that the robot lacks")


def is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(_MOST_DEPTH + 1):
        nests = [[*one, *one.values()] if isinstance(one, dict) else one for one in level if isinstance(one, _NESTS)]
        if not nests:
            return True
        level = [item for nest in nests for item in nest]
    return False


def _is_sound(request: messages.Request, layout: Layout) -> bool:
    command_bytes = 8 * layout.output_slots
    match request:
        case messages.Act(command=command) | messages.Hold(command=command):
            return len(command) == command_bytes
        case messages.OpenStream():
            return command_bytes > 0 and 0 < request.hz < math.inf and math.isfinite(1 / request.hz)
        case messages.FeedStream():
            is_whole = command_bytes > 0 and len(request.rows) % command_bytes == 0
            return is_whole and len(request.rows) <= 8 * MAX_CHUNK_SLOTS and math.isfinite(request.at or 0)
        case messages.RunController():
            return _is_controller(request.control)
        case messages.WaitUntil():
            return _roles(request.control.parcel) == ["condition"]
        case messages.SetUntil(until=Parcel() as until) | messages.Spawn(until=Parcel() as until):
            return _roles(until) == ["condition"]
        case messages.Prepare():
            return len(request.parcel.parts) == 1
        case messages.SetReflex():
            return _is_sound_reflex(request, layout)
        case messages.SetFact():
            return len(request.value) <= MAX_FACT_BYTES and is_shallow(decode_plain(request.value))
        case messages.Tell():
            return request.name == "skill_step" and request.detail.keys() <= _STEP_KEYS and _is_small(request.detail)
        case messages.End():
            return request.ended.isidentifier() and _is_small([request.ended, request.returned, request.error])
        case messages.GetOutput(chars=count) | messages.ListReflexes(start=count):
            return count >= 0
    return True


def _is_sound_reflex(request: messages.SetReflex, layout: Layout) -> bool:
    is_event = isinstance(request.when, str)
    return (
        (isinstance(request.when, str) or _roles(request.when) == ["condition"])
        and (request.does == "program") == (request.program is not None)
        and (request.does == "controller") == (request.control is not None)
        and (request.control is None or (_is_controller(request.control) and not is_event))
        and (request.does == "stop") == bool(request.stops)
        and (not request.tells or bool(arguments.name("an event", request.tells)))
        and request.action in ("", *layout.profile.actions)
    )


def _is_controller(control: messages.Control) -> bool:
    return _roles(control.parcel) in (["controller"], ["controller", "condition"])


def _roles(parcel: Parcel) -> list[str]:
    return [part.role for part in parcel.parts]


def _is_small(value: Any) -> bool:
    return len(encode_plain(value)) <= _MOST_DETAIL_BYTES
