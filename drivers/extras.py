"""What to tell a user who lacks an optional package."""

import importlib.util
import shlex
import sys

from reflexarc.drivers.errors import UsageError


def install_line(extra: str) -> str:
    """It names this very environment. pip takes the reflexarc that is in it, however that came, and adds the rest."""
    python = shlex.quote(sys.executable)
    install = f"{python} -m pip install" if importlib.util.find_spec("pip") else f"uv pip install --python {python}"
    return f'{install} "reflexarc[{extra}]"'


def missing_extra(extra: str, package: str | None) -> UsageError:
    return UsageError(f"{package} is not installed; add it with: {install_line(extra)}")


def require_extra(extra: str, *packages: str) -> None:
    for package in packages:
        if not importlib.util.find_spec(package):
            raise missing_extra(extra, package)
