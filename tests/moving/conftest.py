import pytest

from tests.moving.sites import Relay, Site


@pytest.fixture
def make_sites(stack, tmp_path):
    """`await make_sites(2, process=True)` starts Stations that are all one another's peers."""

    async def make(count, *, process=False, adjust=None):
        relays = [await stack.enter_async_context(Relay()) for _ in range(count)]
        sites = [
            Site(stack, tmp_path / f"site-{n}", relay, process) for n, relay in enumerate(relays)
        ]
        for site in sites:
            others = (other for other in sites if other is not site)
            site.settings["access"]["peers"] = [{"id": o.key.did, "url": o.url} for o in others]
        if adjust:
            adjust(*sites)
        for site in sites:
            stack.push_async_callback(site.stop)
            await site.start()
        return sites

    return make


@pytest.fixture
async def pair(make_sites):
    return await make_sites(2)


@pytest.fixture
async def notes(pair, connect):
    """A Realm on the first of the pair."""
    return await (await connect(pair[0])).create_realm("Notes")


@pytest.fixture
def open_at(connect):
    """`await open_at(site, realm)`: the Realm as a new client of its owner finds it there."""

    async def open_at(site, realm, key=None, **options):
        return await (await connect(site, key or realm.client.key, **options)).realm(realm.id)

    return open_at
