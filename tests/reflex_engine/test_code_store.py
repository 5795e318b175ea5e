"""Compiled code is used only when it is whole, and a cache that is full or read-only stops nothing."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reflexarc.drivers.folders import runs_folder
from reflexarc.reflex_engine.code_store import cache_folder, folder_for, is_stored

CODE = bytes(range(256)) * 40


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def load(name="shapes/one"):
    """Do with the folder as numba does. Returns whether the code had to be made."""
    with folder_for(name) as folder:
        file = folder / "__pycache__" / "shape.1.nbc"
        if file.exists():
            assert file.read_bytes() == CODE
            return False
        file.parent.mkdir()
        file.write_bytes(CODE)
        return True


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nbc", lambda file: file.write_bytes(CODE[:5000])),
        ("*.nbc", lambda file: file.write_bytes(CODE[:5000] + b"\x01" + CODE[5001:])),
        ("*.nbc", lambda file: file.write_bytes(bytes(len(CODE)))),
        ("*.nbc", lambda file: file.unlink()),
        ("seal", lambda file: file.write_bytes(b"")),
        ("seal", lambda file: file.unlink()),
    ],
    ids=["cut short", "one byte", "zeros", "missing", "half sealed", "never sealed"],
)
def test_damaged_code_is_made_again_and_never_used(pattern, damage):
    assert [load(), load()] == [True, False]
    damage(next(cache_folder().rglob(pattern)))
    assert not is_stored("shapes/one")
    assert [load(), load()] == [True, False]


def test_of_many_writers_at_once_one_makes_the_code_and_all_get_it_whole():
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: load(), range(8))) == 1


def test_without_a_home_the_code_is_kept_in_memory(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert [load(), load()] == [True, False]
    assert any(runs_folder().rglob("*.nbc"))


ON_A_SMALL_DISK = """
import subprocess, sys
from pathlib import Path
from test_code_store import load

def mount(*arguments):
    subprocess.run(["mount", *arguments, sys.argv[1]], check=True)

mount("-t", "tmpfs", "-o", "size=9m", "tmpfs")
print(load("shapes/early"))
subprocess.run(["cp", "/dev/zero", sys.argv[1]], stderr=subprocess.DEVNULL)
print(load("shapes/early"), load("shapes/full"), load("shapes/full"))
mount("-o", "remount,ro,bind")
print(load("shapes/early"), load("shapes/late"), load("shapes/late"))
"""


def test_what_a_full_or_read_only_disk_holds_is_used_and_new_code_goes_to_memory(tmp_path, request):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this computer lets no user mount a disk of their own")
    command = ["unshare", "-rm", sys.executable, "-c", ON_A_SMALL_DISK, tmp_path / "cache"]
    done = subprocess.run(command, cwd=request.path.parent, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True", "False True False", "False True False"], done.stderr
