"""Circles: parts of a Realm with members and a stream of their own.

A Circle's life is recorded on the Realm's stream, withheld from those who may not see it, and its
membership on its own. Only someone who can see a Circle can manage it, so no grant, and no root
control, opens one from outside.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field

from station.realm import actions, authorization, encryption, lifecycle, membership, patch, standing
from station.realm.kind import Attempt, Kind, Need, Write, anyone
from station.realm.patch import Patch
from station.realm.policies import HistoryChange, Title
from station.realm.standing import CIRCLE, CIRCLE_MEMBER, circle_key
from station.realm.visibility import Viewer
from station.wire import schema
from station.wire.canonical import Json, without
from station.wire.refusal import not_found, precondition, stale, too_many, violation
from station.wire.schema import Closed, principal_of

_ACTIVE = "active_circles"
_NAME = "_circle_name"
_WRITABLE = ("title", "summary", "display", "directory_visibility", "join_rule")

ShortName = Annotated[
    str, schema.form("[A-Z][A-Za-z0-9 _-]{0,23}", "a capital and up to 23 letters, digits, _, -")
]
_Symbol = Annotated[dict[Literal["emoji", "glyph"], Title], Meta(min_length=1, max_length=1)]


class Display(Closed, frozen=True):
    short_name: ShortName
    color_token: Title
    symbol: _Symbol


class Circle(Closed, frozen=True):
    schema_: Literal["ak.schema.circle.v1"] = field(name="schema")
    realm_id: schema.RealmId
    title: Title
    display: Display
    directory_visibility: Literal["members", "realm_members"]
    join_rule: standing.JoinRule
    history_access: standing.HistoryAccess
    state: Literal["active"]
    created_by: schema.ActorId
    created_at: schema.Timestamp
    summary: str | UnsetType = UNSET


class Create(Closed, frozen=True):
    object: Circle
    salt: standing.Salt | UnsetType = UNSET


class Update(Closed, frozen=True):
    target_ref: schema.CircleId
    patch: Patch
    expected_state_digest: schema.Digest | UnsetType = UNSET


class Transition(Closed, frozen=True):
    target_ref: schema.CircleId
    reason: str | UnsetType = UNSET


class History(HistoryChange, frozen=True):
    circle_id: schema.CircleId


class MemberState(Closed, frozen=True):
    circle_id: schema.CircleId
    member_id: schema.ActorId
    membership: standing.Membership
    parent_membership_revision: schema.Revision | UnsetType = UNSET
    expected_membership: standing.Membership | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        if (self.membership == "join") == (self.parent_membership_revision is UNSET):
            raise ValueError("a join, and only a join, has parent_membership_revision")


def require_room(attempt: Attempt, noun: str, limit: str) -> None:
    """Refuse one more active Circle or Sidecar than the limits allow."""
    most = getattr(attempt.settings.limits, limit)
    if standing.count(attempt.state, limit) >= most:
        raise too_many(f"active {noun}s in a Realm", limit, most)


def open_stream(write: Write, stream_id: str, *, since_join: bool = False) -> None:
    """Give a new Circle or Sidecar its stream, and withhold this Write from those outside it."""
    write.audience = stream_id
    write.state.edit(stream_id).since_join = since_join


def _name(circle: Json) -> str:
    return str(circle["display"]["short_name"]).lower()


def _check_name(attempt: Attempt, circle: Json) -> None:
    if attempt.state.value(_NAME, _name(circle)) not in (None, circle.get("id")):
        raise precondition("circle_short_name_taken", "another Circle has that short_name")


def _store(write: Write, circle: Json) -> None:
    """Write a Circle's row, and keep its name and the count of active Circles in step."""
    circle_id = write.audience = circle["id"]
    before = write.state.value(CIRCLE, circle_id)
    if before:
        write.remove(_NAME, _name(before))
    if circle["state"] != lifecycle.TOMBSTONED:
        write.put(_NAME, _name(circle), circle_id)
    was_active = before is not None and before["state"] == lifecycle.ACTIVE
    standing.tally(write, _ACTIVE, (circle["state"] == lifecycle.ACTIVE) - was_active)
    write.put(CIRCLE, circle_id, circle, {"circle_id": circle_id})


def _need_create(attempt: Attempt, payload: Create) -> Need:
    return Need((attempt.event.kind,), object_kind="circle")


def _check_create(attempt: Attempt, payload: Create) -> None:
    event, circle = attempt.event, attempt.event.payload["object"]
    if circle["realm_id"] != event.realm_id or circle["created_by"] != event.actor:
        raise violation("$.event.payload.object: realm_id and created_by must be the Event's")
    require_room(attempt, "Circle", _ACTIVE)
    _check_name(attempt, circle)


def _create(write: Write, payload: Create) -> None:
    circle_id = write.event.object_id("circle")
    open_stream(write, circle_id, since_join=payload.object.history_access == "since_join")
    _store(write, write.event.payload["object"] | {"id": circle_id})


def _need_manage(attempt: Attempt, payload: Update | Transition | History) -> Need | None:
    circle_id = payload.circle_id if isinstance(payload, History) else payload.target_ref
    if not Viewer(attempt.state, attempt.event.principal).sees(circle_id):
        raise not_found("Circle")
    if standing.created(attempt.state, circle_id, attempt.event.principal):
        return None
    fields = tuple(payload.patch) if isinstance(payload, Update) else None
    return Need((actions.CIRCLE_MANAGE,), (circle_id,), "circle", fields=fields)


