"""Invites, join rules, gates, links, and the moves between memberships."""

from dataclasses import replace
from itertools import product

import pytest
from msgspec.structs import replace as replace_member

from station import Key
from station.client.links import Link
from station.wire import schema
from station.wire.ids import content_id
from station.wire.times import timestamp
from tests.access.helpers import NOW, failed, forbidden, hidden, key, over, problem_of
from tests.support import collect, refused, texts


def policy(*gates):
    numbered = [{"gate_id": str(number)} | gate for number, gate in enumerate(gates)]
    return {"gates": numbered, "combinator": "all"}


def admission(**lists):
    return {"kind": "principal_admission", **lists}


COOLDOWN = {"kind": "cooldown", "min_interval_since_leave": "PT1H"}
CLAIM = {"kind": "claim_required", "required_claims": [], "trusted_issuer_ids": []}


def move(author, subject, membership, **members):
    payload = {"member_id": subject.actor, "membership": membership, **members}
    return author.write("ak.member.state", payload)


async def test_one_call_invites_a_writer(realm, guest):
    await realm.send("before")
    await realm.members.invite(guest.key.did)
    assert [(i.title, i.membership) for i in await guest.realms()] == [("Notes", "invite")]
    theirs = await guest.join(realm.id)
    await theirs.send("after")
    assert await texts(theirs) == ["before", "after"]
    assert {member.id for member in await theirs.members.all()} == {key(realm).id, guest.key.id}


async def test_readers_read_and_writers_do_not_govern(realm, join):
    reader, writer = await join(realm, "reader"), await join(realm)
    message = await realm.send("hello")
    assert await texts(reader) == ["hello"]
    for write in (
        reader.send("refused"),
        writer.redact(message),
        writer.revise(message, "refused"),
        writer.members.invite(Key.generate(), "reader"),
        writer.members.ban(key(reader)),
        writer.admin.set_join_rule("public"),
        writer.settle(),
        writer.usage(),
    ):
        with forbidden():
            await write


async def test_an_outsider_cannot_tell_a_realm_from_none(realm, guest, stranger, raw_user):
    banned = await stranger(realm)
    await realm.members.invite(key(banned))
    await realm.members.ban(key(banned))
    invite = {"invite_id": content_id("invite", b""), "previous_state": "pending"}

    async def answers(client, realm_id):
        raw, scope = raw_user(client), {"kind": "realm", "realm_id": realm_id}
        writes = [
            ("ak.member.state", {"member_id": client.actor, "membership": membership})
            for membership in ("join", "knock", "leave", "ban")
        ]
        writes += [
            ("ak.invite.accept", invite | {"invitee_account_id": client.actor["account_id"]}),
            ("ak.realm.freeze", {}),
            ("ak.sidecar.create", {}),
        ]
        replies = [await raw.submit(client.sign(kind, scope, payload)) for kind, payload in writes]
        for path in ("circles", "grants", "usage"):
            replies.append(await raw.call("GET", f"/_station/{path}?realm_id={realm_id}"))
        return [reply.refused(404, "not_found") for reply in replies]

    for client in (guest, banned.client):
        assert await answers(client, realm.id) == await answers(client, content_id("realm", b""))
        assert await client.realms() == []


async def test_an_invite_holds_until_its_last_millisecond(realm, stranger, clock):
    punctual, late = await stranger(realm), await stranger(realm)
    for invitee in (punctual, late):
        await realm.members.invite(key(invitee), expires_in=60)
    clock.set(NOW + 60_000)
    await punctual.members.join()
    clock.set(NOW + 60_001)
    with failed("invite_expired"):
        await late.members.join()
    again = {"invitee_account_id": late.actor["account_id"], "expires_at": timestamp(NOW + 99_000)}
    with failed("invite_live_target_occupied"):
        await realm.write("ak.invite.create", again)
    await realm.admin.set_join_rule("public")
    await late.members.join()


