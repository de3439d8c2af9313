"""A Realm moves to another Station with everything it has, and never has two writers."""

import asyncio
from contextlib import suppress
from uuid import uuid7

import pytest

from station import Key, Refusal, Unreachable
from station.api.routes.mirrors import MIRRORS
from station.authority import cargo, feed, takeover
from station.wire.bundle import CHANGE, OLD, sign_handoff
from tests.mls.party import Party, Person
from tests.moving.sites import until
from tests.support import collect, refused, texts

FP = "failed_precondition"


def hold(site, path, *, when=None, answered=False):
    """Stall requests for a path, before or after the Station sees them, until `release` is set."""
    reached, release = asyncio.Event(), asyncio.Event()

    async def tamper(asked, ask):
        if asked != path or release.is_set() or (when and not await when()):
            return await ask()
        if answered:
            await ask()
        reached.set()
        await release.wait()
        return None

    site.relay.tamper = tamper
    return reached, release


def frozen(site, realm):
    async def check():
        return (await site.held(realm))["standing"] == "moving"

    return check


async def test_everything_moves_and_clients_follow(pair, notes, connect, open_at):
    old, new = pair
    guest = await connect(old)
    await notes.members.invite(guest.key, "writer")
    joined = await guest.join(notes.id)
    circle = await notes.circles.create("Plans", members=[guest.key])
    await circle.send("in the Circle")
    await notes.redact(await notes.send("erased"))
    blob, before = await notes.blobs.upload(b"content"), await notes.compose("before")
    receipt = await notes.submit(before)
    await old.hand(notes, new)

    after = await joined.send("after")
    assert after.commit["governance_generation"] == 1
    assert joined.client.url == new.url
    await collect(circle.send_many(list("ab")))
    assert await texts(circle) == ["in the Circle", "a", "b"]
    again = await notes.submit(before)
    assert again.duplicate
    assert again.commit == receipt.commit
    await old.level(notes, new)
    assert (await open_at(old, notes)).client.url == new.url
    await old.stop()
    assert await notes.blobs.read(blob) == b"content"
    fresh = await open_at(new, notes, guest.key)
    await fresh.send("directly")
    assert await texts(fresh) == ["before", "after", "directly"]
    assert (await fresh.snapshot()).json["governance_generation"] == 1
    newcomer = await connect(new)
    await notes.members.invite(newcomer.key, "writer")
    await (await newcomer.join(notes.id)).send("joined here")
    await old.verify()
    await new.verify()


async def test_a_subscription_outlives_the_handoff(pair, notes, open_at):
    old, new = pair
    listening = await open_at(old.station, notes)
    entries = listening.subscribe(after=await notes.head())
    await notes.send("before")
    assert (await anext(entries)).text == "before"
    await old.hand(notes, new)
    await notes.send("after")
    assert [(await anext(entries)).text for _ in range(2)] == [None, "after"]
    await entries.aclose()


async def test_a_realm_moves_on_and_back(make_sites, connect, open_at):
    first, second, third = await make_sites(3)
    realm = await (await connect(first)).create_realm("Notes")
    sleeper = await open_at(first, realm)
    await third.mirror(realm, first)
    for old, new in ((first, second), (second, third), (third, first), (first, second)):
        await old.hand(realm, new)
        await realm.send(new.url)
    await third.level(realm, second)
    assert [lag["peer"] for lag in await third.lags() if lag["role"] == "source"] == [second.id]
    assert (await sleeper.send("awake")).commit["governance_generation"] == 4
    assert len(await texts(sleeper)) == 5


async def test_the_old_station_serves_reads_while_the_new_is_off(pair, notes, open_at):
    old, new = pair
    await notes.send("before")
    await old.hand(notes, new)
    await new.stop()
    copy = await open_at(old, notes)
    assert await texts(copy) == ["before"]
    with refused(FP, "realm_read_only"):
        await copy.send("no")


async def test_no_event_goes_to_a_url_that_is_not_the_new_governor(pair, notes, make_station):
    old, new = pair
    await old.hand(notes, new)
    impostor = await make_station({"server": {"public_urls": [new.url]}})
    new.relay.upstream = impostor.url
    new.relay.paths.clear()
    with refused(FP, "realm_read_only"):
        await notes.send("not for strangers")
    assert "/_arkret/self/events" not in new.relay.paths


