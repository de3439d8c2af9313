"""Views: a query over a Realm's objects, and its stored definition. `listing` runs one."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.realm import filters
from station.realm.content import Fields, Name, Title
from station.realm.encryption import check_content
from station.realm.filters import Filter, Order
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.objects import Family, Object, Update
from station.realm.patch import OP
from station.realm.relations import End, RelationKind
from station.realm.spaces import SpaceId
from station.registry import Limits
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import too_many, violation
from station.wire.schema import Closed

VIEW = "view"

ViewId = Annotated[str, schema.token_form(VIEW)]
ObjectType = Literal["morph", "strand", "space", "view"]


class Related(Closed, frozen=True):
    """The objects that edges lead to from `source_ref`, or from which they lead to `target_ref`."""

    kind: RelationKind
    source_ref: End | UnsetType = UNSET
    target_ref: End | UnsetType = UNSET
    direction: Literal["out", "in", "both"] | UnsetType = UNSET
    depth: Annotated[int, Meta(ge=1)] = 1


class Query(Closed, frozen=True):
    object_types: frozenset[ObjectType] = frozenset({"morph"})
    morph_kinds: frozenset[Name] | UnsetType = UNSET
    states: frozenset[Literal["active", "archived"]] = frozenset({"active"})
    scope_ref: schema.StreamRef | UnsetType = UNSET
    space_id: SpaceId | UnsetType = UNSET
    relation: Related | UnsetType = UNSET
    filters: tuple[Filter, ...] = ()
    order_by: tuple[Order, ...] = ()


class View(Object, frozen=True):
    schema: Literal["ak.schema.view.v1"]
    title: Title
    query: Query
    fields: Fields | UnsetType = UNSET  # The app's own, such as a layout.


class Create(Closed, frozen=True):
    object: View


class Reconcile(Closed, frozen=True):
    """Replaces a View's query whole."""

    target_ref: ViewId
    query: Query
    expected_state_digest: schema.Digest | UnsetType = UNSET


def compile_query(query: Query, limits: Limits) -> list[filters.Test]:
    """The tests that an object must pass. A query that is too long, or senseless, is refused."""
    if sum(map(filters.terms, query.filters)) + len(query.order_by) > limits.view_terms:
        raise too_many("filters and sort keys", "view_terms", limits.view_terms)
    related = query.relation
    if related and (related.source_ref is UNSET) == (related.target_ref is UNSET):
        raise violation("query.relation: name either source_ref or target_ref")
    return [filters.compile_filter(node) for node in query.filters]


def _check(attempt: Attempt, view: View, written: Json) -> None:
    compile_query(view.query, attempt.settings.limits)
    if written.get("fields"):
        check_content(attempt, None)


FAMILY = Family(VIEW, View, ("title", "query", "fields"), _check)


def _as_update(event_payload: Json, payload: Reconcile) -> Update:
    change = {"query": {OP: "set", "value": event_payload["query"]}}
    return Update(payload.target_ref, change, payload.expected_state_digest)


def _need_reconcile(attempt: Attempt, payload: Reconcile) -> Need:
    return FAMILY.need_change(attempt, _as_update(attempt.event.payload, payload))


def _check_reconcile(attempt: Attempt, payload: Reconcile) -> None:
    FAMILY.check_update(attempt, _as_update(attempt.event.payload, payload))


def _reconcile(write: Write, payload: Reconcile) -> None:
    FAMILY.update(write, _as_update(write.event.payload, payload))


KINDS: tuple[Kind[Any], ...] = (
    FAMILY.creating(Create),
    FAMILY.updating(),
    *map(FAMILY.transition, ("archive", "restore", "tombstone")),
    Kind("ak.view.reconcile", Reconcile, _reconcile, _check_reconcile, _need_reconcile, ANY_STREAM),
)
