"""Spaces: a tree to navigate by, which gives no access. A board's lists also hold Strands.

A Space's parent is in the same scope or in the Realm's. So that a move never walks a subtree,
a private row counts the descendants of each Space, level by level. The counts stop at the edge
of a scope: what a Circle keeps under a Realm's Space never shows in a refusal to an outsider.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from station.realm import lifecycle, objects, patch
from station.realm.content import Title
from station.realm.encryption import is_encrypted
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.lifecycle import ACTIVE, TOMBSTONED
from station.realm.objects import Family, Object, Rank, Target, Update
from station.realm.state import Row, State
from station.realm.strands import POSITION, STRAND
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import precondition, stale, too_many, violation
from station.wire.schema import Closed

SPACE = "space"
PARENT = "space_parent"
POLICY = "space_child_scope_policy"
_BELOW = "_spaces_below"  # By Space, then by the stream of the descendants.
_ACTIVE = "_active_spaces"

SpaceId = Annotated[str, schema.token_form(SPACE)]
SpaceKind = Literal["space", "project", "folder", "board", "list"]


class Policy(Closed, frozen=True):
    kind: Literal["allow_any", "require_e2ee", "require_same_scope", "require_scope_circle_id"]
    scope_circle_id: schema.CircleId | UnsetType = UNSET


class Space(Object, frozen=True):
    schema: Literal["ak.schema.space.v1"]
    kind: SpaceKind
    title: Title
    parent_space_id: SpaceId | UnsetType | None = UNSET
    rank: Rank | UnsetType = UNSET
    child_scope_policy: Policy | UnsetType | None = UNSET


class Create(Closed, frozen=True):
    object: Space


class Reparent(Closed, frozen=True):
    space_id: SpaceId
    parent_space_id: SpaceId | None
    expected_parent_space_id: SpaceId | None


class Position(Closed, frozen=True):
    list_space_id: SpaceId
    rank: Rank


class Move(Closed, frozen=True):
    board_space_id: SpaceId
    strand_id: schema.StrandId
    target_space_id: SpaceId
    rank: Rank
    expected_position: Position | UnsetType | None = UNSET


def _parent_of(state: State, space_id: str) -> str | None:
    parent: str | None = state.value(SPACE, space_id, {}).get("parent_space_id")
    return parent


def _lineage(state: State, space_id: str | None) -> Iterator[Row]:
    """A Space, then its ancestors."""
    while space_id and (row := state.row(SPACE, space_id)):
        yield row
        space_id = row.value.get("parent_space_id")


def _subtree(state: State, space_id: str, stream: str) -> list[int]:
    """How many Spaces are on each level, from this one down."""
    return [1, *state.value(_BELOW, f"{space_id} {stream}", ())]


def _check_container(attempt: Attempt, space_id: str) -> Json:
    """Check that a Space may hold something of the Event's scope, and return it."""
    state, event = attempt.state, attempt.event
    row = state.row(SPACE, space_id)
    if row is None or not objects.readable(attempt, row):
        detail = "no such Space in this Realm, or you may not see it"
        raise precondition("space_parent_unreadable", detail)
    if row.stream not in (event.stream, event.realm_id):
        raise objects.elsewhere("containing Space")
    space: Json = row.value
    lifecycle.check(SPACE, space["state"])
    policy = space.get("child_scope_policy") or {}
    match policy.get("kind"):
        case "require_e2ee":
            allowed = is_encrypted(state, event.stream)
        case "require_same_scope":
            allowed = row.stream == event.stream
        case "require_scope_circle_id":
            allowed = policy["scope_circle_id"] == event.stream
        case _:
            allowed = True
    if not allowed:
        detail = f"the containing Space's child_scope_policy is {policy['kind']}"
        raise precondition("space_child_scope_violation", detail)
    return space


def _check_parent(attempt: Attempt, space_id: str, parent_id: str) -> None:
    state, limit = attempt.state, attempt.settings.limits.space_depth
    _check_container(attempt, parent_id)
    above = [row.key for row in _lineage(state, parent_id)]
    if space_id in above:
        raise precondition("space_parent_cycle", "a Space can't be moved into its own subtree")
    if len(above) + len(_subtree(state, space_id, attempt.event.stream)) > limit:
        raise too_many("levels of Spaces", "space_depth", limit)


def _check_room(attempt: Attempt) -> None:
    limit = attempt.settings.limits.active_spaces
    if attempt.state.value(_ACTIVE, default=0) >= limit:
        raise too_many("active Spaces", "active_spaces", limit)


def _count_active(write: Write, change: int) -> None:
    write.put(_ACTIVE, "", write.state.value(_ACTIVE, default=0) + change)


def _count_below(write: Write, space_id: str, sign: int) -> None:
    """Add a Space's subtree to the counts of its ancestors, or take it away."""
    state, stream = write.state, write.event.stream
    levels = _subtree(state, space_id, stream)
    while parent_id := _parent_of(state, space_id):
        key = f"{parent_id} {stream}"
        pairs = zip_longest(state.value(_BELOW, key, ()), levels, fillvalue=0)
        # Only the deepest levels can be left empty.
        if counts := [total for had, more in pairs if (total := had + sign * more)]:
            write.put(_BELOW, key, counts)
        else:
            write.remove(_BELOW, key)
        parent = state.row(SPACE, parent_id)
        if parent is None or parent.stream != stream:
            break
        space_id, levels = parent_id, [0, *levels]


def _put_facets(write: Write, space_id: str, *kinds: str) -> None:
    """Write the rows that repeat a Space's parent and its policy."""
    space = write.state.value(SPACE, space_id)
    values = {
        PARENT: {"parent_space_id": space.get("parent_space_id")},
        POLICY: space.get("child_scope_policy"),
    }
    settles = write.position if space["state"] == TOMBSTONED else None
    for kind in kinds:
        write.put(kind, space_id, values[kind], {"space_id": space_id}, settles=settles)


