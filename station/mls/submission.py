"""Arkret's rules for an MLS genesis, and for a Commit with its Welcomes.

These are the costly checks, and none needs the Realm's state, so they run before the writer.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from station.mls import binding, credential, ledger
from station.mls.codec import parse
from station.mls.credential import Endpoint
from station.mls.group import Group
from station.mls.messages import GroupInfo, PublicMessage, Welcome, parse_message
from station.mls.nodes import KeyPackage
from station.mls.tree import Tree
from station.registry import Limits
from station.wire import schema, signatures
from station.wire.canonical import Json, without
from station.wire.event import Event
from station.wire.ids import digest
from station.wire.refusal import Refusal, precondition, too_large, too_many
from station.wire.schema import Closed

WELCOME_SIGNATURE = "mls_welcome_delivery"


class DeviceEndpoint(Closed, frozen=True):
    kind: Literal["device"]
    device_id: schema.DeviceId


class Delivery(Closed, frozen=True):
    """A Welcome on its way to one device."""

    welcome_id: Annotated[str, schema.allocated_form("mls_welcome_delivery")]
    realm_id: schema.RealmId
    effective_scope: schema.StreamRef
    commit_event_ref: schema.EventId
    recipient_actor_id: schema.AccountActor
    recipient_endpoint: DeviceEndpoint
    keypackage_claim_ref: ledger.ClaimId
    ciphertext_b64: str
    producer_proof: signatures.Signature


class Submission(Closed, frozen=True):
    commit_event: dict[str, Any]
    welcomes: list[Delivery]
    idempotency_key: schema.Uuid7


class Newcomer(NamedTuple):
    """A leaf that a Commit adds."""

    endpoint: Endpoint
    keypackage_ref: str
    claim_id: str
    welcome: Json


class Epoch(NamedTuple):
    """What a verified genesis or Commit leads to."""

    number: int
    state: bytes  # The encoded Group.
    newcomers: Sequence[Newcomer]
    # What a replay could not work out from the Event alone, such as the principals that gained a
    # leaf (`added`) or lost their last one (`removed`).
    annex: Json


def bad_welcome(detail: str) -> Refusal:
    return precondition("welcome_invalid", detail)


def check_genesis(event: Event, group_info: bytes, ratchet_tree: bytes, limits: Limits) -> Epoch:
    info, tree = parse_message(group_info, GroupInfo), parse(ratchet_tree, Tree.read)
    if tree.width != 1 or info.context.confirmed_transcript_hash:
        raise precondition("mls_tree_invalid", "a new group has only its creator, and no history")
    if info.context.group_id != event.stream.encode():
        raise precondition("mls_group_mismatch", f"the MLS group's ID must be {event.stream}")
    group = Group.open(info, tree)
    _check_sender(event, credential.verify(tree.leaf(0)))
    return _epoch(event, group, [], set(), limits)


def check_commit(event: Event, welcomes: Sequence[Json], state: bytes, limits: Limits) -> Epoch:
    """Apply a Commit to the state of its base epoch. `welcomes` have passed as Deliveries."""
    before = parse(state, Group.read)
    message = parse_message(ledger.decode(event.payload["commit_bytes_b64"]), PublicMessage)
    step = before.advance(message)
    sender = credential.endpoint_of(step.sender)
    _check_sender(event, sender)
    if credential.verify(step.group.tree.leaf(message.sender)) != sender:
        raise precondition("mls_credential_invalid", "a leaf can't pass to another key or device")
    newcomers = _match_welcomes(event, step.added, welcomes)
    return _epoch(event, step.group, newcomers, _principals(before), limits)


def check_shape(json: Json, limits: Limits) -> int:
    """Check a submission but for its Event, and count its Welcomes."""
    welcomes = schema.convert(json, Submission).welcomes
    if len(welcomes) > limits.welcomes_per_submission:
        raise too_many("Welcomes", "welcomes_per_submission", limits.welcomes_per_submission)
    if any(len(each.ciphertext_b64) * 3 // 4 > limits.welcome_bytes for each in welcomes):
        raise too_large("a Welcome", "welcome_bytes", limits.welcome_bytes)
    return len(welcomes)


def _check_sender(event: Event, sender: Endpoint) -> None:
    if sender.principal != event.principal:
        raise precondition("mls_sender_mismatch", "the sender's leaf is not the Event's actor's")


def _principals(group: Group) -> set[str]:
    return {credential.endpoint_of(leaf).principal for _, leaf in group.tree.leaves()}


def _epoch(
    event: Event, group: Group, newcomers: list[Newcomer], before: set[str], limits: Limits
) -> Epoch:
    binding.check(group.context, event.payload["governance_binding"], limits)
    tree = group.tree.encoded
    if len(tree) > limits.mls_tree_bytes:
        raise too_large("the ratchet tree", "mls_tree_bytes", limits.mls_tree_bytes)
    after = _principals(group)
    state = group.encoded
    annex = {
        "epoch": group.context.epoch,
        "state_digest": digest(state),
        "public_tree_ref": f"ak:blob:{digest(tree)}",
        "added": sorted((after - before).union(each.endpoint.principal for each in newcomers)),
        "removed": sorted(before - after),
    }
    return Epoch(group.context.epoch, state, newcomers, annex)


def _match_welcomes(
    event: Event, added: Sequence[KeyPackage], welcomes: Sequence[Json]
) -> list[Newcomer]:
    # A credential is believed here because its KeyPackage must be a claimed one, and the ledger
    # takes none without checking the endorsement.
    waiting = {credential.endpoint_of(package.leaf): package for package in added}
    if len(waiting) != len(added):
        raise bad_welcome("the Commit adds one device twice")
    if len(welcomes) != len(added) or len({w["welcome_id"] for w in welcomes}) != len(added):
        raise bad_welcome(f"the Commit adds {len(added)} leaves, and each needs its own Welcome")
    newcomers = []
    for number, welcome in enumerate(welcomes):
        try:
            newcomers.append(_check_welcome(event, welcome, waiting))
        except Refusal as refusal:
            raise bad_welcome(f"$.welcomes[{number}]: {refusal.detail}") from None
    return newcomers


def _check_welcome(event: Event, welcome: Json, waiting: dict[Endpoint, KeyPackage]) -> Newcomer:
    cited = welcome["commit_event_ref"], welcome["realm_id"], welcome["effective_scope"]
    if cited != (event.id, event.realm_id, event.json["scope_ref"]):
        raise bad_welcome("it names another Commit, Realm or scope")
    principal = schema.principal_of(welcome["recipient_actor_id"])
    endpoint = Endpoint(principal, welcome["recipient_endpoint"]["device_id"])
    package = waiting.pop(endpoint, None)
    if package is None:
        raise bad_welcome("the Commit adds no leaf for its recipient")
    host = without(welcome, "producer_proof")
    signatures.check(welcome["producer_proof"], WELCOME_SIGNATURE, host, event.signer)
    if package.ref not in parse_message(ledger.decode(welcome["ciphertext_b64"]), Welcome).secrets:
        raise bad_welcome("it holds no secrets for the KeyPackage that the Commit adds")
    return Newcomer(endpoint, ledger.ref_of(package), welcome["keypackage_claim_ref"], welcome)
