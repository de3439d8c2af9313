"""A Station that has gone back in time: it never signs a position twice unless told to."""

import json
import shutil
from functools import partial

import pytest

from station import Key
from station.client import Unverified
from station.client.scope import EVENTS
from station.store.realms import Standing
from tests.mls.party import Party
from tests.support import collect, refused, texts
from tests.vault.helpers import OWNER, assert_kept, beside, sql


class Past:
    """A Station that is backed up, goes on, and is then put back as it was."""

    def __init__(self, make_station, folder, way):
        self.folder, self._make, self._way = folder, make_station, way
        self._copy = folder.with_name("copy")

    async def start(self, listen="127.0.0.1:0"):
        self.station = await self._make(data_dir=self.folder, listen=listen)
        return self.station

    async def restart(self, meanwhile):
        await self.station.close()
        await meanwhile()
        return await self.start(self.station.url.removeprefix("http://"))

    async def back_up(self):
        async def copy():
            shutil.copy(self.folder / "station.db", self._copy)

        if self._way == "backup":
            await beside("backup", self._copy, "--data-dir", self.folder)
        else:
            await self.restart(copy)

    async def go_back(self):
        async def put_back():
            if self._way == "backup":
                shutil.rmtree(self.folder)
                await beside("restore", self._copy, "--data-dir", self.folder)
            else:
                shutil.copy(self._copy, self.folder / "station.db")
                assert "an old copy" in await beside("verify", self.folder, status=4)

        return await self.restart(put_back)

    async def run(self, *args, **options):
        return await beside(*args, "--data-dir", self.folder, **options)


@pytest.fixture(params=["backup"])
async def past(request, make_station, folder):
    past = Past(make_station, folder, request.param)
    await past.start()
    return past


both_ways = pytest.mark.parametrize("past", ["backup", "copied file"], indirect=True)


@pytest.fixture
def open_realm(past, connect, realm_id):
    """Each handle is a new client's, which has seen nothing."""

    async def open_realm():
        return await (await connect(past.station, OWNER)).realm(realm_id)

    return open_realm


@both_ways
async def test_it_is_read_only_until_reopened(past, open_realm, realm_id):
    await past.back_up()
    await (await open_realm()).send("lost, and nobody kept the receipt")
    await past.go_back()
    await past.restart(lambda: past.run("verify"))
    realm = await open_realm()
    assert (await texts(realm))[-1] == "last"
    with refused("failed_precondition", "realm_read_only"):
        await realm.send("too soon")
    assert realm_id in await past.run("reopen")
    await past.run("reopen", "Notes", input="n\n", status=1)
    with refused("failed_precondition", "realm_read_only"):
        await realm.send("still too soon")
    await past.run("reopen", "Notes", "--yes")
    await realm.send("open again")
    await past.restart(lambda: past.run("verify"))
    await (await open_realm()).send("and it stays open")


async def test_a_client_that_is_ahead_is_told_and_blocks_reopening(past, open_realm):
    await past.back_up()
    realm = await open_realm()
    lost = [await realm.send(f"lost {n}") for n in range(5)]
    await past.go_back()
    with pytest.raises(Unverified):
        await collect(realm.history(after=lost[-1].position))
    with pytest.raises(Unverified):
        await anext(realm.subscribe(after=lost[-1].position))
    assert "station successor" in await past.run("reopen", "--all", "--yes", status=1)


async def test_a_client_is_never_given_a_spliced_history(past, open_realm):
    await past.back_up()
    realm = await open_realm()
    lost = [await realm.send(f"lost {n}") for n in range(5)]
    await past.go_back()
    await past.run("reopen", "--all", "--yes")
    other = await open_realm()
    for n in range(7):
        await other.send(f"in their place {n}")
    with pytest.raises(Unverified):
        await collect(realm.history(after=lost[-1].position))


