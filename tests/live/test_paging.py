"""Pages and their limits, and readers that overlap writes or stall."""

import asyncio
import os

from station.authority import Clock
from station.client.history import SCAN
from tests.support import collect, refused

MIB = 1 << 20
WRITTEN = (200 if os.environ.get("STATION_LONG_TESTS") else 12) * MIB


async def test_the_wal_stays_small_while_readers_overlap_and_a_download_stalls(
    make_station, connect
):
    performance = {"connection_timeout_sec": 600, "message_timeout_sec": 600}
    station = await make_station({"database": {"wal_mb": 2}, "performance": performance})
    realm = await (await connect(station)).create_realm("Busy")
    wal, content = station.data_dir / "station.db-wal", bytes(32 * MIB)
    stalled = realm.blobs.stream(await realm.blobs.upload(content))
    start, sizes = await anext(stalled), []

    async def read():
        while True:
            await collect(realm.history(reverse=True, limit=1))

    readers = [asyncio.create_task(read()) for _ in range(2)]
    while len(sizes) * 200_000 < WRITTEN:
        last = await realm.send("x" * 200_000)
        sizes.append(wal.stat().st_size)
    for reader in readers:
        assert reader.cancel()
    await asyncio.wait(readers)
    assert sorted(sizes)[len(sizes) // 2] < 3 * MIB and max(sizes) < 8 * MIB
    await realm.redact(last)
    assert (await station.authority.gauges())["ricochet_database_bytes"] > WRITTEN * 0.9
    assert start + b"".join(await collect(stalled)) == content


async def test_pages_of_one_timestamp_neither_skip_nor_repeat_during_writes(make_station, connect):
    clock = Clock()
    clock.set(clock.now())
    client = await connect(await make_station(clock=clock))
    realm = await client.create_realm("Instant")
    sent = await collect(realm.send_many(map(str, range(250))))
    assert len({receipt.committed_at for receipt in sent}) == 1

    def scan(after, limit):
        query = {"realm_id": realm.id, "stream_ref": realm.ref, "limit": limit}
        return client.call("POST", SCAN, query | {"after_position": after})

    seen, more, position = [], [], sent[0].position - 1
    while more[-1:] != [False]:
        sent += await collect(realm.send_many(list("ab")))
        page = await scan(position, 100)
        seen += page["committed_events"]
        more.append(page["truncated"])
        position = seen[-1]["commit"]["stream_position"]
    assert (seen, more) == ([receipt.view for receipt in sent], [True, True, False])
    assert not (await scan(None, 1000))["truncated"]
    with refused("limit_exceeded", limit="scan_page_commits"):
        await scan(None, 1001)


async def test_a_short_page_says_that_more_follow(make_station, connect):
    client = await connect(await make_station({"limits": {"json_body_bytes": 100_000}}))
    realm = await client.create_realm("Wide")
    sent = [await realm.send("x" * 40_000) for _ in range(3)]
    query = {"realm_id": realm.id, "stream_ref": realm.ref, "limit": 100}
    page = await client.call("POST", SCAN, query | {"after_position": sent[0].position - 1})
    assert (len(page["committed_events"]), page["truncated"]) == (2, True)


async def test_row_keys_at_the_limit_and_past_it(realm):
    keys = [str(number) for number in range(realm.client.limits.row_keys)]
    assert await realm.rows("morph", keys) == []
    with refused("limit_exceeded", limit="row_keys"):
        await realm.rows("morph", [*keys, "one more"])
