"""Backing up and restoring."""

import asyncio
import json
import os
import sqlite3
import stat
import zipfile
from contextlib import closing

import pytest

from station import Station
from station.config import StartupError
from station.store.folder import last_backup
from station.vault import backup as backups
from tests.support import texts
from tests.support.process import run
from tests.vault.helpers import ATTACHED, OWNER, assert_kept, beside, command, commits_in


@pytest.fixture
def backup(folder, tmp_path):
    command("backup", tmp_path / "backup.zip", "--data-dir", folder)
    return tmp_path / "backup.zip"


async def test_a_backup_during_writes_has_all_that_came_before(
    make_station, connect, folder, realm_id, tmp_path
):
    (folder / "station.toml").write_text("[limits]\nmessage_attachments = 3\n")
    station = await make_station(data_dir=folder)
    realm = await (await connect(station, OWNER)).realm(realm_id)
    before, during = [await realm.send("before")], []
    backing_up = asyncio.create_task(beside("backup", tmp_path / "b", "--data-dir", folder))
    while not backing_up.done():
        during += await asyncio.gather(*(realm.send("during") for _ in range(4)))
    await backing_up
    assert_kept(folder, during)

    await beside("restore", tmp_path / "b", "--data-dir", tmp_path / "new")
    assert_kept(tmp_path / "new", before)
    if os.name == "posix":
        for path in (tmp_path / "b", tmp_path / "new", *(tmp_path / "new").rglob("*")):
            assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    restored = await make_station(data_dir=tmp_path / "new")
    copy = await (await connect(restored, OWNER)).realm(realm_id)
    assert restored.service_id == station.service_id
    assert restored.settings.limits.message_attachments == 3
    assert await copy.blobs.read((await copy.blobs.list())[0]) == ATTACHED


async def test_a_blob_that_is_erased_meanwhile_is_left_out(
    make_station, connect, folder, realm_id, tmp_path, monkeypatch
):
    realm = await (await connect(await make_station(data_dir=folder), OWNER)).realm(realm_id)
    (blob,) = await realm.blobs.list()
    loop, copy_to = asyncio.get_running_loop(), backups.Offline.copy_to

    def copy_and_erase(offline, path):
        copy_to(offline, path)
        asyncio.run_coroutine_threadsafe(realm.blobs.delete(blob), loop).result()

    monkeypatch.setattr(backups.Offline, "copy_to", copy_and_erase)
    await beside("backup", tmp_path / "b", "--data-dir", folder)
    await beside("restore", tmp_path / "b", "--data-dir", tmp_path / "new")
    assert not list((tmp_path / "new").glob("blobs/??/*"))


async def test_writes_go_on_under_a_long_reader_and_the_wal_shrinks_after(make_station, connect):
    station = await make_station({"database": {"wal_mb": 1}})
    realm = await (await connect(station)).create_realm("Notes")
    with closing(sqlite3.connect(station.data_dir / "station.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM realms").fetchall()
        for _ in range(12):
            await realm.send("x" * 200_000)
            await realm.settle()
        assert (station.data_dir / "station.db-wal").stat().st_size > 2 << 20
    await realm.redact(await realm.send("a write that tidies"))
    assert (station.data_dir / "station.db-wal").stat().st_size < 1 << 20


def test_rotation_keeps_the_newest_and_touches_nothing_else(folder, tmp_path):
    shelf = tmp_path / "shelf"
    assert last_backup(folder) is None

    def back_up():
        said = command("backup", shelf, "--keep", 2, "--data-dir", folder, "--json")
        return shelf / json.loads(said)["path"]

    first = back_up()
    others = [shelf / "notes.txt", shelf / "station-XXXXXXXX-20200101T000000000Z.zip"]
    for path in (*others, shelf / f".{first.name}.left-by-a-kill"):
        path.touch()
    made = [back_up(), back_up()]
    assert set(shelf.iterdir()) == {*made, *others}
    recorded = last_backup(folder)
    assert abs(recorded / 1000 - made[-1].stat().st_mtime) < 60

    next(folder.glob("blobs/??/*")).unlink()
    assert "1 Blob" in command("backup", shelf, "--keep", 1, "--data-dir", folder, status=4)
    assert set(made) < set(shelf.iterdir())
    assert last_backup(folder) == recorded


def test_a_damaged_database_makes_no_backup(folder, tmp_path):
    data = bytearray((folder / "station.db").read_bytes())
    start = data.index(b"in the Sidecar") // 16384 * 16384
    data[start : start + 16384] = bytes(16384)
    (folder / "station.db").write_bytes(data)
    said = command("backup", tmp_path / "shelf", "--keep", 1, "--data-dir", folder, status=1)
    assert "station verify" in said
    assert not list((tmp_path / "shelf").iterdir())


def test_a_full_disk_makes_no_backup(folder, make_disk):
    disk = make_disk()
    with disk.fault("full"):
        done = run("backup", disk.root / "b", "--data-dir", folder, env=disk.env)
    assert done.returncode == 1
    assert str(disk.root / "b") in done.stderr and "Traceback" not in done.stderr
    assert not list(disk.root.iterdir())


def test_nothing_is_overwritten(folder, backup):
    before = commits_in(folder)
    assert "--force" in command("backup", backup, "--data-dir", folder, status=1)
    assert "is not empty" in command("restore", backup, "--data-dir", folder, status=1)
    assert commits_in(folder) == before


def test_a_damaged_backup_restores_nothing(backup, tmp_path):
    data, target = backup.read_bytes(), tmp_path / "new"
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in (70, 5000, -3000)]
    for bad in (b"", data[:-100], *flipped):
        backup.write_bytes(bad)
        assert "is damaged" in command("restore", backup, "--data-dir", target, status=1)
        assert {path.name for path in target.glob("*")} <= {"station.lock"}


