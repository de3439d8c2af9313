"""MLS Events through a Station: admission, the send gate and catching up."""

import asyncio
import sqlite3
from contextlib import closing

from station.client.mls import Binding, message_of
from station.client.scope import Scope
from station.mls import credential, suite
from station.mls.nodes import GOVERNANCE_BINDING
from station.vault.findings import Fault, Proved
from station.vault.verify import verify_folder
from station.wire.event import Event
from station.wire.ids import digest
from station.wire.refusal import Refusal
from tests.mls import simulated as sim
from tests.mls.party import Person, Seat
from tests.support import collect, refused

FP = "failed_precondition"


async def test_the_row_and_the_public_state_follow_each_commit(party):
    seat, member = party.seat, await party.member()
    await seat.add(member)
    receipt = await seat.of(member).commit()
    row, state = await seat.mls.status(), await seat.of(member).mls.public_state()
    assert (row["epoch"], row["current_mls_commit_event_ref"]) == (2, receipt.event_id)
    assert row["public_tree_ref"] == f"ak:blob:{digest(state.tree)}"
    assert (state.epoch, state.tree_hash) == (2, seat.group.context.tree_hash)
    assert state.leaves[1] == (member.id, member.device.id)
    assert [r.value for r in (await seat.scope.snapshot()).rows("mls_group")] == [row]


async def test_a_genesis_must_fit_its_scope_and_its_actor(client, realm):
    seat = Seat(Person(realm), realm)
    with refused(FP, "mls_group_mismatch"):
        await seat.create(group_id=b"another")
    with refused(FP, "governance_binding_mismatch"):
        await seat.create(binding=Binding(seat.mls.genesis_binding.json | {"next_epoch": 1}))
    with refused(FP, "mls_sender_mismatch"):
        await seat.create(device=sim.Device())
    group, info = seat.draft()
    with refused("schema_violation", "mls_malformed"):
        await seat.mls.create(info, b"not a tree")
    with refused(FP, "mls_signature_invalid"):
        await seat.mls.create(info, seat.draft(device=sim.Device())[0].tree.encoded)
    assert await seat.mls.status() is None
    await realm.send("still plaintext")

    first = await seat.mls.create(info, group.tree.encoded)
    assert (await realm.submit(Event(first.event))).duplicate
    with refused(FP, "mls_activation_irreversible"):
        await seat.create()
    with refused(FP, "mls_activation_required"):
        await realm.send("no longer")


async def test_a_commit_must_be_its_actors_and_be_bound_to_its_event(party):
    seat, member = party.seat, await party.member()
    await seat.add(member)
    with refused(FP, "mls_sender_mismatch"):
        await seat.commit(device=member.device)
    for damage in ({"next_epoch": 7}, {"key_access_revision": 0}, {"key_access_revision": 9}):
        for where in ("stated", "bound"):
            with refused(FP, "governance_binding_mismatch"):
                await seat.commit(**{where: damage})
    binding = await seat.mls.binding(1)
    for extensions in ([], [sim.set_extensions({})]):
        with refused(FP, "governance_binding_mismatch"):
            await seat.mls.commit(binding, party.owner.device.commit(seat.group, extensions))
    bloated = sim.set_extensions({GOVERNANCE_BINDING: bytes(20_000)})
    with refused("payload_too_large", limit="mls_binding_bytes"):
        await seat.mls.commit(binding, party.owner.device.commit(seat.group, [bloated]))
    party.owner.device.identity = credential.identity(
        member.client.key, member.device.id, party.owner.device.signer.public
    )
    with refused(FP, "mls_credential_invalid"):
        await seat.commit()
    assert (await seat.mls.status())["epoch"] == 1


async def test_a_commit_cannot_skip_its_checks_by_another_way_in(party):
    event = Event((await party.seat.prepare())[0]["commit_event"])
    with refused("schema_violation"):
        await party.owner.realm.submit(event)
    with refused("schema_violation"):
        await collect(party.owner.realm.submit_many([event]))


