"""A proxy's own rate limit, which is not written as a Station's problem."""

import time

import pytest
from aiohttp import web

from station.client.scope import EVENTS
from tests.support import refused


def limited(retry_after):
    return lambda _: web.Response(status=429, headers={"Retry-After": retry_after})


@pytest.mark.parametrize(("header", "least"), [("1", 0.9), ("Fri, 31 Dec 1999 23:59:59 GMT", 0)])
async def test_it_is_waited_out(liar, behind, header, least):
    liar.lie(EVENTS, limited(header))
    started = time.monotonic()
    assert (await behind.send("once")).duplicate
    assert time.monotonic() - started >= least


async def test_but_not_past_the_clients_patience(liar, behind):
    liar.lie(EVENTS, limited("86400"))
    with refused("temporarily_unavailable"):
        await behind.send("once")
