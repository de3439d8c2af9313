import pytest

from tests.support.proxy import Liar


@pytest.fixture
async def liar(stack, make_station):
    liar = await stack.enter_async_context(Liar())
    server = {"public_urls": [liar.url]}
    liar.station = await make_station({"server": server, "access": {"creators": "anyone"}})
    liar.upstream = liar.station.url
    return liar


@pytest.fixture
async def behind(liar, connect):
    """A Realm with a few messages, reached through the liar."""
    realm = await (await connect(liar)).create_realm("Notes")
    for text in "abcd":
        await realm.send(text)
    return realm
