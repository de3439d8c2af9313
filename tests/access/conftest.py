import pytest

from station.authority import Clock
from tests.access.helpers import NOW


@pytest.fixture
def clock():
    """The Station's and every user's time, which moves only when a test sets it."""
    return Clock(NOW)


@pytest.fixture
async def station(make_station, clock):
    return await make_station(clock=clock)


@pytest.fixture
def connect(connect, clock):
    return lambda station, key=None: connect(station, key, clock=clock.now)


@pytest.fixture
def stranger(connect):
    """`await stranger(realm)` gives a new key's handle on a Realm that it hasn't joined."""

    async def stranger(realm, key=None):
        return await (await connect(realm.client.url, key)).realm(realm.id)

    return stranger


@pytest.fixture
def join(stranger):
    """`await join(realm, role)` gives a new member's handle on the Realm."""

    async def join(realm, role="writer"):
        theirs = await stranger(realm)
        await realm.members.invite(theirs.client.key, role)
        await theirs.members.join()
        return theirs

    return join


@pytest.fixture
def limited(make_station, connect, clock):
    """`await limited(key=value)` gives a Realm on a Station with these limits."""

    async def limited(**limits):
        client = await connect(await make_station({"limits": limits}, clock=clock))
        return await client.create_realm("Small")

    return limited
