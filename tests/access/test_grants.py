"""Grants: their reach, delegation, and their end."""

import pytest

from station import Key
from station.client.bulk import PIPELINE
from station.client.grants import constraint
from station.wire.canonical import dumps
from station.wire.ids import content_id
from station.wire.refusal import Refusal
from tests.access.helpers import SEND, delegate, failed, forbidden, hidden, key, over, regrant
from tests.support import collect, refused


def control(**members):
    return [constraint("authority_control", **members)]


REGRANT = control(authority_regrant_allowed=True)
LAST = control(max_authority_depth=0)


@pytest.fixture
async def first(realm, join):
    return await join(realm, "reader")


@pytest.fixture
async def second(realm, join):
    return await join(realm, "reader")


async def test_a_grant_reaches_its_actions_and_resources_only(realm, first):
    strand = await realm.strands.create("Allowed")
    await realm.grants.give(key(first), SEND, on=strand.id)
    message = await first.send("accepted", strand=strand.id)
    for write in (first.send("another Strand"), first.redact(message)):
        with forbidden():
            await write


async def test_own_actions_stop_at_ones_own_messages(realm, join, first):
    writer = await join(realm)
    message = await writer.send("mine")
    await writer.revise(message, "still mine")
    await realm.grants.give(key(first), ["ak.message.revise.own", "ak.message.redact"])
    with forbidden():
        await first.revise(message, "refused")
    await first.redact(message)


async def test_a_malformed_grant_is_refused(realm, first):
    for changes in (
        {"actions": []},
        {"actions": ["ak.message.*"]},
        {"actions": ["ak.circle.manage"]},
        {"issuer_id": first.actor},
        {"expires_at": realm.client.stamp()},
        {"resources": [{"kind": "planet"}]},
        {"resources": [{"kind": "strand"}]},
        {"resources": [{"kind": "strand", "strand_id": content_id("space", b"")}]},
        {"resources": [{"kind": "realm", "realm_id": content_id("realm", b"")}]},
        {"constraints": [constraint("temporal", expires_at="tomorrow")]},
        {"constraints": [constraint("temporal", constraint_subkind="edit_window")]},
    ):
        with refused("schema_violation"):
            await regrant(realm, key(first), **changes)


async def test_nobody_grants_what_they_do_not_hold(realm, first, second):
    strand = await realm.strands.create("Allowed")
    parent = await realm.grants.give(key(first), SEND, on=strand.id, delegable=True)
    narrow = parent.payload["grant"]["resources"]
    root = parent.payload["grant"]["issuer_authority_refs"]
    for attempt in (
        delegate(first, second, [parent]),
        delegate(first, second, [parent], ["ak.realm.owner"], resources=narrow),
        delegate(first, second, [], issuer_authority_refs=root),
        delegate(second, second, [parent], resources=narrow),
        second.grants.give(key(second), "writer"),
    ):
        with forbidden("grant_exceeds_issuer_authority"):
            await attempt
    await first.grants.give(key(second), SEND, on=strand.id)
    await second.send("accepted", strand=strand.id)


async def test_two_parents_do_not_mix_their_actions_and_resources(realm, first, second):
    strand = await realm.strands.create("Allowed")
    parents = [
        await realm.grants.give(key(first), SEND, on=strand.id, delegable=True),
        await realm.grants.give(key(first), "ak.reaction.add", delegable=True),
    ]
    with forbidden("grant_exceeds_issuer_authority"):
        await delegate(first, second, parents)


async def test_delegation_needs_leave(realm, first, second):
    plain = await realm.grants.give(key(first), SEND)
    once = await realm.grants.give(key(first), SEND, constraints=control())
    counted = await realm.grants.give(
        key(first), SEND, constraints=control(authority_regrant_allowed=True, max_authority_depth=2)
    )
    for parent, terms in (
        (plain, LAST),
        (once, []),
        (once, control(max_authority_depth=1)),
        (counted, REGRANT),
        (counted, control(max_authority_depth=2)),
    ):
        with failed("authority_regrant_denied"):
            await delegate(first, second, [parent], constraints=terms)
    await delegate(first, second, [counted], constraints=control(max_authority_depth=1))
    last = await delegate(first, second, [once], constraints=LAST)
    with failed("authority_regrant_denied"):
        await delegate(second, first, [last], constraints=LAST)


async def test_a_chain_stops_at_four(realm, first):
    link = await realm.grants.give(key(first), SEND, delegable=True)
    for _ in range(3):
        link = await delegate(first, first, [link], constraints=REGRANT)
    row = await realm.row("capability_grant", link.object_id("grant"))
    assert row.value["authority_depth"] == 4
    with over("delegation_depth"):
        await delegate(first, first, [link])


async def test_a_child_is_bound_by_its_parents_terms(realm, first, second):
    barred = await realm.strands.create("Barred")
    terms = [constraint("scope_limitation", denied_strand_ids=[barred.id])]
    parent = await realm.grants.give(
        key(first), SEND, delegable=True, expires_in=60, constraints=terms
    )
    for attempt in (
        delegate(first, second, [parent]),
        first.grants.give(key(second), SEND, expires_in=60.001),
    ):
        with failed("authority_expiry_widening"):
            await attempt
    await first.grants.give(key(second), SEND)
    await second.send("accepted", strand=await realm.default_strand())
    with forbidden("constraint_not_met"):
        await second.send("refused", strand=barred.id)


