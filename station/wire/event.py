"""The Event envelope: its shape, its ID and its producer's proof.

A receiver takes the protocol's steps in order: `read_event` (size and shape), the payload's
own schema, `check_id`, then `check_proof`.
"""

from hashlib import sha256
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.registry import Limits
from station.wire import keys, schema
from station.wire.canonical import Json, dumps, too_nested, without
from station.wire.ids import b64, hashed_id, retype
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, too_deep, too_large, too_many, violation
from station.wire.schema import Closed, form
from station.wire.signatures import check_bytes

GENESIS = "ak.realm.create"
JWS_HEADER = b64(b'{"alg":"Ed25519"}')
_DETACHED = f"{JWS_HEADER}.."


class GenesisRef(Closed, frozen=True, tag_field="kind", tag="realm_genesis"):
    pass


class SemanticRef(Closed, frozen=True):
    id: Annotated[str, schema.token_form("event", "grant")]
    role: Annotated[str, form("[a-z][a-z0-9_]{0,63}", "a role like parent_event")]
    critical: bool


class ProducerProof(Closed, frozen=True):
    kind: Literal["detached_jws"]
    verification_method: schema.Method
    event_digest: schema.Digest
    created_at: schema.Timestamp
    jws: str
    domain: str | UnsetType = UNSET
    audience: str | list[str] | UnsetType = UNSET


class Envelope(Closed, frozen=True):
    """A signed Event."""

    event_id: schema.EventId
    kind: Annotated[
        str, form("ak(?:\\.[a-z0-9_]+)+", "a kind like ak.message.create", max_length=128)
    ]
    scope_ref: schema.RealmRef | schema.CircleRef | schema.SidecarRef | GenesisRef
    actor_id: schema.ActorId
    created_at: schema.Timestamp
    payload: dict[str, Any]
    producer_proof: ProducerProof
    realm_id: schema.RealmId | UnsetType = UNSET
    executed_by: schema.ActorId | UnsetType = UNSET
    authorization_ref: (
        Annotated[
            str,
            form(
                "ak:(?:grant|event):[A-Za-z0-9_-]{44}|did:[!-~]+",
                "a grant ID, an Event ID or a DID URL",
            ),
        ]
        | UnsetType
    ) = UNSET
    applet_id: Annotated[str, schema.allocated_form("applet")] | UnsetType = UNSET
    external_ref: str | dict[str, Any] | UnsetType = UNSET
    semantic_refs: Annotated[list[SemanticRef], Meta(min_length=1)] | UnsetType = UNSET


class Event:
    """An Event, or an erased one's stub, with the members that everything asks for at hand."""

    __slots__ = ("actor", "id", "json", "kind", "payload", "principal", "raw", "realm_id", "stream")

    def __init__(self, json: Json, raw: bytes | None = None) -> None:
        self.json = json
        self.raw = raw or dumps(json)
        self.id: str = json["event_id"]
        self.kind: str = json["kind"]
        self.actor: Json = json["actor_id"]
        self.payload: Json = json["payload"]
        self.principal = schema.principal_of(self.actor)
        if self.kind == GENESIS:
            self.realm_id = self.stream = retype(self.id, "realm")
        else:
            self.realm_id = json["realm_id"]
            self.stream = schema.stream_of(json["scope_ref"])

    @property
    def signer(self) -> str:
        """The core of the key that must have signed."""
        executor = self.json.get("executed_by")
        return schema.principal_of(executor) if executor else self.principal

    def object_id(self, kind: str) -> str:
        """The ID of the `kind` that this Event creates."""
        return retype(self.id, kind)


