"""A Realm's creation, its policies, its life and its root."""

from uuid import uuid7

import pytest

from station.client.roles import ROLES
from station.client.scope import EVENTS
from station.realm.actions import covering
from station.realm.kinds import KINDS
from station.realm.patch import state_digest
from station.wire.ids import content_id
from tests.access.helpers import failed, forbidden, hidden, key
from tests.support import collect, refused, texts


@pytest.fixture
async def unit(client, realm):
    """`unit(**genesis)` gives the Events of a new Realm like `realm`."""
    create, *rest = await collect(realm.history(limit=7))

    def unit(**changes):
        genesis = {"object": create.payload["object"] | changes}
        first = client.sign(create.kind, {"kind": "realm_genesis"}, genesis)
        scope = {"kind": "realm", "realm_id": first.realm_id}
        return [first, *(client.sign(entry.kind, scope, entry.payload) for entry in rest)]

    return unit


def bootstrap(events, idempotency_key=None):
    return {
        "unit_kind": "ordinary_realm_bootstrap",
        "idempotency_key": idempotency_key or str(uuid7()),
        "events": [{"event": event.json} for event in events],
    }


async def test_a_unit_commits_once(raw, unit):
    body = bootstrap(unit())
    first, again = [(await raw.call("POST", EVENTS, body)).ok() for _ in range(2)]
    assert [commit["stream_position"] for commit in first["commits"]] == list(range(7))
    assert again == first | {"status": "duplicate"}
    other = bootstrap(unit(), body["idempotency_key"])
    (await raw.call("POST", EVENTS, other)).refused(409, "duplicate_conflict")


async def test_a_bad_unit_leaves_nothing(client, guest, realm, raw, unit):
    good = unit()
    scope = good[1].json["scope_ref"]
    foreign_join = {"member_id": guest.actor, "membership": "join"}
    for events in (
        [good[0], good[2], good[1], *good[3:]],
        [*good[:-1], unit()[-1]],
        [*good[:-1], client.sign("ak.member.state", scope, foreign_join)],
    ):
        (await raw.call("POST", EVENTS, bootstrap(events))).refused(422, "schema_violation")
    restricted = client.sign("ak.realm.join_rule", scope, {"value": "restricted"})
    for events, reason in (
        (unit(governance_station_id=guest.key.id), "governance_station_mismatch"),
        ([*good[:3], restricted, *good[4:]], "join_rule_policy_mismatch"),
    ):
        reply = await raw.call("POST", EVENTS, bootstrap(events))
        reply.refused(409, "failed_precondition", reason)
    (await raw.submit(good[0])).refused(404, "not_found")
    assert [info.id for info in await client.realms()] == [realm.id]


async def test_the_policy_revision_rises_by_one(realm):
    bundle = {"federation_policy": "restricted"}
    for revision, fault in ((1, "rollback"), (3, "gap")):
        with failed(f"policy_revision_{fault}"):
            await realm.write("ak.realm.policy_bundle", bundle | {"policy_revision": revision})
    await realm.write("ak.realm.policy_bundle", bundle | {"policy_revision": 2})


@pytest.mark.parametrize(("stop", "resume"), [("freeze", "unfreeze"), ("archive", "restore")])
async def test_a_halted_realm_takes_only_endings(realm, join, stranger, stop, resume):
    leaver, banned, invitee = await join(realm), await join(realm), await stranger(realm)
    await realm.members.invite(key(invitee))
    await getattr(realm.admin, stop)()
    with refused("realm_frozen"):
        await realm.send("refused")
    with refused("realm_frozen"):
        await realm.grants.give(key(leaver), "admin")
    with hidden():
        await invitee.members.join()
    with failed("realm_not_active"):
        await getattr(realm.admin, stop)()
    await leaver.members.leave()
    await realm.members.ban(key(banned))
    assert await realm.grants.of(key(banned)) == []
    await getattr(realm.admin, resume)()
    await invitee.members.join()
    await invitee.send("accepted")


async def test_frozen_and_archived_are_undone_apart(realm):
    await realm.admin.freeze()
    await realm.admin.archive()
    await realm.admin.restore()
    with refused("realm_frozen"):
        await realm.send("refused")
    with failed("realm_not_archived"):
        await realm.admin.restore()


@pytest.mark.parametrize("ending", ["destroy", "tombstone"])
async def test_an_ended_realm_is_read_and_never_written(client, realm, ending):
    await realm.send("kept")
    successor = [content_id("realm", b"next")] if ending == "tombstone" else []
    await getattr(realm.admin, ending)(*successor)
    for write in (realm.send("refused"), realm.admin.freeze(), realm.admin.destroy()):
        with failed("realm_already_terminal"):
            await write
    assert await texts(realm) == ["kept"]
    assert [info.state for info in await client.realms()] == ["ended"]


async def test_a_co_owner_does_all_but_root_control(realm, join):
    partner = await join(realm, "owner")
    await (await join(partner, "admin")).admin.set_profile("Renamed")
    await partner.admin.freeze()
    await partner.admin.unfreeze()
    for write in (
        partner.admin.reset_authority(),
        partner.admin.transfer(key(partner)),
        partner.members.ban(key(realm)),
    ):
        with forbidden():
            await write
    await realm.grants.revoke_all(key(partner))
    with forbidden():
        await partner.send("refused")


async def test_a_transfer_keeps_grants_and_opens_no_circle(realm, join, guest):
    heir, writer = await join(realm, "reader"), await join(realm)
    circle = await realm.circles.create("Private")
    with failed("realm_owner_must_transfer"):
        await realm.members.leave()
    with failed("controller_must_be_member"):
        await realm.admin.transfer(guest.key)
    assert await realm.grants.of() == []
    await realm.admin.transfer(key(heir))
    assert await realm.admin.controller() == key(heir).id
    assert (await heir.row("realm_authority_root")).value["controller_epoch"] == 1
    for member in (realm, heir, writer):
        await member.send("still writing")
    with forbidden():
        await realm.admin.set_profile("Mine")
    with hidden():
        await (await heir.circles.get(circle.id)).join()
    await realm.members.leave()


async def test_a_reset_voids_every_grant(realm, join):
    admin = await join(realm, "admin")
    writer = await join(admin)
    signed_before = await realm.grants.compose(key(writer), "writer")
    digest = state_digest((await realm.row("realm_authority_root")).value)
    await realm.admin.reset_authority()
    for member in (admin, writer):
        with forbidden("grant_revoked_upstream"):
            await member.send("refused")
        assert [grant.standing for grant in await member.grants.of()] == [False]
    with refused("conflict", "cas_conflict"):
        await realm.submit(signed_before)
    with refused("conflict", "cas_conflict"):
        await realm.write("ak.realm.authority.reset", {"expected_state_digest": digest})
    await realm.grants.give(key(writer), "writer")
    await writer.send("accepted")


def test_the_admin_role_reaches_every_kind_of_content():
    nouns = ("strand", "morph", "space", "view", "relation", "reaction")
    kinds = [kind for kind in KINDS if kind.split(".")[1] in nouns]
    assert [kind for kind in kinds if covering((kind,)).isdisjoint(ROLES["admin"])] == []
