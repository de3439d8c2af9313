"""A Commit and its Welcomes land together or not at all."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from uuid import uuid7

import pytest

from station.client import Unreachable, Unverified
from station.mls.submission import WELCOME_SIGNATURE
from station.wire import signatures
from station.wire.canonical import without
from station.wire.ids import b64
from tests.mls import simulated as sim
from tests.support import refused

FP = "failed_precondition"


def altered(submission, key, number, **members):
    """`submission` under a new key, with one Welcome changed and signed again."""
    welcomes = list(submission["welcomes"])
    host = without(welcomes[number], "producer_proof") | members
    proof = signatures.sign(key, WELCOME_SIGNATURE, host, submission["commit_event"]["created_at"])
    welcomes[number] = host | {"producer_proof": proof}
    return submission | {"welcomes": welcomes}


def stored(data_dir):
    """How many epochs, unspent claims and queued deliveries are on disk."""
    with closing(sqlite3.connect(data_dir / "station.db")) as db:
        tables = "mls_epochs", "claims", "mail"
        return tuple(db.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables)


def write_locked(data_dir):
    with closing(sqlite3.connect(data_dir / "station.db", timeout=0, isolation_level=None)) as db:
        try:
            db.executescript("BEGIN IMMEDIATE; ROLLBACK")
        except sqlite3.OperationalError:
            return True
    return False


async def test_one_bad_welcome_leaves_nothing(party):
    seat, key = party.seat, party.owner.client.key
    first, second = await party.member(), await party.member()
    claims = await seat.claim(first, second)
    (spare,) = await seat.claim(second)
    (anothers,) = await seat.of(first).claim(second)
    prepared = await seat.prepare(claims)
    good, head = prepared[0], await seat.scope.head()
    welcomes = good["welcomes"]
    changes = (
        {"keypackage_claim_ref": f"ak:keypackage_claim:{uuid7()}"},
        {"keypackage_claim_ref": claims[0].id},
        {"keypackage_claim_ref": spare.id},
        {"recipient_actor_id": first.client.actor},
        {"recipient_endpoint": {"kind": "device", "device_id": first.device.id}},
        {"commit_event_ref": (await seat.mls.status())["genesis_event_ref"]},
        {"welcome_id": welcomes[0]["welcome_id"]},
        {"ciphertext_b64": welcomes[0]["ciphertext_b64"]},
        {"ciphertext_b64": b64(b"not a Welcome")},
        {"ciphertext_b64": "not base64!"},
    )
    for bad in (
        *(altered(good, key, 1, **change) for change in changes),
        altered(good, first.client.key, 1),
        good | {"welcomes": welcomes[:1]},
        good | {"welcomes": welcomes + welcomes[:1]},
        (await seat.prepare([anothers]))[0],
    ):
        with refused(FP, "welcome_invalid"):
            await seat.mls.submit(bad)
    with refused("payload_too_large", limit="welcome_bytes"):
        await seat.mls.submit(altered(good, key, 1, ciphertext_b64=b64(bytes((1 << 20) + 1))))
    assert (await seat.scope.head(), await first.welcomes()) == (head, [])

    await seat.submit(prepared)
    assert [await first.welcomes(), await second.welcomes()] == [[each] for each in welcomes]


async def test_a_newcomer_checks_its_welcome_even_after_a_prune(party):
    seat, member = party.seat, await party.member()
    receipt = await seat.add(member)
    welcomed, mls = seat.group, member.realm.mls
    (delivery,) = await member.deliveries()
    arrival = await mls.open_welcome(delivery)
    assert (arrival.epoch, arrival.position) == (1, receipt.position)
    with pytest.raises(Unverified):
        await mls.open_welcome(replace(delivery, json=delivery.json | {"ciphertext_b64": "AA"}))

    await seat.commit()
    await seat.send()
    await seat.scope.prune(await seat.scope.head())
    assert await mls.open_welcome(delivery) == arrival
    assert (await mls.public_state(arrival.epoch)).tree == welcomed.tree.encoded


async def test_a_welcome_needs_a_recipient_who_is_still_there(party):
    member = await party.member()
    claims = await party.seat.claim(member)
    await member.realm.members.leave()
    with refused(FP, "welcome_invalid"):
        await party.seat.commit(claims)


async def test_a_retry_is_a_duplicate_and_a_claim_is_spent(party):
    seat, member = party.seat, await party.member()
    claims = await seat.claim(member)
    submission, commit = await seat.prepare(claims)
    receipts = await asyncio.gather(*(seat.mls.submit(submission) for _ in range(4)))
    assert sorted(receipt.duplicate for receipt in receipts) == [False, True, True, True]
    assert len({receipt.commit_id for receipt in receipts}) == len(await member.welcomes()) == 1
    with refused("duplicate_conflict"):
        await seat.mls.submit(submission | {"welcomes": []})

    seat.shared["group"] = sim.advance(seat.group, commit)
    await seat.commit(remove=[member])
    with refused(FP, "welcome_invalid"):
        await seat.commit(claims)


async def test_a_submission_and_its_welcomes_are_charged(make_party):
    def bucket(rate):
        return {"requests": {"rate": rate}}

    rates = {
        "window": "24h",
        "protocols": {"msa_batch": bucket(4), "mta": bucket(2), "mma": bucket(3)},
    }
    party = await make_party({"rate_limiting": rates})
    seat, members = party.seat, [await party.member() for _ in range(3)]
    await seat.add(*members[:2])
    with refused("rate_limited"):
        await seat.add(members[2])
    with refused("rate_limited"):
        await seat.mls.claim(members[2].id)
    await seat.commit()
    with refused("rate_limited"):
        await seat.commit()


async def test_a_thousand_welcomes_land_whole_or_not_at_all(serve, make_party):
    served = serve()
    party = await make_party(station=served)
    seat, crowd = party.seat, await party.crowd(people=10, devices=100)
    prepared = await seat.prepare([claim for _, claim in crowd])
    good, before, after = prepared[0], (1, 1000, 0), (2, 0, 1000)

    with refused("limit_exceeded", limit="welcomes_per_submission"):
        await seat.mls.submit(good | {"welcomes": good["welcomes"] + good["welcomes"][:1]})
    unclaimed = {"keypackage_claim_ref": f"ak:keypackage_claim:{uuid7()}"}
    with refused(FP, "welcome_invalid"):
        await seat.mls.submit(altered(good, party.owner.client.key, 999, **unclaimed))
    assert stored(served.data_dir) == before

    # Kill the Station as soon as it holds the write lock. Now and then it finishes first.
    sending = asyncio.create_task(seat.mls.submit(good))
    while not sending.done() and not write_locked(served.data_dir):
        await asyncio.sleep(0.001)
    served.kill()
    with suppress(Unreachable):
        await sending
    served = serve(data_dir=served.data_dir, listen=served.listen)
    survived = stored(served.data_dir)
    assert survived in (before, after)

    assert (await seat.submit(prepared)).duplicate == (survived == after)
    assert stored(served.data_dir) == after
    await seat.commit()
    state = await seat.mls.public_state()
    assert (len(state.leaves), state.tree_hash) == (1001, seat.group.context.tree_hash)
