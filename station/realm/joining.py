"""What stands between an outsider and a Realm: its join rule, its gates, and invitation links."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.realm import authorization
from station.realm.constraints import Duration, duration_ms
from station.realm.kind import Attempt, Need
from station.realm.state import State
from station.registry import Limits
from station.wire import ids, schema
from station.wire.canonical import Json, dumps
from station.wire.keys import Key
from station.wire.refusal import Refusal, precondition, too_many, violation
from station.wire.schema import Closed
from station.wire.signatures import check_bytes
from station.wire.times import millis

RULE = "realm_join_rule"
BUNDLE = "realm_policy_bundle"
LEFT = "_left"  # When a principal last left of their own accord.
RESTRICTED = ("restricted", "knock_restricted")
# The rules under which a principal may make each move unaided.
OPEN_TO = {"join": ("public", *RESTRICTED), "knock": ("knock", "knock_restricted")}
_LINK = "x_station_link"


class _Gate(Closed, frozen=True, tag_field="kind"):
    gate_id: Annotated[str, Meta(min_length=1)]


class Admission(_Gate, frozen=True, tag="principal_admission"):
    allowed_account_ids: list[schema.AccountId] | UnsetType = UNSET
    denied_account_ids: list[schema.AccountId] | UnsetType = UNSET
    allowed_actor_ids: list[schema.ActorId] | UnsetType = UNSET
    denied_actor_ids: list[schema.ActorId] | UnsetType = UNSET
    allowed_principal_ids: list[schema.DidCore] | UnsetType = UNSET
    denied_principal_ids: list[schema.DidCore] | UnsetType = UNSET
    allowed_did_methods: list[str] | UnsetType = UNSET


class Cooldown(_Gate, frozen=True, tag="cooldown"):
    min_interval_since_leave: Duration


class Claims(_Gate, frozen=True, tag="claim_required"):
    required_claims: list[Any]
    trusted_issuer_ids: list[Any]


class Challenge(_Gate, frozen=True, tag="challenge_response"):
    provider_did: str
    challenge_kinds: list[str]
    max_proof_age: Duration


class Parent(_Gate, frozen=True, tag="parent_membership"):
    membership_source_realm_ids: list[schema.RealmId]
    require_min_membership: Literal["join"]


class JoinPolicy(Closed, frozen=True):
    gates: Annotated[list[Admission | Cooldown | Claims | Challenge | Parent], Meta(min_length=1)]
    combinator: Literal["all", "any"]


class Link(Closed, frozen=True):
    """An inviter's word that whoever holds it may knock until it expires."""

    kind: Literal["x_station_link"]
    issuer_id: schema.DidCore
    expires_at: schema.Timestamp
    sig: Annotated[str, schema.form("[A-Za-z0-9_-]{86}", "a signature in base64url")]


def check_policy(policy: Json, limits: Limits) -> None:
    gates = policy["gates"]
    if len(gates) > limits.join_policy_gates:
        raise too_many("gates", "join_policy_gates", limits.join_policy_gates)
    if len({gate["gate_id"] for gate in gates}) < len(gates):
        raise violation("join_policy: each gate_id is used once", "join_policy_duplicate_gate_id")
    if any(gate.keys() == {"kind", "gate_id"} for gate in gates):
        raise violation("join_policy: a principal_admission gate needs at least one list")


def check_pairing(rule: str | None, bundle: Json) -> None:
    # A cooldown passes every stranger, so by itself it would leave a restricted Realm public.
    if rule in RESTRICTED and all(gate["kind"] == "cooldown" for gate in _gates(bundle)):
        detail = f"the join rule {rule} needs a join_policy with a gate other than a cooldown"
        raise precondition("join_rule_policy_mismatch", detail)


def _gates(bundle: Json) -> list[Json]:
    gates: list[Json] = bundle.get("join_policy", {}).get("gates", [])
    return gates


def rule(state: State) -> str | None:
    found: str | None = state.value(RULE)
    return found


def require_gates(attempt: Attempt, actor: Json, *, unaided: bool = False) -> None:
    """Refuse unless an actor passes the gates.

    Admission and cooldown gates bind everyone. The others are for a join that nobody vouches
    for, and never pass, as this Station checks no proofs.
    """
    for gate in _gates(attempt.state.value(BUNDLE)):
        if gate["kind"] == "principal_admission":
            passed = _admits(gate, actor)
        elif gate["kind"] == "cooldown":
            left = attempt.state.value(LEFT, schema.principal_of(actor))
            wait = duration_ms(gate["min_interval_since_leave"])
            passed = left is None or attempt.now - millis(left) >= wait
        else:
            passed = not unaided
        if not passed:
            raise gate_failed()


def gate_failed() -> Refusal:
    return precondition("gate_check_failed", "the Realm's join policy refuses this key")


def _admits(gate: Json, actor: Json) -> bool:
    principal = schema.principal_of(actor)
    # Anyone can name a new account for their key, so a denial holds for the principal.
    barred = (
        *gate.get("denied_principal_ids", ()),
        *(account["principal_id"] for account in gate.get("denied_account_ids", ())),
        *map(schema.principal_of, gate.get("denied_actor_ids", ())),
    )
    method = principal.split(":")[2]
    spellings: dict[str, list[Any]] = {
        "allowed_principal_ids": [principal],
        "allowed_account_ids": [actor.get("account_id")],
        "allowed_actor_ids": [actor],
        "allowed_did_methods": [method, f"did:{method}"],
    }
    return principal not in barred and all(
        any(name in gate[member] for name in names)
        for member, names in spellings.items()
        if member in gate
    )


def _link_input(realm_id: str, expires_at: str) -> bytes:
    return b"ak.x_station.link.v1\n" + dumps({"realm_id": realm_id, "expires_at": expires_at})


def sign_link(key: Key, realm_id: str, expires_at: str) -> Json:
    sig = ids.b64(key.sign(_link_input(realm_id, expires_at)))
    return {"kind": _LINK, "issuer_id": key.id, "expires_at": expires_at, "sig": sig}


def link_in(proofs: list[Json]) -> Link | None:
    """The link, if the proofs are one link and nothing else."""
    try:
        return schema.convert(proofs, tuple[Link])[0]
    except Refusal:
        return None


def vouches(attempt: Attempt, link: Link) -> bool:
    """Whether a link is from someone who may invite. An expired one refuses."""
    state = attempt.state
    if rule(state) == "closed":
        return False
    try:
        check_bytes(link.issuer_id, _link_input(state.realm_id, link.expires_at), link.sig, "link")
    except Refusal:
        return False
    need = Need(("ak.invite.create",))
    if not authorization.allows(state, link.issuer_id, need, attempt.settings, attempt.now):
        return False
    if millis(link.expires_at) < attempt.now:
        raise precondition("link_expired", "this link has expired: ask for a new one")
    return True
