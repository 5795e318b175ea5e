"""What tests with real processes have in common."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from reflexarc import Escalation

COMMAND = str(Path(sys.executable).with_name("reflexarc"))


def eventually(check, seconds=60):
    """Wait for `check()` to give something true. The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < give_up, "it never came true"
        time.sleep(0.01)
    return result


@contextlib.contextmanager
def escalates(event):
    with pytest.raises(Escalation) as raised:
        yield raised
    assert raised.value.event == event, raised.value


def named(events, name):
    return [event for event in events if event.name == name]


def command_line(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=150, **options)


def processes(role, under=None):
    """The live processes of one role, such as "worker", among the descendants of this process or of `under`."""
    found = []
    for child in psutil.Process(under).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() == f"arc-{role}" and child.status() != psutil.STATUS_ZOMBIE:
                found.append(child)
    return sorted(found, key=lambda process: process.pid)
