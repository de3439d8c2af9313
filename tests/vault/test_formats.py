"""A data folder of every stored format opens, verifies and takes writes."""

import shutil

import pytest

from station.store import schema
from tests.support import texts
from tests.vault.helpers import ATTACHED, GUEST, assert_kept, sql
from tests.vault.make_format import FORMATS

LAYOUT = "SELECT name, sql FROM sqlite_schema WHERE name NOT GLOB 'stream_[0-9]*' ORDER BY name"


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
async def test_a_folder_of_each_format_opens(station, make_station, connect, tmp_path, version):
    folder = tmp_path / "old"
    shutil.unpack_archive(FORMATS / f"{version}.zip", folder)
    assert sql(folder, "PRAGMA user_version") == [(version,)]
    client = await connect(await make_station(data_dir=folder), GUEST)
    assert sql(folder, LAYOUT) == sql(station.data_dir, LAYOUT), "a schema step has been edited"
    (info,) = await client.realms()
    realm = await client.realm(info.id)
    assert (await texts(realm))[-3:] == ["second draft 𝄞", "with a file", "last"]
    assert await realm.blobs.read((await realm.blobs.list())[0]) == ATTACHED
    assert_kept(folder, [await realm.send("after the upgrade")])
