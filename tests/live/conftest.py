import aiohttp
import pytest

from station.client.live import SUBSCRIBE
from tests.content.conftest import circle, join, member
from tests.live.helpers import Feed

__all__ = ["circle", "join", "member"]


@pytest.fixture
async def subscribe(stack):
    """`await subscribe(realm, **query)` gives the raw frames, or the response of a refusal."""
    http = await stack.enter_async_context(aiohttp.ClientSession(read_bufsize=1 << 21))

    async def subscribe(realm, **query):
        client = realm.client
        headers = {"Authorization": f"Bearer {await client.connection.token()}"}
        params = {"realm_ids": realm.id} | query
        request = http.get(client.url + SUBSCRIBE, params=params, headers=headers)
        response = await stack.enter_async_context(request)
        return Feed(response) if response.ok else response

    return subscribe
