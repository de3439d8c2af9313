"""The authority bundle: the signed chain from a Realm's genesis to the Station that governs it."""

from typing import Annotated, Any

from station.registry import Limits
from station.wire import keys, schema, signatures
from station.wire.canonical import Json, dumps, without
from station.wire.commit import Commit, Governor, check_commit, check_covers
from station.wire.event import GENESIS, Envelope, Event, check_id, check_proof, read_event
from station.wire.ids import content_id
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal
from station.wire.schema import Closed
from station.wire.signatures import Signature
from station.wire.times import millis, timestamp

CHANGE = "ak.realm.governance_station.change"
EVIDENCE = "/_station/evidence"
OLD, NEW = "old_authority_signature", "new_authority_acceptance_signature"
HANDOFF_SIGNATURES = {
    OLD: "realm_authority_handoff_old",
    NEW: "realm_authority_handoff_new_acceptance",
}
_ASSERTION = "realm_authority_current_assertion"

HandoffId = Annotated[str, schema.token_form("realm_authority_handoff")]


class Head(Closed, frozen=True):
    stream_ref: schema.StreamRef
    stream_position: schema.Counter
    commit_id: schema.CommitId


class Terms(Closed, frozen=True):
    """What both Stations sign in a handoff."""

    handoff_id: HandoffId
    realm_id: schema.RealmId
    from_generation: schema.Counter
    to_generation: schema.Counter
    from_service_id: schema.DidCore
    to_service_id: schema.DidCore
    final_stream_heads_digest: schema.Digest
    snapshot_ref: Annotated[str, schema.token_form("realm_snapshot")]
    change_event_ref: schema.EventId
    change_commit_id: schema.CommitId


class Offer(Terms, frozen=True):
    old_authority_signature: Signature


class Handoff(Offer, frozen=True):
    new_authority_acceptance_signature: Signature


class Transition(Closed, frozen=True):
    change_event: Envelope
    change_commit: Commit
    handoff: Handoff


class Assertion(Closed, frozen=True):
    realm_id: schema.RealmId
    current_generation: schema.Counter
    current_service_id: schema.DidCore
    last_handoff_ref: HandoffId | None
    realm_stream_head: Head
    nonce: schema.Nonce
    expires_at: schema.Timestamp
    signature: Signature


class Chain(Closed, frozen=True):
    """The part of a bundle that anyone may pass on. It can be stale, and never false."""

    realm_id: schema.RealmId
    genesis_event: Envelope
    genesis_commit: Commit
    authority_transitions: list[Transition]


class Bundle(Chain, frozen=True):
    current_generation: schema.Counter
    current_service_id: schema.DidCore
    current_route_record: dict[str, Any]
    realm_stream_head: Head
    bundle_issued_at: schema.Timestamp
    current_assertion: Assertion


def make_chain(genesis: Json, transitions: list[Json]) -> Json:
    """`genesis` is the View at position 0."""
    return {
        "realm_id": genesis["commit"]["realm_id"],
        "genesis_event": genesis["event"],
        "genesis_commit": genesis["commit"],
        "authority_transitions": transitions,
    }


def make_bundle(
    key: Key, genesis: Json, transitions: list[Json], head: Json, nonce: str, now: int, until: int
) -> Json:
    """The bundle of a Realm that `key` governs. `genesis` is the View at position 0."""
    claims = {
        "realm_id": genesis["commit"]["realm_id"],
        "current_generation": len(transitions),
        "current_service_id": key.id,
        "realm_stream_head": head,
    }
    assertion = claims | {
        "last_handoff_ref": transitions[-1]["handoff"]["handoff_id"] if transitions else None,
        "nonce": nonce,
        "expires_at": timestamp(until),
    }
    assertion["signature"] = signatures.sign(key, _ASSERTION, assertion, timestamp(now))
    return claims | {
        **make_chain(genesis, transitions),
        "current_route_record": _route_record(key),
        "bundle_issued_at": timestamp(now),
        "current_assertion": assertion,
    }


def _route_record(key: Key) -> Json:
    method = {
        "id": key.method,
        "type": "Multikey",
        "controller": key.did,
        "publicKeyMultibase": key.did.removeprefix(keys.DID_PREFIX),
    }
    return {
        "service_id": key.id,
        "service_kind": "station",
        "method_history_evidence": {"method": "key"},
        "normalized_did_document": {
            "id": key.did,
            "verificationMethod": [method],
            "assertionMethod": [key.method],
        },
    }


def first_governor(genesis: Event) -> Governor:
    station = genesis.payload.get("object")
    station = station.get("governance_station_id") if isinstance(station, dict) else None
    if genesis.kind != GENESIS or not isinstance(station, str):
        raise _broken("the first Event is not a Realm's genesis")
    return Governor(station, 0, genesis.id)


def handoff_id(handoff: Json) -> str:
    preimage = dumps(without(handoff, "handoff_id", *HANDOFF_SIGNATURES))
    return content_id("realm_authority_handoff", preimage)


