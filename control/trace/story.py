"""`reflexarc trace show`: what fired, on which values, who took the body from whom, and how each unit ended."""

import time
from collections.abc import Iterator
from typing import Any

from reflexarc.control.printing import describe_event, describe_report, printable
from reflexarc.control.trace.reader import Message, Trace
from reflexarc.units.outcomes import Event

_EVERY_CYCLE = ("/state", "/command", "/log")
_MOST_OF_A_KIND = 20  # in a row, before the rest are only counted


def tell_story(trace: Trace, shows_all: bool = False) -> Iterator[str]:
    header = trace.header
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(header["started_ns"] / 1e9))
    yield printable(f"{', '.join(device.name for device in trace.layout.devices)}, {began}")
    if header["part"] > 1:
        yield f"This is part {header['part']} of a run that outgrew its trace's limit."
    messages = sorted(trace.messages(lambda topic: not topic.startswith(_EVERY_CYCLE)), key=_order)
    kind, repeats = None, 0
    for message in messages:
        if line := _sentence(message):
            previous, kind = kind, (message.topic, message.fields.get("node") if message.topic == "/edge" else None)
            if kind != previous:
                yield from _elided(repeats)
                repeats = 0
            repeats += not shows_all
            if repeats <= _MOST_OF_A_KIND:
                yield printable(f"{message.time:9.3f}  {line}")
    yield from _elided(repeats)
    if trace.is_cut_short:
        yield "The trace ends here without its closing records: its run was killed, or the disk was full."


def _order(message: Message) -> tuple[float, bool]:
    return message.time, message.topic != "/edge"  # within one instant, an edge is the cause of the rest


def _elided(repeats: int) -> Iterator[str]:
    if repeats > _MOST_OF_A_KIND:
        yield f"{'':11}and {repeats - _MOST_OF_A_KIND:,} more like that (--all shows them)"


def _sentence(message: Message) -> str | None:
    said = message.fields
    match message.topic.split("/")[1]:
        case "node_set":
            return f"set {said['node']}" + (f" under {said['under']}" if said["under"] else "") + f" ({said['does']})"
        case "node_dropped":
            return f"dropped {said['node']}"
        case "edge":
            values = ", ".join(f"{name} = {_short(value)}" for name, value in said["values"].items())
            return f"{said['node']} {'holds' if said['holds'] else 'no longer holds'}" + (
                f": {values}" if values else ""
            )
        case "rule":
            return f"{said['unit']} responds"
        case "unit_start":
            return f"{said['unit']} starts"
        case "unit_end":
            return f"{said['unit']} ended: {describe_report(said['report'])}"
        case "call_granted":
            return f"{said['unit']} has {', '.join(said['channels']) or 'the body'}"
        case "call_paused":
            return f"{said['by']} takes the body from {said['unit']}, which pauses"
        case "call_resumed":
            return f"{said['unit']} resumes"
        case "call_end" if said["ended"] == "cancelled":
            return f"{said['unit']} has its call cancelled after {said['steps']:,} steps"
        case "call_end" if said["ended"] != "returned":
            return f"{said['unit']} is cut short by {said['ended']} after {said['steps']:,} steps" + (
                f": {said['reason']}" if said["reason"] else ""
            )
        case "call_end":
            return f"{said['unit']} finishes its call after {said['steps']:,} steps"
        case "event" if said["name"] != "UNIT_ENDED":
            return describe_event(Event(said["name"], said["detail"]))
        case "task":
            return f"the task: {said['task']:.300}"
        case "model_said" if said["text"]:
            return f"{said['by']} says: {' '.join(said['text'].split()):.300}"
        case "outcome":
            return f"the episode is over: {said['reason']}"
        case "facts":
            return f"fact {said['name']} " + (f"= {_short(said['value'])}" if "value" in said else "dropped")
        case "library":
            return f"loaded {len(said['entries']):,} entries of the library {said['path']}"
        case "library_proposed":
            return f"{said['by']} proposes the {said['entry']} {said['name']}, version {said['version']}"
        case "library_trial":
            outcome = f"failed its {said['method']}: {said['failure']}" if said["failure"] else "passed its trial"
            return f"{said['name']} {said['version']} {outcome}"
        case "library_loaded":
            return f"loaded {said['name']} {said['version']}, {said['evidence']}"
        case "world":
            return f"remembered {said['item']['name']}" + (f" at {_short(at)}" if (at := said["item"]["where"]) else "")
        case "dropped":
            return f"{said['records']:,} records are missing here, because the recorder was behind"
    return None


def _short(value: Any) -> str:
    if isinstance(value, list) and len(value) <= 16:
        return f"[{', '.join(map(_short, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else f"{value!r:.100}"
