"""Each limit on mail at its value and one past it, the buckets, expiry and the gauges."""

import time

import aiohttp
import pytest

from station.authority.clock import Clock
from station.client import Letter
from station.client.mail import SEND
from station.registry import defaults
from station.store import mail
from station.wire.times import timestamp
from tests.mail.helpers import DAY, drain, item, new_device, queue, waiting, welcome
from tests.support import refused

FULL = "insufficient_storage"


@pytest.fixture
def opened(make_station, connect):
    """A Station with these settings, a client that never retries, and its mailbox."""

    async def opened(overrides=None, **options):
        station = await make_station(overrides, **options)
        client = await connect(station, retries=0, clock=station.authority.clock.now)
        return station, client, await client.mail.open()

    return opened


def letters(client, box, count, content="hello"):
    return [Letter(client.key.id, box.device_id, content)] * count


def today():
    return time.time_ns() // 1_000_000


async def test_a_full_mailbox_refuses_mail_and_takes_a_welcome(opened):
    station, client, box = await opened()
    realm, most = await client.create_realm("Notes"), defaults().storage.max_messages_per_mailbox
    await queue(station, welcome(realm, client, box.device_id))
    *taken, last = await client.mail.send_batch(letters(client, box, most + 1))
    assert {each.refusal for each in taken} == {None}
    assert (last.refusal.limit, last.refusal.retryable) == ("max_messages_per_mailbox", True)
    assert (await client.mail.send(client.key.id, box.device_id, "hello", id=taken[0].id)).duplicate
    await queue(station, welcome(realm, client, box.device_id))

    assert await box.acknowledge(await box.read(limit=2)) == 2
    await client.mail.send(client.key.id, box.device_id, "room for one")
    with refused(FULL, limit="max_messages_per_mailbox"):
        await client.mail.send(client.key.id, box.device_id, "and no more")
    assert await box.close() == most + 1


async def test_mailboxes_are_counted_by_owner_and_in_all(opened, connect):
    quotas = {"max_mailboxes_per_owner": 2, "max_mailboxes": 3}
    station, client, box = await opened({"storage": quotas})
    guest = await connect(station, retries=0)
    await client.mail.open()
    with refused(FULL, limit="max_mailboxes_per_owner"):
        await client.mail.open()
    await guest.mail.open()
    with refused(FULL, limit="max_mailboxes"):
        await guest.mail.open()
    await client.mail.open(box.device_id)
    await box.close()
    await guest.mail.open()


async def test_the_size_of_a_message_and_of_a_batch(opened, raw_user):
    _, client, box = await opened({"limits": {"mail_bytes": 1000}})
    raw, most = raw_user(client), defaults().limits.mail_batch

    def send(count, size):
        messages = [item(client, box, bytes(size)) for _ in range(count)]
        return raw.call("POST", SEND, {"messages": messages})

    (await send(1, 1001)).refused(413, "payload_too_large", limit="mail_bytes")
    (await send(most + 1, 0)).refused(413, "limit_exceeded", limit="mail_batch")
    assert await waiting(box) == []
    assert (await send(most, 1000)).ok()["accepted"] == most


async def test_whatever_is_accepted_fits_in_a_page(opened):
    _, client, box = await opened({"limits": {"json_body_bytes": 4000}})
    sizes = range(2000, 3000, 25)
    sent = await client.mail.send_batch(letters(client, box, 1, "x" * size)[0] for size in sizes)
    taken = [size for size, each in zip(sizes, sent, strict=True) if not each.refusal]
    assert {each.refusal.limit for each in sent if each.refusal} == {"json_body_bytes"}
    assert [len(text) for text in await drain(box)] == taken != []


async def test_a_page_is_bounded_in_bytes(opened):
    _, client, box = await opened({"limits": {"mail_page_bytes": 4000}})
    await client.mail.send_batch(letters(client, box, 3, "x" * 1000))
    await client.mail.send_batch(letters(client, box, 1, "x" * 5000))
    page = None
    for expected in ((2, True), (1, True), (1, False), (0, False), (0, False)):
        page = await box.read(after=page)
        assert (len(page.deliveries), page.has_more) == expected


