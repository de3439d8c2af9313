"""Realms with something of everything in them, and ways to reach into a Station's log."""

from station.realm.record import examine
from station.store import replica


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
