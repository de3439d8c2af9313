"""What each constraint lets through, and approvals."""

import pytest

from station.client.grants import constraint
from station.realm import approvals, constraints
from station.wire.ids import content_id
from station.wire.times import timestamp
from tests.access.helpers import NOW, SEND, failed, forbidden, hidden, key, over
from tests.support import refused

HOUR = 3_600_000


@pytest.fixture
async def member(realm, join):
    return await join(realm, "reader")


@pytest.fixture
def allow(realm, member):
    return lambda what, *terms: realm.grants.give(key(member), what, constraints=terms)


def unmet():
    return forbidden("constraint_not_met")


async def test_a_period_has_its_tolerance_at_both_ends(station, member, allow, clock):
    slack = station.settings.tolerance(constraints.TOLERANCE).magnitude
    start, end = NOW + HOUR, NOW + 2 * HOUR
    await allow(
        SEND, constraint("temporal", not_before=timestamp(start), expires_at=timestamp(end))
    )
    clock.set(start - slack - 1)
    with unmet():
        await member.send("too early")
    for now in (start - slack, start - slack + 1, end + slack - 1, end + slack):
        clock.set(now)
        await member.send("in time")
    clock.set(end + slack + 1)
    with unmet():
        await member.send("too late")


@pytest.mark.parametrize("window", ["edit_window", "redact_window"])
async def test_a_message_window_closes_on_its_millisecond(member, allow, clock, window):
    term = constraint("temporal", constraint_subkind=window, **{f"message_{window}": "PT1H"})
    await allow("writer", term)
    first, second = await member.send("first"), await member.send("second")
    changes = [lambda message: member.revise(message, "revised"), member.redact]
    bound, free = changes if window == "edit_window" else changes[::-1]
    clock.set(NOW + HOUR)
    await bound(first)
    clock.set(NOW + HOUR + 1)
    with unmet():
        await bound(second)
    await free(second)


async def test_fields(realm, member, allow):
    record = await realm.records.create("task", {"done": False, "price": {"net": 1}})
    term = constraint(
        "field_access", allowed_write_fields=["fields"], denied_write_fields=["fields.price"]
    )
    await allow("ak.morph.update", term)
    await member.records.update(record, {"done": True, "priceless": True})
    for path in ("fields.price", "fields.price.net", "fields", "metadata"):
        with unmet():
            await member.records.patch(record, {path: {"$op": "unset"}})


async def test_updating_a_strand_needs_listed_fields(realm, member, allow):
    strand = await realm.strands.create("Title")
    await allow("ak.strand.update")
    with unmet():
        await member.strands.update(strand, title="Refused")
    await allow("ak.strand.update", constraint("field_access", allowed_write_fields=["metadata"]))
    await member.strands.update(strand, title="Accepted")


async def test_kinds(member, allow):
    kinds = {"allowed_object_kinds": ["space"], "allowed_space_kinds": ["folder"]}
    await allow("writer", constraint("kind_restriction", **kinds))
    await member.spaces.create("Accepted", kind="folder")
    for write in (member.spaces.create("No", kind="project"), member.records.create("task")):
        with unmet():
            await write


async def test_strands_and_tracks(realm, member, allow):
    tracks = {"discussion": {"is_primary": True}, "notes": {}}
    strand = await realm.strands.create("Allowed", tracks=tracks)
    term = constraint("scope_limitation", allowed_strand_ids=[strand.id], allowed_tracks=["notes"])
    await allow(SEND, term)
    payload = (await member.compose("text", strand=strand.id)).payload | {"track_name": "notes"}
    await member.write(SEND, payload)
    for change in ({"track_name": "discussion"}, {"strand_id": realm.strand_id}):
        with unmet():
            await member.write(SEND, payload | change)


async def test_circles(realm, member, allow):
    circles = [await realm.circles.create(title, [key(member)]) for title in ("Open", "Shut")]
    await allow("writer", constraint("scope_limitation", allowed_circle_ids=[circles[0].id]))
    inside, other = [await member.circles.get(circle.id) for circle in circles]
    await inside.send("accepted")
    for scope in (other, member):
        with unmet():
            await scope.send("refused")


async def test_a_denial_in_any_grant_prevails(realm, member, allow):
    barred = await realm.strands.create("Barred")
    await allow(SEND, constraint("scope_limitation", denied_strand_ids=[barred.id]))
    await allow(SEND)
    await member.send("one grant is enough", strand=barred.id)
    await allow(SEND, constraint("scope_limitation", "deny", denied_strand_ids=[barred.id]))
    await member.send("not hit", strand=realm.strand_id)
    with unmet():
        await member.send("refused", strand=barred.id)


