"""The standing policy, the previous snapshot, and the usage report."""

import pytest

from station.authority import Clock
from station.realm.history import PRUNE
from station.store import ageing
from station.wire.canonical import dumps
from tests.support import collect, refused, texts


async def sweep(station):
    await station.authority.core.sweep()


async def test_max_messages_at_its_value_and_one_past_it_on_each_stream(station, realm, circle):
    await realm.set_retention(max_messages=3)
    for scope in (realm, circle):
        await collect(scope.send_many(list("abc")))
    record = await realm.records.create("decoy", {"kind": "ak.message.create"})
    await sweep(station)
    assert await texts(realm) == await texts(circle) == ["a", "b", "c"]
    await circle.send("d")
    await sweep(station)
    assert (await texts(realm), await texts(circle)) == (["a", "b", "c"], ["b", "c", "d"])
    (order,) = await collect(circle.history(reverse=True, limit=1))
    assert (order.kind, order.author) == (PRUNE, station.service_id)
    await collect(realm.send_many(list("defg")))
    await sweep(station)
    head = await realm.head()
    await sweep(station)
    assert (await texts(realm), await realm.head()) == (["e", "f", "g"], head)
    assert (await realm.records.find("decoy"))[0].id == record.id


async def test_max_age_to_the_millisecond(make_station, connect):
    clock = Clock()
    clock.set(born := clock.now())
    station = await make_station(clock=clock)
    realm = await (await connect(station)).create_realm("Fleeting")
    await realm.set_retention(max_age_seconds=60)
    await realm.send("older")
    clock.set(born + 1)
    await realm.send("newer")
    for age, left in ((60_000, ["older", "newer"]), (60_001, ["newer"]), (60_002, [])):
        clock.set(born + age)
        await sweep(station)
        assert await texts(realm) == left
    head = await realm.head()
    clock.set(born + 10**9)
    await sweep(station)
    assert await realm.head() == head


async def test_a_new_policy_is_carried_out_at_once(realm):
    await collect(realm.send_many(list("abc")))
    policy = await realm.set_retention(max_messages=1, max_age_seconds=2**53 - 1)
    entries = realm.subscribe(after=policy.position)
    assert (await anext(entries)).kind == PRUNE
    await entries.aclose()
    assert await texts(realm) == ["c"]


async def test_the_count_follows_a_prune_by_hand_and_reads_no_entry_again(
    station, realm, monkeypatch
):
    await realm.set_retention(max_messages=4)
    sent = await collect(realm.send_many(list("abcd")))
    await sweep(station)
    await realm.prune(sent[2].position)
    await collect(realm.send_many(list("ef")))
    await sweep(station)
    assert await texts(realm) == list("cdef")
    await realm.send("g")
    for _ in range(2):
        await sweep(station)
    assert await texts(realm) == list("defg")
    reads = []
    monkeypatch.setattr(ageing, "messages", lambda *args, **span: reads.append(span) or [])
    await sweep(station)
    assert reads == []


@pytest.mark.parametrize("frozen", [False, True])
async def test_nothing_is_pruned_without_a_maximum_or_while_frozen(station, realm, frozen):
    await realm.set_retention(max_messages=2 if frozen else None)
    await collect(realm.send_many(list("ab")))
    await sweep(station)
    await realm.send("c")
    if frozen:
        await realm.admin.freeze()
    await sweep(station)
    assert await texts(realm) == list("abc")


async def test_only_an_admin_makes_room(realm, member):
    for attempt in (member.prune(1), member.set_retention(max_messages=1), member.usage()):
        with refused("capability_denied"):
            await attempt
    with refused("failed_precondition", "position_beyond_head"):
        await realm.prune(await realm.head() + 2)


async def test_the_previous_snapshot_by_id_until_an_erasure(realm, member):
    async def again(scope, snapshot):
        path = f"/_station/snapshots/{snapshot.json['snapshot_id']}"
        return await scope.client.call("GET", path, params={"realm_id": realm.id})

    snapshots = []
    for text in "abc":
        message = await realm.send(text)
        snapshots.append(await realm.snapshot())
    oldest, previous, current = snapshots
    assert [await again(realm, one) for one in (previous, current)] == [previous.json, current.json]
    for scope, snapshot in ((realm, oldest), (member, current)):
        with refused("not_found"):
            await again(scope, snapshot)
    await realm.redact(message)
    for snapshot in (previous, current):
        with refused("not_found"):
            await again(realm, snapshot)


async def test_the_usage_report_adds_up_and_shows_room_being_made(realm):
    await collect(realm.send_many(["x" * 1000] * 5))
    usage, snapshot = await realm.usage(), await realm.snapshot()
    rows = [
        row for row in snapshot.json["current_state_entries"] if "message_id" in row["selector"]
    ]
    weight = sum(len(dumps(row)) + 1 for row in rows)
    assert usage["by_kind"]["message_revision"] == {"rows": 5, "bytes": weight}
    assert usage["used_bytes"] == len(dumps(snapshot.json))
    assert usage["budget_bytes"] == sum(
        usage[f"{part}_bytes"] for part in ("used", "free", "reserve")
    )
    await realm.settle()
    after = await realm.usage()
    assert "message_revision" not in after["by_kind"]
    assert after["free_bytes"] - usage["free_bytes"] == pytest.approx(weight, abs=8)
    assert len(await texts(realm)) == 5
