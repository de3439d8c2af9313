"""Commits, and the entries that pair them with their Events in a stream."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, UnsetType

from station.wire import schema, signatures
from station.wire.canonical import Json, dumps
from station.wire.event import Envelope, Event
from station.wire.ids import content_id
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, violation
from station.wire.schema import Closed

_OPEN = b'{"commit":'
_EVENT = b',"event":'
_WITHHELD = b',"event_disclosure":{"status":"withheld"}}'


class Commit(Closed, frozen=True):
    commit_id: schema.CommitId
    realm_id: schema.RealmId
    stream_ref: schema.StreamRef
    stream_position: schema.Counter
    previous_commit_ref: schema.CommitId | None
    event_ref: schema.EventId
    governance_generation: schema.Counter
    authority_ref: Annotated[str, schema.token_form("event", "realm_authority_handoff")]
    committed_at: schema.Timestamp
    signature: signatures.Signature


class Disclosure(Closed, frozen=True):
    status: Literal["withheld"]


class View(Closed, frozen=True):
    """A Commit with its Event, or with the word that the Event is withheld."""

    commit: Commit
    event: Envelope | UnsetType = UNSET
    event_disclosure: Disclosure | UnsetType = UNSET


class Governor(NamedTuple):
    """Who signs a Realm's Commits in one generation, and by what right."""

    service_id: str
    generation: int
    authority_ref: str  # The genesis Event's ID, then each handoff's.


def draft_commit(
    event: Event, position: int, previous: str | None, governor: Governor, committed_at: str
) -> Json:
    """A Commit with its ID and no signature."""
    commit = {
        "authority_ref": governor.authority_ref,
        "committed_at": committed_at,
        "event_ref": event.id,
        "governance_generation": governor.generation,
        "previous_commit_ref": previous,
        "realm_id": event.realm_id,
        "stream_position": position,
        "stream_ref": schema.stream_ref(event.realm_id, event.stream),
    }
    commit["commit_id"] = content_id("realm_commit", dumps(commit))
    return commit


def sign_commit(key: Key, commit: Json) -> None:
    commit["signature"] = signatures.sign(key, "realm_commit", commit, commit["committed_at"])


def check_commit(json: Any, governor: Governor) -> Commit:
    """Check a Commit's shape, its ID and that `governor` signed it."""
    commit = schema.convert(json, Commit, "$.commit")
    if commit.realm_id != commit.stream_ref.realm_id:
        raise violation("the Commit's realm_id is not that of its stream_ref")
    if (commit.previous_commit_ref is None) != (commit.stream_position == 0):
        raise violation("previous_commit_ref is null at position 0, and only there")
    if (commit.governance_generation, commit.authority_ref) != governor[1:]:
        detail = f"the Commit does not cite the authority of generation {governor.generation}"
        raise Refusal(Code.SIGNATURE_INVALID, detail)
    signatures.check_identified(json, "realm_commit", "commit_id", governor.service_id)
    return commit


def check_covers(commit: Json, event: Event) -> None:
    """Check that a Commit is for this Event, on the stream that the Event names."""
    if commit["event_ref"] != event.id:
        raise Refusal(Code.DIGEST_MISMATCH, "the Commit is for another Event")
    if commit["stream_ref"] != schema.stream_ref(event.realm_id, event.stream):
        raise violation("the Commit is not on the stream of its Event", "scope_ref_mismatch")


def check_follows(commit: Json, position: int, commit_id: str | None) -> None:
    """Check that a Commit comes right after the head given, which is (-1, None) at the start."""
    if commit["stream_position"] != position + 1:
        detail = f"expected position {position + 1}, and got {commit['stream_position']}"
        raise Refusal(Code.DEPENDENCY_MISSING, detail)
    if commit["previous_commit_ref"] != commit_id:
        detail = f"the Commit at position {position + 1} does not follow {commit_id}"
        raise Refusal(Code.CONFLICT, detail, reason="chain_broken")


def entry(commit: bytes, event: bytes | None) -> bytes:
    """The canonical View of a Commit and its Event, or of a Commit whose Event is withheld."""
    if event is None:
        return b"".join((_OPEN, commit, _WITHHELD))
    return b"".join((_OPEN, commit, _EVENT, event, b"}"))


def split_entry(view: bytes) -> tuple[bytes, bytes | None]:
    """The inverse of `entry`. A Commit holds no free text, so the first match is the seam."""
    if view.endswith(_WITHHELD):
        return view[len(_OPEN) : -len(_WITHHELD)], None
    seam = view.index(_EVENT)
    return view[len(_OPEN) : seam], view[seam + len(_EVENT) : -1]


def withhold(view: bytes) -> bytes:
    return entry(split_entry(view)[0], None)