@pytest.mark.parametrize("ending", ["revoked", "relinquished", "left", "settled"])
async def test_a_child_falls_with_its_parent(realm, first, second, ending):
    parent = await realm.grants.give(key(first), SEND, delegable=True)
    child = await first.grants.give(key(second), SEND)
    accepted = await second.compose("accepted")
    await second.submit(accepted)
    if ending == "left":
        await first.members.leave()
    elif ending == "relinquished":
        await first.grants.relinquish(parent)
    else:
        await realm.grants.revoke(parent)
    if ending == "settled":
        await realm.settle()
        assert await realm.row("capability_grant", parent.object_id("grant")) is None
    with forbidden("grant_revoked_upstream"):
        await second.send("refused")
    assert (await second.submit(accepted)).duplicate
    (untouched,) = await second.grants.of()
    assert (untouched.revision, untouched.standing) == (child.revision, False)


async def test_who_may_end_a_grant(realm, join, first, second):
    issuer, other = await join(realm, "admin"), await join(realm, "admin")
    grant = await issuer.grants.give(key(first), SEND)
    with forbidden("grant_revoke_not_authorized"):
        await other.grants.revoke(grant)
    with forbidden("grant_relinquish_not_subject"):
        await second.grants.relinquish(grant)
    with hidden():
        await realm.grants.revoke(content_id("grant", b""))
    outdated = grant.revision | {"stream_position": 0}
    payload = {"grant_id": grant.object_id("grant"), "expected_revision": outdated}
    with refused("conflict", "cas_conflict"):
        await issuer.write("ak.capability.revoke", payload)
    await issuer.grants.revoke(grant)
    with failed("grant_already_terminal"):
        await realm.grants.revoke(grant)
    ended = (await realm.row("capability_grant", payload["grant_id"])).value
    assert (ended["status"], ended["revoked_by"]) == ("revoked", issuer.actor)


async def test_a_revocation_bites_in_its_own_transaction(station, realm, first, second):
    parent = await realm.grants.give(key(first), SEND, delegable=True)
    await first.grants.give(key(second), SEND)
    payload = {"grant_id": parent.object_id("grant"), "expected_revision": parent.revision}
    events = [
        await second.compose("before"),
        realm.sign("ak.capability.revoke", payload),
        await second.compose("after"),
    ]
    # Only from inside can Events of two sessions be put in one transaction for certain.
    intake = station.authority.intake
    run = [intake.check({"event": event.json}, event.signer) for event in events]
    outcomes, refusal = await intake.commit_run(run)
    assert (len(outcomes), refusal.reason) == (2, "grant_revoked_upstream")
    assert [entry.event_id for entry in await collect(realm.history(reverse=True, limit=2))] == [
        events[1].id,
        events[0].id,
    ]


async def test_relinquishing_bites_within_one_request(realm, first, raw_user):
    grant = await realm.grants.give(key(first), SEND)
    payload = {"grant_id": grant.object_id("grant"), "expected_revision": grant.revision}
    events = [first.sign("ak.capability.relinquish", payload), await first.compose("after")]
    body = {"events": [{"event": event.json} for event in events]}
    ended, after = (await raw_user(first.client).call("POST", PIPELINE, body)).ok()["results"]
    assert ended["status"] == "committed"
    assert Refusal.from_problem(after["problem"]).code == "capability_denied"


async def test_describe_declares_that_revocation_is_immediate(raw):
    described = (await raw.call("GET", "/_arkret/describe")).body
    assert b'revocation_index_propagation_max_ms":0' in described


async def test_citing_a_grant_confers_nothing(realm, first):
    grant = await realm.grants.give(key(first), SEND)
    cited = [grant.object_id("grant"), *(content_id("grant", bytes([n])) for n in range(64))]
    refs = [{"id": grant_id, "role": "authorized_by", "critical": True} for grant_id in cited]
    payload = (await first.compose("cited")).payload
    await first.write(SEND, payload, semantic_refs=refs[:64])
    with over("authorized_by_refs"):
        await first.write(SEND, payload, semantic_refs=refs)
    await realm.grants.revoke(grant)
    with forbidden():
        await first.write(SEND, payload, semantic_refs=refs[:1])


async def test_nobody_acts_for_another(realm, first):
    grant = await realm.grants.give(key(first), "owner")
    members = {"executed_by": first.actor, "authorization_ref": grant.object_id("grant")}
    with forbidden():
        await first.write("ak.realm.freeze", {}, actor_id=realm.actor, **members)


async def test_the_limit_on_constraints(realm, first):
    term = constraint("scope_limitation", allowed_tracks=["discussion"])
    await realm.grants.give(key(first), SEND, constraints=[term] * 64)
    await first.send("accepted")
    with over("capability_constraints"):
        await realm.grants.give(key(first), SEND, constraints=[term] * 65)


async def test_the_limit_on_a_grants_bytes(realm, first):
    def padded(size):
        terms = [constraint("scope_limitation", allowed_tracks=["x" * size])]
        return realm.grants.compose(key(first), SEND, constraints=terms)

    room = 32768 - len(dumps((await padded(0)).payload["grant"]))
    await realm.submit(await padded(room))
    with refused("payload_too_large", limit="grant_bytes"):
        await realm.submit(await padded(room + 1))


async def test_the_limit_on_ancestors(realm, first):
    parents = [await realm.grants.give(key(first), SEND, delegable=True) for _ in range(9)]
    await delegate(first, first, parents[:8])
    with over("grant_ancestors"):
        await delegate(first, first, parents)


async def test_the_limit_on_grants_to_one_key(realm):
    subject = Key.generate()
    model = await realm.grants.compose(subject, SEND)
    events = (realm.sign(model.kind, model.payload) for _ in range(256))
    receipts = await collect(realm.submit_many(events))
    with over("grants_per_subject"):
        await realm.submit(model)
    await realm.grants.revoke(receipts[0])
    await realm.submit(model)
