"""The wire layer against published vectors: Arkret, RFC 8785, RFC 8032 and did:key."""

import json

import pytest
import rfc8785

from station.registry import defaults
from station.wire import canonical, commit, event, ids, keys, schema, signatures
from station.wire.bundle import first_governor
from station.wire.keys import Key
from tests.support import refused

LIMITS = defaults().limits


@pytest.fixture
def load(vectors):
    return lambda name: json.loads((vectors / name).read_bytes())


def key_of(file, case):
    return Key(bytes.fromhex(file["keys"][case["key"]]["private_seed_hex"]))


def test_canonical_json(load):
    for case in load("arkret/canonical_json.json")["cases"]:
        data = canonical.dumps(case["input"])
        assert data.decode() == case["canonical"]
        assert ids.digest(case["digest_prefix"].encode() + data) == case["digest"]


def test_event_ids(load):
    file = load("arkret/event_ids.json")
    for case in file["cases"]:
        assert event.preimage(case["preimage"]).decode() == case["canonical"]
        assert event.identify(case["preimage"]) == (case["event_id"], case["event_digest"])
        assert ids.retype(case["event_id"], "realm") == case["realm_id"]
        schema.convert(case["realm_id"], schema.RealmId)
    for case in file["rejected"]:
        with refused("schema_violation"):
            schema.convert(case["realm_id"], schema.RealmId)


def test_producer_proofs(load):
    file = load("arkret/producer_proofs.json")
    for case in file["cases"]:
        binding = case["binding"]
        proof = canonical.without(binding, "context", "actor_id")
        signed = event.signing_input(binding["actor_id"], proof)
        assert signed.decode() == case["signing_input"]
        assert f"{event.JWS_HEADER}..{ids.b64(key_of(file, case).sign(signed))}" == case["jws"]
        if "event" in case:
            event.check_id(event.read_event(case["event"], LIMITS))


def test_object_signatures(load):
    file = load("arkret/object_signatures.json")
    for case in file["cases"]:
        key, signature = key_of(file, case), case["signature"]
        name = signature["context"].removeprefix("ak.").removesuffix("_signature.v1")
        digest = ids.digest(canonical.dumps(case["unsigned"]))
        unsigned = signatures.statement(
            name, signature["verification_method"], digest, signature["created_at"]
        )
        signed = signatures.signing_input(unsigned)
        assert signed.decode() == case["signing_input"]
        assert unsigned | {"sig": ids.b64(key.sign(signed))} == signature
        signatures.check_bytes(key.id, signed, signature["sig"], name)


def test_worked_example(load):
    example = load("arkret/worked_example.json")
    actor = Key(bytes.fromhex(example["actor_private_seed_hex"]))
    station = Key(bytes.fromhex(example["station_private_seed_hex"]))
    assert (actor.did, station.did) == (example["actor_did"], example["station_did"])

    wanted = example["event"]
    members = (wanted[name] for name in ("kind", "scope_ref", "actor_id", "payload", "created_at"))
    made = event.sign_event(actor, *members)
    assert made.json == wanted
    assert len(made.raw) == example["event_canonical_length"]
    assert ids.digest(made.raw) == example["event_canonical_digest"]
    event.check_proof(event.read_event(wanted, LIMITS))

    governor = first_governor(made)
    signed = commit.draft_commit(made, 0, None, governor, example["commit"]["committed_at"])
    assert canonical.dumps(signed).decode() == example["commit_unsigned_canonical"]
    commit.sign_commit(station, signed)
    assert signed == example["commit"]
    commit.check_commit(signed, governor)
    commit.check_covers(signed, made)


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_rfc8785(vectors, name):
    """What Arkret's profile allows comes out as published, and the rest is refused."""
    source = (vectors / "jcs/input" / f"{name}.json").read_bytes()
    wanted = (vectors / "jcs/output" / f"{name}.json").read_bytes()
    assert rfc8785.dumps(json.loads(source)) == wanted
    if name != "values":  # The only one whose output has floats.
        assert canonical.dumps(json.loads(wanted)) == wanted
    if name in ("arrays", "french"):
        assert canonical.dumps(canonical.parse(source, LIMITS)) == wanted
    else:  # Floats, or text that is not NFC.
        with refused("json_invalid"):
            canonical.parse(source, LIMITS)


def test_rfc8032(load):
    for case in load("ed25519/rfc8032.json"):
        names = ("secret_key", "public_key", "message", "signature")
        seed, public, message, signature = (bytes.fromhex(case[name]) for name in names)
        assert Key(seed).public == public
        assert Key(seed).sign(message) == signature
        assert keys.verify(public, message, signature)
        assert not keys.verify(public, message + b"x", signature)


def test_did_key(load):
    for did, case in load("did-key/ed25519-x25519.json").items():
        key = Key(bytes.fromhex(case["seed"]))
        assert key.did == did
        assert keys.public_of(keys.core_of(did)) == key.public
