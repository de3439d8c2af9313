"""What the other domains need to know of MLS: the send gate, and who has yet to be keyed out.

A stream is plaintext until its `ak.mls.genesis`, and encrypted for good after it. The Event kinds
themselves are in `groups`.
"""

from typing import Annotated

from msgspec import Meta

from station.realm.kind import Attempt, Write
from station.realm.state import State
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, precondition
from station.wire.schema import Base64, Closed, Counter, EventId, principal_of

GROUP = "mls_group"  # By stream.
LEAF = "_mls_leaf"  # By `leaf_key`: the principal has at least one leaf in the stream's group.
DEPARTED = "_mls_departed"  # By stream: who has a leaf, and has left since the last MLS Commit.

_Label = Annotated[str, Meta(min_length=1, max_length=255)]


class EncryptionContext(Closed, frozen=True):
    epoch: Counter
    group_state_ref: EventId


class EncryptedContent(Closed, frozen=True):
    version: _Label | Counter
    content_type: _Label
    encryption_context: EncryptionContext
    ciphertext: Base64


def is_encrypted(state: State, stream: str) -> bool:
    return state.row(GROUP, stream) is not None


def check_content(attempt: Attempt, encrypted: EncryptedContent | None) -> None:
    """The send gate, for one piece of content on the Event's stream. None stands for plaintext."""
    state, stream = attempt.state, attempt.event.stream
    group = state.value(GROUP, stream)
    if encrypted is None:
        if group is not None:
            raise precondition("mls_activation_required", "this scope takes only encrypted content")
        return
    if group is None:
        raise no_group()
    uncovered = group["covered_key_access_revision"] < group["current_key_access_revision"]
    if uncovered or state.row(DEPARTED, stream):
        detail = "the members have changed: send an ak.mls.commit that covers the change first"
        raise precondition("epoch_update_required", detail)
    context = encrypted.encryption_context
    check_epoch(group, context.epoch, context.group_state_ref)


def no_group() -> Refusal:
    return precondition("mls_group_missing", "this scope has no MLS group: send ak.mls.genesis")


def check_epoch(group: Json, epoch: int, state_ref: str) -> None:
    current = group["epoch"], group["current_mls_commit_event_ref"]
    if (epoch, state_ref) != current:
        detail = f"the group is at epoch {current[0]}, made by {current[1]}: catch up and try again"
        raise Refusal(Code.EPOCH_MISMATCH, detail)


def members_changed(write: Write) -> None:
    """Call when an Event has moved its `member_id`, or else its actor, into or out of `join`."""
    state, event = write.state, write.event
    principal = principal_of(event.payload.get("member_id", event.actor))
    if group := state.value(GROUP, event.stream):
        revision = group["current_key_access_revision"] + 1
        put_group(write, group | {"current_key_access_revision": revision})
    # Leaving the Realm ends access to its Circles too, with no Event on their streams.
    for stream in groups_of(state, principal):
        departed = state.value(DEPARTED, stream, [])
        if event.stream in (stream, event.realm_id) and principal not in departed:
            write.put(DEPARTED, stream, [*departed, principal])


def put_group(write: Write, group: Json) -> None:
    write.put(GROUP, write.event.stream, group, {"effective_scope": group["effective_scope"]})


def leaf_key(principal: str, stream: str) -> str:
    return f"{principal} {stream}"


def groups_of(state: State, principal: str) -> list[str]:
    """The streams in whose groups a principal has a leaf."""
    prefix = leaf_key(principal, "")
    return [row.key.removeprefix(prefix) for row in state.rows(LEAF, prefix)]
