"""A Station that has gone back in time, and logs that have forked."""

import pytest

from station import Key
from station.api.routes.recovery import REOPEN
from station.client import Forked, RolledBack, Unverified
from station.wire.bundle import EVIDENCE
from station.wire.canonical import dumps, without
from station.wire.commit import sign_commit
from station.wire.ids import content_id
from tests.mls.party import Party
from tests.support import collect, refused, texts

FP = "failed_precondition"


def rival(commit, key, **changes):
    """Another Commit in the same place, signed by `key`."""
    other = without(commit, "signature", "commit_id") | {"committed_at": "2001-01-01T00:00:00.000Z"}
    other |= changes
    other["commit_id"] = content_id("realm_commit", dumps(other))
    sign_commit(key, other)
    return other


async def reopen(site, realm):
    await site.ask("POST", REOPEN, {"realm_id": realm.id})


@pytest.fixture
async def lost(pair, notes):
    """The last of five receipts that the governor has lost in a restore."""
    await pair[0].back_up()
    receipts = await collect(notes.send_many(list("abcde")))
    await pair[0].restore()
    return receipts[-1]


async def test_a_client_stops_a_station_that_is_behind(pair, notes, lost, open_at):
    governor = pair[0]
    await reopen(governor, notes)
    for options in ({"after": lost.position}, {}, {"reverse": True}):
        with pytest.raises(RolledBack) as caught:
            await texts(notes, **options)
        assert caught.value.held == lost.commit
    await governor.restart()
    with refused(FP, "realm_read_only"):
        await (await open_at(governor, notes)).send("no")
    with refused(FP):
        await reopen(governor, notes)


@pytest.mark.parametrize(
    ("way", "rewritten"),
    [("resume", 5), ("resume", 6), ("write", 1), ("write", 9), ("subscribe", 9)],
)
async def test_a_client_is_never_given_a_spliced_history(
    pair, notes, lost, open_at, rewritten, way
):
    governor = pair[0]
    await reopen(governor, notes)
    other = await open_at(governor, notes)
    await collect(other.send_many(["x"] * rewritten))
    ways = {
        "resume": lambda: texts(notes, after=lost.position),
        "write": lambda: notes.send("next"),
        "subscribe": lambda: anext(notes.subscribe(after=lost.position)),
    }
    with pytest.raises(Forked) as caught:
        await ways[way]()
    fork = caught.value
    assert fork.held["stream_position"] == fork.offered["stream_position"]
    assert fork.held["commit_id"] != fork.offered["commit_id"]
    with pytest.raises(Forked):
        await notes.send("frozen")
    with refused(FP, "realm_read_only"):
        await other.send("frozen")
    (kept,) = await other.evidence()
    assert (kept.held, kept.offered) == (fork.offered, fork.held)


async def test_a_fork_freezes_only_its_stream_in_the_client(pair, notes):
    sidecar = await notes.sidecar()
    receipt = await sidecar.send("one")
    with pytest.raises(Forked):
        await notes.verifier.entry(receipt.view | {"commit": rival(receipt.commit, pair[0].key)})
    with pytest.raises(Forked):
        await texts(sidecar)
    assert await collect(notes.history())


async def test_evidence_that_does_not_verify_freezes_nothing(pair, notes):
    governor = pair[0]
    commit = (await notes.send("one")).commit
    elsewhere = (await (await notes.client.create_realm("Other")).send("one")).commit
    true = rival(commit, governor.key)
    for code, commits in [
        ("signature_invalid", [rival(commit, Key.generate())]),
        ("signature_invalid", [true, rival(commit, pair[1].key, stream_position=99)]),
        ("signature_invalid", [elsewhere]),
        ("digest_mismatch", [commit | {"stream_position": 99}]),
        ("dependency_missing", [rival(commit, governor.key, governance_generation=1)]),
        ("schema_violation", [{"commit_id": 1}]),
        ("limit_exceeded", [true] * 129),
    ]:
        with refused(code):
            await notes.client.call("POST", EVIDENCE, {"realm_id": notes.id, "commits": commits})
    with pytest.raises(Unverified):
        await notes.verifier.entry({"commit": rival(commit, Key.generate())})
    shown = {"realm_id": notes.id, "commits": [commit]}
    assert await notes.client.call("POST", EVIDENCE, shown) == {"forked": False, "lacking": False}
    assert await notes.evidence() == []
    await notes.send("two")


