"""Sending, reading and acknowledging, and who may do which."""

import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest

from station.client import Letter
from station.client.mail import QUEUE, SEND
from station.store import mail
from station.wire.keys import Key
from tests.mail.helpers import admitted, drain, item, new_device, queue, until, waiting, welcome
from tests.support import refused


@pytest.fixture
async def box(client):
    return await client.mail.open()


@pytest.fixture
def post(client, box):
    """`await post("a", "b")` sends to the client's own mailbox."""
    return lambda *texts: client.mail.send_batch(
        Letter(client.key.id, box.device_id, text) for text in texts
    )


async def test_a_delivery_is_the_item_and_its_sender(client, guest, realm, raw):
    await admitted(realm, guest)
    box = await guest.mail.open()
    sent = item(guest, box, expires_at="2999-01-01T00:00:00.000Z")
    answer = (await raw.call("POST", SEND, {"messages": [sent]})).ok()
    ack = {"message_id": sent["message_id"], "status": "accepted"}
    assert answer == {"acks": [ack], "accepted": 1, "total": 1}
    page = await guest.call("GET", QUEUE, params={"device_id": box.device_id})
    message = sent | {"sender_id": client.key.id}
    assert page["deliveries"] == [{"delivery_kind": "device_message", "device_message": message}]
    assert await guest.call("POST", f"{QUEUE}/ack", {"ack_token": page["ack_token"]}) == {
        "pruned_count": 1
    }


async def test_pages_follow_on_and_acknowledgement_is_cumulative(box, post):
    texts = [str(number) for number in range(250)]
    await post(*texts)
    assert await waiting(box) == await waiting(box) == texts[:20]
    pages = [await box.read(limit=100)]
    while pages[-1].has_more:
        pages.append(await box.read(after=pages[-1], limit=100))
    assert [each.text for page in pages for each in page.deliveries] == texts
    with refused("limit_exceeded", limit="welcome_page_max"):
        await box.read(limit=101)

    await post("later")
    assert [await box.acknowledge(pages[n]) for n in (1, 1, 0, 2)] == [200, 0, 0, 50]
    assert await drain(box) == ["later"]
    assert await waiting(box) == []


async def test_only_the_owner_and_those_in_a_realm_with_them_may_send(client, guest, realm):
    box = await guest.mail.open()

    async def is_hidden():
        with refused("not_found") as hidden:
            await client.mail.send(guest.key.id, box.device_id, "hello")
        with refused("not_found") as missing:
            await client.mail.send(guest.key.id, new_device(), "hello")
        assert await client.mail.devices(guest.key.id) == []
        return hidden.value.problem() == missing.value.problem()

    await guest.create_realm("Another")
    assert await is_hidden()
    await realm.members.invite(guest.key.id)
    assert await is_hidden()
    await guest.join(realm.id)
    await client.mail.send(guest.key.did, box.device_id, "hello")
    (seen,), (own,) = await client.mail.devices(guest.key.did), await guest.mail.devices()
    assert (seen.id, seen.messages, own.messages) == (box.device_id, None, 1)

    owners = await client.mail.open()
    await realm.members.ban(guest.key.id)
    assert await is_hidden()
    with refused("not_found"):
        await guest.mail.send(client.key.id, owners.device_id, "let me back")


async def test_a_mailbox_is_for_creators_members_and_the_invited(make_station, connect):
    key = Key.generate()
    station = await make_station({"access": {"creators": [key.did]}})
    owner, guest = await connect(station, key), await connect(station)
    await owner.mail.open()
    realm = await owner.create_realm("Notes")
    with refused("capability_denied", "not_a_creator"):
        await guest.mail.open()
    await realm.members.invite(guest.key.id)
    await guest.mail.open()
    joined = await guest.join(realm.id)
    box = await guest.mail.open()
    await joined.members.leave()
    with refused("capability_denied", "not_a_creator"):
        await guest.mail.open()
    await box.close()