async def test_any_other_constraint_fails_closed(realm, member, allow):
    for term in (
        constraint("quota", max_operations=5, period="PT1H"),
        constraint("confidentiality", encryption_required=False),
        constraint("temporal", recurrence={"days": ["mon"]}),
        constraint("temporal", constraint_subkind="lunar"),
        constraint("scope_limitation", "quarantine"),
        constraint("approval", approval_mode="after_commit", approval_required=False),
        constraint("unheard_of", "deny"),
    ):
        grant = await allow(SEND, term)
        with forbidden("constraint_unsupported"):
            await member.send("refused")
        await realm.grants.revoke(grant)


def approval_required():
    return refused("claim_required", "approval_required")


def approval(approver, event, grant, at=NOW, nonce="once"):
    return approvals.sign(key(approver), event, grant.object_id("grant"), timestamp(at), nonce)


@pytest.fixture
async def reviewed(realm, member):
    """A grant under which each of the member's messages needs the owner's approval."""
    return await realm.grants.give(key(member), SEND, approvers=[key(realm)])


async def test_approvals_count_listed_members_other_than_the_author(realm, join, member):
    second, gone, unlisted = [await join(realm, "reader") for _ in range(3)]
    listed = map(key, (realm, second, gone, member))
    await realm.grants.give(key(member), SEND, approvers=listed, threshold=2)
    await gone.members.leave()
    event = await member.compose("reviewed")
    with approval_required() as caught:
        await member.submit(event)

    def submit(*approvers):
        grant_id = caught.value.extra["grant_id"]
        signatures = [approver.grants.approve(event.json, grant_id) for approver in approvers]
        return member.submit(event, approval_signatures=signatures)

    with approval_required():
        await submit(realm, realm, gone, unlisted, member)
    receipt = await submit(realm, second)
    assert "approv" not in str((await unlisted.get(receipt.event_id)).view)


async def test_an_approval_has_tolerance_for_the_future_only(station, realm, member, reviewed):
    slack = station.settings.tolerance(approvals.TOLERANCE).magnitude

    async def submit(at):
        event = await member.compose("reviewed")
        signature = approval(realm, event, reviewed, at, nonce=str(at))
        await member.submit(event, approval_signatures=[signature])

    for at in (NOW, NOW + slack - 1, NOW + slack):
        await submit(at)
    for at in (NOW - 1, NOW + slack + 1):
        with failed("approval_time_invalid"):
            await submit(at)


async def test_a_review_prevails_and_its_approvals_time_out(realm, member, allow, clock):
    await allow(SEND)
    terms = {"approval_actor_ids": [realm.actor], "timeout": "PT1H"}
    grant = await allow(SEND, constraint("approval", "require_review", **terms))
    first, second = await member.compose("first"), await member.compose("second")
    clock.set(NOW + HOUR)
    await member.submit(first, approval_signatures=[approval(realm, first, grant)])
    clock.set(NOW + HOUR + 1)
    with approval_required():
        await member.submit(second, approval_signatures=[approval(realm, second, grant, nonce="2")])


async def test_a_nonce_is_spent_only_by_a_commit(realm, member, reviewed):
    async def submit(**options):
        event = await member.compose("reviewed", **options)
        await member.submit(event, approval_signatures=[approval(realm, event, reviewed)])

    with hidden():
        await submit(reply_to=content_id("message", b""))
    await submit()
    await realm.settle()
    with failed("approval_nonce_reused"):
        await submit()


async def test_a_bad_approval_is_refused(realm, member, reviewed):
    event, other = await member.compose("this"), await member.compose("that")
    good, own = approval(realm, event, reviewed), approval(member, event, reviewed)
    for bad, refusal in (
        (approval(realm, other, reviewed), failed("approval_target_mismatch")),
        (good | {"proof": own["proof"]}, refused("signature_invalid")),
        (good | {"input": good["input"] | {"nonce": "altered"}}, refused("signature_invalid")),
        (good | {"proof": good["proof"] | {"sig": "A"}}, refused("signature_invalid")),
        ({"input": {}}, refused("schema_violation")),
    ):
        with refusal:
            await member.submit(event, approval_signatures=[bad])


async def test_the_limit_on_approvals(realm, member, reviewed):
    event = await member.compose("reviewed")
    signatures = [approval(realm, event, reviewed, nonce=str(n)) for n in range(17)]
    with over("approval_signatures"):
        await member.submit(event, approval_signatures=signatures)
    await member.submit(event, approval_signatures=signatures[:16])
