import pytest


@pytest.fixture
def join(connect):
    """`await join(realm, role)` gives a new member's handle on the Realm."""

    async def join(realm, role="writer"):
        client = await connect(realm.client.url)
        await realm.members.invite(client.key, role)
        theirs = await client.realm(realm.id)
        await theirs.members.join()
        return theirs

    return join


@pytest.fixture
async def member(realm, join):
    return await join(realm)


@pytest.fixture
async def circle(realm):
    """A Circle of the owner alone."""
    return await realm.circles.create("Private")


@pytest.fixture
def limited(make_station, connect):
    """`await limited(key=value)` gives a Realm on a Station with these limits."""

    async def limited(**limits):
        client = await connect(await make_station({"limits": limits}))
        return await client.create_realm("Small")

    return limited
