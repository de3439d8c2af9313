"""Erased content is gone from every file, and its space goes back to the disk."""

import json
import os
import random
import re
import subprocess
import sys

import pytest

from station.store import erasure
from tests.live.helpers import blob_files, ref, until
from tests.support import collect, refused, texts

SECRET = re.compile(rb"secret-[0-9]{5}")
SEARCH = """
import pathlib, re, sys
files = [path for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file()]
print([int(n) for f in files for n in set(re.findall(rb"secret-([0-9]{5})", f.read_bytes()))])
"""


def secret(number):
    return f"secret-{number:05}"


def found(station):
    """The numbers of the secrets that any file of the data folder holds."""
    # In a process of its own: closing a database's file would drop this one's locks on it.
    command = [sys.executable, "-S", "-c", SEARCH, station.data_dir]
    return set(json.loads(subprocess.check_output(command)))


async def settled(station):
    await station.authority.retention.finish_erasing()
    await station.authority.blobs.uploads.collect()
    await until(lambda: not station.authority.core.store.writer.unscrubbed)


def disk_bytes(station):
    return sum(path.stat().st_size for path in station.data_dir.rglob("*") if path.is_file())


@pytest.mark.parametrize("how", ["redact", "prune"])
async def test_a_message_goes_with_all_that_hangs_from_it(station, realm, tmp_path, how):
    (file := tmp_path / f"{secret(1)}.txt").write_text(secret(2))
    message = await realm.send(secret(3), fields={"note": secret(4)}, attachments=[file])
    kept = await realm.send(secret(0), attachments=[b"kept"])
    await realm.revise(message, "x" * 300_000 + secret(5))
    await realm.revise(message, "x" * 100_000 + secret(6))
    await realm.reactions.add(message, secret(7))
    await realm.snapshot()
    assert found(station) == set(range(8))
    await (realm.redact(message) if how == "redact" else realm.prune(kept.position))
    await until(lambda: len(blob_files(station)) == 1)
    await settled(station)
    assert found(station) == {0}
    assert await texts(realm) == [secret(0)]
    assert SECRET.findall(json.dumps((await realm.snapshot()).json).encode()) == [b"secret-00000"]
    assert [blob.ref for blob in await realm.blobs.list()] == [ref(b"kept")]


@pytest.mark.parametrize("between", ["nothing", "a restart", "checkpoints"])
async def test_no_stale_copy_survives_the_moving_of_rows_between_pages(make_station, between):
    """With `secure_delete` alone, several of these rows stay in the file."""
    station = await make_station({"database": {"wal_mb": 1 if between == "checkpoints" else 16}})
    chance, left = random.Random(0), list(range(600))

    def execute(sql, rows, erased=False):
        def job(txn):
            txn.erased = erased
            for row in rows:
                txn.execute(sql, row)

        return station.authority.core.write(job)

    def contents(numbers):
        return [(n, secret(n) * chance.randrange(1, 400)) for n in numbers]

    await execute("CREATE TABLE churn (num INTEGER PRIMARY KEY, text)", [()])
    await execute("INSERT INTO churn VALUES (?, ?)", contents(left))
    for _ in range(2):
        for _ in range(10):
            changes = contents(chance.choices(left, k=100))
            await execute("UPDATE churn SET text = ?2 WHERE num = ?1", changes)
        if between == "a restart":
            await station.close()
            await station.start()
        chance.shuffle(left)
        await execute("DELETE FROM churn WHERE num = ?", [(left.pop(),) for _ in range(150)], True)
        await settled(station)
        await execute("UPDATE churn SET text = text || '.'", [()])
        assert found(station) == set(left)
    sql = "PRAGMA integrity_check"
    assert await station.authority.core.read(lambda t: t.query(sql).fetchall()) == [("ok",)]


