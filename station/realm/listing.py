"""Running a View, listing Relations, and paging either.

Both start by taking the rows that the caller may see out of a Projection, which is quick, and
return the rest of the work as a Search. That touches only rows, which never change, so it can
run on another thread while the Projection moves on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple

from msgspec import UNSET, UnsetType

from station.realm import filters, views
from station.realm.lifecycle import ACTIVE, TOMBSTONED
from station.realm.projection import Projection
from station.realm.relations import RELATION, End, RelationKind, end_key
from station.realm.spaces import SPACE
from station.realm.state import Row
from station.realm.strands import POSITION
from station.realm.views import VIEW, Query, Related
from station.realm.visibility import Viewer
from station.registry import Limits
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, not_found, too_many
from station.wire.schema import Closed

Search = Callable[[], list[Row]]
Edge = tuple[str, str, str]  # Kind, from and to.

_BY_RANK = (filters.Order("rank"),)
_value = attrgetter("value")


class Edges(Closed, frozen=True):
    """Which Relations to list. Every member that is given must match."""

    relation_kind: RelationKind | UnsetType = UNSET
    from_ref: End | UnsetType = UNSET
    to_ref: End | UnsetType = UNSET
    object_ref: End | UnsetType = UNSET  # At either end.
    scope_ref: schema.StreamRef | UnsetType = UNSET


class Place(NamedTuple):
    """How far a reader has come, and in which revision of the result."""

    offset: int
    revision: bytes


def stored_query(projection: Projection, viewer: Viewer, view_id: str) -> Query:
    row = projection.row(VIEW, view_id)
    if row is None or not viewer.shows(row) or row.value["state"] == TOMBSTONED:
        raise not_found("View")
    return schema.convert(row.value["query"], Query)


def objects(projection: Projection, viewer: Viewer, query: Query, limits: Limits) -> Search:
    """The objects that match a query, in its order and otherwise oldest first."""
    tests = views.compile_query(query, limits)
    candidates = [
        row
        for noun in query.object_types
        for row in _visible(projection, viewer, noun, query.scope_ref)
    ]
    links = _visible(projection, viewer, RELATION) if query.space_id or query.relation else []
    positions = _visible(projection, viewer, POSITION) if query.space_id else []

    def search() -> list[Row]:
        rows = candidates
        edges = [_edge(row.value) for row in links if row.value["state"] == ACTIVE]
        if query.space_id:
            inside = _in_space(query.space_id, edges, positions, rows)
            rows = [row for row in rows if row.key in inside]
        if query.relation:
            reached = _reached(query.relation, edges)
            rows = [row for row in rows if row.key in reached]
        found = [(value, row) for row in rows if (value := row.value)["state"] in query.states]
        if (kinds := query.morph_kinds) is not UNSET:
            found = [item for item in found if item[0].get("morph_kind") in kinds]
        for test in tests:
            found = [item for item in found if test(item[0])]
        return filters.ordered(_oldest_first(row for _, row in found), _value, query.order_by)

    return search


def relations(projection: Projection, viewer: Viewer, wanted: Edges) -> Search:
    """The active Relations that match, by rank and otherwise oldest first."""
    candidates = _visible(projection, viewer, RELATION, wanted.scope_ref)
    start, end, either = map(_end, (wanted.from_ref, wanted.to_ref, wanted.object_ref))

    def matches(relation: Json) -> bool:
        kind, source, target = _edge(relation)
        return (
            relation["state"] == ACTIVE
            and wanted.relation_kind in (UNSET, kind)
            and start in (None, source)
            and end in (None, target)
            and either in (None, source, target)
        )

    def search() -> list[Row]:
        rows = _oldest_first(row for row in candidates if matches(row.value))
        return filters.ordered(rows, _value, _BY_RANK)

    return search


def page_size(asked: int | None, limits: Limits) -> int:
    most = limits.view_page_items
    if asked and asked > most:
        raise too_many("items in a page", "view_page_items", most)
    return asked or min(most, limits.view_page_default)


def page(
    rows: list[Row], at: Place | None, limit: int, room: int
) -> tuple[list[Row], Place | None]:
    """The next rows, within `limit` items and `room` bytes, and the Place after them if any remain.

    The revision is a digest of the whole result. So paging outlives any write that leaves the
    result alone, and a write that the caller can't see never shows.
    """
    start = end = at.offset if at else 0
    for row in rows[start : start + limit]:
        room -= row.weight
        if room < 0 and end > start:
            break
        end += 1
    if at is None and end == len(rows):
        return rows, None
    revision = sha256("".join([row.revision["commit_id"] for row in rows]).encode()).digest()
    if at and at.revision != revision:
        detail = "the result has changed since the cursor was made: start again without it"
        raise Refusal(Code.CURSOR_EXPIRED, detail, reason="revision_changed")
    return rows[start:end], Place(end, revision) if end < len(rows) else None


def _visible(
    projection: Projection, viewer: Viewer, kind: str, scope: schema.StreamRef | UnsetType = UNSET
) -> list[Row]:
    rows = viewer.filter(projection.of_kind(kind))
    if scope is UNSET:
        return rows
    stream = schema.stream_of(schema.plain(scope))
    return [row for row in rows if row.stream == stream]


def _oldest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.value["created_at"] + row.key)


def _end(end: End | UnsetType) -> str | None:
    return None if end is UNSET else end_key(schema.plain(end))


def _edge(relation: Json) -> Edge:
    return relation["relation_kind"], end_key(relation["from_ref"]), end_key(relation["to_ref"])


def _in_space(space_id: str, edges: list[Edge], positions: list[Row], rows: list[Row]) -> set[str]:
    """What is directly in a Space: by a Relation, as a Strand on a board, or as its child."""
    inside = {start for kind, start, end in edges if kind == "belongs_to" and end == space_id}
    inside |= {end for kind, start, end in edges if kind == "contains" and start == space_id}
    for row in positions:
        if space_id in (row.selector["board_space_id"], row.value["list_space_id"]):
            inside.add(row.selector["strand_id"])
    spaces = (row for row in rows if row.kind == SPACE)
    return inside | {row.key for row in spaces if row.value.get("parent_space_id") == space_id}


def _reached(related: Related, edges: list[Edge]) -> set[str]:
    direction = related.direction or ("out" if related.source_ref else "in")
    neighbours: defaultdict[str | None, list[str]] = defaultdict(list)
    for kind, start, end in edges:
        if kind == related.kind and direction != "in":
            neighbours[start].append(end)
        if kind == related.kind and direction != "out":
            neighbours[end].append(start)
    origin = _end(related.source_ref or related.target_ref)
    reached: set[str] = set()
    frontier: Iterable[str | None] = [origin]
    for _ in range(min(related.depth, len(edges))):
        frontier = fresh = {node for near in frontier for node in neighbours.pop(near, ())}
        reached |= fresh
    return reached - {origin}
