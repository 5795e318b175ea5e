"""The keys that pair a run's computer with a worker's. `docs/network.md` describes their files."""

import base64
import contextlib
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import Annotated, TypeVar

import filelock
import msgspec
import platformdirs
import zmq
from zmq.utils import z85

from reflexarc.drivers.errors import UsageError, unknown_name

FORMAT_VERSION = 1
_CODE_START = f"arc{FORMAT_VERSION}-"
_NAME = re.compile(r"[\w:][\w.:%-]{0,199}")
_KEY_BYTES = 32

Key = Annotated[bytes, msgspec.Meta(min_length=_KEY_BYTES, max_length=_KEY_BYTES)]


class _KeyFile(msgspec.Struct, kw_only=True):
    version: int = FORMAT_VERSION


class _WorkerKey(_KeyFile):
    secret: Key


class _Allowed(_KeyFile):
    public: Key


class Pairing(_KeyFile):
    """What a run needs to reach one computer's workers."""

    secret: Key
    worker_public: Key


Stored = TypeVar("Stored", bound=_KeyFile)


def keys_folder() -> Path:
    return platformdirs.user_config_path("reflexarc") / "keys"


def public_key(secret: bytes) -> bytes:
    return z85.decode(zmq.curve_public(z85.encode(secret)))


# On the worker's computer.


def allow(name: str) -> str:
    """Let one more computer in, in place of any of that name. Returns its pairing code, which is kept nowhere."""
    path, secret = _path("allowed", name), _new_secret()
    _write(path, _Allowed(public=public_key(secret)))
    with filelock.FileLock(keys_folder() / "lock"):
        if not _worker_path().exists():
            _write(_worker_path(), _WorkerKey(secret=_new_secret()))
    keys = secret + public_key(worker_secret())
    return _CODE_START + base64.b32encode(keys + _checksum(keys)).decode().rstrip("=").lower()


def worker_secret() -> bytes:
    if not (names("allowed") and _worker_path().exists()):
        raise UsageError("no computer may reach this one's workers yet; run `reflexarc keys allow NAME` here first")
    return _read(_worker_path(), _WorkerKey).secret


def is_allowed(public: bytes) -> bool:
    """Asked for each connection, so that a worker need not be restarted. A damaged file lets nobody in."""
    for path in _files("allowed"):
        with contextlib.suppress(UsageError):
            if _read(path, _Allowed).public == public:
                return True
    return False


# On the run's computer.


def pair(host: str, code: str) -> None:
    path, letters = _path("paired", host), "".join(code.split()).lower()
    if not letters.startswith(_CODE_START):
        raise UsageError(f"a pairing code starts with {_CODE_START}; `reflexarc keys allow NAME` on {host} prints one")
    letters, decoded = letters.removeprefix(_CODE_START), b""
    with contextlib.suppress(ValueError):
        decoded = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
    keys, checksum = decoded[: 2 * _KEY_BYTES], decoded[2 * _KEY_BYTES :]
    if checksum != _checksum(keys):
        raise UsageError("the pairing code is cut short or mistyped; copy all of it")
    _write(path, Pairing(secret=keys[:_KEY_BYTES], worker_public=keys[_KEY_BYTES:]))


def pairing_with(host: str) -> Pairing:
    path = _path("paired", host)
    if not path.exists():
        others = f" (only with {', '.join(names('paired'))})" if names("paired") else ""
        raise UsageError(f"this computer is not paired with {host}{others}; {how_to_pair(host)}")
    return _read(path, Pairing)


def how_to_pair(host: str) -> str:
    return f"run `reflexarc keys allow NAME` there, then `reflexarc keys pair {host}` here"


# On either.


def names(group: str) -> list[str]:
    """The computers that are "allowed" here, or those that this one is "paired" with."""
    return sorted(path.stem for path in _files(group))


def fingerprints(group: str) -> dict[str, str]:
    """For each name, what the other end shows for the same pairing, or what is wrong with its file."""
    found = {}
    for path in sorted(_files(group)):
        try:
            public = _read(path, _Allowed).public if group == "allowed" else public_key(_read(path, Pairing).secret)
            found[path.stem] = public[:6].hex(":", 2)
        except UsageError as error:
            found[path.stem] = str(error)
    return found


def forget(name: str) -> None:
    paths = [path for group in ("allowed", "paired") if (path := _path(group, name)).exists()]
    if not paths:
        raise UsageError(unknown_name("computer", name, names("allowed") + names("paired")))
    for path in paths:
        try:
            path.unlink()
        except OSError as error:
            raise UsageError(f"cannot remove {path}: {error.strerror}") from None


def _new_secret() -> bytes:
    return z85.decode(zmq.curve_keypair()[1])


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _worker_path() -> Path:
    return keys_folder() / "worker.json"


def _files(group: str) -> list[Path]:
    return list((keys_folder() / group).glob("*.json"))


def _path(group: str, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r:.100} cannot name a computer; use letters, digits, dots and hyphens")
    return keys_folder() / group / f"{name.lower()}.json"


def _read(path: Path, kind: type[Stored]) -> Stored:
    try:
        if path.stat().st_mode & 0o077:
            raise UsageError(f"other users can reach the key {path}; make it private with chmod 600")
        text = path.read_bytes()
        if (version := msgspec.json.decode(text, type=_KeyFile).version) != FORMAT_VERSION:
            raise UsageError(f"{path} has version {version}, and this reflexarc reads version {FORMAT_VERSION}")
        return msgspec.json.decode(text, type=kind)
    except OSError as error:
        raise UsageError(f"cannot read the key {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"the key {path} is damaged ({error}); remove it and pair again") from None


def _write(path: Path, content: _KeyFile) -> None:
    try:
        for folder in (keys_folder(), path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:  # which only its owner can read
            draft.write(msgspec.json.encode(content) + b"\n")
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(path)
    except OSError as error:
        raise UsageError(f"cannot write the key {path}: {error.strerror}") from None
