"""What Strands, records, Spaces and Views share: an Event creates one, and later ones patch it.

An object's row is the object plus `id` and `state`, on the stream that it was created on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from station.realm import authorization, lifecycle, patch
from station.realm.content import Block, check_block
from station.realm.encryption import EncryptedContent, check_content
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.lifecycle import ACTIVE, TOMBSTONED
from station.realm.patch import Patch
from station.realm.state import Row
from station.realm.visibility import Viewer
from station.wire import schema
from station.wire.canonical import Json, dumps, without
from station.wire.ids import kind_of
from station.wire.refusal import Refusal, not_found, precondition, too_large, violation
from station.wire.schema import Closed

REDACTION = "object_redaction"
NOUNS = ("strand", "morph", "space", "view")

ObjectId = Annotated[str, schema.token_form(*NOUNS)]
Rank = Annotated[str, schema.form("[!-~]{1,128}", "1 to 128 ASCII characters with no spaces")]


class Object(Closed, frozen=True, kw_only=True):
    """The members that every object has."""

    realm_id: schema.RealmId
    created_by: schema.ActorId
    created_at: schema.Timestamp
    scope_circle_id: schema.CircleId | UnsetType = UNSET
    state: Literal["active"] | UnsetType = UNSET


class Carrier(Object, frozen=True, kw_only=True):
    """An object that carries an app's content."""

    content: Block | UnsetType = UNSET
    encrypted_content: EncryptedContent | UnsetType = UNSET


class Target(Closed, frozen=True):
    target_ref: ObjectId
    reason: str | UnsetType = UNSET


class Update(Closed, frozen=True):
    target_ref: ObjectId
    patch: Patch
    expected_state_digest: schema.Digest | UnsetType = UNSET


def readable(attempt: Attempt, row: Row) -> bool:
    """Whether the actor may read a row other than a message's."""
    return row.stream == attempt.event.stream or viewer(attempt).shows(row)


def viewer(attempt: Attempt) -> Viewer:
    return Viewer(attempt.state, attempt.event.principal)


def elsewhere(noun: str) -> Refusal:
    return precondition("scope_ref_mismatch", f"scope_ref must be the scope of the {noun}")


def find_anywhere(attempt: Attempt, noun: str, object_id: str) -> Row:
    """The row of an object that the actor may read. A hidden one answers as a missing one."""
    row = attempt.state.row(noun, object_id)
    if row is not None and readable(attempt, row):
        return row
    if kind_of(object_id) != noun:
        raise violation(f"{object_id}: expected an ID like ak:{noun}:<token>")
    redaction = attempt.state.row(REDACTION, object_id)
    if redaction is not None and readable(attempt, redaction):
        lifecycle.check(noun, TOMBSTONED, "tombstone")
    raise not_found(noun)


def find(attempt: Attempt, noun: str, object_id: str) -> Row:
    """The row of an object that the Event may change, since they are on one stream."""
    row = find_anywhere(attempt, noun, object_id)
    if row.stream != attempt.event.stream:
        raise elsewhere(noun)
    return row


def check_scope(attempt: Attempt, scope_circle_id: str | UnsetType) -> None:
    if (scope_circle_id or None) != attempt.event.json["scope_ref"].get("circle_id"):
        detail = "scope_circle_id must name the Circle of scope_ref, and be absent outside one"
        raise precondition("scope_ref_mismatch", detail)


def check_size(attempt: Attempt, noun: str, members: Json) -> None:
    limit = attempt.settings.limits.record_bytes
    if len(dumps(members)) > limit:
        raise too_large(f"the {noun}", "record_bytes", limit)


def check_carried(attempt: Attempt, carrier: Carrier, written: Json, plaintext: bool) -> None:
    """Check an object's content. With `plaintext`, the Event writes readable data besides."""
    if carrier.content is not UNSET:
        check_block(carrier.content, attempt.settings.limits)
    if plaintext or "content" in written:
        check_content(attempt, None)
    if carrier.encrypted_content is not UNSET and "encrypted_content" in written:
        check_content(attempt, carrier.encrypted_content)


def claim_reserve(attempt: Attempt) -> None:
    """Let an admin's redaction through in a full Realm."""
    principal, settings = attempt.event.principal, attempt.settings
    attempt.reserved = authorization.is_admin(attempt.state, principal, settings, attempt.now)


