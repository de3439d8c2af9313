"""The KeyPackage ledger through a Station."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from station.authority.clock import Clock
from station.client import Unverified
from station.client.keypackages import UPLOAD
from station.client.mls import CLAIM
from station.mls import ledger
from station.store import keypackages
from station.store.transaction import Transaction
from station.wire.canonical import without
from station.wire.ids import b64
from station.wire.refusal import Refusal
from tests.mls import simulated as sim
from tests.support import refused

FP = "failed_precondition"
NOW = 1_800_000_000_000
HOUR = 3_600_000


def record(client):
    """Keep the body of each call that `client` makes, with its answer."""
    calls, call = [], client.call

    async def recording(method, path, body=None, **options):
        calls.append((body, await call(method, path, body, **options)))
        return calls[-1][1]

    client.call = recording
    return calls


async def test_each_package_is_claimed_once_however_many_race(party):
    member, rival = await party.member(), await party.member()
    refs = await member.publish(10)
    assert await member.client.keypackages.available() == {member.device.id: 10}
    racing = (each.realm.mls.claim(member.id) for each in [party.owner, rival] * 12)
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    won = [f"sha256:{claims[0].ref.hex()}" for claims in outcomes if isinstance(claims, list)]
    assert sorted(won) == sorted(refs)
    assert [o.code for o in outcomes if isinstance(o, Refusal)] == ["claim_failed"] * 14
    assert await member.client.keypackages.available() == {}


async def test_repeating_a_request_changes_nothing(party):
    member, owner = await party.member(), party.owner.client
    uploads, claims = record(member.client), record(owner)
    await member.publish(2)
    await party.seat.mls.claim(member.id)
    (upload, _), (request, answer) = uploads[-1], claims[-1]
    assert await owner.call("POST", CLAIM, request) == answer
    assert (await member.client.call("POST", UPLOAD, upload))["accepted"] == 2
    assert await member.client.keypackages.available() == {member.device.id: 1}
    ledger.check_signed(answer["claim_receipt"], "signature", owner.station_id)

    other = without(request, "requester_authorization") | {"required_capabilities": ["x"]}
    with refused("duplicate_conflict"):
        await owner.call("POST", CLAIM, ledger.signed(owner.key, "requester_authorization", other))
    with refused("signature_invalid"):
        await owner.call("POST", CLAIM, request | other)
    with refused("capability_denied"):
        await member.client.call("POST", CLAIM, request)
    with refused("capability_denied"):
        await owner.call("POST", UPLOAD, upload)


async def test_a_claim_takes_every_device_named_or_none(party):
    member, mls = await party.member(), party.seat.mls
    second = sim.Device(member.client.key)
    await member.publish(capabilities=["video"])
    with refused("claim_failed"):
        await mls.claim(member.id, [member.device.id, second.id])
    await member.publish(2, device=second)
    with refused("claim_failed"):
        await mls.claim(member.id, [second.id], capabilities=["video"])
    assert {claim.device_id for claim in await mls.claim(member.id)} == {
        member.device.id,
        second.id,
    }
    with refused("limit_exceeded", limit="keypackage_claim_batch"):
        await mls.claim(member.id, [sim.Device().id for _ in range(101)])


async def test_only_members_claim_and_only_from_members(party):
    outsider = await party.outsider()
    await outsider.publish()
    await party.owner.publish()
    for requester, target in ((outsider, party.owner), (party.owner, outsider)):
        with refused("claim_failed"):
            await requester.realm.mls.claim(target.id)
    assert await outsider.client.keypackages.available() == {outsider.device.id: 1}


async def test_a_last_resort_goes_last_and_is_not_used_up(party):
    member, mls = await party.member(), party.seat.mls
    (reusable,), (single,) = await member.publish(last_resort=True), await member.publish()
    claims = [(await mls.claim(member.id))[0] for _ in range(3)]
    assert [f"sha256:{claim.ref.hex()}" for claim in claims] == [single, reusable, reusable]
    await party.seat.commit(claims[-1:])


async def test_revoking_withdraws_packages_and_voids_their_claims(party):
    member = await party.member()
    refs, device = await member.publish(3), member.device.id
    claims = await party.seat.mls.claim(member.id)
    assert await party.owner.client.keypackages.revoke(device, refs) == 0
    assert await member.client.keypackages.revoke(device, refs[-1:]) == 1
    assert await member.client.keypackages.revoke(device) == 2
    with refused("claim_failed"):
        await party.seat.mls.claim(member.id)
    with refused(FP, "welcome_invalid"):
        await party.seat.commit(claims)


async def test_packages_and_claims_expire_and_are_swept(make_station, make_party):
    clock = Clock(NOW)
    station = await make_station(clock=clock)
    party = await make_party(station=station, clock=clock)
    member = await party.member()
    await member.publish(3, lifetime=2 * 3600)
    claims = await party.seat.mls.claim(member.id)
    clock.set(NOW + HOUR)
    with refused(FP, "welcome_invalid"):
        await party.seat.commit(claims)
    await party.seat.mls.claim(member.id)
    clock.set(NOW + 2 * HOUR)
    with refused("claim_failed"):
        await party.seat.mls.claim(member.id)
    await station.authority.core.sweep()
    with closing(sqlite3.connect(station.data_dir / "station.db")) as db:
        sql = "SELECT ref FROM keypackages UNION SELECT ref FROM claims"
        assert db.execute(sql).fetchall() == []


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ({"identity": b"anyone"}, "mls_credential_invalid"),
        ({"id": sim.Device().id}, "mls_credential_invalid"),
        ({"extension_types": b""}, "mls_capability_missing"),
        ({"extension_types": b"\xf1\xc0" * 9000}, "payload_too_large"),
        ({"lifetime": (0, 1)}, "keypackage_expired"),
        ({"lifetime": (2**40, 2**41)}, "keypackage_expired"),
    ],
)
async def test_an_unfit_package_is_rejected_with_its_reason(client, damage, reason):
    device = sim.Device(client.key)
    vars(device).update(damage)
    with refused(FP, reason):
        await client.keypackages.publish(device.id, [device.key_package()])
    assert await client.keypackages.available() == {}


async def test_storage_needs_a_right_and_has_a_quota(make_station, connect):
    device = sim.Device()
    limited = {
        "storage": {"max_keypackages_per_owner": 2},
        "access": {"creators": [device.owner.id]},
    }
    station = await make_station(limited)
    stranger = sim.Device()
    with refused("capability_denied"):
        client = await connect(station, stranger.owner)
        await client.keypackages.publish(stranger.id, [stranger.key_package()])
    client = await connect(station, device.owner, retries=0)
    await client.keypackages.publish(device.id, [device.key_package() for _ in range(2)])
    with refused("insufficient_storage", limit="max_keypackages_per_owner"):
        await client.keypackages.publish(device.id, [device.key_package()])


async def test_the_client_refuses_a_package_that_the_station_swapped(party):
    member, client = await party.member(), party.owner.client
    await member.publish()
    planted = sim.Device()
    planted.identity = member.device.identity
    call = client.call

    async def swapping(*request, **options):
        answer = await call(*request)
        answer["claims"][0]["keypackage"] = b64(planted.key_package())
        return answer

    client.call = swapping
    with pytest.raises(Unverified, match="endorsement"):
        await party.seat.mls.claim(member.id)


async def test_capabilities_are_not_searched_on_the_writer(party, monkeypatch):
    member, searched, suitable = await party.member(), [], keypackages.suitable

    def spy(tables, *terms):
        searched.append(isinstance(tables, Transaction))
        return suitable(tables, *terms)

    monkeypatch.setattr(keypackages, "suitable", spy)
    await member.publish(3)
    refs = await member.publish(3, capabilities=["rare"])
    racing = (party.seat.mls.claim(member.id, capabilities=["rare"]) for _ in refs)
    won = [f"sha256:{claim.ref.hex()}" for (claim,) in await asyncio.gather(*racing)]
    assert sorted(won) == sorted(refs)
    assert searched == [False] * 3
