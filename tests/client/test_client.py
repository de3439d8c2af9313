"""The client against an honest Station."""

import asyncio
import datetime
from itertools import count

import pytest

from station.client import Client, keyfile
from station.client.values import clean
from station.wire.keys import Key
from tests.support import collect, refused, texts


async def test_a_new_realm_has_safe_defaults(realm, guest):
    assert await realm.title() == "Notes"
    assert (await realm.row("realm_join_rule")).value in ("invite", {"value": "invite"})
    assert (await realm.row("realm_history_access")).value == "all_history_for_current_members"
    assert list(await realm.retention()) == ["settle_above_percent"]
    with refused("not_found"):
        await collect((await guest.realm(realm.id)).history())


async def test_a_message_from_sending_to_redaction(realm):
    sent = await realm.send("first", fields={"n": 1})
    reply = await realm.send("reply", reply_to=sent)
    assert reply.payload["reply_to_id"] == sent.message_id
    await realm.revise(sent, "second")
    assert await texts(realm) == ["first", "reply", "second"]
    entry = await realm.get(sent.message_id)
    assert (entry.commit, entry.fields, entry.author) == (
        sent.commit,
        {"n": 1},
        realm.client.key.id,
    )
    await realm.redact(sent.event_id)
    assert await texts(realm) == ["reply"]
    assert (await realm.get(sent.event_id)).withheld


async def test_another_run_finds_the_default_strand(station, realm, connect):
    again = await (await connect(station, realm.client.key)).realm(realm.id)
    await asyncio.gather(again.send("one"), again.send("two"))
    assert len(await realm.rows("strand")) == 1


async def test_text_is_normalised_and_repeats_stay_distinct(station, connect):
    realm = await (await connect(station, clock=lambda: 1_800_000_000_000)).create_realm(
        "Cafe\u0301"
    )
    for _ in range(2):
        await realm.send("\ufeffe\ufeff\u0301")
        assert not (await realm.set_retention(max_messages=9)).duplicate
    assert await texts(realm) == ["é", "é"]
    assert await realm.title() == "Café"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"price": [1.5]}, r"payload.price\[0\] is the float 1.5"),
        ({"n": 2**53}, "payload.n is beyond"),
        ({"day": datetime.date.min}, "payload.day is a date"),
        ({1: 2}, "key that is not text"),
        ({"é": 1, "e\u0301": 2}, "same text"),
        ({"name": "\udcff"}, "not valid Unicode"),
    ],
)
def test_what_cannot_be_signed_is_explained(value, words):
    with pytest.raises(ValueError, match=words):
        clean(value)


async def test_history_in_both_directions_across_pages(make_station, connect):
    station = await make_station({"limits": {"scan_page_commits": 4}})
    realm = await (await connect(station)).create_realm("Pages")
    await collect(realm.send_many(list("abcdefg")))
    every = list(range(await realm.head() + 1))
    for options, wanted in [
        ({}, every),
        ({"after": 2, "before": 11}, every[3:11]),
        ({"after": every[-1]}, []),
        ({"before": 0}, []),
    ]:
        for reverse in (False, True):
            for limit in (None, 0, 4, 5):
                entries = await collect(realm.history(**options, reverse=reverse, limit=limit))
                assert [e.position for e in entries] == wanted[:: -1 if reverse else 1][:limit]


async def test_making_room(realm):
    receipts = await collect(realm.send_many(list("abc")))
    before = await realm.usage()
    await realm.settle()
    assert (await realm.usage())["used_bytes"] < before["used_bytes"]
    assert (await realm.snapshot()).rows("message_revision") == []
    assert await texts(realm) == list("abc")
    await realm.prune(receipts[2].position)
    assert (
        await texts(realm)
        == await texts(realm, reverse=True)
        == await texts(realm, after=1)
        == ["c"]
    )


async def test_bulk_keeps_order_across_batches_by_count_and_bytes(make_station, connect):
    station = await make_station({"limits": {"pipeline_events": 7, "event_bytes": 20_000}})
    realm = await (await connect(station)).create_realm("Bulk")
    sent = [f"{n} " + "x" * (9000 if n % 9 == 0 else 1) for n in range(60)]
    assert [receipt.text for receipt in await collect(realm.send_many(sent))] == sent
    assert await texts(realm) == sent


async def test_bulk_sends_a_slow_line_at_once(realm):
    answered = asyncio.Event()

    async def typed():
        yield "first"
        await answered.wait()
        yield "second"

    async for _ in realm.send_many(typed()):
        answered.set()
    assert await texts(realm) == ["first", "second"]


async def test_bulk_stops_at_a_failure_with_the_receipts_before_it(realm):
    seen = []
    events = [
        await realm.compose("a"),
        realm.sign("ak.message.create", {}),
        await realm.compose("b"),
    ]
    with refused("schema_violation"):
        async for receipt in realm.submit_many(events):
            seen.append(receipt.text)
    with pytest.raises(ValueError, match="float"):
        async for receipt in realm.send_many(["c", {"kind": "x", "n": 0.5}, "d"]):
            seen.append(receipt.text)
    assert seen == await texts(realm) == ["a", "c"]


async def test_leaving_an_endless_bulk_send_stops_it(realm):
    receipts = realm.send_many(map(str, count()))
    await anext(receipts)
    await receipts.aclose()
    assert not [task for task in asyncio.all_tasks() if "_Pipeline" in repr(task)]


@pytest.mark.parametrize("url", ["127.0.0.1:7420", "ftp://host", "http://", "http://host/?x=1"])
def test_a_wrong_url_is_named(url):
    with pytest.raises(ValueError, match="not a Station's URL"):
        Client(url, Key.generate())


def test_key_files(tmp_path):
    key = keyfile.load_or_create(tmp_path / "new" / "plain.key")
    assert keyfile.load_or_create(tmp_path / "new" / "plain.key").id == key.id
    sealed = tmp_path / "sealed.key"
    keyfile.save(sealed, key, "cafe\u0301")
    sealed.write_bytes(b"\xef\xbb\xbf" + sealed.read_bytes().replace(b"\n", b"\r\n"))
    assert keyfile.load(sealed, "café").id == key.id
    with pytest.raises(ValueError, match="does not open"):
        keyfile.load(sealed, "other")
    with pytest.raises(ValueError, match="never written over"):
        keyfile.save(sealed, Key.generate())
