"""What is tried again, with which bytes, and when."""

import asyncio
import time

import pytest
from aiohttp import web
from msgspec.structs import replace

from station.client import Client, Unreachable
from station.client.bulk import PIPELINE
from station.client.pacing import Pacer
from station.client.scope import EVENTS
from station.registry import defaults
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal
from tests.support import collect, refused, texts
from tests.support.proxy import DROP

TIGHT = {"window": "100ms", "protocols": {"msa": {"requests": {"rate": 20, "burst": 5}}}}


def hinted(code, ms=1):
    return Refusal(code, "later", retry_after_ms=ms)


@pytest.mark.parametrize("failure", [DROP, web.Response(status=502)], ids=["dropped", "proxy"])
async def test_a_lost_answer_gives_one_commit(liar, behind, failure):
    liar.lie(EVENTS, lambda answer: failure)
    receipt = await behind.send("once")
    assert receipt.duplicate
    assert liar.bodies[-1] == liar.bodies[-2]
    assert (await texts(behind)).count("once") == 1


async def test_a_lost_bulk_answer_keeps_the_order(liar, behind):
    liar.lie(PIPELINE, lambda answer: DROP)
    sent = [f"line {n}" for n in range(40)]
    assert [receipt.text for receipt in await collect(behind.send_many(sent))] == sent
    assert (await texts(behind))[4:] == sent


async def test_retryable_refusals_wait_for_their_hints(liar, behind):
    codes = (Code.RATE_LIMITED, Code.TEMPORARILY_UNAVAILABLE, Code.INSUFFICIENT_STORAGE)
    liar.refuse(EVENTS, *(hinted(code, 20) for code in codes))
    started = time.monotonic()
    await behind.send("hello")
    assert time.monotonic() - started >= 0.055
    assert len(set(liar.bodies[-4:])) == 1


@pytest.mark.parametrize("code", [Code.CONFLICT, Code.INTERNAL_ERROR])
async def test_other_refusals_are_final(liar, behind, code):
    liar.refuse(EVENTS, hinted(code))
    with refused(code):
        await behind.send("hello")


def test_patience():
    options = replace(defaults().client, retries=2)
    pacer = Pacer(options)
    for _ in range(50):
        assert pacer.pause(hinted(Code.RATE_LIMITED, 5000)) == 5
    assert pacer.pause(Unreachable()) <= options.backoff <= pacer.pause(Unreachable())
    with pytest.raises(Unreachable):
        pacer.pause(Unreachable())
    with refused("insufficient_storage"):
        Pacer(options).pause(hinted(Code.INSUFFICIENT_STORAGE, int(options.timeout * 1000) + 1))
    with refused("rate_limited"):
        Pacer(replace(options, retries=0)).pause(hinted(Code.RATE_LIMITED))


async def test_imports_through_a_tight_limit_just_finish(make_station, connect):
    client = await connect(await make_station({"rate_limiting": TIGHT}), retries=1)
    realm = await client.create_realm("Slow")
    sent = [str(n) for n in range(40)]
    await collect(realm.send_many(sent))
    assert await texts(realm) == sent
    await asyncio.gather(*(realm.send(text) for text in sent))
    assert sorted(await texts(realm)) == sorted(sent * 2)


async def test_a_restart_is_ridden_out(make_station, connect):
    first = await make_station()
    realm = await (await connect(first)).create_realm("Notes")
    listen = first.url.removeprefix("http://")
    await first.close()
    sending = asyncio.create_task(realm.send("hello"))
    await make_station(data_dir=first.data_dir, listen=listen)
    assert (await sending).text == "hello"


async def test_no_station_fails_at_once(make_station):
    station = await make_station()
    url = station.url
    await station.close()
    with pytest.raises(Unreachable, match=url):
        async with Client(url, Key.generate()):
            pass
