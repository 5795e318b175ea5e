"""Where a version's files lie, and how they are read. Paths are text here, as opening reads thousands of them."""

import hashlib
import os
import stat
from collections.abc import Container, Iterable, Iterator

from reflexarc.control.library.entries import (
    CODE_KINDS,
    MAX_FILES_BYTES,
    MAX_TEXT_BYTES,
    Content,
    Kind,
    Version,
    check_files,
    clean_text,
)
from reflexarc.drivers.errors import UsageError

FOLDERS: dict[Kind, tuple[str, str]] = {
    "note": ("notes", ".md"),
    "memory": ("memory", ".md"),
    "skill": ("skills", ".py"),
    "reactive": ("reactive", ".py"),
}
CANDIDATES, REPLACED = "candidates", "replaced"


def main_file(kind: Kind, name: str) -> str:
    folder, suffix = FOLDERS[kind]
    return f"{folder}/{name}{suffix}"


def _test_file(name: str) -> str:
    return f"tests/{name}.py"


def _attachments(name: str) -> str:
    return f"skills/{name}.files"


def due_place(version: Version) -> str:
    """A version that is not the current one has a folder of its own, laid out like the library."""
    state = version.record.state
    if state == "current":
        return ""
    return f"{REPLACED if state == 'replaced' else CANDIDATES}/{version.name}/{version.id}/"


def files_of(version: Version, place: str) -> dict[str, bytes]:
    content, name = version.content, version.name
    files = {main_file(version.kind, name): content.text.encode()}
    if content.test:
        files[_test_file(name)] = content.test.encode()
    files |= {f"{_attachments(name)}/{file}": data for file, data in content.files.items()}
    return {place + path: data for path, data in files.items()}


def paths_of(version: Version, place: str) -> list[str]:
    """The files and folders that would be read as part of it in that place."""
    if place:
        return [place.rstrip("/")]
    kind, name = version.kind, version.name
    return [main_file(kind, name), *[_test_file(name)] * version.is_code, *[_attachments(name)] * (kind == "skill")]


def rescued(root: str, name: str, cleared: list[str], known: Container[str]) -> dict[str, bytes]:
    """New places for what is in an entry's way and is none of its versions', such as a test without its skill."""
    strays = {path: read_bytes(root + path, MAX_FILES_BYTES) for path in _walk(root, cleared) if path not in known}
    return {
        f"{REPLACED}/{name}/stray-{hashlib.sha256(data).hexdigest()[:8]}/{path.replace('/', '-')}": data
        for path, data in strays.items()
    }


def _walk(root: str, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if os.path.isdir(root + path):  # noqa: PTH112
            yield from _walk(root, [f"{path}/{file}" for file in list_folder(root + path)])
        elif _has(root + path):
            yield path


def read_content(root: str, kind: Kind, name: str) -> Content:
    """`root` ends with a slash."""
    text = _read_text(root + main_file(kind, name))
    if kind not in CODE_KINDS:
        return Content(text)
    test, folder = root + _test_file(name), root + _attachments(name)
    attached = list_folder(folder) if kind == "skill" else []
    try:
        check_files({file: os.lstat(f"{folder}/{file}").st_size for file in attached})
    except UsageError as error:
        raise UsageError(f"{folder}: {error}") from None
    files = {file: read_bytes(f"{folder}/{file}", MAX_FILES_BYTES) for file in attached}
    return Content(text, _read_text(test) if _has(test) else "", files)


def _has(path: str) -> bool:
    _refuse_link(path.rpartition("/")[0])
    return os.path.lexists(path)


def _refuse_link(folder: str) -> None:
    if os.path.islink(folder):  # noqa: PTH114
        raise UsageError(f"{folder} is a link, and a library follows none")


def list_folder(folder: str) -> list[str]:
    """Without what editors, Python and file managers leave behind."""
    _refuse_link(folder)
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}") from None
    return sorted(name for name in names if name[0] != "." and name[-1] != "~" and name != "__pycache__")


def _read_text(path: str) -> str:
    try:
        text = read_bytes(path, 2 * MAX_TEXT_BYTES).decode()  # with room for the line ends of Windows
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text: save it as that")
    return clean_text(text)


def read_bytes(path: str, limit: int) -> bytes:
    """Links are not followed: one in a library from elsewhere could put any file of the host's into a prompt."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"{path} is not a plain file")
        if status.st_size > limit:
            raise UsageError(f"{path} takes {status.st_size:,} bytes, over the limit of {limit:,}")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
