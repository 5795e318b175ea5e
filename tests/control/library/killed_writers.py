"""Four forks write to one library at once and are killed at random moments. It fails if the library is ever harmed.

It is a program of its own, because a process that has threads, as pytest may, must not fork.
"""

import json
import os
import random
import select
import signal
import sys
import time
from pathlib import Path

from reflexarc.control.library import evidence
from reflexarc.control.library.entries import Content
from reflexarc.control.library.store import Store

store, chance = Store(sys.argv[1]), random.Random(1)
heard, told = os.pipe()


def write_for_ever(writer):
    """Each new version of a shared skill moves five files and the index."""
    for number in range(1000):
        name, mark = f"skill_{(writer + number) % 6}", f"{writer}_{number}"
        content = Content(f"def {name}(): return '{mark}'\n", f"{name}()  # {mark}\n", {f"file_{mark}": b"data"})
        with store.changing() as change:
            version = evidence.propose(change.entry("skill", name), content, {}, mark, False)
        os.write(told, f"{name} {version.id} proposed\n".encode())
        with store.changing() as change:
            entry = change.entry("skill", name)
            evidence.record_trial(entry, entry.find(version.id), "fixture", None, False, False)
        os.write(told, f"{name} {version.id} tried\n".encode())


def fork(writer):
    if not (pid := os.fork()):
        try:
            write_for_ever(writer)
        finally:
            os._exit(1)
    return pid


def check(acknowledged):
    snapshot = store.read()
    assert snapshot.problems == [], snapshot.problems
    for name, version_id, what in acknowledged:
        version = snapshot.entries[name].find(version_id)
        assert version and version.record.origin != "written by hand", (name, version_id)
        assert what == "proposed" or (version.record.tests and snapshot.entries[name].current), (name, version_id)


acknowledged, kills, unfinished = [], 0, 0
while kills < 200:
    writers = [fork(kills + offset) for offset in range(4)]
    select.select([heard], [], [], 10)  # they are under way, however busy the computer is
    for pid in chance.sample(writers, 4):
        time.sleep(chance.uniform(0, 0.004))
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "a writer failed by itself"
        kills += 1
    acknowledged += [line.split() for line in os.read(heard, 1 << 16).decode().splitlines()]
    unfinished += any(Path(sys.argv[1], name).exists() for name in (".staging", ".commit"))
    json.loads(Path(sys.argv[1], "index.json").read_text())
    check(acknowledged)
print(json.dumps({"kills": kills, "acknowledged": len(acknowledged), "unfinished_changes": unfinished}))
