"""Messages: created, revised, and redacted.

Every row about a message settles at the position of its creation, so they all leave together.
"""

from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from station.realm import lifecycle, objects
from station.realm.content import Block, Fields, Name, check_block
from station.realm.encryption import EncryptedContent, check_content
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.state import MESSAGE, Row
from station.realm.strands import STRAND
from station.wire import schema
from station.wire.canonical import Json
from station.wire.event import Event
from station.wire.ids import retype
from station.wire.refusal import not_found, precondition, too_many, violation
from station.wire.schema import Closed
from station.wire.times import millis

CREATE = "ak.message.create"
REVISE = "ak.message.revise"
REDACT = "ak.message.redact"
REACTIONS = "message_reactions"
REACTORS = "_reactors"
# In a replay, stands for an erased message until the redaction or the prune that erased it.
_ERASED = "_erased_message"
_NOUN = "message"


class Metadata(Closed, frozen=True):
    fields: Fields | UnsetType = UNSET


class Body(Closed, frozen=True, kw_only=True):
    """What a message says. A revision replaces all of it."""

    content: Block | UnsetType = UNSET
    encrypted_content: EncryptedContent | UnsetType = UNSET
    metadata: Metadata | UnsetType = UNSET
    encrypted_metadata: EncryptedContent | UnsetType = UNSET
    mentions: list[schema.ActorId] | UnsetType = UNSET
    blob_refs: list[schema.BlobRef] | UnsetType = UNSET


class Create(Body, frozen=True):
    strand_id: schema.StrandId
    track_name: Name
    reply_to_id: schema.MessageId | UnsetType = UNSET


class Revise(Body, frozen=True):
    message_id: schema.MessageId
    reason: str | UnsetType = UNSET


class Redact(Closed, frozen=True):
    message_id: schema.MessageId
    reason: str | UnsetType = UNSET


class Origin(NamedTuple):
    """A message's creation."""

    event: Event
    commit: Json
    erased: bool

    def need(self, *actions: str) -> Need:
        payload = self.event.payload
        return Need(
            actions,
            (self.event.object_id(_NOUN), payload["strand_id"]),
            object_kind=_NOUN,
            track=payload["track_name"],
            target_created_at=millis(self.commit["committed_at"]),
        )


def find_anywhere(attempt: Attempt, message_id: str) -> Origin:
    """A message that the actor may read, even a settled or a redacted one."""
    found = attempt.state.logged(retype(message_id, "event"))
    if found is None or found.event.kind != CREATE:
        raise not_found(_NOUN)
    floor = objects.viewer(attempt).floor(found.event.stream)
    if floor is None or found.commit["stream_position"] < floor.position:
        raise not_found(_NOUN)
    return Origin(found.event, found.commit, found.erased)


def find(attempt: Attempt, message_id: str) -> Origin:
    origin = find_anywhere(attempt, message_id)
    if origin.event.stream != attempt.event.stream:
        raise objects.elsewhere(_NOUN)
    return origin


def check_current(attempt: Attempt, message_id: str) -> None:
    """Refuse to build on a message that has left the state, or whose Strand is closed."""
    origin = _check_unredacted(attempt, message_id)
    if attempt.state.row(MESSAGE, message_id) is None:
        raise precondition("message_settled", "the message has settled: it can only be redacted")
    strand = attempt.state.value(STRAND, origin.event.payload["strand_id"])
    lifecycle.check(STRAND, strand["state"] if strand else lifecycle.TOMBSTONED)


def _check_unredacted(attempt: Attempt, message_id: str) -> Origin:
    origin = find(attempt, message_id)
    if origin.erased or attempt.state.row(objects.REDACTION, message_id):
        raise precondition("message_redacted", "the message has been redacted")
    return origin


def _check_body(attempt: Attempt, body: Body) -> None:
    limits = attempt.settings.limits
    if (body.content is UNSET) == (body.encrypted_content is UNSET):
        raise violation("$.event.payload: a message has either content or encrypted_content")
    if body.metadata is not UNSET and body.encrypted_metadata is not UNSET:
        raise violation("$.event.payload: a message has metadata or encrypted_metadata, not both")
    if body.blob_refs and len(body.blob_refs) > limits.message_attachments:
        raise too_many("attachments", "message_attachments", limits.message_attachments)
    if body.content is not UNSET:
        check_block(body.content, limits)
    if body.content is not UNSET or body.metadata is not UNSET:
        check_content(attempt, None)
    if body.encrypted_content is not UNSET:
        check_content(attempt, body.encrypted_content)
    if body.encrypted_metadata is not UNSET:
        check_content(attempt, body.encrypted_metadata)


def _need_create(attempt: Attempt, payload: Create) -> Need:
    objects.find(attempt, STRAND, payload.strand_id)
    return Need((CREATE,), (payload.strand_id,), _NOUN, None, payload.track_name)


def _check_create(attempt: Attempt, payload: Create) -> None:
    strand = attempt.state.value(STRAND, payload.strand_id)
    lifecycle.check(STRAND, strand["state"])
    if payload.track_name not in strand["tracks"]:
        raise precondition("track_unknown", "track_name must be one of the Strand's tracks")
    if payload.reply_to_id:
        find(attempt, payload.reply_to_id)
    _check_body(attempt, payload)


def _create(write: Write, payload: Create) -> None:
    event = write.event
    message_id = event.object_id(_NOUN)
    selector = {"message_id": message_id}
    write.put(MESSAGE, message_id, event.payload, selector, settles=write.position, new=True)


def _create_erased(write: Write) -> None:
    write.put(_ERASED, write.event.object_id(_NOUN), None, settles=write.position, new=True)


def _need_change(attempt: Attempt, payload: Revise | Redact) -> Need:
    origin, action = find(attempt, payload.message_id), attempt.event.kind
    if origin.event.principal == attempt.event.principal:
        return origin.need(f"{action}.own", action)
    return origin.need(action)


def _check_revise(attempt: Attempt, payload: Revise) -> None:
    check_current(attempt, payload.message_id)
    _check_body(attempt, payload)


def _revise(write: Write, payload: Revise) -> None:
    write.subject = message_id = payload.message_id
    if (row := write.state.row(MESSAGE, message_id)) is not None:
        write.put(MESSAGE, message_id, write.event.payload, row.selector, settles=row.settles)


def _check_redact(attempt: Attempt, payload: Redact) -> None:
    _check_unredacted(attempt, payload.message_id)
    objects.claim_reserve(attempt)


def _redact(write: Write, payload: Redact) -> None:
    write.erases = message_id = payload.message_id
    row: Row | None = write.state.row(MESSAGE, message_id) or write.state.row(_ERASED, message_id)
    if row is not None and row.settles is not None:
        for kind in (row.kind, REACTIONS, REACTORS):
            write.remove(kind, message_id)
        objects.put_redaction(write, message_id, row.settles)


KINDS: tuple[Kind[Any], ...] = (
    Kind(
        CREATE,
        Create,
        _create,
        _check_create,
        _need_create,
        ANY_STREAM,
        stub=("strand_id", "track_name"),
        apply_stub=_create_erased,
    ),
    Kind(REVISE, Revise, _revise, _check_revise, _need_change, ANY_STREAM, stub=("message_id",)),
    Kind(REDACT, Redact, _redact, _check_redact, _need_change, ANY_STREAM),
)
