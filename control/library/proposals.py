"""Checks what a program proposes, and fixes it as one version's content."""

from reflexarc.control.library import source
from reflexarc.control.library.entries import (
    CODE_KINDS,
    MAX_TEXT_BYTES,
    Content,
    Kind,
    check_files,
    checked_name,
    clean_text,
)
from reflexarc.control.library.files import FOLDERS
from reflexarc.control.library.memory_file import read_memory
from reflexarc.drivers.errors import UsageError, unknown_name


def checked_proposal(
    kind: str, name: str, text: str, test: str | None, files: dict[str, bytes]
) -> tuple[Kind, Content]:
    known = next((known for known in FOLDERS if known == kind), None)
    if not known:
        raise UsageError(unknown_name("kind of entry", kind[:80], FOLDERS))
    checked_name(name)
    content = Content(_checked_text("its content", text), _checked_text("its test", test) if test else "", files)
    if files and kind != "skill":
        raise UsageError("only a skill can have files")
    check_files({file: len(data) for file, data in files.items()})
    if len({file.casefold() for file in files}) < len(files):
        raise UsageError("the names of a skill's files must differ by more than their case")
    if kind in CODE_KINDS:
        if not content.test:
            raise UsageError(f"a {kind} entry needs a test: code that uses it, and asserts what it has done")
        source.check_code(known, name, content)
    elif content.test:
        raise UsageError(f"a {kind} has no test")
    elif kind == "memory":
        read_memory(content.text)
    return known, content


def _checked_text(what: str, text: str) -> str:
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise UsageError(f"{what} is over the limit of {MAX_TEXT_BYTES:,} bytes")
    if not text.strip() or "\0" in text:
        raise UsageError(f"{what} is empty, or is not text")
    return clean_text(text)