def _check_update(attempt: Attempt, payload: Update) -> None:
    circle = attempt.state.value(CIRCLE, payload.target_ref)
    lifecycle.check("circle", circle["state"])
    patch.check_expected(circle, payload.expected_state_digest)
    changed = patch.checked(circle, payload.patch, _WRITABLE, attempt.settings.limits)
    schema.convert(without(changed, "id"), Circle, "the patched Circle")
    _check_name(attempt, changed)


def _update(write: Write, payload: Update) -> None:
    _store(write, patch.apply(write.state.value(CIRCLE, payload.target_ref), payload.patch))


def _check_transition(attempt: Attempt, payload: Transition) -> None:
    verb = lifecycle.verb_of(attempt.event.kind)
    lifecycle.check("circle", attempt.state.value(CIRCLE, payload.target_ref)["state"], verb)
    if verb == "restore":
        require_room(attempt, "Circle", _ACTIVE)


def _transition(write: Write, payload: Transition) -> None:
    state = lifecycle.after(lifecycle.verb_of(write.event.kind))
    _store(write, write.state.value(CIRCLE, payload.target_ref) | {"state": state})


def _check_history(attempt: Attempt, payload: History) -> None:
    circle = attempt.state.value(CIRCLE, payload.circle_id)
    lifecycle.check("circle", circle["state"])
    if payload.before != circle["history_access"]:
        raise stale(f"from must be the current history access, {circle['history_access']}")
    if payload.to != "since_join":
        raise precondition("history_access_widening", "a Circle's history access only tightens")


def _set_history(write: Write, payload: History) -> None:
    write.state.edit(payload.circle_id).since_join = True
    _store(write, write.state.value(CIRCLE, payload.circle_id) | {"history_access": payload.to})


def _check_member(attempt: Attempt, payload: MemberState) -> None:
    state, event, after = attempt.state, attempt.event, payload.membership
    principal = principal_of(event.payload["member_id"])
    row = state.row(CIRCLE_MEMBER, circle_key(event.stream, principal))
    before = standing.membership(row)
    lapsed = before == "join" and not standing.is_in(state, principal, event.stream)
    invalid = membership.invalid_move("lapsed" if lapsed else before, after)
    own = principal == event.principal
    unaided = own and _may_move_self(attempt, before, after)
    if not unaided and not Viewer(state, event.principal).sees(event.stream):
        # Whoever has a knock or a lapsed join here knows of the Circle already.
        raise invalid if own and before in ("knock", "join") else not_found("Realm")
    if payload.circle_id != event.stream:
        raise precondition("scope_ref_mismatch", "scope_ref must be the Circle of circle_id")
    if after not in membership.ENDINGS:
        standing.require_running(state)
        standing.require_active_circle(state, event.stream)
    if not unaided and not standing.created(state, event.stream, event.principal):
        authorization.require(attempt, Need((actions.CIRCLE_MEMBER_MANAGE,)))
    if payload.expected_membership not in (UNSET, before if row else None):
        raise stale(f"the current membership is {before if row else 'null'}")
    # A manager may also add a Realm member who hasn't asked.
    authors = membership.EDGES.get((before, after), ())
    if not (unaided or "manager" in authors or (before, after) == ("leave", "join")):
        raise invalid
    if after == "join":
        _check_parent(attempt, principal)
    if after in membership.ENDINGS and not own:
        attempt.reserved = authorization.is_admin(
            state, event.principal, attempt.settings, attempt.now
        )


def _may_move_self(attempt: Attempt, before: str, after: str) -> bool:
    circle = attempt.state.value(CIRCLE, attempt.event.stream)
    if circle is None or "self" not in membership.EDGES.get((before, after), ()):
        return False
    if after == "leave":
        return True
    # A Circle has no gates, so a restricted one lets nobody join unaided.
    rules = ("public",) if after == "join" else ("knock", "knock_restricted")
    return bool(circle["join_rule"] in rules and circle["state"] == lifecycle.ACTIVE)


def _check_parent(attempt: Attempt, principal: str) -> None:
    joined, stated = standing.member(attempt.state, principal), attempt.event.payload
    if (
        joined is None
        or joined.selector["actor_id"] != stated["member_id"]
        or joined.revision != stated["parent_membership_revision"]
    ):
        detail = "member_id must be in the Realm, and parent_membership_revision their member row's"
        raise precondition("circle_member_must_be_realm_member", detail)


def _move(write: Write, payload: MemberState) -> None:
    stated, after = write.event.payload, payload.membership
    key = circle_key(payload.circle_id, principal_of(stated["member_id"]))
    before = standing.membership(write.state.row(CIRCLE_MEMBER, key))
    value = without(stated, "circle_id", "member_id", "expected_membership")
    write.put(
        CIRCLE_MEMBER,
        key,
        value | {"effective_at": write.commit["committed_at"]},
        {"circle_id": payload.circle_id, "actor_id": stated["member_id"]},
        settles=write.position if after == "leave" else None,
    )
    if "join" in (before, after):
        encryption.members_changed(write)


KINDS: tuple[Kind[Any], ...] = (
    Kind("ak.circle.create", Create, _create, _check_create, _need_create),
    Kind("ak.circle.update", Update, _update, _check_update, _need_manage, governance=True),
    Kind("ak.circle.history_access", History, _set_history, _check_history, _need_manage),
    *(
        Kind(f"ak.circle.{verb}", Transition, _transition, _check_transition, _need_manage)
        for verb in ("archive", "restore", "tombstone")
    ),
    Kind(
        "ak.circle.member.state",
        MemberState,
        _move,
        _check_member,
        anyone,
        ("circle",),
        outsiders=True,
        while_frozen=True,
    ),
)