@pytest.mark.parametrize("way", ["acknowledged", "expired"])
async def test_a_budget_filled_with_mail_is_free_again_at_once(opened, way):
    clock = Clock(today())
    station, client, box = await opened({"storage": {"max_storage_gb": 0.006}}, clock=clock)
    database = station.data_dir / "station.db"
    with refused(FULL, limit="max_storage_gb"):
        for _ in range(200):
            await client.mail.send(client.key.id, box.device_id, "x" * 300_000)
    filled = database.stat().st_size
    if way == "expired":
        clock.set(clock.now() + 30 * DAY)
        await station.authority.core.sweep()
    else:
        await drain(box)
    await client.mail.send(client.key.id, box.device_id, "room again")
    assert database.stat().st_size < filled


async def test_mail_expires_and_a_welcome_never_does(opened):
    clock = Clock(start := today())
    station, client, box = await opened({"storage": {"max_messages_per_mailbox": 3}}, clock=clock)
    address = client.key.id, box.device_id
    await queue(station, welcome(await client.create_realm("Notes"), client, box.device_id))
    await client.mail.send(*address, "brief", expires_in=60)
    await client.mail.send(*address, "plain")
    await client.mail.send(*address, "clamped", expires_in=365 * 86400)
    with refused("failed_precondition", "message_expired") as caught:
        await client.mail.send(*address, "late", expires_in=0)
    assert timestamp(start) in caught.value.detail

    clock.set(start + 59_999)
    assert await waiting(box) == ["welcome", "brief", "plain", "clamped"]
    clock.set(start + 60_000)
    assert await waiting(box) == ["welcome", "plain", "clamped"]
    await client.mail.send(*address, "in its place")
    clock.set(start + 30 * DAY)
    assert await waiting(box) == ["welcome", "in its place"]
    clock.set(start + 3650 * DAY)
    await station.authority.core.sweep()
    assert (await station.authority.gauges())["ricochet_messages_stored"] == 1
    assert await waiting(box) == ["welcome"]


async def test_a_keys_mailboxes_share_a_quota_of_bytes(opened):
    station, client, box = await opened({"storage": {"mail_quota_mb": 1}})
    other, third = await client.mail.open(), bytes(250_000)
    batch = [*letters(client, box, 2, third), *letters(client, other, 2, third)]
    *taken, last = await client.mail.send_batch(batch)
    assert {each.refusal for each in taken} == {None}
    assert last.refusal.limit == "mail_quota_mb"
    with refused(FULL, limit="mail_quota_mb"):
        await client.mail.send(client.key.id, other.device_id, third)
    realm = await client.create_realm("Notes")
    await queue(station, welcome(realm, client, box.device_id, bytes(100_000)))
    await box.acknowledge(await box.read())
    await client.mail.send(client.key.id, other.device_id, third)


async def test_making_room_in_many_mailboxes_takes_turns_with_other_writes(opened, monkeypatch):
    monkeypatch.setattr(mail, "_CHUNK_ROWS", 4)
    clock = Clock(today())
    station, client, _ = await opened({"storage": {"max_messages_per_mailbox": 4}}, clock=clock)
    batch = [Letter(client.key.id, (await client.mail.open()).device_id, "x") for _ in range(5)]
    await client.mail.send_batch(batch * 4)
    clock.set(clock.now() + 30 * DAY)
    before = station.authority.core.sequencer.transactions
    assert {each.refusal for each in await client.mail.send_batch(batch)} == {None}
    assert station.authority.core.sequencer.transactions - before >= 5


async def test_a_sweep_takes_turns_with_other_writes(opened):
    clock = Clock(today())
    station, client, box = await opened(clock=clock)
    for each in (box, await client.mail.open()):
        await client.mail.send_batch(letters(client, each, 600))
    clock.set(clock.now() + 30 * DAY)
    core, sizes = station.authority.core, []
    core.sequencer.listeners.append(lambda durable: sizes.extend(durable.outcomes))
    await core.sweep()
    assert (1000, True) in sizes
    assert (await station.authority.gauges())["ricochet_message_bytes"] == 0


