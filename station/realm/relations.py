"""Relations: typed edges between objects, messages and actors.

A scope holds one row for each conflict domain. Rows and counts are both keyed by scope, so an
edge inside a Circle never shows in a conflict or a limit outside it.
"""

from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, UnsetType

from station.realm import lifecycle, messages, objects, patch
from station.realm.content import Fields
from station.realm.encryption import check_content
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.lifecycle import ACTIVE, TOMBSTONED
from station.realm.objects import Rank
from station.realm.patch import Patch
from station.realm.state import Row
from station.wire import schema
from station.wire.canonical import Json, without
from station.wire.event import Event
from station.wire.ids import kind_of
from station.wire.refusal import not_found, precondition, stale, too_many, violation
from station.wire.schema import Closed

RELATION = "relation"
_COUNT = "_relations_of"  # By stream, then by end.
_WRITABLE = ("rank", "fields")
_ADDED = ("id", "state", "realm_id", "created_by", "created_at")

# An object has at most one edge of each of these kinds, and any number of the others.
SingleKind = Literal["belongs_to", "replies_to", "has_default_view", "confidential_discussion_of"]
RelationKind = Literal[
    SingleKind,
    "contains",
    "depends_on",
    "blocks",
    "mentions",
    "assigned_to",
    "references",
    "derived_from",
    "attached_to",
    "summarized_from",
    "promoted_from_discussion",
    "watches",
]
_SINGLE = get_args(SingleKind)

End = Annotated[str, schema.token_form(*objects.NOUNS, "message")] | schema.ActorId


class Domain(Closed, frozen=True):
    domain_kind: Literal["from", "tuple"]
    relation_kind: RelationKind
    from_ref: End
    to_ref: End | UnsetType = UNSET


class Relation(Closed, frozen=True):
    relation_kind: RelationKind
    from_ref: End
    to_ref: End
    rank: Rank | UnsetType = UNSET
    fields: Fields | UnsetType = UNSET
    scope_circle_id: schema.CircleId | UnsetType = UNSET


class Create(Closed, frozen=True):
    primary_conflict_domain: Domain
    expected_revision: schema.Revision | None
    relation: Relation


class Change(Closed, frozen=True):
    primary_conflict_domain: Domain
    expected_revision: schema.Revision
    relation_id: Annotated[str, schema.token_form(RELATION)]


class Update(Change, frozen=True):
    patch: Patch


class Tombstone(Change, frozen=True):
    reason: str | UnsetType = UNSET


def domain_of(relation: Json) -> Json:
    """The `primary_conflict_domain` of a Relation."""
    domain = {name: relation[name] for name in ("relation_kind", "from_ref")}
    if relation["relation_kind"] in _SINGLE:
        return domain | {"domain_kind": "from"}
    return domain | {"domain_kind": "tuple", "to_ref": relation["to_ref"]}


def created(event: Event) -> Json:
    """The Relation that an Event creates."""
    added = event.object_id(RELATION), ACTIVE, event.realm_id, event.actor, event.json["created_at"]
    return {**event.payload["relation"], **dict(zip(_ADDED, added, strict=True))}


def selector_of(event: Event, relation: Json) -> Json:
    selector = {"primary_conflict_domain": domain_of(relation)}
    if event.stream != event.realm_id:
        selector["effective_scope"] = event.json["scope_ref"]
    return selector


def end_key(end: str | Json) -> str:
    """An object's ID, or an actor's principal."""
    return end if isinstance(end, str) else schema.principal_of(end)


def _key(event: Event) -> str:
    domain = event.payload["primary_conflict_domain"]
    ends = f"{end_key(domain['from_ref'])} {end_key(domain.get('to_ref', ''))}"
    return f"{event.stream} {domain['relation_kind']} {ends}"


def _count_keys(event: Event, relation: Json) -> set[str]:
    return {f"{event.stream} {end_key(relation[end])}" for end in ("from_ref", "to_ref")}


def _stream_of_end(attempt: Attempt, end: End) -> str:
    if not isinstance(end, str):
        return attempt.event.realm_id
    if kind_of(end) == "message":
        return messages.find_anywhere(attempt, end).event.stream
    return objects.find_anywhere(attempt, kind_of(end), end).stream


def _targets(domain: Domain) -> tuple[str, ...]:
    """A grant on an object covers the edges that start from it."""
    return (domain.from_ref,) if isinstance(domain.from_ref, str) else ()


def _check_revision(event: Event, row: Row | None) -> None:
    current = row.revision if row else None
    if event.payload["expected_revision"] != current:
        refusal = stale("expected_revision is out of date: current_revision is the one to name")
        refusal.extra["current_revision"] = current
        raise refusal


