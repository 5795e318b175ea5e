"""Runs the fault bench and the soak, and prints what they found as Markdown, as docs/safety.md has it."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from reflexarc.bench.faults import fuzzing, links, processes, resources
from reflexarc.bench.faults.finding import Finding
from reflexarc.bench.faults.soak import UNITS, soak
from reflexarc.bench.faults.trial import Outcome
from reflexarc.drivers.errors import UsageError, unknown_name

PARTS = ("processes", "links", "resources", "fuzzing")
_LINK_SHARE, _SHARE_OF_A_HARDSHIP, _INPUTS_FOR_EACH_TRIAL = 0.3, 0.02, 1000


def run_faults(parts: Sequence[str], trials: int, seed: int, lanes: int, as_json: bool) -> int:
    """Returns the exit status."""
    parts = parts or PARTS
    for part in parts:
        if part not in PARTS:
            raise UsageError(unknown_name("part", part, PARTS))
    outcomes: list[Outcome] = []
    findings: list[Finding] = []
    is_interrupted = False

    def keep(outcome: Outcome) -> None:
        outcomes.append(outcome)
        _tick()

    try:
        if "processes" in parts:
            _say(f"Killing and freezing the processes of runs of its own, {trials:,} times. No robot of yours is used.")
            processes.carry_out(processes.draw_orders(trials, seed), lanes, on_outcome=keep)
        if "links" in parts:
            _say("\nSpoiling a serial line and a TCP connection of its own.")
            findings += links.trials(round(_LINK_SHARE * trials), seed)
        if "resources" in parts:
            _say("\nFlooding runs of its own, and starting them short of rights, cores and room.")
            findings += resources.sum_up(list(resources.carry_out(math.ceil(_SHARE_OF_A_HARDSHIP * trials), seed)))
        if "fuzzing" in parts:
            _say(f"\nGiving the parsers {_INPUTS_FOR_EACH_TRIAL * trials:,} spoilt and random inputs.")
            findings += fuzzing.trials(_INPUTS_FOR_EACH_TRIAL * trials, seed)
    except KeyboardInterrupt:
        is_interrupted = True
        _say("\nInterrupted. These are the trials so far.")
    findings = [*processes.sum_up(outcomes), *findings]
    _say("")
    print(json.dumps([*map(asdict, findings)], indent=2) if as_json else describe(findings))
    return int(is_interrupted or any(finding.unsafe for finding in findings))


def describe(findings: Sequence[Finding]) -> str:
    rows = [(one.failure, one.outcome, one.how_soon, _measured(one)) for one in findings]
    notes = [f"- {finding.failure}: {note}" for finding in findings for note in finding.notes]
    total = f"{sum(one.unsafe for one in findings):,} of {sum(one.trials for one in findings):,} trials were unsafe."
    return "\n".join([_table(("failure", "what happens", "how soon", "measured"), rows), "", total, *notes])


def _measured(finding: Finding) -> str:
    count = f"{finding.unsafe:,} of {finding.trials:,} unsafe"
    if finding.worst_ms is None:
        return count
    return f"{count}; median {finding.median_ms:,.0f} ms, worst {finding.worst_ms:,.0f} ms"


def run_soak(minutes: float, seed: int, as_json: bool) -> int:
    """Returns the exit status."""
    if not 0 < minutes < math.inf:
        raise UsageError(f"--soak takes a number of minutes above 0, not {minutes:g}")
    _say(f"Soaking a run of its own for {minutes:g} minutes.")
    soaked = soak(60 * minutes, seed, _tick)
    _say("")
    if as_json:
        trends = [trend._asdict() | {"is_flat": trend.is_flat} for trend in soaked.trends]
        print(json.dumps(soaked._asdict() | {"trends": trends}, indent=2))
    else:
        rows = [
            (one.role, one.what, *(f"{n:,.0f}{UNITS[one.what]}" for n in one[2:]), "yes" if one.is_flat else "NO")
            for one in soaked.trends
        ]
        print(_table(("process", "holds", "at first", "halfway", "at last", "flat"), rows))
        print(f"\n{soaked.cycles:,} cycles, {soaked.rounds:,} rounds of 8 nodes and 3 units, ", end="")
        print(f"and in the first half {soaked.shapes:,} new shapes.")
    return int(not all(trend.is_flat for trend in soaked.trends))


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _tick() -> None:
    print(".", end="", file=sys.stderr, flush=True)
