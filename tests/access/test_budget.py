"""The snapshot budget: the guard on writes, the reserve, reads, and making room."""

import asyncio

import pytest
import rfc8785

from station import Key
from station.client.realm import SNAPSHOT
from tests.access.helpers import key
from tests.support import collect, refused, texts

BUDGET = 8_388_608
SMALL = 65_536


def full():
    return refused("failed_precondition", "snapshot_capacity_exceeded", limit="snapshot_bytes")


def budget(size, reserve=0):
    return {"limits": {"snapshot_bytes": size}, "realms": {"reserve_percent": reserve}}


@pytest.fixture
def unsettled(make_station, connect):
    """`await unsettled(settings)` gives a Station, and a Realm on it with no policy."""

    async def unsettled(settings, **options):
        station = await make_station(settings)
        client = await connect(station)
        return station, await client.create_realm("Full", settle_above_percent=None, **options)

    return unsettled


@pytest.fixture
def restart(make_station, connect):
    """`await restart(station, realm, settings)` gives the same two under other settings."""

    async def restart(station, realm, settings):
        await station.close()
        station = await make_station(settings, data_dir=station.data_dir)
        return station, await (await connect(station, key(realm))).realm(realm.id)

    return restart


async def size_of(realm):
    """The length of the caller's snapshot by the reference encoder."""
    return len(rfc8785.dumps((await realm.snapshot()).json))


async def room_for_text(realm, size):
    """The length of the text whose message would bring the owner's snapshot to `size`."""
    while await realm.head() < 10:  # From here to 99, positions are of one width.
        await realm.send("")
    before = await size_of(realm)
    await realm.send("")
    after = await size_of(realm)
    return size - after - (after - before)


async def fill(realm, size):
    await realm.send("x" * await room_for_text(realm, size))


async def test_the_last_byte_commits_and_one_more_does_not(unsettled, raw_user):
    _, realm = await unsettled({"realms": {"reserve_percent": 0}})
    await collect(realm.send_many(["x" * 255_000] * 32))
    room = await room_for_text(realm, BUDGET)
    head = await realm.head()
    with full() as caught:
        await realm.send("x" * (room + 1))
    assert await realm.head() == head
    assert "station settle" in caught.value.detail
    assert not any(character.isdigit() for character in caught.value.detail)

    await realm.send("x" * room)
    reply = await raw_user(realm.client).call("GET", SNAPSHOT, params={"realm_id": realm.id})
    assert len(reply.body) == BUDGET
    assert rfc8785.dumps(reply.ok()) == reply.body
    await realm.verifier.snapshot(reply.json)


async def test_the_measure_is_of_canonical_bytes(unsettled):
    _, realm = await unsettled(budget(SMALL))
    awkward = '"\\\n\x01é数😀' * 100
    room = await room_for_text(realm, SMALL) - (len(rfc8785.dumps(awkward)) - 2)
    with full():
        await realm.send(awkward + "x" * (room + 1))
    await realm.send(awkward + "x" * room)
    assert await size_of(realm) == SMALL


async def test_racing_writes_do_not_overflow_together(unsettled):
    _, realm = await unsettled(budget(SMALL))
    text = "x" * await room_for_text(realm, SMALL)
    answers = await asyncio.gather(*(realm.send(text) for _ in range(16)), return_exceptions=True)
    reasons = [getattr(answer, "reason", "committed") for answer in answers]
    assert sorted(reasons) == ["committed"] + ["snapshot_capacity_exceeded"] * 15
    assert await size_of(realm) == SMALL


