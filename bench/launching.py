"""Starting reflexarc as a user does, in processes that share nothing with the bench."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from unittest import mock

from reflexarc.bench.stopwatch import DRIVER
from reflexarc.reflex_engine.cycle_cache import cycle_folder

REFLEXARC = (sys.executable, "-P", "-c", "from reflexarc.control.cli import main; main()")


@contextlib.contextmanager
def command_line(*arguments: str) -> Iterator[tuple[int, IO[str]]]:
    """Gives the command's process id and its output, and ends it afterwards."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([*REFLEXARC, *arguments], text=True, **options) as process:  # type: ignore[call-overload]
        try:
            yield process.pid, process.stdout
        finally:
            process.terminate()
            process.communicate()


@contextlib.contextmanager
def program_run(source: str) -> Iterator[tuple[int, IO[str]]]:
    """`reflexarc run` of this program, on the timing device."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program.py")
        program.write_text(source)
        with command_line("run", str(program), "--robot", DRIVER) as started:
            yield started


def line_after(output: IO[str], start: str) -> str:
    """Wait for a line that starts so, and return the rest of it."""
    others = []
    for line in output:
        if line.startswith(start):
            return line.removeprefix(start).strip()
        others.append(line)
    raise RuntimeError(f"reflexarc ended before it said {start!r}:\n{''.join(others)}")


@contextlib.contextmanager
def no_shapes_cached() -> Iterator[None]:
    """Runs that start in here find the compiled cycle, but only the shapes that they compile themselves."""
    cycles = cycle_folder().parent
    cycles.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
        Path(folder, "reflexarc").mkdir()
        Path(folder, "reflexarc", "cycles").symlink_to(cycles)
        yield
