"""How a version rises and falls. These rules change an `Entry`, and touch no file."""

from collections.abc import Iterable

from reflexarc.control.library.entries import BY_HAND, Content, Entry, Method, Record, Test, Version, now, version_id
from reflexarc.control.library.settings import LADDER
from reflexarc.drivers.errors import UsageError

DEMOTION_USES, DEMOTION_RATE = 3, 0.25
MAX_VERSIONS = 200
_KEPT_REPLACED = {"note": 10, "memory": 0}  # all code is kept, as other code may call it
_KEPT_TESTS, _KEPT_FAILURES, _REASON_CHARS = 20, 5, 500


def propose(entry: Entry, content: Content, needs: dict[str, str], origin: str, awaits_validation: bool) -> Version:
    """Proposing a known version again keeps its record, and makes it the newest."""
    new_id = version_id(entry.kind, entry.name, content, needs)
    version = entry.find(new_id)
    if version and version.record.state == "current":
        return version
    if version:
        entry.versions.remove(version)
    elif len(entry.versions) >= MAX_VERSIONS:
        raise UsageError(f"{entry.name} has {MAX_VERSIONS} versions: delete some from candidates/ or replaced/")
    else:
        version = Version(entry.kind, entry.name, new_id, content, Record("waiting", "proposed", origin, needs=needs))
    entry.versions.append(version)
    record = version.record
    record.state, record.awaits_validation = "waiting", awaits_validation and record.evidence != "validated"
    entry.log(version, f"proposed by {origin}")
    if not (version.is_code or record.awaits_validation):
        _make_current(entry, version)
    return version


def _make_current(entry: Entry, version: Version) -> None:
    earlier = entry.versions[: entry.versions.index(version)]
    for other in entry.versions:
        is_passed_over = other in earlier and other.record.state == "waiting" and not other.record.awaits_validation
        if other is not version and (other.record.state == "current" or is_passed_over):
            other.record.state = "replaced"
    version.record.state, version.record.awaits_validation = "current", False
    replaced = [one for one in entry.versions if one.record.state == "replaced" and _is_dispensable(one.record)]
    for old in replaced[::-1][_KEPT_REPLACED.get(entry.kind, MAX_VERSIONS) :]:
        entry.versions.remove(old)


def _is_dispensable(record: Record) -> bool:
    return record.origin != BY_HAND and record.evidence != "validated"


def _note(entry: Entry, version: Version, test: Test) -> None:
    test.reason = test.reason[:_REASON_CHARS]
    version.record.tests = [*version.record.tests[1 - _KEPT_TESTS :], test]
    entry.log(version, f"{'passed' if test.passed else 'failed'} its {test.method}")


def record_trial(
    entry: Entry, version: Version, method: Method, failure: str | None, is_replay: bool, awaits_validation: bool
) -> None:
    record = version.record
    if record.was_demoted and method == "own test":  # by another run, while this one was trying it
        return
    _note(entry, version, Test(method, failure is None, now(), failure or ""))
    if record.state == "replaced":
        return
    if failure is not None:
        record.state, record.evidence, record.admitted_by = "failed", "proposed", None
        return
    has_passed_before = is_replay and record.admitted_by == method
    record.evidence = max(record.evidence, "replayed" if has_passed_before else "provisional", key=LADDER.index)
    record.admitted_by = "fixture" if record.admitted_by == "fixture" else method
    if record.state != "current":
        record.state = "waiting"
        record.awaits_validation |= awaits_validation and record.evidence != "validated"
        if not record.awaits_validation:
            _make_current(entry, version)


def record_evaluation(entry: Entry, version: Version, is_better: bool, summary: str) -> None:
    _note(entry, version, Test("evaluation", is_better, now(), summary))
    if is_better and (version.record.admitted_by or not version.is_code):
        version.record.evidence = "validated"
        if version.record.state == "waiting":
            _make_current(entry, version)


def record_uses(
    entry: Entry, version: Version, uses: int, successes: int, failures: Iterable[str], may_demote: bool
) -> None:
    record = version.record
    record.uses, record.successes = record.uses + uses, record.successes + successes
    record.last_failures = [*record.last_failures, *(why[:_REASON_CHARS] for why in failures)][-_KEPT_FAILURES:]
    is_on_trust = record.admitted_by == "own test" and record.evidence != "validated"
    if may_demote and is_on_trust and record.uses >= DEMOTION_USES and record.successes < DEMOTION_RATE * record.uses:
        record.evidence, record.admitted_by, record.was_demoted = "proposed", None, True
        if record.state == "current":
            record.state = "waiting"
        entry.log(version, f"demoted: {record.successes} of {record.uses} uses succeeded")
