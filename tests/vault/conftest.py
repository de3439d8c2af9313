"""One lived-in data folder, made once and copied for each test; and a disk that can fail."""

import asyncio
import shutil

import pytest

from tests.moving.conftest import make_sites  # noqa: F401
from tests.support import disk as disks
from tests.vault.make_format import fill


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return folder, runner.run(fill(folder))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "data")


@pytest.fixture
def realm_id(original):
    return original[1]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Commands keep their keys and pins here."""
    monkeypatch.setenv("STATION_HOME", str(tmp_path / "home"))


@pytest.fixture
def make_disk(tmp_path):
    if not disks.AVAILABLE:
        pytest.skip("needs Linux and gcc")
    return lambda **options: disks.Disk(tmp_path / "disk", **options)