async def test_another_key_creates_and_removes_nothing(station, client, guest, box, post):
    await post("private")
    page, theirs = await box.read(), guest.mail.mailbox(box.device_id)
    assert await waiting(theirs) == await waiting(client.mail.mailbox(new_device())) == []
    for trespass in (theirs.acknowledge(page), theirs.read(after=page)):
        with refused("cursor_integrity_invalid"):
            await trespass
    with refused("cursor_integrity_invalid"):
        await client.mail.mailbox(new_device()).acknowledge(page)
    assert await theirs.close() == 0
    assert (await station.authority.gauges())["ricochet_mailboxes"] == 1
    assert await waiting(box) == ["private"]


async def test_an_old_token_leaves_a_reopened_mailbox_alone(client, box, post):
    await post("one", "two")
    page = await box.read()
    assert await box.close() == 2
    with refused("not_found"):
        await client.mail.send(client.key.id, box.device_id, "nobody home")
    await client.mail.open(box.device_id)
    await post("three")
    assert await box.acknowledge(page) == 0
    assert [each.text for each in (await box.read(after=page)).deliveries] == ["three"]


async def test_an_old_token_leaves_a_restored_mailbox_alone(
    station, client, box, post, make_station, connect
):
    database = station.data_dir / "station.db"
    with closing(sqlite3.connect(":memory:")) as copy:
        with closing(sqlite3.connect(database)) as live:
            live.backup(copy)
        await post("after the backup")
        page = await box.read()
        await station.close()
        with closing(sqlite3.connect(database)) as live:
            copy.backup(live)
    owner = await connect(await make_station(data_dir=station.data_dir), client.key)
    await owner.mail.send(owner.key.id, box.device_id, "after the restore")
    assert await owner.mail.mailbox(box.device_id).acknowledge(page) == 0


async def test_a_message_id_is_its_senders_own(client, guest, realm, box):
    await admitted(realm, guest)
    address = client.key.id, box.device_id
    sent = await asyncio.gather(*(guest.mail.send(*address, "once", id="1") for _ in range(4)))
    assert sorted(each.duplicate for each in sent) == [False, True, True, True]
    with refused("duplicate_conflict"):
        await guest.mail.send(*address, "changed", id="1")
    await client.mail.send(*address, "mine", id="1")
    assert await waiting(box) == ["once", "mine"]


async def test_each_message_of_a_batch_fails_by_itself(client, box, raw):
    first = item(client, box, b"first")
    bad = [
        item(client, box, device_id=new_device()),
        item(client, box, content_b64="not base64!"),
        item(client, box, expires_at="2001-01-01T00:00:00.000Z"),
        first | {"content_b64": ""},
    ]
    batch = [first, *bad, first, item(client, box, b"last")]
    answer = (await raw.call("POST", SEND, {"messages": batch})).ok()
    assert [ack["message_id"] for ack in answer["acks"]] == [each["message_id"] for each in batch]
    results = [ack.get("problem", ack)["status"] for ack in answer["acks"]]
    assert results == ["accepted", 404, 422, 409, 409, "duplicate", "accepted"]
    assert (answer["accepted"], answer["total"]) == (3, 7)
    for alone, ack in zip(bad, answer["acks"][1:], strict=False):
        reply = await raw.call("POST", SEND, {"messages": [alone]})
        assert reply.json["type"] == ack["problem"]["type"]
    assert await waiting(box) == ["first", "last"]


async def test_a_malformed_request_changes_nothing(client, box, raw):
    good = item(client, box)
    for messages in ([], [good, good | {"sender_id": "me"}], [good, good | {"device_id": "phone"}]):
        (await raw.call("POST", SEND, {"messages": messages})).refused(422, "schema_violation")
    for query in ({"limit": "0"}, {"wait": "-1"}, {"wait": "soon"}, {"device_id": "phone"}):
        reply = await raw.call("GET", QUEUE, params={"device_id": box.device_id} | query)
        reply.refused(422, "schema_violation")
    (await raw.call("POST", f"{QUEUE}/ack", {"ack_token": "1"})).refused(400, "param_invalid")
    (await raw.call("PUT", "/_station/devices/phone")).refused(422, "schema_violation")
    assert await waiting(box) == []


