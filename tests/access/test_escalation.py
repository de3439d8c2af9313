"""Ways to get more from a grant, or from bare membership, than was given."""

from station.client.grants import constraint
from station.wire.ids import content_id
from tests.access.helpers import SEND, failed, forbidden, key
from tests.support import refused


async def test_a_delegate_cannot_hide_a_realm_wide_grant_from_the_owner(realm, join):
    admin, friend = await join(realm, "admin"), await join(realm, "reader")
    unreal = content_id("circle", b"")
    for terms in (
        {"on": [realm.id, unreal]},
        {"constraints": [constraint("kind_restriction", allowed_circle_ids=[unreal])]},
        {"on": [(await realm.strands.create("Open")).id, unreal]},
    ):
        with failed("scope_incomparable"):
            await admin.grants.give(key(friend), SEND, **terms)


async def test_a_realm_wide_grant_may_be_hidden_if_it_is_held_to_its_circle(realm, join):
    member, outsider = await join(realm, "reader"), await join(realm, "reader")
    circle = await realm.circles.create("Inner", [key(member)])
    inside = constraint("scope_limitation", allowed_circle_ids=[circle.id])
    grant = await realm.grants.give(key(member), SEND, constraints=[inside], delegable=True)
    child = await member.grants.give(key(member), SEND)
    for receipt in (grant, child):
        assert (await outsider.get(receipt.event_id)).withheld


async def test_delegating_adds_no_fields_to_a_grant_that_lists_none(realm, join):
    member, strand = await join(realm, "reader"), await realm.strands.create("Open")
    await realm.grants.give(key(member), "ak.strand.update", delegable=True)
    fields = constraint("field_access", allowed_write_fields=["metadata"])
    await member.grants.give(key(member), "ak.strand.update", constraints=[fields])
    change = {"target_ref": strand.id, "patch": {"metadata.title": "Mine"}}
    with forbidden("constraint_not_met"):
        await member.write("ak.strand.update", change)


async def test_a_holder_cannot_approve_through_a_delegate(realm, join):
    holder, friend = await join(realm, "reader"), await join(realm, "reader")
    approvers = [key(realm), key(holder)]
    grant = await realm.grants.give(key(holder), SEND, approvers=approvers, delegable=True)
    await holder.grants.give(key(friend), SEND)
    event, grant_id = await friend.compose("unreviewed"), grant.object_id("grant")
    with refused("claim_required", "approval_required"):
        await friend.submit(event, approval_signatures=[holder.grants.approve(event, grant_id)])
    await friend.submit(event, approval_signatures=[realm.grants.approve(event, grant_id)])


async def test_a_member_with_no_grant_stores_no_more_than_an_outsider(realm, join):
    reader = await join(realm, "reader")
    padding = {"authorization_ref": "did:x" + "x" * 100_000}
    leaving = {"member_id": reader.actor, "membership": "leave"}
    for kind, payload in (("ak.sidecar.create", {}), ("ak.member.state", leaving)):
        with refused("payload_too_large", limit="outsider_event_bytes"):
            await reader.submit(reader.sign(kind, payload, **padding))
    await realm.submit(realm.sign("ak.sidecar.create", {}, **padding))