@pytest.mark.parametrize("days_since_commit", [None, 0, 60])
async def test_mail_accepted_in_1970_survives_the_step(make_station, connect, days_since_commit):
    clock = Clock(today() - (days_since_commit or 0) * DAY)
    station = await make_station(clock=clock)
    client = await connect(station, clock=clock.now)
    if days_since_commit is not None:
        await client.create_realm("Notes")
    await station.close()

    clock.set(5000)
    station = await make_station(data_dir=station.data_dir, clock=clock)
    client, sweep = await connect(station, client.key), station.authority.core.sweep
    box = await client.mail.open()
    for text in ("read", "unread"):
        await client.mail.send(client.key.id, box.device_id, text)
    page = await box.read(limit=1)
    await sweep()
    clock.set(stepped := today())
    await client.mail.send(client.key.id, box.device_id, "today")
    await sweep()
    assert await box.acknowledge(page) == 1
    clock.set(stepped + 30 * DAY - 1)
    assert await waiting(box) == ["unread", "today"]
    clock.set(stepped + 30 * DAY)
    assert await waiting(box) == []


def bucket(name, rate):
    return {"rate_limiting": {"window": "24h", "protocols": {name: {"requests": {"rate": rate}}}}}


@pytest.mark.parametrize(("name", "charged", "free"), [("msa", 1, 2), ("msa_batch", 2, 1)])
async def test_a_send_is_charged_by_its_shape(opened, name, charged, free):
    _, client, box = await opened(bucket(name, 2))
    limits = []
    for count in (charged, free, charged, charged, free):
        sent, *_ = await client.mail.send_batch(letters(client, box, count))
        limits.append(sent.refusal and sent.refusal.limit)
    assert limits == [None, None, None, f"{name}.requests", None]


async def test_each_message_is_charged_to_its_sender(opened, raw_user):
    _, client, box = await opened(bucket("mta", 5))
    too_many = {"messages": [item(client, box) for _ in range(6)]}
    (await raw_user(client).call("POST", SEND, too_many)).refused(413, "limit_exceeded")
    sent = await client.mail.send_batch(letters(client, box, 6))
    assert [each.refusal and each.refusal.code for each in sent] == [None] * 5 + ["rate_limited"]
    assert len(await waiting(box)) == 5


async def test_reading_and_acknowledging_share_a_bucket(opened):
    _, client, box = await opened(bucket("maa", 2))
    await client.mail.send_batch(letters(client, box, 3))
    await box.acknowledge(page := await box.read())
    for call in (box.read(), box.acknowledge(page)):
        with refused("rate_limited", limit="maa.requests"):
            await call


async def test_managing_devices_shares_a_bucket(opened):
    _, client, box = await opened(bucket("mma", 2))
    await client.mail.devices()
    for call in (
        client.mail.open(),
        client.mail.devices(),
        box.close(),
        client.push.register(new_device(), "https://gateway.example", "key"),
        client.push.targets(box.device_id),
        client.push.revoke_route(box.device_id, "main", revision=0),
    ):
        with refused("rate_limited", limit="mma.requests"):
            await call


async def test_the_gauges_count_mail(opened):
    station, client, box = await opened(
        {"storage": {"max_messages_per_mailbox": 10}}, ops_listen="127.0.0.1:0"
    )
    await client.mail.send_batch(letters(client, box, 9))
    await client.mail.send_batch(letters(client, await client.mail.open(), 8))
    await client.mail.open()
    size = sum(device.bytes for device in await client.mail.devices())
    async with aiohttp.request("GET", f"{station.ops_url}/metrics") as response:
        lines = (await response.text()).splitlines()
    assert set(lines) >= {
        "ricochet_mailboxes 3.0",
        "ricochet_messages_stored 17.0",
        f"ricochet_message_bytes {size}.0",
        "ricochet_mailboxes_near_capacity 1.0",
        'ricochet_mailbox_depth{bucket="0"} 1.0',
        'ricochet_mailbox_depth{bucket="1-9"} 2.0',
    }
