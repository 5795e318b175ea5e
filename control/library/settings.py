"""A run's settings for its library. None of them says what admits code: that is the host's to say."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.settings import checked_settings

Evidence = Literal["proposed", "provisional", "replayed", "validated"]
LADDER: tuple[Evidence, ...] = get_args(Evidence)
LibraryName = str | Path | Mapping[str, Any]


class LibrarySettings(msgspec.Struct, frozen=True):
    """The `[library]` table. `docs/library.md` describes each setting."""

    path: str
    learn: Literal["off", "on"] = "off"
    trigger: Literal["passive", "active"] = "passive"
    evidence: Literal["test", "validated"] = "test"
    load: Evidence = "proposed"
    replay: bool = True
    reflect: bool = True
    uses: Literal["learn", "on", "off"] = "learn"
    knowledge: Literal["packaged", "learned"] = "packaged"

    @property
    def learns(self) -> bool:
        return self.learn == "on"

    @property
    def counts_uses(self) -> bool:
        return self.uses == "on" or (self.uses == "learn" and self.learns)


def read_table(table: Mapping[str, Any], folder: Path) -> LibrarySettings:
    """`folder` is where a relative path starts."""
    if misplaced := {"admission", "fixtures"} & table.keys():
        raise UsageError(f"{min(misplaced)!r} is the host's setting, and no run can change it: see docs/library.md")
    given = {key: str(value) if isinstance(value, Path) else value for key, value in table.items()}
    settings = checked_settings(given, LibrarySettings, "key")
    return msgspec.structs.replace(settings, path=str(expanded_path(settings.path, folder)))


def expanded_path(text: str, folder: Path) -> Path:
    path = os.path.expandvars(text)
    if unset := re.search(r"\$\{?(\w+)", path):
        raise UsageError(f"the path {text!r} needs the variable {unset[1]}, which is not set")
    if not path.strip() or "\0" in path:
        raise UsageError(f"{text!r} is not a path")
    return (folder / os.path.expanduser(path)).resolve()  # noqa: PTH111 (Path's own raises for an unknown user)


def library_settings(
    in_file: LibrarySettings | None, library: LibraryName | None = None, learn: bool = False
) -> LibrarySettings | None:
    """The settings of `robot.toml`, as `--library` and `--learn-while-working` change them."""
    settings = in_file
    if isinstance(library, Mapping):
        settings = read_table({**(msgspec.structs.asdict(in_file) if in_file else {}), **library}, Path.cwd())
    elif library is not None:
        path = str(Path(library).expanduser().resolve())
        settings = msgspec.structs.replace(in_file, path=path) if in_file else LibrarySettings(path)
    if learn and not settings:
        raise UsageError("learning needs a library: name its folder with --library, or in robot.toml")
    if learn and settings:
        settings = msgspec.structs.replace(settings, learn="on")
    if settings and settings.trigger == "active" and not settings.learns:
        raise UsageError('trigger = "active" is for a run that learns: set learn = "on"')
    return settings
