"""What `reflexarc check` and `reflexarc doctor` find, and how it reads."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from reflexarc.control.printing import printable

_TOPIC_WIDTH = 18


class Verdict(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    topic: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        head = f"  {self.verdict:8} {self.topic:{_TOPIC_WIDTH}} "
        fix = "\n" + textwrap.indent(self.fix, " " * len(head)) if self.fix else ""
        return printable(head + self.text + fix)


def print_findings(findings: Iterable[Finding]) -> list[str]:
    """Print each as it is found. Returns the topics that failed."""
    failed = []
    for finding in findings:
        print(finding, flush=True)
        if finding.verdict is Verdict.FAILED:
            failed.append(finding.topic)
    return failed