async def test_a_claim_follows_the_realm(pair, connect, open_at):
    old, new = pair
    party = await Party.start(lambda: connect(old))
    realm, member = party.owner.realm, await party.member()
    await old.hand(realm, new)
    moved = Person(await open_at(new, realm, member.client.key))
    await party.seat.add(moved)
    assert len(await moved.welcomes()) == 1


async def test_a_group_goes_on_with_its_welcomes(make_sites, connect, open_at):
    old, new = await make_sites(2, process=True)
    party = await Party.start(lambda: connect(old))
    realm, seat = party.owner.realm, party.seat
    waiting, claimed = await party.member(), await party.member()
    await seat.add(waiting)
    welcomes = await waiting.welcomes()
    claims = await seat.claim(claimed)
    prepared = await seat.prepare(claims)
    await old.hand(realm, new)
    assert await waiting.welcomes() == []
    await old.stop()

    async def arrived(person):
        moved = Person(await open_at(new, realm, person.client.key))
        moved.device = person.device
        return moved

    owner, waiting, claimed = [await arrived(one) for one in (party.owner, waiting, claimed)]
    assert await waiting.welcomes() == welcomes != []
    seat = seat.of(owner)
    await seat.submit(prepared)
    assert len(await claimed.welcomes()) == 1
    await seat.of(waiting).send()
    await seat.commit(remove=[claimed])
    await seat.send()
    await new.verify()


async def test_it_takes_the_root_controller(pair, notes, connect):
    old, new = pair
    admin = await connect(old)
    await notes.members.invite(admin.key, "admin")
    joined = await admin.join(notes.id)
    with refused("capability_denied"):
        await joined.allow_handoff(new.id)
    with refused(FP, "handoff_not_agreed"):
        await old.begin(notes, new)
    agreed = await notes.allow_handoff(new.id)
    change = agreed.payload | {"expected_realm_stream_commit_id": agreed.commit_id}
    for stale in (agreed.payload, change | {"expected_governance_generation": 1}):
        with refused("conflict", "cas_conflict"):
            await notes.write(CHANGE, stale)
    anywhere = {"expected_realm_stream_commit_id": None, "new_governance_station_id": old.id}
    await notes.write(CHANGE, change | anywhere)
    with refused(FP, "handoff_not_agreed"):
        await old.begin(notes, new)


@pytest.mark.parametrize(
    ("table", "setting", "named"),
    [
        ("limits", {"snapshot_bytes": 2000}, "snapshot_bytes"),
        ("storage", {"max_storage_gb": 1e-6}, "max_storage_gb"),
        ("access", {"creators": [Key.generate().did]}, "creators"),
        ("access", {"peers": []}, "peers"),
    ],
)
async def test_the_new_station_refuses_before_anything_freezes(
    make_sites, connect, table, setting, named
):
    old, new = await make_sites(
        2, adjust=lambda _, n: n.settings.setdefault(table, {}).update(setting)
    )
    realm = await (await connect(old, retries=0)).create_realm("Notes")
    await realm.allow_handoff(new.id)
    await old.begin(realm, new)
    status = await old.ended(realm)
    assert named in status["problem"]["detail"]
    assert not await new.held(realm)
    assert (await realm.send("still here")).commit["governance_generation"] == 0


async def test_it_can_be_called_off_until_it_is_signed(pair, notes, open_at):
    old, new = pair
    impatient = await open_at(old, notes, retries=0)
    await notes.allow_handoff(new.id)
    reached, release = hold(new, takeover.PREPARE, when=frozen(old, notes), answered=True)
    await old.begin(notes, new)
    await reached.wait()
    with refused("temporarily_unavailable", "realm_moving"):
        await impatient.send("held")
    await old.call_off(notes)
    release.set()
    await impatient.send("called off")

    reached, release = hold(new, takeover.ACCEPT)
    await old.begin(notes, new)
    await reached.wait()
    with refused(FP, "handoff_signed"):
        await old.call_off(notes)
    waiting = asyncio.create_task(notes.send("waited"))
    assert await texts(await open_at(old, notes)) == ["called off"]
    # The new Station's operator throws its copy away at the worst moment.
    await new.ask("DELETE", MIRRORS, realm_id=notes.id)
    release.set()
    assert (await waiting).commit["governance_generation"] == 1