async def test_a_broken_fetch_loses_nothing(client, box, post, raw):
    large = ["a" * 6_000_000, "b" * 6_000_000]
    assert [each.refusal for each in await post(*large)] == [None, None]
    reader, writer = await raw.socket()
    writer.write(
        f"GET {QUEUE}?device_id={box.device_id} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {await client.connection.token()}\r\n\r\n".encode()
    )
    assert (await reader.readexactly(3_000_000)).startswith(b"HTTP/1.1 200")
    writer.transport.abort()
    page = await box.read()
    assert (len(page.deliveries), page.has_more) == (1, True)
    assert await box.acknowledge(await box.read(after=page)) == 2
    assert page.deliveries[0].text == large[0]


async def test_leaving_the_loop_loses_nothing(box, post):
    await post("one", "two", "three")
    async with aclosing(box.receive(limit=1)) as deliveries:
        async for delivery in deliveries:
            if delivery.text == "two":
                break
    assert await waiting(box) == ["two", "three"]


async def test_a_waiting_reader_holds_no_slot_and_is_woken(make_station, connect):
    station = await make_station(
        {"admission_control": {"max_in_flight": 1}, "subscriptions": {"heartbeat": "1h"}}
    )
    client = await connect(station)
    realm, box = await client.create_realm("Notes"), await client.mail.open()
    deliveries = aiter(box)
    for text, send in (
        ("mail", lambda: client.mail.send(client.key.id, box.device_id, "mail")),
        ("welcome", lambda: queue(station, welcome(realm, client, box.device_id))),
    ):
        reading = asyncio.ensure_future(anext(deliveries))
        await until(lambda: station.door.parked)
        assert station.door.slots.in_flight == 0
        await send()
        assert (await asyncio.wait_for(reading, 20)).text == text

    reading = asyncio.ensure_future(anext(deliveries))
    await until(lambda: station.door.parked)
    reading.cancel()
    await until(lambda: not station.authority.mail.stats()["watchedMailboxes"])


async def test_a_wait_is_capped_and_ends_with_an_empty_page(make_station, connect):
    client = await connect(await make_station({"subscriptions": {"heartbeat": "20ms"}}))
    page = await (await client.mail.open()).read(wait=3600)
    assert (page.deliveries, page.has_more, page.token) == ([], False, None)


async def test_mail_survives_a_kill_and_its_reader_goes_on(serve, connect):
    served = serve()
    client = await connect(served)
    box = await client.mail.open()
    await client.mail.send(client.key.id, box.device_id, "before")
    served.kill()
    reading = asyncio.ensure_future(anext(aiter(box)))
    await asyncio.to_thread(serve, data_dir=served.data_dir, listen=served.listen)
    assert (await asyncio.wait_for(reading, 60)).text == "before"


async def test_a_welcome_opens_its_mailbox_and_is_queued_once(station, client, guest, realm):
    box = guest.mail.mailbox(new_device())
    sent = welcome(realm, guest, box.device_id)
    await queue(station, sent, sent)
    await queue(station, sent)
    with refused("duplicate_conflict"):
        await queue(station, sent | {"ciphertext_b64": ""})
    (delivery,) = (await box.read()).deliveries
    assert (delivery.json, delivery.is_welcome, delivery.sender) == (sent, True, client.key.id)


async def test_a_realms_welcomes_are_exported_and_dropped(station, client, realm, box, post):
    core, other = station.authority.core, await client.create_realm("Other")
    welcomes = [welcome(realm, client, box.device_id) for _ in range(3)]
    await post("mail")
    await queue(station, *welcomes)
    await queue(station, welcome(other, client, box.device_id, b"other"))

    def export(after=0):
        return core.read(lambda tables: list(mail.export_welcomes(tables, realm.id, after)))

    exported = await export()
    assert [each for _, each in exported] == welcomes
    assert await export(exported[0][0]) == exported[1:]
    await core.write(lambda txn: mail.drop_welcomes(txn, realm.id))
    assert await waiting(box) == ["mail", "other"]
    (device,) = await client.mail.devices()
    assert (device.messages, device.welcomes) == (1, 1)