async def test_hidden_streams_count_and_are_reported_coarsely(unsettled, join):
    _, realm = await unsettled(budget(SMALL))
    sidecar = await (await join(realm)).sidecar()
    await sidecar.send("x" * 40_000)
    assert await size_of(realm) + 30_000 < SMALL
    with full():
        await realm.send("x" * 30_000)
    usage = await realm.usage()
    assert usage["hidden_bytes"] > 40_000
    assert usage["hidden_bytes"] % (SMALL // 100) == 0
    assert usage["used_bytes"] == await size_of(realm) + usage["hidden_bytes"]


async def test_a_floor_is_measured_at_its_widest(unsettled):
    _, realm = await unsettled(budget(SMALL), history="since_join")
    room = await room_for_text(realm, SMALL)
    # The founder's floor is 0, and a later member's would have two digits.
    with full():
        await realm.send("x" * room)
    await realm.send("x" * (room - 1))


async def test_a_realm_too_large_at_birth_is_not_created(make_station, connect):
    client = await connect(await make_station(budget(SMALL)))
    with full():
        await client.create_realm("Large", summary="x" * SMALL)
    assert await client.realms() == []


async def test_the_reserve_is_for_an_admins_removals(unsettled, join):
    _, realm = await unsettled(budget(SMALL, reserve=5))
    writer, leaver = await join(realm), await join(realm)
    short, record = await writer.send(""), await realm.records.create("task", {"n": 1})
    ordinary = SMALL - SMALL * 5 // 100
    await fill(realm, ordinary)
    for write in (realm.records.update(record, {"n": 10}), realm.send(""), writer.sidecar()):
        with full():
            await write

    await realm.members.ban(Key.generate())
    await realm.grants.revoke_all(key(leaver))
    assert await size_of(realm) > ordinary
    await writer.records.update(record, {"n": 2})
    await leaver.members.leave()
    with full():
        await writer.redact(short, reason="r" * 512)
    await realm.redact(short, reason="r" * 512)
    with full():
        for _ in range(10):
            await realm.members.ban(Key.generate())
    assert await size_of(realm) <= SMALL

    await realm.settle()
    await writer.send("room again")


async def test_a_lowered_limit_admits_only_what_restores_the_budget(unsettled, restart, join):
    station, realm = await unsettled({})
    writer = await join(realm)
    small, large = await writer.send("small"), await writer.send("x" * SMALL)
    station, realm = await restart(station, realm, budget(SMALL))
    with refused("payload_too_large", limit="snapshot_bytes"):
        await realm.snapshot()
    assert len(await texts(realm)) == 2
    for write in (
        realm.send(""),
        realm.redact(small),
        realm.settle(large.position),
        realm.members.remove(key(writer)),
        realm.revise(large, "enough, but not governance"),
    ):
        with full():
            await write
    await realm.settle(large.position + 1)
    assert await size_of(realm) < SMALL
    await realm.send("room again")


async def test_a_read_is_measured_to_the_byte(unsettled, restart):
    station, realm = await unsettled({})
    await fill(realm, SMALL)
    station, realm = await restart(station, realm, budget(SMALL))
    assert await size_of(realm) == SMALL
    station, realm = await restart(station, realm, budget(SMALL - 1))
    with refused("payload_too_large", limit="snapshot_bytes"):
        await realm.snapshot()
    await realm.admin.set_profile("F")
    assert await size_of(realm) <= SMALL - 1


async def test_settling_frees_what_has_ended_and_loses_nothing(realm, join):
    leaver, banned = await join(realm), await join(realm)
    message = await realm.send("settled")
    await realm.reactions.add(message, "+1")
    await realm.members.remove(key(leaver))
    await realm.members.ban(key(banned))
    record = await realm.records.create("task")
    await realm.settle()
    snapshot = await realm.snapshot()
    kinds = {row.selector["kind"] for row in snapshot.rows()}
    assert not any(kind.startswith(("message", "invite", "capability")) for kind in kinds)
    assert {row.value["membership"] for row in snapshot.rows("member_state")} == {"join", "ban"}
    assert await realm.records.get(record) == record
    assert await texts(realm) == ["settled"]
    with refused("failed_precondition", "message_settled"):
        await realm.revise(message, "refused")
    await realm.redact(message)
    assert await texts(realm) == []


@pytest.mark.parametrize("share", [90, 100])
async def test_a_conversation_never_meets_the_budget(make_station, connect, join, share):
    client = await connect(await make_station(budget(SMALL, reserve=1)))
    realm = await client.create_realm("Chat", settle_above_percent=share)
    member = await join(realm)
    scopes = [member, await member.circles.create("Private"), await member.sidecar()]
    lines = [f"{number} " + "x" * (number * 97 % 3000) for number in range(40)]
    lines[20] = "x" * (SMALL // 2)  # Only settling before it commits makes room for this one.
    events = [await scope.compose(line) for line in lines for scope in scopes]
    await collect(member.submit_many(events))
    assert await size_of(member) <= SMALL
    for scope in scopes:
        assert await texts(scope) == lines
        orders = [e async for e in scope.history() if e.kind == "ak.x_station.history.settle"]
        assert {order.author for order in orders} == {client.station_id}


async def test_a_policy_brings_a_realm_back_under_a_lowered_limit(station, realm, restart):
    await collect(realm.send_many(["x" * SMALL] * 2))
    station, realm = await restart(station, realm, budget(SMALL))
    await realm.send("settles first")
    assert await size_of(realm) < SMALL


async def test_records_are_never_settled_to_make_room(make_station, connect):
    realm = await (await connect(await make_station(budget(SMALL)))).create_realm("Tasks")
    large = {"text": "x" * (SMALL // 2)}
    record = await realm.records.create("task", large)
    with full():
        await realm.records.create("task", large)
    await realm.records.delete(record)
    await realm.records.create("task", large)