async def test_a_restored_station_catches_up_from_its_mirror(pair, connect):
    governor, mirror = pair
    party = await Party.start(lambda: connect(governor))
    realm, seat = party.owner.realm, party.seat
    await mirror.mirror(realm, governor)
    await governor.back_up()
    await seat.add(await party.member())
    blob, last = await realm.blobs.upload(b"newer than the backup"), await seat.send()
    await mirror.level(realm, governor)
    await governor.restore()
    with refused(FP, "realm_read_only"):
        await seat.send()
    await governor.mirror(realm, mirror)
    await governor.stands(realm, "restored")
    await reopen(governor, realm)
    assert (await seat.send()).position == last.position + 1
    await seat.add(await party.member())
    assert await realm.blobs.read(blob) == b"newer than the backup"
    await mirror.level(realm, governor)
    await governor.verify()


async def test_a_mirror_stops_a_governor_that_is_behind(pair, notes):
    governor, mirror = pair
    await governor.back_up()
    await notes.send("lost")
    await mirror.mirror(notes, governor)
    await mirror.stop()
    await governor.restore()
    await reopen(governor, notes)
    await mirror.start()
    await governor.stands(notes, "restored")


async def test_streams_written_in_another_order_are_merged(pair, notes, open_at):
    governor, mirror = pair
    await (await notes.sidecar()).send("first")
    await governor.back_up()
    await notes.send("lost")
    await mirror.mirror(notes, governor)
    await mirror.stop()
    await governor.restore()
    await reopen(governor, notes)
    await (await (await open_at(governor, notes)).sidecar()).send("meanwhile")
    await mirror.start()
    await governor.stands(notes, "restored")
    await governor.mirror(notes, mirror)
    await reopen(governor, notes)
    await notes.send("again")
    await mirror.level(notes, governor)
    copy = await open_at(mirror, notes)
    assert await texts(copy) == ["lost", "again"]
    assert await texts(await copy.sidecar()) == ["first", "meanwhile"]


@pytest.mark.parametrize("rewritten", [1, 3])
async def test_a_mirror_keeps_both_sides_of_a_fork(pair, notes, open_at, rewritten):
    governor, mirror = pair
    await governor.back_up()
    await collect(notes.send_many(list("ab")))
    await mirror.mirror(notes, governor)
    await mirror.stop()
    await governor.restore()
    await reopen(governor, notes)
    await collect((await open_at(governor, notes)).send_many(["x"] * rewritten))
    await mirror.start()
    await mirror.stands(notes, "forked")
    await governor.stands(notes, "forked")
    await mirror.restart()
    copy = await open_at(mirror, notes)
    assert await texts(copy) == ["a", "b"]
    (fork,) = await copy.evidence()
    assert fork.stream == notes.id
    with pytest.raises(Forked):
        await texts(copy)


async def test_two_handoffs_of_one_generation_freeze_the_realm(make_sites, connect, open_at):
    old, first, second = await make_sites(3)
    realm = await (await connect(old)).create_realm("Notes")
    await old.back_up()
    await old.hand(realm, first)
    await realm.send("at the first")
    await first.stop()
    await old.restore()
    await reopen(old, realm)
    again = await open_at(old, realm)
    await old.hand(again, second)
    await first.start()
    await again.verifier.refresh()
    chain = (await open_at(first, realm)).verifier.bundle
    chain = {
        name: chain[name] for name in chain if name.startswith(("genesis", "auth", "realm_id"))
    }
    with pytest.raises(Forked) as caught:
        await again.verifier.learn(chain)
    assert caught.value.stream is None
    with pytest.raises(Forked):
        await texts(again)
    shown = {"realm_id": realm.id, "transitions": [caught.value.offered]}
    assert (await again.client.call("POST", EVIDENCE, shown))["forked"]
    await second.stands(realm, "forked")
    (kept,) = await (await open_at(second, realm)).evidence()
    assert (kept.held, kept.offered) == (caught.value.held, caught.value.offered)


async def test_a_station_that_forgot_a_handoff_is_shown_it(pair, notes, connect):
    old, new = pair
    await old.back_up()
    await old.hand(notes, new)
    await notes.send("moved")
    await old.restore()
    await reopen(old, notes)
    returning = await connect(old, notes.client.key)
    known = await new.station.authority.reads.bundle(notes.id, "A" * 43)
    names = ("realm_id", "genesis_event", "genesis_commit", "authority_transitions")
    await returning.verifier(notes.id).learn({name: known[name] for name in names})
    with pytest.raises(RolledBack):
        await returning.verifier(notes.id).refresh()
    await old.stands(notes, "restored")
    await old.mirror(notes, new)
    await old.stands(notes, "mirror")
