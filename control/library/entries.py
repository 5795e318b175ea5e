"""What a library holds: entries, their versions, and the record that `index.json` keeps of each."""

import hashlib
import re
import time
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec

from reflexarc.control.library.settings import Evidence
from reflexarc.drivers.errors import UsageError

Kind = Literal["note", "memory", "skill", "reactive"]
Method = Literal["fixture", "own test"]
State = Literal["current", "waiting", "failed", "replaced"]
Count = Annotated[int, msgspec.Meta(ge=0)]

CODE_KINDS = ("skill", "reactive")
BY_HAND = "written by hand"  # the origin of a file that no proposal brought
MAX_TEXT_BYTES = 200_000
MAX_FILES, MAX_FILES_BYTES = 100, 16 << 20
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_KEPT_HISTORY = 50


class Test(msgspec.Struct, omit_defaults=True):
    method: Method | Literal["evaluation"]
    passed: bool
    at: str
    reason: str = ""


class Record(msgspec.Struct, omit_defaults=True):
    """What is known of one version. `needs` gives the versions of the skills that it calls."""

    state: State
    evidence: Evidence
    origin: str
    admitted_by: Method | None = None
    needs: dict[str, str] = {}
    tests: list[Test] = []
    uses: Count = 0
    successes: Count = 0
    last_failures: list[str] = []
    was_demoted: bool = False
    awaits_validation: bool = False


class Content(msgspec.Struct, frozen=True):
    text: str
    test: str = ""
    files: dict[str, bytes] = {}


@dataclass(eq=False, slots=True)
class Version:
    kind: Kind
    name: str
    id: str
    content: Content
    record: Record
    place: str | None = None  # the folder in which its files are now, from the library's

    @property
    def is_code(self) -> bool:
        return self.kind in CODE_KINDS

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.id

    @property
    def label(self) -> str:
        """Its evidence, as listings give it."""
        record = self.record
        if record.state == "failed":
            return "failed"
        if record.admitted_by:
            return f"{record.evidence} ({record.admitted_by})"
        return f"{record.evidence} (demoted)" if record.was_demoted else record.evidence


@dataclass(eq=False, slots=True)
class Entry:
    kind: Kind
    name: str
    versions: list[Version] = field(default_factory=list)  # oldest first
    history: list[str] = field(default_factory=list)

    @property
    def current(self) -> Version | None:
        return next((version for version in self.versions if version.record.state == "current"), None)

    def find(self, version_id: str) -> Version | None:
        return next((version for version in self.versions if version.id == version_id), None)

    def log(self, version: Version, what: str) -> None:
        self.history = [*self.history[1 - _KEPT_HISTORY :], f"{now()} {version.id} {what}"]


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def version_id(kind: Kind, name: str, content: Content, needs: dict[str, str]) -> str:
    """Stored evidence is tied to this hash, so how it is made can never change."""
    digest = hashlib.sha256()
    parts = [kind.encode(), name.encode(), content.text.encode(), content.test.encode()]
    for file, data in sorted(content.files.items()):
        parts += [b"file " + file.encode(), data]
    parts += [f"needs {needed} {version}".encode() for needed, version in sorted(needs.items())]
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.hexdigest()[:20]


def clean_text(text: str) -> str:
    """The same text however an editor or git has saved it."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    return text and text + "\n"


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise UsageError(f"an entry's name is 1 to 64 ASCII letters, digits, _ and -, not {name!r:.80}")
    return name


def check_files(sizes: dict[str, int]) -> None:
    if len(sizes) > MAX_FILES or sum(sizes.values()) > MAX_FILES_BYTES:
        raise UsageError(f"a skill may have {MAX_FILES} files, of {MAX_FILES_BYTES >> 20} MB in all")
    for name in sizes:
        if not FILE_NAME.fullmatch(name):
            raise UsageError(f"a file's name is 1 to 100 ASCII letters, digits, dots, _ and -, not {name!r:.80}")