async def test_an_invite_ends_once_and_for_its_invitee_only(realm, stranger, join):
    invitee, other, member = await stranger(realm), await stranger(realm), await join(realm)
    created = await realm.members.invite(key(invitee))
    named = {
        "invite_id": created.object_id("invite"),
        "previous_state": "pending",
        "invitee_account_id": invitee.actor["account_id"],
    }
    with hidden():
        await other.write("ak.invite.accept", named)
    with failed("invite_directed_invitee_mismatch"):
        await member.write("ak.invite.accept", named)
    with forbidden():
        await member.members.withdraw(key(invitee))
    await realm.write("ak.invite.revoke", named | {"target_state": "send_failed"})
    with refused("conflict"):
        await invitee.write("ak.invite.accept", named)
    await invitee.members.decline()
    with failed("invite_already_terminal"):
        await invitee.write("ak.invite.accept", named)
    assert (await realm.row("invite_lifecycle", named["invite_id"])).value == "rejected"
    assert (await realm.row("invite_live_target", key(invitee).id)).value is None


async def test_an_invite_falls_with_its_inviter_or_is_withdrawn(realm, join, stranger):
    admin, invitee = await join(realm, "admin"), await stranger(realm)
    await admin.members.invite(key(invitee))
    await admin.members.leave()
    with failed("inviter_left"):
        await invitee.members.join()
    await realm.members.withdraw(key(invitee))
    with hidden():
        await invitee.members.join()
    assert await realm.grants.of(key(invitee)) == []


@pytest.mark.parametrize("way", ["invite", "knock"])
async def test_an_old_role_does_not_come_back(realm, join, way):
    former = await join(realm, "admin")
    await former.members.leave()
    if way == "invite":
        await realm.members.invite(key(former), "reader")
        await former.members.join()
    else:
        await former.members.knock(realm.members.link())
        await realm.members.admit(key(former), "reader")
    with forbidden():
        await former.send("refused")


async def test_an_admin_is_told_of_an_old_role_that_they_cannot_revoke(realm, join):
    admin, former = await join(realm, "admin"), await join(realm, "writer")
    await former.members.leave()
    with forbidden("grant_revoke_not_authorized"):
        await admin.members.invite(key(former), "reader")
    assert await former.client.realms() == []
    await admin.members.invite(key(former), "writer")


async def test_an_unused_invite_is_no_way_back_in(realm, stranger):
    guest = await stranger(realm)
    await realm.members.invite(key(guest))
    await guest.members.knock(realm.members.link())
    await realm.members.admit(key(guest))
    await realm.members.remove(key(guest))
    with hidden():
        await guest.members.join()


async def test_each_join_rule(realm, stranger):
    await realm.admin.set_policy(join_policy=policy(admission(allowed_did_methods=["key"])))
    for rule, allowed in {
        "public": {"join"},
        "invite": set(),
        "knock": {"knock"},
        "restricted": {"join"},
        "knock_restricted": {"join", "knock"},
        "closed": set(),
    }.items():
        await realm.admin.set_join_rule(rule)
        for verb in ("join", "knock"):
            guest = await stranger(realm)
            if verb in allowed:
                await getattr(guest.members, verb)()
                assert (await realm.members.get(key(guest))).membership == verb
            else:
                with hidden():
                    await getattr(guest.members, verb)()
    with failed("join_rule_closed"):
        await realm.members.invite(Key.generate())


async def test_every_move_that_an_admin_can_try(realm, stranger):
    await realm.admin.set_join_rule("knock")
    allowed = {"leave": {"ban"}, "knock": {"join", "leave", "ban"}, "join": {"leave", "ban"}}
    allowed["ban"] = {"leave"}
    for before, after in product(allowed, repeat=2):
        guest = await stranger(realm)
        if before in ("knock", "join"):
            await guest.members.knock()
        if before in ("join", "ban"):
            await move(realm, guest, before)
        if after in allowed[before]:
            await move(realm, guest, after)
        else:
            with failed("invalid_membership_transition"):
                await move(realm, guest, after)


async def test_a_ban_holds_for_the_key_under_any_account(realm, join, guest):
    member = await join(realm)
    await realm.admin.set_join_rule("public")
    await realm.members.ban(key(member), reason="r" * 512)
    await realm.settle()
    member.actor = schema.account(key(member).id, guest.key.id)
    for attempt in (member.members.join(), member.snapshot(), collect(member.history())):
        with hidden():
            await attempt
    with over("reason_chars"):
        await realm.members.ban(guest.key, reason="r" * 513)
    await realm.members.unban(key(member))
    await member.members.join()