async def test_a_genesis_cannot_skip_its_checks_in_a_pipeline(realm):
    now, blob = realm.client.stamp(), f"ak:blob:{digest(b'never uploaded')}"
    payload = {
        "cipher_suite": suite.NAME,
        "group_info_ref": blob,
        "ratchet_tree_ref": blob,
        "governance_binding": realm.mls.genesis_binding.json,
        "created_at": now,
    }
    event = realm.sign("ak.mls.genesis", payload, created_at=now)
    answer = await realm.client.call(
        "POST", "/_station/events", {"events": [{"event": event.json}]}
    )
    assert Refusal.from_problem(answer["results"][0]["problem"]).code == "schema_violation"
    with refused("not_found"):
        await realm.submit(event)
    assert await realm.mls.status() is None


async def test_only_a_member_with_the_action_commits_and_outsiders_learn_nothing(party):
    seat, reader, outsider = party.seat, await party.member("reader"), await party.outsider()
    await seat.add(reader)
    with refused("capability_denied"):
        await seat.of(reader).commit()
    mls, binding = outsider.realm.mls, await seat.mls.binding(1)
    for attempt in (mls.commit(binding, b"anything"), mls.public_state(), mls.catch_up(0)):
        with refused("not_found"):
            await attempt


async def test_of_commits_on_one_epoch_exactly_one_wins(party):
    seat, member = party.seat, await party.member()
    await seat.add(member)
    rivals = [(each, await each.prepare()) for each in [seat, seat.of(member)] * 4]
    sent = (each.mls.submit(submission) for each, (submission, _) in rivals)
    outcomes = await asyncio.gather(*sent, return_exceptions=True)
    lost = [outcome.code for outcome in outcomes if isinstance(outcome, Refusal)]
    assert lost == ["epoch_mismatch"] * 7
    (won,) = await seat.mls.catch_up(1)
    expected = sim.advance(seat.group, message_of(won)).context.tree_hash
    assert (await seat.mls.public_state()).tree_hash == expected


async def test_the_send_gate_holds_messages_until_a_commit_covers_the_members(party):
    seat = party.seat
    early = await seat.send()
    member = await party.member()
    with refused(FP, "epoch_update_required"):
        await seat.send()
    await seat.add(member)
    await seat.of(member).send()
    with refused("epoch_mismatch"):
        await seat.scope.write(early.kind, early.payload)

    await party.owner.realm.members.remove(member.id)
    row = await seat.mls.status()
    assert (row["covered_key_access_revision"], row["current_key_access_revision"]) == (1, 2)
    with refused(FP, "epoch_update_required"):
        await seat.send()
    with refused(FP, "mls_removal_required"):
        await seat.commit()
    await seat.commit(remove=[member])
    await seat.send()


async def test_a_circle_has_its_own_group_and_notices_a_leaf_that_left_the_realm(party):
    member = await party.member()
    circle = await party.owner.realm.circles.create("Inner", [member.id])
    await circle.send("plaintext until its own genesis")
    seat = Seat(party.owner, circle)
    await seat.create()
    await seat.add(member)
    bystander = await party.member()
    await seat.send()
    with refused("not_found"):
        await seat.of(bystander).mls.public_state()

    await member.realm.members.leave()
    assert (await seat.mls.status())["current_key_access_revision"] == 0
    with refused(FP, "epoch_update_required"):
        await seat.send()
    with refused(FP, "mls_removal_required"):
        await seat.commit()
    await seat.commit(remove=[member])
    await seat.send()


async def test_a_sidecar_is_encrypted_by_its_controller_alone(party):
    writer = await party.member()
    seat = Seat(writer, await writer.realm.sidecar())
    await seat.create()
    await seat.commit()
    await seat.send()
    await party.owner.publish()
    with refused("claim_failed"):
        await seat.mls.claim(party.owner.id)
    with refused("not_found"):
        await Scope(party.owner.realm, seat.scope.id).mls.public_state()