def _need_create(attempt: Attempt, payload: Create) -> Need:
    return Need((attempt.event.kind,), _targets(payload.primary_conflict_domain), RELATION)


def _check_ends(attempt: Attempt, relation: Relation) -> None:
    event = attempt.event
    if relation.relation_kind == "watches":
        raise violation("watches is derived, and never written", "relation_kind_watches_derived")
    streams = {_stream_of_end(attempt, end) for end in (relation.from_ref, relation.to_ref)}
    narrower = streams - {event.realm_id}
    if len(narrower) > 1:
        raise precondition("scope_incomparable", "the two ends are in different private scopes")
    if narrower - {event.stream}:
        raise objects.elsewhere("narrower end")
    objects.check_scope(attempt, relation.scope_circle_id)
    if relation.relation_kind == "contains" and isinstance(relation.from_ref, str):
        container = attempt.state.value("space", relation.from_ref, {})
        if container.get("kind") in ("board", "list"):
            detail = "what a board or a list contains follows from ak.strand.move"
            raise violation(detail, "relation_kind_contains_derived")


def _check_create(attempt: Attempt, payload: Create) -> None:
    state, event, limit = attempt.state, attempt.event, attempt.settings.limits.relations_per_object
    relation = event.payload["relation"]
    if event.payload["primary_conflict_domain"] != (domain := domain_of(relation)):
        detail = f"must repeat the Relation's {', '.join(without(domain, 'domain_kind'))}"
        detail += f", with domain_kind {domain['domain_kind']}"
        raise violation(f"$.event.payload.primary_conflict_domain: {detail}")
    _check_ends(attempt, payload.relation)
    objects.check_size(attempt, RELATION, relation)
    if payload.relation.fields:
        check_content(attempt, None)
    row = state.row(RELATION, _key(event))
    if row and row.value["state"] == ACTIVE:
        detail = f"{row.value['id']} holds this conflict domain: tombstone it first"
        raise precondition("relation_already_active", detail)
    _check_revision(event, row)
    if any(state.value(_COUNT, key, 0) >= limit for key in _count_keys(event, relation)):
        raise too_many("Relations of one object", "relations_per_object", limit)


def _need_change(attempt: Attempt, payload: Change) -> Need:
    row = attempt.state.row(RELATION, _key(attempt.event))
    if row is None or row.value["id"] != payload.relation_id:
        raise not_found("Relation in this scope and conflict domain")
    targets = (payload.relation_id, *_targets(payload.primary_conflict_domain))
    fields = tuple(payload.patch) if isinstance(payload, Update) else None
    return Need((attempt.event.kind,), targets, RELATION, fields=fields)


def _check_change(attempt: Attempt, payload: Update | Tombstone) -> None:
    event, limits = attempt.event, attempt.settings.limits
    row = attempt.state.row(RELATION, _key(event))
    assert row is not None, "`need` found it"
    lifecycle.check(RELATION, row.value["state"], lifecycle.verb_of(event.kind))
    _check_revision(event, row)
    if isinstance(payload, Tombstone):
        return
    patched = patch.checked(without(row.value, *_ADDED), payload.patch, _WRITABLE, limits)
    schema.convert(patched, Relation, "the patched relation")
    objects.check_size(attempt, RELATION, patched)
    if patch.apply({}, payload.patch).get("fields"):
        check_content(attempt, None)


def _put(write: Write, relation: Json) -> None:
    settles = write.position if relation["state"] == TOMBSTONED else None
    selector = selector_of(write.event, relation)
    write.put(RELATION, _key(write.event), relation, selector, settles=settles)


def _count(write: Write, relation: Json, change: int) -> None:
    for key in _count_keys(write.event, relation):
        if count := write.state.value(_COUNT, key, 0) + change:
            write.put(_COUNT, key, count)
        else:
            write.remove(_COUNT, key)


def _create(write: Write, payload: Create) -> None:
    relation = created(write.event)
    _put(write, relation)
    _count(write, relation, 1)


def _update(write: Write, payload: Update) -> None:
    _put(write, patch.apply(write.state.value(RELATION, _key(write.event)), payload.patch))


def _tombstone(write: Write, payload: Tombstone) -> None:
    relation = write.state.value(RELATION, _key(write.event))
    _put(write, relation | {"state": TOMBSTONED})
    _count(write, relation, -1)


KINDS: tuple[Kind[Any], ...] = (
    Kind("ak.relation.create", Create, _create, _check_create, _need_create, ANY_STREAM),
    Kind("ak.relation.update", Update, _update, _check_change, _need_change, ANY_STREAM),
    Kind("ak.relation.tombstone", Tombstone, _tombstone, _check_change, _need_change, ANY_STREAM),
)