async def test_admission_gates_bind_every_way_in(realm, stranger):
    listed, barred, unlisted = [await stranger(realm) for _ in range(3)]
    gate = admission(
        allowed_principal_ids=[key(listed).id, key(barred).id], denied_actor_ids=[barred.actor]
    )
    await realm.admin.set_policy(join_policy=policy(gate))
    await realm.admin.set_join_rule("knock_restricted")
    await realm.members.invite(key(barred))
    for attempt in (barred.members.join(), unlisted.members.join(), unlisted.members.knock()):
        with failed("gate_check_failed"):
            await attempt
    await listed.members.join()
    await listed.members.leave()
    await realm.admin.set_policy(join_policy=policy(admission(allowed_account_ids=[])))
    with failed("gate_check_failed"):
        await listed.members.join()


async def test_a_cooldown_ends_on_its_millisecond(realm, join, clock):
    member = await join(realm)
    await realm.admin.set_policy(join_policy=policy(COOLDOWN))
    await realm.admin.set_join_rule("public")
    await member.members.leave()
    await realm.settle()
    clock.set(NOW + 3_599_999)
    with failed("gate_check_failed"):
        await member.members.join()
    clock.set(NOW + 3_600_000)
    await member.members.join()


async def test_a_proof_gate_fails_closed(realm, stranger):
    await realm.admin.set_policy(join_policy=policy(CLAIM) | {"combinator": "any"})
    await realm.admin.set_join_rule("knock_restricted")
    guest = await stranger(realm)
    with failed("gate_check_failed"):
        await guest.members.join()
    await guest.members.knock()
    await realm.members.admit(key(guest))


async def test_the_shape_of_a_join_policy(realm):
    await realm.admin.set_policy(join_policy=policy(*[COOLDOWN] * 16))
    with over("join_policy_gates"):
        await realm.admin.set_policy(join_policy=policy(*[COOLDOWN] * 17))
    with refused("schema_violation", "join_policy_duplicate_gate_id"):
        await realm.admin.set_policy(join_policy=policy(COOLDOWN, CLAIM | {"gate_id": "0"}))
    for bad in (policy(), policy(admission()), policy({"kind": "lottery"})):
        with refused("schema_violation"):
            await realm.admin.set_policy(join_policy=bad)
    with failed("join_rule_policy_mismatch"):
        await realm.admin.set_join_rule("restricted")
    await realm.admin.set_policy(join_policy=policy(CLAIM))
    await realm.admin.set_join_rule("restricted")
    with failed("join_rule_policy_mismatch"):
        await realm.admin.set_policy(join_policy=None)


async def test_a_link_lets_its_holder_knock_and_no_more(realm, guest):
    link = realm.members.link()
    theirs = await guest.knock(f" {link}\r\n")
    assert [(i.title, i.membership) for i in await guest.realms()] == [("", "knock")]
    with hidden():
        await theirs.snapshot()
    with failed("invalid_membership_transition"):
        await theirs.members.join()
    (knocker,) = await realm.members.all("knock")
    await realm.members.admit(knocker)
    await theirs.send("let in")


async def test_a_link_holds_until_its_last_millisecond(realm, stranger, clock):
    link = realm.members.link(expires_in=60)
    clock.set(NOW + 60_000)
    await (await stranger(realm)).members.knock(link)
    clock.set(NOW + 60_001)
    with failed("link_expired"):
        await (await stranger(realm)).members.knock(link)


async def test_a_link_is_worth_what_its_issuer_is(client, realm, join, stranger):
    admin, writer, guest = await join(realm, "admin"), await join(realm), await stranger(realm)
    good, demoted = realm.members.link(), admin.members.link()
    await realm.grants.revoke_all(key(admin))
    elsewhere = (await client.create_realm("Other")).members.link()
    altered = [
        replace(good, proof=replace_member(good.proof, **change))
        for change in ({"expires_at": timestamp(NOW)}, {"issuer_id": "ak:did_core:web:example"})
    ]
    nothing = await problem_of(guest.members.knock())
    for link in (writer.members.link(), demoted, elsewhere, *altered):
        assert await problem_of(guest.members.knock(link)) == nothing
    await realm.admin.set_join_rule("closed")
    assert await problem_of(guest.members.knock(good)) == nothing


async def test_a_link_is_bounded(realm):
    text = str(realm.members.link())
    padded = text.replace("/#", "/" * (2048 - len(text)) + "/#")
    assert Link.parse(padded).realm_id == realm.id
    for bad in ("x" + padded, text[:-9], "", "http://localhost/#join=é"):
        with pytest.raises(ValueError, match="invitation link"):
            Link.parse(bad)