def make_terms(change: Json, governor: Governor, heads_digest: str, snapshot_id: str) -> Json:
    """The unsigned handoff that the View `change` allows."""
    terms = {
        "realm_id": change["commit"]["realm_id"],
        "from_generation": governor.generation,
        "to_generation": governor.generation + 1,
        "from_service_id": governor.service_id,
        "to_service_id": change["event"]["payload"]["new_governance_station_id"],
        "final_stream_heads_digest": heads_digest,
        "snapshot_ref": snapshot_id,
        "change_event_ref": change["commit"]["event_ref"],
        "change_commit_id": change["commit"]["commit_id"],
    }
    return terms | {"handoff_id": handoff_id(terms)}


def sign_handoff(key: Key, handoff: Json, member: str, now: int) -> Json:
    """The handoff with one more signature, as OLD or as NEW."""
    terms = without(handoff, *HANDOFF_SIGNATURES)
    signature = signatures.sign(key, HANDOFF_SIGNATURES[member], terms, timestamp(now))
    return handoff | {member: signature}


def make_transition(change: Json, handoff: Json) -> Json:
    return {"change_event": change["event"], "change_commit": change["commit"], "handoff": handoff}


def governor_before(transition: Json) -> Governor:
    """The governor that a checked transition leads away from."""
    handoff, right = transition["handoff"], transition["change_commit"]["authority_ref"]
    return Governor(handoff["from_service_id"], handoff["from_generation"], right)


def check_transition(json: Json, realm_id: str, governor: Governor, limits: Limits) -> Governor:
    """Check one handoff away from `governor`, and return the governor after it."""
    step = schema.convert(json, Transition, "$.authority_transitions")
    change = _checked(json["change_event"], limits)
    check_commit(json["change_commit"], governor)
    check_covers(json["change_commit"], change)
    handoff = step.handoff
    stated = (
        (change.kind, CHANGE),
        (change.stream, realm_id),
        (change.payload.get("expected_governance_generation"), governor.generation),
        (change.payload.get("new_governance_station_id"), handoff.to_service_id),
        (handoff.handoff_id, handoff_id(json["handoff"])),
        (handoff.realm_id, realm_id),
        (handoff.from_service_id, governor.service_id),
        (handoff.from_generation, governor.generation),
        (handoff.to_generation, governor.generation + 1),
        (handoff.change_event_ref, change.id),
        (handoff.change_commit_id, step.change_commit.commit_id),
    )
    if any(found != wanted for found, wanted in stated):
        raise _broken(f"the handoff from generation {governor.generation} is inconsistent")
    host = without(json["handoff"], *HANDOFF_SIGNATURES)
    signers = (handoff.from_service_id, handoff.to_service_id)
    for (member, name), signer in zip(HANDOFF_SIGNATURES.items(), signers, strict=True):
        signatures.check(json["handoff"][member], name, host, signer)
    return Governor(handoff.to_service_id, handoff.to_generation, handoff.handoff_id)


def check_chain(json: Json, realm_id: str, limits: Limits) -> list[Governor]:
    """Check the members of a Chain, in it or in a bundle. Returns each generation's governor."""
    genesis = _checked(json["genesis_event"], limits)
    if not genesis.realm_id == json["realm_id"] == realm_id:
        raise _broken("the bundle is another Realm's")
    chain = [first_governor(genesis)]
    check_commit(json["genesis_commit"], chain[0])
    check_covers(json["genesis_commit"], genesis)
    for transition in json["authority_transitions"]:
        chain.append(check_transition(transition, realm_id, chain[-1], limits))
    return chain


def check_bundle(json: Any, realm_id: str, nonce: str, limits: Limits) -> list[Governor]:
    """Check a bundle that was asked for with `nonce`. Returns each generation's governor."""
    bundle = schema.convert(json, Bundle)
    chain = check_chain(json, realm_id, limits)
    current, assertion = chain[-1], bundle.current_assertion
    if not (
        assertion.realm_id == realm_id
        and assertion.current_generation == bundle.current_generation == current.generation
        and assertion.current_service_id == bundle.current_service_id == current.service_id
        and assertion.last_handoff_ref == (current.authority_ref if current.generation else None)
        and assertion.realm_stream_head == bundle.realm_stream_head
        and assertion.nonce == nonce
        and millis(assertion.expires_at) > millis(bundle.bundle_issued_at)
    ):
        raise _broken("the assertion does not agree with the bundle and the request")
    signed = json["current_assertion"]
    signatures.check(
        signed["signature"], _ASSERTION, without(signed, "signature"), current.service_id
    )
    return chain


def _checked(json: Json, limits: Limits) -> Event:
    event = read_event(json, limits)
    check_id(event)
    check_proof(event)
    return event


def _broken(detail: str) -> Refusal:
    return Refusal(Code.SIGNATURE_INVALID, detail, reason="authority_chain_invalid")
