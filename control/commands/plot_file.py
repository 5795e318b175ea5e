"""Drawing to a picture file, with the optional matplotlib."""

from pathlib import Path
from typing import Any

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.extras import require_extra


def check_plot(path: Path) -> None:
    """Find what would keep a plot from being written, before any time is spent on it."""
    require_extra("plot", "matplotlib")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")


def save_plot(figure: Any, path: Path) -> None:
    try:
        figure.savefig(path, dpi=100)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
