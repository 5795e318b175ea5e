"""How a run reads to a model. Each part has a greatest length, whatever goes on in the run."""

import itertools
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from reflexarc.control.model.inbox import Heard
from reflexarc.control.model.limits import Outcome

OUTPUT_CHARS = 6000
_EVENT_CHARS = 600
_MOST_ITEMS, _DEEPEST = 40, 4


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 3]}..."


def brief(value: Any, chars: int = 80) -> str:
    """A value on one line, with its numbers rounded."""
    text = ""
    for piece in _pieces(value, chars, _DEEPEST):
        if len(text := text + piece) > chars:
            break
    return clipped(text, chars)


def _pieces(value: Any, chars: int, depth: int) -> Iterator[str]:
    if isinstance(value, np.ndarray) and (value.size > _MOST_ITEMS or not value.ndim):
        yield f"<array of shape {value.shape}>" if value.ndim else repr(value.item())
    elif isinstance(value, float | np.floating):
        yield f"{value:.2f}" if 100 <= abs(float(value)) < 1e15 else f"{value:.4g}"
    elif isinstance(value, np.generic):
        yield repr(value.item())
    elif isinstance(value, Mapping | list | tuple | np.ndarray):
        is_dict = isinstance(value, Mapping)
        yield "{" if is_dict else "["
        for number, item in enumerate(itertools.islice(value, _MOST_ITEMS if depth else 0)):
            yield ", " * bool(number) + (f"{brief(item)}: " if is_dict else "")
            yield from _pieces(value[item] if is_dict else item, chars, depth - 1)
        yield ", ..." * (len(value) > (_MOST_ITEMS if depth else 0)) + ("}" if is_dict else "]")
    else:
        yield repr(value[: chars + 1] if isinstance(value, str | bytes) else value)


def word_output(output: str) -> str:
    """In a fence that nothing in it can close, so that what a program prints cannot pass for an event."""
    if len(output) > OUTPUT_CHARS:
        head = OUTPUT_CHARS // 4
        output = f"{output[:head]}\n[... much is left out here ...]\n{output[head - OUTPUT_CHARS :]}"
    output = re.sub("`{4,}", "```", output)
    return f"Output:\n````\n{output.rstrip()}\n````"


def word_report(report: Mapping[str, Any], chars: int = 1500) -> str:
    ended = {"returned": "ran to its end", "error": "failed", "cancelled": "was cancelled", "timeout": "timed out"}
    text = ended.get(report.get("ended", ""), f"was ended by {brief(report.get('ended'))}")
    text += f" after {brief(report['seconds'])} s" if "seconds" in report else ""
    text += {True: ", and achieved its purpose", False: ", and did not achieve its purpose"}.get(report.get("done"), "")  # type: ignore[arg-type]
    text += f". Error: {brief(report['error'], chars)}" if report.get("error") else ""
    return text + (f". Value: {brief(report['returned'], chars)}" if report.get("returned") is not None else "")


def word_result(result: Any) -> str:
    """For whoever set the task, so nothing is rounded or left out."""
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return result if isinstance(result, str) else repr(result)


def word_outcome(outcome: Outcome) -> str:
    return f"{outcome.reason}." + ("" if outcome.result is None else f" Its result: {brief(outcome.result, 500)}")


def word_events(events: list[Heard], unlisted: int) -> str:
    lines = []
    for heard in events:
        detail, times = heard.event.detail, f" ({heard.times:,} times; the last)" if heard.times > 1 else ""
        said = [f"{name}={brief(value, _EVENT_CHARS)}" for name, value in itertools.islice(detail.items(), _MOST_ITEMS)]
        if heard.event.name in ("REFLEX_FAILED", "UNIT_ENDED") and _is_report(detail.get("report")):
            said = [part for part in said if not part.startswith("report=")] + [f"it {word_report(detail['report'])}"]
        lines.append(clipped(" ".join(f"- {heard.event.name}{times}: {', '.join(said)}".split()), _EVENT_CHARS))
    return "\n".join(["Events:", *lines, *([f"- and {unlisted:,} more"] if unlisted else [])])


def _is_report(value: object) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("ended"), str) and isinstance(value.get("done"), bool | None)
    )


def word_state(state: Mapping[str, Any], chars: int) -> str:
    """Single values come first, so that long arrays cannot crowd them out."""
    names = sorted(state, key=lambda name: isinstance(state[name], np.ndarray))
    return clipped("State: " + ", ".join(f"{name}={brief(state[name], chars // 8)}" for name in names), chars)


def word_digest(digest: Mapping[str, Any]) -> str:
    if not digest["nodes"]:
        return "Tree: empty. Nothing responds for the robot while you are not looking."
    lines = [f"Tree: {digest['nodes']:,} nodes, of which {digest['acting']:,} act."]
    for node in digest["changed"]:
        counts = f"started {node['starts']:,}, done {node['done']:,}, not done {node['not_done']:,}"
        lines.append(f"- {brief(node['name'], 60)}: {counts}")
    return "\n".join(lines + ([f"- and {digest['more']:,} more have changed"] if digest["more"] else []))