async def test_it_catches_up_from_an_archive(past, open_realm, tmp_path):
    realm = await open_realm()
    secret = await realm.send("secret")
    await past.run("export", "Notes", tmp_path / "older")
    await past.back_up()
    blob = await realm.blobs.upload(b"newer than the backup")
    later = [await realm.send("later", blob_refs=[blob.ref]), await realm.redact(secret)]
    later.append(await (await realm.circles.create("Newer")).send("in a new stream"))
    await past.run("export", "Notes", tmp_path / "archive")
    await past.go_back()

    answer = json.loads(await past.run("import", tmp_path / "archive", "--json"))
    assert (answer["added"], answer["standing"]) == (6, "restored")
    assert "Added 0" in await past.run("import", tmp_path / "older")
    assert await realm.blobs.read(blob) == b"newer than the backup"
    assert "secret" not in await texts(realm)
    await past.run("reopen", "Notes", "--yes")
    assert_kept(past.folder, [*later, await realm.send("and on it goes")])


async def test_an_archive_of_the_other_history_freezes_the_realm(past, open_realm, tmp_path):
    await past.back_up()
    await (await open_realm()).send("one history")
    await past.run("export", "Notes", tmp_path / "archive")
    await past.go_back()
    await past.run("reopen", "Notes", "--yes")
    await (await open_realm()).send("another history")
    assert "two different valid" in await past.run("import", tmp_path / "archive", status=1)
    assert "frozen" in await past.run("verify", status=4)


@both_ways
async def test_a_lost_realm_is_not_created_again(past, connect):
    await past.back_up()
    client, sent = await connect(past.station, OWNER), []
    call = client.call
    client.call = lambda *args, **options: sent.append(args) or call(*args, **options)
    await client.create_realm("Newer than the backup")
    await past.go_back()
    with refused("failed_precondition", "genesis_before_restore"):
        await call(*next(args for args in sent if args[1] == EVENTS))
    await (await client.create_realm("Really new")).send("hello")


@both_ways
async def test_a_realm_that_was_moving_comes_back_restored(past, realm_id):
    """The handoff may have been signed since, and that adds no Commit."""

    def become(standing):
        core = past.station.authority.core
        return core.write(lambda txn: txn.set_standing(txn.realm(realm_id), standing))

    await become(Standing.MOVING)
    await past.back_up()
    await become(Standing.HANDED)
    await past.go_back()
    assert sql(past.folder, "SELECT standing FROM realms") == [("restored",)]


async def test_a_database_and_key_moved_by_hand_count_as_restored(make_station, folder):
    (folder / "high-water").unlink()
    await make_station(data_dir=folder)
    assert sql(folder, "SELECT standing FROM realms") == [("restored",)]


async def test_only_the_operator_reopens_or_imports(past, connect, realm_id):
    for key in (OWNER, Key.generate()):
        client = await connect(past.station, key)
        for method, path, body in (
            ("GET", "restored", None),
            ("POST", "reopen", {"realm_id": realm_id}),
            ("POST", "archives", b"station archive 1\n"),
        ):
            with refused("capability_denied", "not_operator"):
                await client.call(method, f"/_station/operator/{path}", body)


async def test_an_encrypted_realm_goes_on_from_an_archive(past, connect, tmp_path):
    await past.back_up()
    party = await Party.start(lambda: connect(past.station))
    await party.seat.commit()
    await past.run("export", party.seat.scope.id, tmp_path / "archive")
    await past.go_back()
    await past.run("import", tmp_path / "archive")
    await past.run("reopen", party.seat.scope.id, "--yes")
    await party.seat.commit()
    assert_kept(past.folder, [await party.seat.send()])


async def test_an_archive_shows_a_station_that_it_went_back_unnoticed(past, open_realm, tmp_path):
    async def copy(source, target):
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target)

    await past.restart(lambda: copy(past.folder, tmp_path / "image"))
    lost = await (await open_realm()).send("after the image")
    await past.run("export", "Notes", tmp_path / "archive")
    await past.restart(lambda: copy(tmp_path / "image", past.folder))
    await past.run("import", tmp_path / "archive")
    await past.run("reopen", "Notes", "--yes")
    assert_kept(past.folder, [lost, await (await open_realm()).send("next")])


async def test_a_second_old_copy_is_noticed_too(past, open_realm, tmp_path):
    database = past.folder / "station.db"

    async def copy(source, target):
        shutil.copy(source, target)

    for name in ("older", "newer"):
        await past.restart(partial(copy, database, tmp_path / name))
        await (await open_realm()).send(f"after the {name} copy")
    for name in ("older", "newer"):
        await past.restart(partial(copy, tmp_path / name, database))
        with refused("failed_precondition", "realm_read_only"):
            await (await open_realm()).send("in a position that is taken")