def _check(attempt: Attempt, space: Space, written: Json) -> None:
    policy = space.child_scope_policy
    if policy and (policy.kind == "require_scope_circle_id") != bool(policy.scope_circle_id):
        raise violation("child_scope_policy: require_scope_circle_id alone takes scope_circle_id")


FAMILY = Family(SPACE, Space, ("title", "rank", "child_scope_policy"), _check)


def _need_create(attempt: Attempt, payload: Create) -> Need:
    parent = payload.object.parent_space_id
    return Need((attempt.event.kind,), (parent,) if parent else (), SPACE, payload.object.kind)


def _check_create(attempt: Attempt, payload: Create) -> None:
    if payload.object.realm_id != attempt.event.realm_id:
        raise precondition("space_realm_mismatch", "a Space's realm_id must be its Event's")
    FAMILY.check_create(attempt, payload)
    if parent := payload.object.parent_space_id:
        _check_parent(attempt, attempt.event.object_id(SPACE), parent)
    _check_room(attempt)


def _create(write: Write, payload: Create) -> None:
    space_id = write.event.object_id(SPACE)
    FAMILY.create(write, payload)
    _put_facets(write, space_id, PARENT, POLICY)
    _count_below(write, space_id, 1)
    _count_active(write, 1)


def _update(write: Write, payload: Update) -> None:
    FAMILY.update(write, payload)
    if any(path.startswith("child_scope_policy") for path in payload.patch):
        _put_facets(write, payload.target_ref, POLICY)


def _check_transit(attempt: Attempt, payload: Target) -> None:
    FAMILY.check_transit(attempt, payload)
    state = lifecycle.after(lifecycle.verb_of(attempt.event.kind))
    if state == ACTIVE:
        _check_room(attempt)
    elif state == TOMBSTONED:
        counts = attempt.state.rows(_BELOW, payload.target_ref)
        if any(map(objects.viewer(attempt).floor, [row.stream for row in counts])):
            raise precondition("space_has_live_dependents", "move or delete its Spaces first")


def _transit(write: Write, payload: Target) -> None:
    space_id = payload.target_ref
    before = write.state.value(SPACE, space_id)["state"]
    FAMILY.transit(write, payload)
    after = write.state.value(SPACE, space_id)["state"]
    _count_active(write, (after == ACTIVE) - (before == ACTIVE))
    if after == TOMBSTONED:
        _count_below(write, space_id, -1)
        _put_facets(write, space_id, PARENT, POLICY)


def _need_reparent(attempt: Attempt, payload: Reparent) -> Need:
    space = objects.find(attempt, SPACE, payload.space_id).value
    return Need((attempt.event.kind,), (payload.space_id,), SPACE, space["kind"])


def _check_reparent(attempt: Attempt, payload: Reparent) -> None:
    state, space_id = attempt.state, payload.space_id
    lifecycle.check(SPACE, state.value(SPACE, space_id)["state"])
    if (parent := _parent_of(state, space_id)) != payload.expected_parent_space_id:
        raise precondition("space_parent_mismatch", f"the Space's parent is {parent or 'null'}")
    if payload.parent_space_id:
        _check_parent(attempt, space_id, payload.parent_space_id)


def _reparent(write: Write, payload: Reparent) -> None:
    space_id, parent = payload.space_id, payload.parent_space_id
    _count_below(write, space_id, -1)
    change = {"parent_space_id": parent or {patch.OP: "unset"}}
    FAMILY.put(write, patch.apply(write.state.value(SPACE, space_id), change))
    _put_facets(write, space_id, PARENT)
    _count_below(write, space_id, 1)


def _need_move(attempt: Attempt, payload: Move) -> Need:
    objects.find(attempt, STRAND, payload.strand_id)
    return Need((attempt.event.kind,), (payload.strand_id, payload.board_space_id), STRAND)


def _check_move(attempt: Attempt, payload: Move) -> None:
    state = attempt.state
    lifecycle.check(STRAND, state.value(STRAND, payload.strand_id)["state"])
    board = _check_container(attempt, payload.board_space_id)
    target = _check_container(attempt, payload.target_space_id)
    placed = board["kind"], target["kind"], target.get("parent_space_id")
    if placed != ("board", "list", board["id"]):
        detail = "target_space_id must be a list whose parent is the board board_space_id"
        raise precondition("space_parent_mismatch", detail)
    if payload.expected_position is not UNSET:
        current = state.value(POSITION, f"{payload.strand_id} {payload.board_space_id}")
        if current != schema.plain(payload.expected_position):
            raise stale("expected_position is out of date: read the position and try again")


def _move(write: Write, payload: Move) -> None:
    write.subject = strand_id = payload.strand_id
    board_id = payload.board_space_id
    position = {"list_space_id": payload.target_space_id, "rank": payload.rank}
    selector = {"board_space_id": board_id, "strand_id": strand_id}
    write.put(POSITION, f"{strand_id} {board_id}", position, selector)


KINDS: tuple[Kind[Any], ...] = (
    replace(FAMILY.creating(Create), apply=_create, check=_check_create, need=_need_create),
    replace(FAMILY.updating(), apply=_update),
    *(
        replace(FAMILY.transition(verb), apply=_transit, check=_check_transit)
        for verb in ("archive", "restore", "tombstone")
    ),
    Kind("ak.space.parent", Reparent, _reparent, _check_reparent, _need_reparent, ANY_STREAM),
    Kind("ak.strand.move", Move, _move, _check_move, _need_move, ANY_STREAM, stub=("strand_id",)),
)