def put_redaction(write: Write, target: str, settles: int) -> None:
    element = {"tag_id": f"{write.event.id}:0", "value": write.event.payload}
    write.put(REDACTION, target, [element], {"target_ref": target}, settles=settles)
    write.erases = target


@dataclass(frozen=True)
class Family[T: Object]:
    """One sort of object, and the kinds that create, patch, archive and restore it."""

    noun: str
    shape: type[T]
    writable: tuple[str, ...]  # The members that a patch may change.
    # Checks an object as it is about to be stored. It also gets just what the Event writes.
    check: Callable[[Attempt, T, Json], None] | None = None
    erasable: bool = False  # `ak.redaction` erases it, with every Event that changed it.

    def creating(self, payload: type[Any]) -> Kind[Any]:
        """The kind whose payload is `{object}`."""
        name, stub = f"ak.{self.noun}.create", () if self.erasable else None
        need = self.need_create
        return Kind(name, payload, self.create, self.check_create, need, ANY_STREAM, stub=stub)

    def updating(self) -> Kind[Any]:
        return self._changing("update", Update, self.update, self.check_update)

    def transition(self, verb: str) -> Kind[Any]:
        return self._changing(verb, Target, self.transit, self.check_transit)

    def _changing(self, verb: str, payload: type[Any], apply: Any, check: Any) -> Kind[Any]:
        stub = ("target_ref",) if self.erasable else None
        name = f"ak.{self.noun}.{verb}"
        return Kind(name, payload, apply, check, self.need_change, ANY_STREAM, stub=stub)

    def need_create(self, attempt: Attempt, payload: Any) -> Need:
        return Need((attempt.event.kind,), object_kind=self.noun)

    def need_change(self, attempt: Attempt, payload: Target | Update) -> Need:
        row = find(attempt, self.noun, payload.target_ref)
        return Need(
            (attempt.event.kind,),
            (row.key,),
            object_kind=self.noun,
            space_kind=row.value.get("kind"),
            fields=tuple(payload.patch) if isinstance(payload, Update) else None,
        )

    def check_create(self, attempt: Attempt, payload: Any) -> None:
        event = attempt.event
        members = event.payload["object"]
        if members["realm_id"] != event.realm_id or members["created_by"] != event.actor:
            raise violation("$.event.payload.object: realm_id and created_by must be the Event's")
        check_scope(attempt, payload.object.scope_circle_id)
        check_size(attempt, self.noun, members)
        if self.check:
            self.check(attempt, payload.object, members)

    def check_update(self, attempt: Attempt, payload: Update) -> None:
        value = find(attempt, self.noun, payload.target_ref).value
        lifecycle.check(self.noun, value["state"])
        patch.check_expected(value, payload.expected_state_digest)
        members = without(value, "id", "state")
        members = patch.checked(members, payload.patch, self.writable, attempt.settings.limits)
        patched = schema.convert(members, self.shape, f"the patched {self.noun}")
        check_size(attempt, self.noun, members)
        if self.check:
            self.check(attempt, patched, patch.apply({}, payload.patch))

    def check_transit(self, attempt: Attempt, payload: Target) -> None:
        state = find(attempt, self.noun, payload.target_ref).value["state"]
        lifecycle.check(self.noun, state, lifecycle.verb_of(attempt.event.kind))

    def create(self, write: Write, payload: Any) -> None:
        object_id = write.event.object_id(self.noun)
        self.put(write, write.event.payload["object"] | {"id": object_id, "state": ACTIVE}, True)

    def update(self, write: Write, payload: Update) -> None:
        self._change(write, payload.target_ref, payload.patch)

    def transit(self, write: Write, payload: Target) -> None:
        state = lifecycle.after(lifecycle.verb_of(write.event.kind))
        self._change(write, payload.target_ref, {"state": state})

    def put(self, write: Write, value: Json, new: bool = False) -> None:
        """Write an object's row. A tombstone settles, so that churn can't fill a Realm."""
        settles = write.position if value["state"] == TOMBSTONED else None
        selector = {f"{self.noun}_id": value["id"]}
        write.put(self.noun, value["id"], value, selector, settles=settles, new=new)

    def _change(self, write: Write, object_id: str, changes: Json) -> None:
        if self.erasable:
            write.subject = object_id
        if (value := write.state.value(self.noun, object_id)) is not None:
            self.put(write, patch.apply(value, changes))
