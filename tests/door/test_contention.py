"""A whole Station when writers crowd in, leave, or find the database locked."""

import asyncio
import sqlite3
from contextlib import closing

from station.client.scope import EVENTS
from tests.door.rig import Line, until
from tests.support import collect, texts


async def test_fifty_writers_all_commit_while_sweeps_run(make_station, connect):
    station = await make_station({"storage": {"sweep_interval": "10ms"}})
    client = await connect(station, retries=0)
    realm = await client.create_realm("Busy")

    async def write(writer):
        return [(await realm.send(f"{writer}.{n}")).position for n in range(100)]

    positions = [at for each in await asyncio.gather(*map(write, range(50))) for at in each]
    assert len(set(positions)) == len(await texts(realm)) == 5000


async def test_writes_wait_out_a_foreign_lock_while_reads_go_on(make_station, connect, raw_user):
    station = await make_station(
        {"database": {"busy_timeout": 0.1}, "performance": {"message_timeout_sec": 0.8}}
    )
    client = await connect(station)
    realm, raw = await client.create_realm("Locked"), raw_user(client)
    await realm.send("before")
    event = await realm.compose("during")
    with closing(sqlite3.connect(station.data_dir / "station.db")) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        assert (await raw.submit(event)).refused(503, "temporarily_unavailable")["retry_after_ms"]
        assert await texts(realm) == ["before"]
    await realm.submit(event)
    assert await texts(realm) == ["before", "during"]


async def test_the_deadline_frees_a_request_from_a_hung_database(make_station, connect, raw_user):
    station = await make_station(
        {"database": {"busy_timeout": 60}, "performance": {"message_timeout_sec": 0.6}}
    )
    client = await connect(station)
    realm, raw = await client.create_realm("Hung"), raw_user(client)
    event = await realm.compose("once")
    with closing(sqlite3.connect(station.data_dir / "station.db")) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        (await asyncio.wait_for(raw.submit(event), 20)).refused(503, "temporarily_unavailable")
        assert station.door.slots.in_flight == 0
    await realm.submit(event)
    assert await texts(realm) == ["once"]


async def test_a_refusal_and_a_hang_up_harm_no_neighbour(station, client, realm, raw):
    events = [await realm.compose(str(n)) for n in range(20)]
    events[7] = await realm.compose("astray", strand=events[0].object_id("strand"))
    leaver = await Line.open(station.url, await client.connection.token())
    with closing(sqlite3.connect(station.data_dir / "station.db")) as outsider:
        outsider.execute("BEGIN IMMEDIATE")  # So that they all meet in the writer.
        leaver.send(EVENTS, {"event": events[19].json})
        await until(lambda: station.door.slots.in_flight)
        answers = asyncio.gather(*map(raw.submit, events[:19]))
        await until(lambda: station.door.slots.in_flight >= 19)
        leaver.close()
    assert [answer.status == 200 for answer in await answers] == [n != 7 for n in range(19)]
    await realm.submit(events[19])
    assert sorted(map(int, await texts(realm))) == [n for n in range(20) if n != 7]
    with closing(sqlite3.connect(station.data_dir / "station.db")) as outsider:
        outsider.execute("BEGIN IMMEDIATE")  # No transaction was left open.


async def test_a_bulk_import_through_a_tight_limit_just_finishes(make_station, connect):
    bucket = {"requests": {"rate": 5}}
    station = await make_station(
        {"rate_limiting": {"window": "100ms", "protocols": {"msa": bucket, "msa_batch": bucket}}}
    )
    realm = await (await connect(station)).create_realm("Import")
    lines = [f"line {n}" for n in range(25)]
    await collect(realm.send_many(lines))
    assert await texts(realm) == lines
    assert {refusal.code for refusal in station.door.meter.refusals} <= {"rate_limited"}


async def test_submit_is_charged_by_its_shape(make_station, connect):
    rates = {"msa": {"requests": {"rate": 2}}, "msa_batch": {"requests": {"rate": 1}}}
    station = await make_station({"rate_limiting": {"window": "1h", "protocols": rates}})
    client = await connect(station, retries=0)
    realm = await client.create_realm("One")  # Its policy and its Strand are two more Events.
    results = await asyncio.gather(
        realm.send("x"), client.create_realm("Two"), return_exceptions=True
    )
    assert [refusal.limit for refusal in results] == ["msa.requests", "msa_batch.requests"]
    assert station.door.meter.series.keys() >= {
        ("msa", "submit", "ok"),
        ("msa", "submit", "rate_limited"),
        ("msa_batch", "batch_submit", "ok"),
    }
