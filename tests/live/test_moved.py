"""Subscriptions and Blobs of a Realm that is mirrored, or moves to another Station."""

import asyncio
from contextlib import aclosing

from station.api.routes.mirrors import MIRRORS
from station.authority import cargo
from tests.live.helpers import blob_files, ref, take, until
from tests.moving.conftest import make_sites

__all__ = ["make_sites"]


async def test_a_follower_outlives_the_old_stations_copy(make_sites, connect):
    old, new = await make_sites(2)
    realm = await (await connect(old.station)).create_realm("Notes")
    await realm.default_strand()
    reader = await (await connect(old.station, realm.client.key)).realm(realm.id)
    async with aclosing(reader.subscribe(after=await realm.head())) as entries:
        taking = asyncio.create_task(take(entries, 2))
        await until(lambda: old.station.authority.subscriptions.count)
        await old.hand(realm, new)
        await realm.send("moved")
        assert (await taking)[-1].text == "moved"
        await old.ask("DELETE", MIRRORS, realm_id=realm.id)
        await realm.send("removed")
        assert (await take(entries, 1))[0].text == "removed"


async def test_a_blob_of_a_circle_that_the_mirror_has_yet_to_hear_of(make_sites, connect):
    """With one deleted meanwhile that counts for as much, the totals at both Stations agree."""
    source, mirror = await make_sites(2)
    realm = await (await connect(source.station)).create_realm("Notes")
    deleted = await realm.blobs.upload(b"deleted")
    await mirror.mirror(realm, source)
    changed = asyncio.Event()

    async def tamper(path, ask):
        if path == cargo.PATH:
            source.relay.tamper = None
            await (await realm.circles.create("New")).blobs.upload(b"late")
            await realm.blobs.delete(deleted)
            changed.set()
        return await ask()

    source.relay.tamper = tamper
    await realm.blobs.upload(b"first")
    await changed.wait()
    wanted = {ref(content)[-64:] for content in (b"first", b"late")}
    await until(lambda: {path.name for path in blob_files(mirror.station)} == wanted)
