"""What a Station refuses to start on, with one line and the data unchanged."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from station import Key, Station
from station.config import StartupError
from station.store import schema
from tests.support import collect, refused
from tests.support.process import environment
from tests.vault.helpers import OWNER, commits_in, sql


def contents(folder):
    kept = (folder / name for name in ("station.db", "station.key", "high-water"))
    return {path.name: path.read_bytes() for path in kept if path.exists()}


async def assert_refuses(folder, match):
    before = contents(folder)
    with pytest.raises(StartupError, match=match) as caught:
        await Station(folder, listen="127.0.0.1:0").start()
    assert "\n" not in str(caught.value) and str(folder) in str(caught.value)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("key", "match"),
    [(None, "is missing"), ("", "not hold a key"), (Key.generate().seed.hex(), "not the key of")],
    ids=["deleted", "emptied", "swapped"],
)
async def test_the_identity_is_never_replaced(folder, key, match):
    (folder / "station.key").unlink()
    if key is not None:
        (folder / "station.key").write_text(key)
    await assert_refuses(folder, match)


@pytest.mark.parametrize("share", [None, 0, 0.001, 0.5])
async def test_a_lost_or_truncated_database_is_never_replaced(folder, share):
    path = folder / "station.db"
    path.unlink() if share is None else os.truncate(path, int(path.stat().st_size * share))
    await assert_refuses(folder, "restore a backup")


async def test_damage_that_is_met_later_turns_it_unready(make_station, connect, folder, realm_id):
    data = bytearray((folder / "station.db").read_bytes())
    start = data.index(b'"body":"settled"') // schema.PAGE_BYTES * schema.PAGE_BYTES
    data[start : start + schema.PAGE_BYTES] = b"\xa5" * schema.PAGE_BYTES
    (folder / "station.db").write_bytes(data)
    station = await make_station(data_dir=folder)
    client = await connect(station, OWNER, retries=0)
    with refused("temporarily_unavailable", "storage_damaged"):
        await collect((await client.realm(realm_id)).history())
    await client.create_realm("A write that succeeds does not clear it")
    assert "malformed" in await station.authority.check()


async def test_a_newer_format_is_refused(folder):
    sql(folder, f"PRAGMA user_version = {schema.VERSION + 1}")
    await assert_refuses(folder, "upgrade station")


async def test_a_schema_step_is_all_or_nothing(make_station, folder, monkeypatch):
    before, step = commits_in(folder), "CREATE TABLE newer (n); DELETE FROM rows;"
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    monkeypatch.setattr(schema, "STEPS", (*schema.STEPS, step + "cut short here;"))
    await assert_refuses(folder, "cannot open")
    monkeypatch.setattr(schema, "STEPS", (*schema.STEPS[:-1], "CREATE TABLE newer (n);"))
    await make_station(data_dir=folder)
    assert sql(folder, "SELECT count(*) FROM newer") == [(0,)]
    assert commits_in(folder) == before


async def test_a_second_station_on_the_folder_is_refused(make_station, folder):
    first = await make_station(data_dir=folder)
    with pytest.raises(StartupError, match="another Station is using"):
        await make_station(data_dir=folder)
    assert await first.authority.check() is None


AS_NOBODY = """
import asyncio, os, sys
from station import Station
from station.config import StartupError
async def main():
    async with Station(sys.argv[1] + ".warm", listen="127.0.0.1:0"):  # Imports all, while it may.
        pass
    if os.getuid() == 0:
        os.setuid(65534)
    for path in (sys.argv[1], sys.argv[1] + "/station.db"):
        mode = os.stat(path).st_mode
        os.chmod(path, mode & 0o555)
        try:
            await (await Station(sys.argv[1], listen="127.0.0.1:0").start()).close()
            print("started")
        except StartupError as error:
            print(error)
        os.chmod(path, mode)
asyncio.run(main())
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_read_only_storage_is_refused_by_its_path(original):
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        folder = shutil.copytree(original[0], Path(parent, "data"))
        if os.getuid() == 0:
            for path in (folder, *folder.rglob("*")):
                os.chown(path, 65534, -1)
        before = contents(folder)
        script = [sys.executable, "-c", AS_NOBODY, folder]
        lines = subprocess.check_output(script, env=environment(), text=True).splitlines()
        assert len(lines) == 2 and all(str(folder) in line for line in lines), lines
        assert contents(folder) == before