def test_a_backup_that_does_not_verify_needs_the_operators_word(folder, tmp_path):
    next(folder.glob("blobs/??/*")).write_bytes(b"rotten")
    command("backup", tmp_path / "b", "--data-dir", folder, status=4)
    restore = ("restore", tmp_path / "b", "--data-dir", tmp_path / "new")
    assert "--no-verify" in command(*restore, status=4)
    command(*restore, "--no-verify")


def test_other_members_of_the_file_are_ignored(backup, tmp_path):
    with zipfile.ZipFile(backup, "a") as zipped:
        for name in ("../outside", "blobs/../../outside", "high-water"):
            zipped.writestr(name, bytes(24))
    command("restore", backup, "--data-dir", tmp_path / "new")
    assert not list(tmp_path.rglob("outside")) and not (tmp_path / "new/high-water").exists()


async def test_a_restore_that_was_killed_is_finished_by_another(folder, backup, tmp_path):
    target = tmp_path / "new"
    (target / "restoring").mkdir(parents=True)
    (target / "station.key").write_bytes((folder / "station.key").read_bytes())
    with pytest.raises(StartupError, match="did not finish"):
        await Station(target, listen="127.0.0.1:0").start()
    await beside("restore", backup, "--data-dir", target)
    assert commits_in(target) == commits_in(folder)


async def test_an_unusual_folder_name(make_station, connect, tmp_path):
    name = "Zoë 数据 #1 50%BD" + "?" * (os.name == "posix")
    parent = tmp_path / "parent"
    station = await make_station(data_dir=parent / name)
    realm = await (await connect(station, OWNER)).create_realm("Notes")
    await realm.send("hello")
    await beside("backup", parent / f"{name}.zip", "--data-dir", parent / name)
    await station.close()
    await beside("restore", parent / f"{name}.zip", "--data-dir", parent / f"{name} 2")
    for again in (name, f"{name} 2"):
        client = await connect(await make_station(data_dir=parent / again), OWNER)
        assert await texts(await client.realm(realm.id)) == ["hello"]
    assert {path.name for path in parent.iterdir()} == {name, f"{name}.zip", f"{name} 2"}


async def test_a_backup_has_the_settings_that_the_station_last_used(make_station, folder, tmp_path):
    async def saved_after_running(config):
        await (await make_station(data_dir=folder, config=config)).close()
        await beside("backup", tmp_path / "b", "--force", "--data-dir", folder)
        with zipfile.ZipFile(tmp_path / "b") as zipped:
            return zipped.read("station.toml")

    (folder / "station.toml").write_bytes(b"# in the folder")
    (tmp_path / "Zoë.toml").write_bytes(b"# elsewhere")
    assert await saved_after_running(tmp_path / "Zoë.toml") == b"# elsewhere"
    assert await saved_after_running(None) == b"# in the folder"
