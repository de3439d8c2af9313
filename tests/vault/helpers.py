"""Realms with something of everything in them, and ways to reach into a Station's log."""

import asyncio
import inspect
import sqlite3
from contextlib import closing

from click.testing import CliRunner

from station import Key, Station
from station.cli import main
from station.realm.record import examine
from station.store import replica
from station.store.offline import Offline
from station.vault.findings import proved
from station.vault.verify import verify_folder
from station.wire.canonical import dumps, loads
from station.wire.commit import draft_commit, entry, sign_commit

OWNER, GUEST = Key(b"o" * 32), Key(b"g" * 32)
ATTACHED = b"attached bytes " * 20_000


async def lived_in(owner, guest, title="Notes"):
    """A Realm with members, a Circle, a Sidecar, records, and erased and settled messages."""
    realm = await owner.create_realm(title)
    await realm.members.invite(guest.key.id)
    visited = await guest.join(realm.id)
    pruned = await realm.send("pruned words")
    await realm.reactions.add(pruned, "+1")
    await realm.revise(pruned, "pruned words, revised")
    await realm.prune(pruned.position + 1)
    settled = await visited.send("settled")
    late = await realm.send("redacted after it settled")
    await realm.settle(late.position + 1)
    await realm.redact(late)
    redacted = await realm.send("redacted words")
    await realm.revise(redacted, "redacted words, revised")
    await realm.redact(redacted)
    revised = await realm.send("first draft", reply_to=settled)
    await realm.revise(revised, "second draft 𝄞", fields={"𝄞": 1, "ﬁ": 2})
    await realm.reactions.add(revised, "+1")
    kept, deleted = [await realm.records.create("task", {"n": n}) for n in range(2)]
    await realm.records.update(kept, {"done": True})
    await realm.records.update(deleted, {"done": True})
    await realm.records.delete(deleted)
    circle = await realm.circles.create("Inner")
    await circle.send("in the Circle")
    await (await realm.sidecar()).send("in the Sidecar")
    blob = await realm.blobs.upload(ATTACHED, filename="attached.txt")
    await realm.send("with a file", blob_refs=[blob.ref])
    await realm.send("last")
    return realm


async def records_of(station, realm_id, after=0):
    """Each record of a Realm's log, with its sequence number."""

    def read(tables):
        return replica.page(tables, tables.realm(realm_id).header.num, after, 1 << 30, 1 << 30)

    return await station.authority.core.read(read)


async def append(station, realm_id, records, **options):
    examined = [examine(record) for record in records]
    return await station.authority.core.write(
        lambda txn: replica.append(txn, realm_id, examined, **options)
    )


async def state_of(station, realm_id):
    def read(tables):
        state = tables.realm(realm_id).project()
        rows = {
            (r.kind, r.key): (r.stream, r.audience, r.settles, r.data) for r in state.every_row()
        }
        return {stream.id: stream for stream in state.streams()}, rows

    return await station.authority.core.read(read)


def command(*args, status=0, input=None, **env):
    """Run a `station` command in this process, check its status, and give all that it printed."""
    result = CliRunner().invoke(main, list(map(str, args)), input, env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


async def beside(*args, **options):
    """`command`, while this loop goes on serving."""
    return await asyncio.to_thread(command, *args, **options)


def sql(folder, statement, *parameters):
    """Change a database behind its Station's back."""
    with closing(sqlite3.connect(folder / "station.db")) as db, db:
        return db.execute(statement, parameters).fetchall()


def commits_in(folder):
    """The ID of every Commit in a folder that verifies, by stream and position."""
    proved(verify_folder(folder))
    with Offline(folder) as offline:
        return {
            (stream_id, entry.position): loads(entry.view)["commit"]["commit_id"]
            for header in offline.tables.headers()
            for page in offline.follow(header.id)
            for _, stream_id, entry in page.entries
        }


def assert_kept(folder, receipts):
    kept = commits_in(folder)
    assert [kept.get((r.stream, r.position)) for r in receipts] == [r.commit_id for r in receipts]


async def until(condition):
    """Wait for a condition, which may be a coroutine function."""
    async with asyncio.timeout(60):
        while not (await met if inspect.isawaitable(met := condition()) else met):
            await asyncio.sleep(0.01)


def signed_again(record, key, **changes):
    """The record under a Commit that `key` signs."""
    examined = examine(record)
    commit = examined.commit | changes
    commit = draft_commit(
        examined.event,
        commit["stream_position"],
        commit["previous_commit_ref"],
        examined.signer,
        commit["committed_at"],
    )
    sign_commit(key, commit)
    return record._replace(view=entry(dumps(commit), examined.event.raw))


def run_station(folder, listen, ready):
    """The body of a process that serves until it is killed."""

    async def serve():
        async with Station(folder, listen=listen) as station:
            ready.send(station.url)
            await asyncio.Event().wait()

    asyncio.run(serve())
