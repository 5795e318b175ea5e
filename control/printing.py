"""How events, errors and short times read on a terminal."""

import sys
from typing import Any

from reflexarc.units.outcomes import Event


def printable(text: str) -> str:
    """Text with no character in it that a terminal would obey."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def complain(text: str) -> None:
    print(f"reflexarc: {printable(text)}", file=sys.stderr)


def describe_event(event: Event) -> str:
    detail = event.detail
    if "reason" in detail and event.name != "skill_step":
        said = f"{detail['unit']}: {detail['reason']}" if "unit" in detail else str(detail["reason"])
    elif isinstance(detail.get("report"), dict):
        said = f"{detail.get('reflex') or detail.get('unit')} {describe_report(detail['report'])}"
    else:
        said = ", ".join(f"{name}={value!r:.200}" for name, value in detail.items())
    return printable(f"[{event.name}] {said}".rstrip())


def describe_report(report: dict[str, Any]) -> str:
    how = f"failed: {report['error']}" if report.get("error") else str(report.get("ended"))
    return how + {True: ", and is done", False: ", and is not done", None: ""}[report.get("done")]


def describe_seconds(seconds: float) -> str:
    """To three figures, in the unit that suits it."""
    for unit, size in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if abs(seconds) < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
