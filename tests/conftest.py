import os
import shutil
import tempfile

import pytest
from cart import CartLog


def pytest_configure(config):
    # Compiled code is kept from one test run to the next, but apart from the user's own.
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache" / "compiled")


@pytest.fixture(autouse=True)
def own_runs(monkeypatch, tmp_path):
    """Keep a test's runs and emergency stops apart from all others. The path is short, as a socket's must be."""
    folder = tempfile.mkdtemp(prefix="arc")
    monkeypatch.setenv("REFLEXARC_RUNS", folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("REFLEXARC_LEARNING_ADMISSION", raising=False)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def cart(tmp_path):
    return CartLog(tmp_path)
