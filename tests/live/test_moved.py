"""Following a Realm while it moves to another Station."""

import asyncio
from contextlib import aclosing

from station.api.routes.mirrors import MIRRORS
from tests.live.helpers import take, until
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