async def test_a_handoff_that_the_old_station_did_not_sign_is_refused(pair, notes, connect):
    old, new = pair
    await notes.allow_handoff(new.id)
    reached, _ = hold(new, takeover.PREPARE, when=frozen(old, notes), answered=True)
    await old.begin(notes, new)
    await reached.wait()
    terms = await old.station.authority.core.read(
        lambda tables: takeover.terms_of(tables.realm(notes.id), new.id, old.key)
    )
    forged = {"handoff": sign_handoff(Key.generate(), terms, OLD, 0)}
    with refused("capability_denied", "not_a_peer"):
        await (await connect(new)).call("POST", takeover.ACCEPT, forged)
    peer = await connect(new, old.key)

    async def judged():
        with pytest.raises(Refusal) as caught:
            await peer.call("POST", takeover.ACCEPT, forged)
        return caught.value.reason != takeover.UNPREPARED and caught.value

    assert (await until(judged)).code == "signature_invalid"
    await new.stands(notes, "mirror")


async def test_a_removed_realm_cannot_be_created_again(pair, notes, open_at):
    old, new = pair
    founding = await collect(notes.history(limit=7))
    await old.hand(notes, new)
    await old.ask("DELETE", MIRRORS, realm_id=notes.id)
    unit = {
        "unit_kind": "ordinary_realm_bootstrap",
        "idempotency_key": str(uuid7()),
        "events": [{"event": entry.event} for entry in founding],
    }
    with refused(FP, "realm_removed"):
        await notes.opened_by.call("POST", "/_arkret/self/events", unit)


@pytest.mark.parametrize("victim", [0, 1])
async def test_a_side_is_killed_at_each_step(make_sites, connect, victim):
    old, new = sites = await make_sites(2, process=True)
    realm = await (await connect(old)).create_realm("Notes")
    before = await realm.send("before", attachments=[b"content"])
    await realm.allow_handoff(new.id)
    steps = [
        (feed.BLOB, "governing"),
        (cargo.PATH, "moving"),
        (takeover.PREPARE, "moving"),
        (takeover.ACCEPT, "handed"),
    ]
    kills = asyncio.Queue()

    async def tamper(path, ask):
        """At each step the work is done, and the side is killed before the answer arrives."""
        answer = await ask()
        if steps and path == steps[0][0] and answer is not None and answer.status == 200:
            with suppress(Unreachable):
                if (await old.held(realm))["standing"] == steps[0][1]:
                    del steps[0]
                    await kills.put(dead := asyncio.Event())
                    await dead.wait()
                    return None
        return answer

    old.relay.tamper = new.relay.tamper = tamper
    await old.begin(realm, new)
    for _ in range(len(steps)):
        dead = await kills.get()
        await sites[victim].stop()
        dead.set()
        await sites[victim].start()
    assert (await old.ended(realm))["governor"] == new.id
    after = await realm.send("after")
    assert after.commit["governance_generation"] == 1
    assert (await realm.get(before.event_id)).commit == before.commit
    assert [await realm.blobs.read(blob) for blob in await realm.blobs.list()] == [b"content"]


async def test_only_the_governor_can_turn_a_mirror_to_itself(make_sites, connect):
    governor, mirror, other = await make_sites(3)
    realm = await (await connect(governor)).create_realm("Notes")
    await mirror.mirror(realm, governor)
    sizes = dict.fromkeys(("streams", "snapshot_bytes", "log_bytes", "blob_bytes"), 0)
    needs = {"controller": other.id, **sizes}
    asked = {"realm_id": realm.id, "attempt": "a", "needs": needs, "handoff": None, "mirrors": {}}
    peer = await connect(mirror, other.key)
    with pytest.raises(Refusal):
        while not (await peer.call("POST", takeover.PREPARE, asked))["ready"]:
            pass
    assert [lag["peer"] for lag in await mirror.lags()] == [governor.id]


async def test_a_mirror_that_missed_a_handoff_can_take_the_next(make_sites, connect):
    first, second, third = await make_sites(3)
    realm = await (await connect(first)).create_realm("Notes")
    await third.mirror(realm, first)
    await third.stop()
    await first.hand(realm, second)
    await realm.send("at the second")
    await first.stop()
    await third.start()
    await second.hand(realm, third)