@pytest.mark.parametrize(("count", "size", "share"), [(600, 1024, 0.75), (40, 100_000, 0.4)])
async def test_pruning_returns_space_to_the_disk(station, realm, count, size, share):
    *_, last = await collect(realm.send_many(os.urandom(size // 2).hex() for _ in range(count)))
    await realm.redact(last)
    await settled(station)
    before = disk_bytes(station)
    await realm.prune(last.position)
    await settled(station)
    assert disk_bytes(station) < share * before


async def test_a_large_erasure_takes_many_transactions_and_outlives_a_restart(
    station, realm, monkeypatch
):
    monkeypatch.setattr(erasure, "ALLOWANCE", 8)
    record = await realm.records.create("note", {"x": secret(100)})
    for number in range(101, 130):
        await realm.records.update(record, {"x": secret(number)})
    *_, last = await collect(realm.send_many(map(secret, range(60))))
    with monkeypatch.context() as stopped:
        stopped.setattr(erasure, "resume", lambda txn: False)
        await realm.prune(last.position)
        await realm.records.delete(record)
        assert await texts(realm) == [secret(59)]
        await station.close()
    assert 90 - 16 <= len(found(station)) < 90
    await station.start()
    await settled(station)
    assert found(station) == {59}
    assert station.authority.core.sequencer.transactions > 8


async def test_a_stub_keeps_ids_and_the_chain_still_verifies(station, realm):
    message = await realm.send("gone")
    eraser = await realm.prune(message.position + 1)
    entry = await station.authority.core.read(lambda tables: tables.find(message.event_id))
    stub = json.loads(entry.stub)
    assert stub["erased_by"] == eraser.event_id
    assert (stub["event_id"], stub["actor_id"]) == (message.event_id, message.event["actor_id"])
    assert stub["payload"].keys() == {"strand_id", "track_name"}
    assert json.loads(entry.view)["commit"] == message.commit
    with refused("not_found"):
        await realm.get(message.event_id)
    query = {"realm_id": realm.id, "stream_ref": realm.ref, "limit": 9, "after_position": None}
    floor = (await realm.client.call("POST", "/_arkret/self/streams/scan", query))["readable_floor"]
    assert (floor["oldest_position"], floor["floor_reason"]) == (
        eraser.position,
        "retention_pruned",
    )


async def test_a_blob_goes_with_the_last_of_its_uploaders_messages(station, realm, member, circle):
    first, second = [await realm.send(text, attachments=[b"file"]) for text in "12"]
    elsewhere = await circle.send("another scope", attachments=[b"file"])
    await member.redact(await member.send("not mine to erase", blob_refs=[ref(b"file")]))
    await member.send("nor to keep", blob_refs=[ref(b"file")])
    await realm.redact(first)
    assert await member.blobs.read(ref(b"file")) == b"file"
    await realm.redact(second)
    with refused("not_found"):
        await member.blobs.read(ref(b"file"))
    assert await circle.blobs.read(ref(b"file")) == b"file"
    await circle.redact(elsewhere)
    await until(lambda: not blob_files(station))


async def test_a_record_keeps_its_blob_through_a_prune_and_takes_it_along(station, realm):
    blob = await realm.blobs.upload(b"photo")
    record = await realm.records.create("photo", {"file": blob.ref})
    await realm.prune((await realm.send("look", attachments=[blob])).position + 1)
    assert await realm.blobs.read(blob) == b"photo"
    await realm.records.delete(record)
    await until(lambda: not blob_files(station))


async def test_a_prune_between_upload_and_send_does_not_take_the_blob(station, realm):
    old = await realm.send("old", attachments=[b"file"])
    await realm.send("between")
    blob = await realm.blobs.upload(b"file")
    await realm.prune(old.position + 1)
    new = await realm.send("new", attachments=[blob])
    await realm.prune(new.position)
    assert await realm.blobs.read(blob) == b"file"
    await realm.prune(new.position + 1)
    await until(lambda: not blob_files(station))
