"""Fixtures for every test: real Stations on loopback, and users signed in to them."""

import os
from contextlib import AsyncExitStack, ExitStack
from itertools import count
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from station.client import Client  # noqa: E402
from station.wire.keys import Key  # noqa: E402
from tests.support.process import Served  # noqa: E402
from tests.support.raw import RawUser  # noqa: E402


@pytest.fixture(scope="session")
def vectors():
    """The folder of public test vectors."""
    folder = os.environ.get("STATION_VECTORS")
    if not folder:
        pytest.skip("set STATION_VECTORS to the folder of public test vectors")
    return Path(folder)


@pytest.fixture
async def stack():
    """Closes what the other fixtures opened, newest first."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def make_station(stack, tmp_path):
    """`await make_station({"limits": {...}}, clock=..., data_dir=...)` starts an embedded one."""
    from station import Station

    numbers = count()

    async def make(overrides=None, *, data_dir=None, listen="127.0.0.1:0", **options):
        folder = data_dir or tmp_path / f"station-{next(numbers)}"
        station = Station(folder, listen=listen, overrides=overrides or {}, **options)
        return await stack.enter_async_context(station)

    return make


@pytest.fixture
async def station(make_station):
    return await make_station()


@pytest.fixture
def connect(stack):
    """`await connect(station, key=None, **options)` gives a Client. A URL will do as well."""

    async def connect(station, key=None, **options):
        client = Client(getattr(station, "url", station), key or Key.generate(), **options)
        return await stack.enter_async_context(client)

    return connect


@pytest.fixture
async def client(station, connect):
    """The owner of `realm`."""
    return await connect(station)


@pytest.fixture
async def guest(station, connect):
    """A second user, who has joined nothing."""
    return await connect(station)


@pytest.fixture
async def realm(client):
    return await client.create_realm("Notes")


@pytest.fixture
def raw_user(stack):
    """`raw_user(client)` gives a RawUser in that client's session."""

    def make(client):
        user = RawUser(client)
        stack.push_async_callback(user.close)
        return user

    return make


@pytest.fixture
async def raw(client, raw_user):
    return raw_user(client)


@pytest.fixture
def serve(tmp_path):
    """`serve(*flags, data_dir=None, config="toml", listen=...)` starts `station serve`."""
    numbers = count()
    with ExitStack() as processes:

        def start(*args, data_dir=None, **options):
            folder = data_dir or tmp_path / f"served-{next(numbers)}"
            return processes.enter_context(Served(folder, *args, **options))

        yield start
