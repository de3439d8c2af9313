"""Approvals: other members' signatures, sent beside an Event whose grant asks for them.

They are never stored. Only a hash of each nonce is, so that an approval is spent once.
"""

from typing import Annotated, Literal

from msgspec import Meta

from station.realm import constraints, standing
from station.realm.kind import Attempt, Write
from station.wire import ids, keys, schema
from station.wire.canonical import Json, dumps
from station.wire.event import Event
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, precondition, too_many
from station.wire.schema import Closed
from station.wire.signatures import check_bytes
from station.wire.times import millis

TOLERANCE = "ak.time_tolerance.approval_approved_at.v1"
OPERATION = "ak.self.events.command.submit.v1"
SPENT = "approval_nonces"  # In a Commit's annex.
_NONCE = "_approval_nonce"


class _GrantContext(Closed, frozen=True, tag_field="context_kind", tag="grant"):
    grant_id: schema.GrantId


class _RealmContext(Closed, frozen=True, tag_field="context_kind", tag="realm_governance"):
    pass


class _Target(Closed, frozen=True):
    target_kind: Literal["event"]
    event_id: schema.EventId


class _Input(Closed, frozen=True):
    approval_context: _GrantContext | _RealmContext
    approval_target: _Target
    request_canonical_digest: schema.Digest
    operation: str
    action: str
    realm_id: schema.RealmId
    initiating_actor_id: schema.ActorId
    approver_did: Annotated[str, schema.form("did:key:[A-Za-z0-9]{48}", "a did:key identity")]
    approved_at: schema.Timestamp
    nonce: Annotated[str, Meta(min_length=1)]


class _Proof(Closed, frozen=True):
    verification_method: schema.Method
    sig: schema.Base64


class Approval(Closed, frozen=True):
    input: _Input
    proof: _Proof


def _subject(event: Event) -> Json:
    """The members of an approval's input that tie it to one signed Event."""
    return {
        "approval_target": {"target_kind": "event", "event_id": event.id},
        "request_canonical_digest": ids.digest(event.raw),
        "operation": OPERATION,
        "realm_id": event.realm_id,
        "initiating_actor_id": event.actor,
    }


def _signing_input(approved: Json) -> bytes:
    return b"ak.approval.signature.v1\n" + dumps(approved)


def sign(key: Key, event: Event, grant_id: str, approved_at: str, nonce: str) -> Json:
    """Approve an Event, for the grant that holds the approval constraint."""
    approved = _subject(event) | {
        "approval_context": {"context_kind": "grant", "grant_id": grant_id},
        "action": event.kind,
        "approver_did": key.did,
        "approved_at": approved_at,
        "nonce": nonce,
    }
    sig = ids.b64(key.sign(_signing_input(approved)))
    return {"input": approved, "proof": {"verification_method": key.method, "sig": sig}}


def verified(attempt: Attempt, actions: tuple[str, ...]) -> dict[str, Json]:
    """The inputs of an Event's approvals, by the hash of their nonces. Any bad one refuses."""
    event, most = attempt.event, attempt.settings.limits.approval_signatures
    if len(attempt.approvals) > most:
        raise too_many("approval_signatures", "approval_signatures", most)
    schema.convert(attempt.approvals, list[Approval], "$.approval_signatures")
    subject, found = _subject(event) if attempt.approvals else {}, {}
    for approval in attempt.approvals:
        approved, proof = approval["input"], approval["proof"]
        approver = _approver(approved)
        if approved | subject != approved or approved["action"] not in (event.kind, *actions):
            raise precondition("approval_target_mismatch", "an approval is for another Event")
        if proof["verification_method"] != keys.method_of(approver):
            raise Refusal(Code.SIGNATURE_INVALID, "an approval is not signed by its approver_did")
        check_bytes(approver, _signing_input(approved), proof["sig"], "an approval's signature")
        tolerance = attempt.settings.tolerance(TOLERANCE)
        if not tolerance.accepts_start(millis(approved["approved_at"]), attempt.now):
            raise precondition("approval_time_invalid", "an approval's approved_at is yet to come")
        spent = ids.digest(dumps([approver, approved["nonce"]]))
        if spent in found or attempt.state.row(_NONCE, spent):
            raise precondition("approval_nonce_reused", "an approval's nonce has been used before")
        found[spent] = approved
    return found


def _approver(approved: Json) -> str:
    return keys.CORE_PREFIX + str(approved["approver_did"]).removeprefix(keys.DID_PREFIX)


def suffice(attempt: Attempt, approvals: dict[str, Json], grant: Json, constraint: Json) -> bool:
    """Whether enough of a constraint's approvers have approved in time.

    The author doesn't count. Nor does the grant's holder, who could delegate to a second key.
    """
    listed = {schema.principal_of(actor) for actor in constraint.get("approval_actor_ids", ())}
    earliest = max(grant["issued_at"], constraints.window(grant)[0])
    timeout = constraint.get("timeout")
    approvers = set()
    for approved in approvals.values():
        if approved["approval_context"].get("grant_id") != grant["id"]:
            continue
        if approved["approved_at"] < earliest:
            raise precondition("approval_time_invalid", "an approval is older than its grant")
        age = attempt.now - millis(approved["approved_at"])
        if not timeout or age <= constraints.duration_ms(timeout):
            approvers.add(_approver(approved))
    counted = (approvers & listed) - {
        attempt.event.principal,
        schema.principal_of(grant["subject"]),
    }
    present = sum(standing.member(attempt.state, approver) is not None for approver in counted)
    return present >= int(constraint.get("approval_threshold", 1))


def spend(write: Write, annex: Json) -> None:
    for spent in annex.get(SPENT, ()):
        write.put(_NONCE, spent, None)
