"""What other systems do differently, acted out on this one, and what aiohttp does not promise."""

import asyncio
import errno
import os
import socket
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp.web_protocol import MAX_MSG_QUEUE_SIZE

from station import files
from station.api.listener import bind
from station.config import StartupError
from station.store.connection import Connection
from tests.door.rig import until
from tests.support.process import run


def failing(error):
    def call(*args, **options):
        raise error

    return call


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (socket.gaierror(8, "nodename nor servname provided"), "no such host"),
        (OSError(10049, "Not valid in its context (while attempting to bind)"), "its context"),
    ],
    ids=["macos", "windows"],
)
def test_an_address_that_cannot_be_used_is_explained(monkeypatch, error, cause):
    monkeypatch.setattr(socket, "getaddrinfo", failing(error))
    with pytest.raises(StartupError, match=cause) as raised:
        bind("127.0.0.1:0", "--listen")
    assert "attempting" not in str(raised.value)


def test_a_share_on_macos_is_synced_as_far_as_it_can_be(monkeypatch, tmp_path):
    synced = []
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=failing(OSError(errno.ENOTSUP, "")))
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(files, "fcntl", fcntl, raising=False)
    monkeypatch.setattr(os, "fsync", synced.append)
    files.sync(7)
    assert synced == [7]
    fcntl.fcntl = failing(OSError(errno.EIO, "a real failure"))
    with pytest.raises(OSError, match="a real failure"):
        files.sync(7)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows syncs no folder")
def test_a_folder_that_has_no_sync_can_still_be_written_to(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "sync", failing(OSError(errno.EINVAL, "")))
    files.make_folder(tmp_path / "new")
    assert (tmp_path / "new").is_dir()
    monkeypatch.setattr(files, "sync", failing(OSError(errno.EIO, "a real failure")))
    with pytest.raises(OSError, match="a real failure"):
        files.sync_folder(tmp_path)


def test_a_missing_drive_is_a_missing_folder(monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
        patch.setattr(Path, "is_dir", lambda _: False)
        patch.setattr(Path, "mkdir", failing(FileNotFoundError()))
        files.make_folder(tmp_path)


def test_the_greeting_survives_a_log_file_in_a_legacy_code_page(tmp_path):
    flags = ["--listen", "127.0.0.1:0", "--ops-listen", "", "--exit-with-parent"]
    env = {"PYTHONIOENCODING": "cp1252"}
    done = run("serve", "--data-dir", tmp_path / "данные", *flags, input="", env=env)
    assert done.returncode == 0 and "Station is ready" in done.stdout


async def test_aiohttp_still_queues_requests_where_a_connection_looks(rig):
    user = await (await rig.start()).user()
    assert (await user.ask("/msa")).status == 200
    connection = list(rig.listener.connections)[-1]
    connection.data_received(user.head("/echo", 2) + b"{")
    ((_, body),) = connection._messages
    assert not body.is_eof()
    connection.data_received(b"}")
    assert body.is_eof() and (await user.read()).json["size"] == 2


async def test_a_sender_paused_by_a_full_pipeline_is_not_taken_for_stalled(rig):
    user = await (await rig.start()).user()
    user.send("/hold")
    await until(lambda: rig.entered)
    connection = list(rig.listener.connections)[-1]
    queued = user.head("/msa") * (MAX_MSG_QUEUE_SIZE - 1) + user.head("/echo", 2)
    connection.data_received(queued)
    assert [connection.quiet_sweeps() for _ in range(3)] == [0, 0, 0]


async def test_a_database_opened_for_a_cancelled_read_is_closed(tmp_path):
    """Windows cannot delete or move a folder while a file in it is open."""
    (path := tmp_path / "empty.db").touch()
    connection = Connection(path, read_only=True, busy_timeout=1)
    opening = asyncio.create_task(connection.open())
    await asyncio.sleep(0)
    opening.cancel()
    await asyncio.wait([opening])
    await connection.close()
    await until(lambda: connection._native)
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        assert not connection._native.in_transaction