async def test_a_knock_carries_no_text(realm, stranger):
    await realm.admin.set_join_rule("knock")
    guest, proof = await stranger(realm), schema.plain(realm.members.link().proof)
    with refused("schema_violation"):
        await move(guest, guest, "knock", reason="read me")
    for proofs in ([{"note": "read me"}], [proof, proof], [proof | {"sig": "readme"}]):
        with failed("gate_check_failed"):
            await move(guest, guest, "knock", gate_proofs=proofs)
    await guest.members.knock()
    for members in ({"reason": "read me"}, {"gate_proofs": [{"note": "read me"}]}):
        with refused("schema_violation"):
            await move(guest, guest, "leave", **members)


async def test_an_outsiders_event_is_small(realm, stranger):
    guest = await stranger(realm)

    def padded(size):
        payload = {"member_id": guest.actor, "membership": "knock"}
        return guest.sign("ak.member.state", payload, authorization_ref="did:x" + "x" * size)

    room = 8192 - len(padded(0).raw)
    with hidden():
        await guest.submit(padded(room + 1))
    await realm.admin.set_join_rule("knock")
    with refused("payload_too_large", limit="outsider_event_bytes"):
        await guest.submit(padded(room + 1))
    await guest.submit(padded(room))


async def test_pending_knocks_are_capped(limited, stranger):
    realm = await limited(pending_knocks=2)
    link = realm.members.link()
    first, second, third, fourth = [await stranger(realm) for _ in range(4)]
    await first.members.knock(link)
    await second.members.knock(link)
    with over("pending_knocks"):
        await third.members.knock(link)
    await first.members.leave()
    await third.members.knock(link)
    await realm.members.admit(key(second))
    await fourth.members.knock(link)
    with over("pending_knocks"):
        await first.members.knock(link)


async def test_a_late_joiner_reads_from_their_join(client, join):
    realm = await client.create_realm("Chat", history="since_join")
    early = await realm.send("early")
    member = await join(realm)
    await realm.send("late")
    assert await texts(realm) == ["early", "late"]
    assert await texts(member) == await texts(member, reverse=True) == ["late"]
    with hidden():
        await member.get(early.event_id)

    joined = (await member.members.get(key(member))).revision
    query = {"realm_id": realm.id, "stream_ref": realm.ref, "limit": 1, "after_position": None}
    page = await member.client.call("POST", "/_arkret/self/streams/scan", query)
    assert page["readable_floor"] == {
        "oldest_position": joined["stream_position"],
        "floor_commit_id": joined["commit_id"],
        "floor_reason": "membership_join",
    }
    await realm.revise(early, "early, revised")
    snapshot = await member.snapshot()
    (floor,) = snapshot.json["retention_and_history_floor"]["stream_floors"]
    assert floor["oldest_position"] == joined["stream_position"]
    assert [row.value["content"]["body"] for row in snapshot.rows("message_revision")] == ["late"]

    await member.members.leave()
    await realm.members.invite(key(member))
    await member.members.join()
    assert await texts(member) == []
    await realm.admin.set_history("all_history_for_current_members")
    assert await texts(member) == ["early", "late", "early, revised"]


async def test_the_list_of_realms_is_paged(client, raw):
    made = sorted([(await client.create_realm(str(n), strand=False)).id for n in range(3)])
    first = (await raw.call("GET", "/_station/realms?limit=2")).ok()
    rest = (await raw.call("GET", f"/_station/realms?limit=1000&after={first['next_after']}")).ok()
    assert [item["realm_id"] for item in first["realms"] + rest["realms"]] == made
    assert "next_after" not in rest
    reply = await raw.call("GET", "/_station/realms?limit=1001")
    reply.refused(413, "limit_exceeded", limit="view_page_items")


async def test_a_new_key_takes_the_place_of_a_lost_one(realm, join, stranger):
    lost, new = await join(realm, "admin"), await stranger(realm)
    writer = await join(lost)
    circle = await realm.circles.create("Private", [key(lost)])
    for _ in range(2):
        left = await realm.members.replace_key(key(lost), key(new), keep_issued=True)
        assert left == [circle.id]
    await new.members.join()
    assert await realm.members.replace_key(key(lost), key(new)) == []
    await (await new.circles.get(circle.id)).send("back in")
    await new.admin.set_profile("Still an admin")
    await writer.send("still a writer")
    with hidden():
        await lost.snapshot()