def read_event(json: Any, limits: Limits, where: str = "$.event") -> Event:
    """Check the size and the shape of an Event taken from parsed JSON."""
    raw = dumps(json)
    if len(raw) > limits.event_bytes:
        raise too_large("the Event", "event_bytes", limits.event_bytes)
    if too_nested(raw, limits.event_depth):
        raise too_deep("the Event", "event_depth", limits.event_depth)
    envelope = schema.convert(json, Envelope, where)
    scope = envelope.scope_ref
    if isinstance(scope, GenesisRef) != (envelope.kind == GENESIS):
        detail = f"{where}.scope_ref: realm_genesis is the scope of {GENESIS}, and of it alone"
        raise violation(detail, "realm_id_not_event_derived")
    if isinstance(scope, GenesisRef):
        if envelope.realm_id:
            raise violation(f"{where}.realm_id: {GENESIS} has none", "realm_id_not_event_derived")
    elif envelope.realm_id != scope.realm_id:
        raise violation(f"{where}.realm_id: must equal that of scope_ref")
    if (envelope.executed_by or envelope.applet_id) and not envelope.authorization_ref:
        raise violation(f"{where}: executed_by and applet_id need authorization_ref")
    if envelope.external_ref is not UNSET and not envelope.applet_id:
        raise violation(f"{where}: external_ref needs applet_id")
    if envelope.semantic_refs:
        _check_refs(envelope.semantic_refs, limits, f"{where}.semantic_refs")
    return Event(json, raw)


def _check_refs(refs: list[SemanticRef], limits: Limits, where: str) -> None:
    if len(refs) > limits.semantic_refs:
        raise too_many("semantic_refs", "semantic_refs", limits.semantic_refs)
    if sum(ref.role == "authorized_by" for ref in refs) > limits.authorized_by_refs:
        raise too_many("authorized_by references", "authorized_by_refs", limits.authorized_by_refs)
    if len(set(refs)) < len(refs):
        raise violation(f"{where}: references must be distinct")
    if any((ref.role == "authorized_by") != ref.id.startswith("ak:grant:") for ref in refs):
        raise violation(f"{where}: authorized_by takes a grant ID, and other roles an Event ID")


def preimage(json: Json) -> bytes:
    """The bytes that an Event's ID and digest are made from."""
    return dumps(without(json, "event_id", "producer_proof"))


def identify(json: Json) -> tuple[str, str]:
    """The ID and the digest that an Event should carry."""
    hashed = sha256(preimage(json)).digest()
    return hashed_id("event", hashed), "sha256:" + hashed.hex()


def signing_input(actor: Json, proof: Json) -> bytes:
    """What the producer signs: the JWS header and the binding of `proof` to `actor`."""
    binding = without(proof, "kind", "jws")
    binding["context"] = "ak.event_proof.v1"
    binding["actor_id"] = actor
    return f"{JWS_HEADER}.{b64(dumps(binding))}".encode()


def check_id(event: Event) -> None:
    event_id, event_digest = identify(event.json)
    if event.id != event_id:
        raise violation(f"event_id does not match the content, whose ID is {event_id}")
    if event.json["producer_proof"]["event_digest"] != event_digest:
        detail = f"producer_proof.event_digest does not match the content's, {event_digest}"
        raise Refusal(Code.DIGEST_MISMATCH, detail)


def check_proof(event: Event) -> None:
    proof, signer = event.json["producer_proof"], event.signer
    if proof["verification_method"] != keys.method_of(signer):
        detail = "producer_proof.verification_method must be the did:key of the Event's actor"
        raise Refusal(Code.SIGNATURE_INVALID, detail)
    if not proof["jws"].startswith(_DETACHED):
        raise Refusal(Code.SIGNATURE_INVALID, f"producer_proof.jws must begin with {_DETACHED}")
    signature = proof["jws"].removeprefix(_DETACHED)
    check_bytes(signer, signing_input(event.actor, proof), signature, "producer_proof.jws")


def sign_event(
    key: Key, kind: str, scope: Json, actor: Json, payload: Json, created_at: str, **members: Any
) -> Event:
    """Make an Event. `members` are optional ones, such as `semantic_refs`."""
    json: Json = {
        "actor_id": actor,
        "created_at": created_at,
        "kind": kind,
        "payload": payload,
        "scope_ref": scope,
        **members,
    }
    if "realm_id" in scope:
        json["realm_id"] = scope["realm_id"]
    json["event_id"], event_digest = identify(json)
    proof = {
        "created_at": created_at,
        "event_digest": event_digest,
        "kind": "detached_jws",
        "verification_method": key.method,
    }
    proof["jws"] = _DETACHED + b64(key.sign(signing_input(actor, proof)))
    json["producer_proof"] = proof
    return Event(json)
