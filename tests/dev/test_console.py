"""The figures behind the console. test_browser.py looks at the page."""

import aiohttp
import pytest

from station.wire.canonical import dumps


@pytest.fixture
async def station(make_station):
    return await make_station(ops_listen="127.0.0.1:0")


@pytest.fixture
async def ops(station):
    async with aiohttp.ClientSession(station.ops_url) as session:
        yield session


async def holdings(ops, **query):
    return await (await ops.get("/ops/holdings", params=query)).json()


async def test_capacity_agrees_with_the_admins_own_report(ops, client, realm):
    sent = [await realm.send(f"message {number}") for number in range(3)]
    await realm.revise(sent[0].object_id("message"), "revised")
    await realm.redact(sent[1].object_id("message"))
    usage = await client.call("GET", "/_station/usage", params={"realm_id": realm.id})
    (shown,) = (await holdings(ops))["realms"]["items"]
    assert shown["by_kind"] == {kind: tally["bytes"] for kind, tally in usage["by_kind"].items()}
    assert (shown["title"], shown["used_bytes"]) == ("Notes", usage["used_bytes"])


async def test_an_owner_is_charged_for_the_log_until_it_is_erased(ops, client, realm, guest):
    await guest.create_realm("Smaller")
    receipt = await realm.send("x" * 50_000)
    stream = {"kind": "realm", "realm_id": realm.id}
    scan = {"realm_id": realm.id, "stream_ref": stream, "after_position": None, "limit": 100}
    page = await client.call("POST", "/_arkret/self/streams/scan", scan)
    first, second = (await holdings(ops))["owners"]["items"]
    assert (first["owner"], second["owner"]) == (client.key.id, guest.key.id)
    assert first["log_bytes"] == sum(len(dumps(view)) for view in page["committed_events"])
    await realm.redact(receipt.object_id("message"))
    assert (await holdings(ops))["owners"]["items"][0]["log_bytes"] < 50_000


async def test_an_owner_is_charged_for_blobs_and_waiting_mail(ops, client, realm):
    await realm.blobs.upload(bytes(100_000))
    await client.mail.send(client.key.id, (await client.mail.open()).device_id, bytes(30_000))
    (owner,) = (await holdings(ops))["owners"]["items"]
    assert owner["blob_bytes"] == 100_000 and owner["mail_bytes"] > 30_000
    assert owner["bytes"] == owner["log_bytes"] + owner["blob_bytes"] + owner["mail_bytes"]


async def test_a_search_is_text_and_a_bad_page_is_refused(ops, realm):
    for search, total in (("nOTes", 1), (realm.id, 1), ("%", 0), ("' OR 1=1 --", 0)):
        assert (await holdings(ops, search=search))["realms"]["total"] == total
    assert (await ops.get("/ops/holdings?skip=-1")).status == 422


async def test_the_page_may_load_and_run_only_its_own_files(ops):
    policy = (await ops.get("/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
