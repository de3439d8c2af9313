"""An encrypted Realm over a real Station, with simulated MLS members."""

import pytest

from tests.mls.party import Party


@pytest.fixture
def make_party(make_station, connect):
    """`await make_party(overrides, clock=...)`, or `await make_party(station=...)`."""

    async def make(overrides=None, *, station=None, history=None, **options):
        station = station or await make_station(overrides, **options)
        timing = {"clock": options["clock"].now} if "clock" in options else {}
        return await Party.start(lambda: connect(station, retries=0, **timing), history)

    return make


@pytest.fixture
async def party(make_party):
    return await make_party()