async def test_an_actor_is_in_only_so_many_active_encrypted_circles(make_party):
    party = await make_party({"limits": {"mls_circles_per_actor": 2}})
    owner, member = party.owner, await party.member("admin")
    seats = [Seat(owner, await owner.realm.circles.create(title)) for title in "ABC"]
    await seats[0].create()
    await seats[1].create()
    with refused("limit_exceeded", limit="mls_circles_per_actor"):
        await seats[2].create()
    theirs = Seat(member, await member.realm.circles.create("D", [owner.id]))
    await theirs.create()
    claims = await theirs.claim(owner)
    with refused("limit_exceeded", limit="mls_circles_per_actor"):
        await theirs.commit(claims)
    await seats[0].scope.archive()
    await theirs.commit(claims)


async def test_the_tree_has_a_limit(make_party):
    party = await make_party({"limits": {"mls_tree_bytes": 600}})
    with refused("payload_too_large", limit="mls_tree_bytes"):
        await party.seat.add(await party.member())


async def test_catching_up_spans_32_epochs_and_then_points_elsewhere(party):
    seat = party.seat
    await seat.add(await party.member())
    welcomed = seat.group
    made = [(await seat.commit()).event_id for _ in range(32)]
    await seat.send()
    await seat.scope.prune(await seat.scope.head())
    assert [entry.event_id for entry in await seat.mls.catch_up(1)] == made
    assert await seat.mls.catch_up(33) == []
    with refused("limit_exceeded", "epoch_gap_exceeded", limit="epoch_gap") as caught:
        await seat.mls.catch_up(0)
    assert caught.value.extra["public_state"] == "/_station/mls/state"
    with refused("epoch_mismatch"):
        await seat.mls.catch_up(34)
    assert (await seat.mls.public_state(1)).tree == welcomed.tree.encoded
    with refused(FP, "mls_state_unavailable"):
        await seat.mls.public_state(2)


async def test_catching_up_pages_by_bytes(make_party):
    party = await make_party({"limits": {"json_body_bytes": 12_000}})
    made = [(await party.seat.commit()).event_id for _ in range(8)]
    assert [entry.event_id for entry in await party.seat.mls.catch_up(0)] == made


async def test_since_join_hides_the_epochs_before_a_member_came(make_party):
    party = await make_party(history="since_join")
    await party.seat.add(await party.member())
    late = await party.member()
    await party.seat.add(late)
    assert len(await late.realm.mls.catch_up(1)) == 1
    with refused("not_found"):
        await late.realm.mls.catch_up(0)
    with refused(FP, "mls_state_unavailable"):
        await late.realm.mls.public_state(1)


async def test_a_replay_rebuilds_the_group_and_notices_a_damaged_tree(make_station, make_party):
    station = await make_station()
    party = await make_party(station=station)
    seat, stays, leaves = party.seat, await party.member(), await party.member()
    await seat.add(stays, leaves)
    circle = Seat(party.owner, await party.owner.realm.circles.create("Inner", [leaves.id]))
    await circle.create()
    await circle.add(leaves)
    await seat.send()
    await leaves.realm.members.leave()
    await seat.of(stays).commit(remove=[leaves])
    await seat.scope.prune(await seat.scope.head())
    *_, last = verify_folder(station.data_dir)
    assert isinstance(last, Proved), last

    for damage, problem in (("x'00'", "differs from its log"), ("NULL", "is missing")):
        with closing(sqlite3.connect(station.data_dir / "station.db")) as db, db:
            db.execute(f"UPDATE mls_epochs SET state = {damage} WHERE epoch = 2")
        *_, last = verify_folder(station.data_dir)
        assert isinstance(last, Fault)
        assert problem in str(last)


async def test_a_genesis_with_a_vast_tree_is_refused_unread(realm):
    with refused("payload_too_large", limit="event_bytes"):
        await realm.mls.create(b"", bytes(realm.client.limits.event_bytes + 1))
