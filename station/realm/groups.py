"""`ak.mls.genesis` and `ak.mls.commit`: one MLS group for each stream.

The MLS bytes are verified before the writer, by `station.mls.submission`, whose findings arrive
here as the annex. What is left is whether the Event fits the Realm as it is now.
"""

from dataclasses import replace
from typing import Annotated, Any

from msgspec import UNSET, UnsetType

from station.mls import suite
from station.mls.binding import mismatch
from station.mls.errors import unsupported
from station.realm import encryption, gate, standing
from station.realm.encryption import DEPARTED, GROUP, LEAF
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.state import State
from station.wire import schema
from station.wire.canonical import Json, dumps
from station.wire.ids import kind_of
from station.wire.refusal import precondition, too_many, violation
from station.wire.schema import BlobRef, Closed, Counter, EventId

GENESIS = "ak.mls.genesis"
COMMIT = "ak.mls.commit"


class Binding(Closed, frozen=True):
    effective_scope: schema.StreamRef
    base_group_state_ref: EventId | None
    previous_epoch: Counter
    next_epoch: Counter
    key_access_revision: Counter


class Genesis(Closed, frozen=True):
    cipher_suite: str
    group_info_ref: BlobRef
    ratchet_tree_ref: BlobRef
    governance_binding: Binding
    created_at: schema.Timestamp


class Commit(Closed, frozen=True):
    base_group_state_ref: EventId
    previous_epoch: Counter
    next_epoch: Counter
    covers_key_access_revision: Counter
    commit_bytes_b64: str
    governance_binding: Binding
    commit_message_ref: Annotated[str, schema.form("[!-~]{1,256}", "a reference")] | UnsetType = (
        UNSET
    )


def binding_after(scope: Json, group: Json | None) -> Json:
    """The binding of the epoch that follows an `mls_group` row, or of a genesis."""
    return {
        "effective_scope": scope,
        "base_group_state_ref": group["current_mls_commit_event_ref"] if group else None,
        "previous_epoch": group["epoch"] if group else 0,
        "next_epoch": group["epoch"] + 1 if group else 0,
        "key_access_revision": group["current_key_access_revision"] if group else 0,
    }


def commit_payload(binding: Json) -> Json:
    """The members of a Commit's payload that restate its binding."""
    return {
        "base_group_state_ref": binding["base_group_state_ref"],
        "previous_epoch": binding["previous_epoch"],
        "next_epoch": binding["next_epoch"],
        "covers_key_access_revision": binding["key_access_revision"],
        "governance_binding": binding,
    }


def preflight(attempt: Attempt, payload: Genesis | Commit) -> None:
    """Every check but those that need the annex, to spare the work of making one in vain."""
    kind = next(kind for kind in KINDS if kind.name == attempt.event.kind)
    gate.admit(attempt, replace(kind, check=_check_base), payload)


def _need(attempt: Attempt, payload: Genesis | Commit) -> Need | None:
    return None if kind_of(attempt.event.stream) == "sidecar" else Need((attempt.event.kind,))


def _check_base(attempt: Attempt, payload: Genesis | Commit) -> None:
    event = attempt.event
    group = attempt.state.value(GROUP, event.stream)
    binding = binding_after(event.json["scope_ref"], group)
    if isinstance(payload, Genesis):
        if group is not None:
            raise precondition("mls_activation_irreversible", "this scope already has its group")
        if payload.cipher_suite != suite.NAME:
            raise unsupported(f"a cipher suite other than {suite.NAME}")
        if payload.created_at != event.json["created_at"]:
            raise violation("$.event.payload.created_at: must equal the Event's")
        expected = {"governance_binding": binding}
    else:
        if group is None:
            raise encryption.no_group()
        encryption.check_epoch(group, payload.previous_epoch, payload.base_group_state_ref)
        expected = commit_payload(binding)
    for name, value in expected.items():
        if event.payload[name] != value:
            raise mismatch(f"{name} must now be {dumps(value).decode()}")


def _check(attempt: Attempt, payload: Genesis | Commit) -> None:
    _check_base(attempt, payload)
    state, stream, annex = attempt.state, attempt.event.stream, attempt.annex or {}
    if "public_tree_ref" not in annex:
        detail = "an MLS Event goes to submit by itself, and a Commit as commit_event with welcomes"
        raise violation(detail)
    for principal in set(state.value(DEPARTED, stream, ())).difference(annex["removed"]):
        if not standing.is_in(state, principal, stream):
            detail = f"{principal} has left, so the Commit must remove each of their leaves"
            raise precondition("mls_removal_required", detail)
    most = attempt.settings.limits.mls_circles_per_actor
    for principal in annex["added"]:
        if not standing.is_in(state, principal, stream):
            raise precondition("welcome_invalid", f"{principal} has not joined this scope")
        if kind_of(stream) == "circle" and _in_too_many(state, principal, stream, most):
            raise too_many(f"MLS Circles for {principal}", "mls_circles_per_actor", most)


def _in_too_many(state: State, principal: str, stream: str, most: int) -> bool:
    others = encryption.groups_of(state, principal)
    if stream in others or len(others) < most:
        return False
    active = [
        other
        for other in others
        if state.value(standing.CIRCLE, other, {}).get("state") == "active"
        and standing.is_in(state, principal, other)
    ]
    return len(active) >= most


def _apply(write: Write, payload: Genesis | Commit) -> None:
    event, annex, binding = write.event, write.annex, payload.governance_binding
    assert annex is not None, "an MLS Event is stored and mirrored with its annex"
    group = write.state.value(GROUP, event.stream) or {
        "effective_scope": event.json["scope_ref"],
        "genesis_event_ref": event.id,
        "cipher_suite": suite.NAME,
        "current_key_access_revision": 0,
    }
    moved = {
        "current_mls_commit_event_ref": event.id,
        "epoch": binding.next_epoch,
        "covered_key_access_revision": binding.key_access_revision,
        "public_tree_ref": annex["public_tree_ref"],
    }
    encryption.put_group(write, group | moved)
    write.remove(DEPARTED, event.stream)
    for principal in annex["removed"]:
        write.remove(LEAF, encryption.leaf_key(principal, event.stream))
    for principal in annex["added"]:
        write.put(LEAF, encryption.leaf_key(principal, event.stream), True)


KINDS: tuple[Kind[Any], ...] = (
    Kind(GENESIS, Genesis, _apply, _check, _need, ANY_STREAM),
    Kind(COMMIT, Commit, _apply, _check, _need, ANY_STREAM),
)
