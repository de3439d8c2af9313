"""Issuing, delegating, revoking and relinquishing grants."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field

from station.realm import actions, authorization, constraints, standing
from station.realm.authorization import GRANT, HELD, held_key
from station.realm.constraints import Constraint
from station.realm.kind import Attempt, Kind, Need, Write, anyone
from station.realm.resources import check_confined, check_resource, hidden_scopes, resources_of
from station.realm.state import Row
from station.realm.visibility import Viewer
from station.wire import schema
from station.wire.canonical import Json, dumps
from station.wire.ids import kind_of
from station.wire.refusal import (
    denied,
    not_found,
    precondition,
    stale,
    too_large,
    too_many,
    violation,
)
from station.wire.schema import Closed, principal_of

REVOKE = "ak.capability.revoke"
_WHERE = "$.event.payload.grant"
_AUDIENCE = "grant_audience"  # In the annex.
_Action = Annotated[
    str, schema.form("ak(?:\\.[a-z0-9_]+)+", "an action like ak.message.create", max_length=128)
]


class RootRef(Closed, frozen=True, tag_field="kind", tag="realm_root"):
    realm_id: schema.RealmId
    authority_event_ref: schema.EventId
    authority_generation: schema.Counter


class GrantRef(Closed, frozen=True, tag_field="kind", tag="grant"):
    grant_id: schema.GrantId


class Grant(Closed, frozen=True):
    schema_: Literal["ak.schema.capability.v1"] = field(name="schema")
    realm_id: schema.RealmId
    issuer_id: schema.ActorId
    subject: schema.ActorId
    actions: Annotated[list[_Action], Meta(min_length=1)]
    resources: Annotated[list[dict[str, str]], Meta(min_length=1)]
    issued_at: schema.Timestamp
    issuer_authority_refs: Annotated[list[RootRef | GrantRef], Meta(min_length=1)]
    constraints: list[Constraint] | UnsetType = UNSET


class Issue(Closed, frozen=True):
    grant: Grant
    salt: standing.Salt | UnsetType = UNSET


class End(Closed, frozen=True):
    grant_id: schema.GrantId
    expected_revision: schema.Revision
    reason: str | UnsetType = UNSET


def _check_shape(attempt: Attempt, grant: Json) -> None:
    event, limits = attempt.event, attempt.settings.limits
    if len(grant.get("constraints", ())) > limits.capability_constraints:
        raise too_many("constraints", "capability_constraints", limits.capability_constraints)
    if len(dumps(grant)) > limits.grant_bytes:
        raise too_large("the grant", "grant_bytes", limits.grant_bytes)
    if grant["realm_id"] != event.realm_id or grant["issuer_id"] != event.actor:
        raise violation(f"{_WHERE}: realm_id and issuer_id must be the Event's Realm and actor")
    for index, resource in enumerate(grant["resources"]):
        check_resource(resource, event.realm_id, f"{_WHERE}.resources[{index}]")
    for index, constraint in enumerate(grant.get("constraints", ())):
        constraints.check_shape(constraint, f"{_WHERE}.constraints[{index}]")
    if not {actions.CIRCLE_MANAGE, actions.CIRCLE_MEMBER_MANAGE}.isdisjoint(grant["actions"]) and (
        any(kind_of(resource) != "circle" for resource in resources_of(grant))
        and not any(
            "allowed_circle_ids" in c for c in constraints.of_kind(grant, "scope_limitation")
        )
    ):
        raise violation(f"{_WHERE}.resources: a grant to manage a Circle must name that Circle")


def _check_issue(attempt: Attempt, payload: Issue) -> None:
    state, grant = attempt.state, attempt.event.payload["grant"]
    _check_shape(attempt, grant)
    scopes = hidden_scopes(attempt, Viewer(state, attempt.event.principal), grant)
    audiences: set[str | None] = set(scopes.values())
    parents = []
    for ref in payload.grant.issuer_authority_refs:
        if isinstance(ref, RootRef):
            _check_root(attempt, ref)
            continue
        row = state.row(GRANT, ref.grant_id)
        if row is None or principal_of(row.value["subject"]) != attempt.event.principal:
            raise denied(f"you do not hold {ref.grant_id}", "grant_exceeds_issuer_authority")
        parents.append(row.value)
        audiences.add(row.audience)
    if parents:
        _check_delegation(attempt, grant, parents, scopes)
    most, subject = attempt.settings.limits.grants_per_subject, principal_of(grant["subject"])
    if any(len(state.value(HELD, held_key(subject, r), ())) >= most for r in resources_of(grant)):
        raise too_many("grants to one key over one resource", "grants_per_subject", most)
    audiences.discard(None)
    if len(audiences) > 1:
        detail = "a grant is shown only within the Circle that it concerns, so make one for each"
        raise precondition("scope_incomparable", detail)
    if audiences:
        check_confined(attempt, grant, scopes)
        attempt.annex = {_AUDIENCE: audiences.pop()}


def _check_root(attempt: Attempt, ref: RootRef) -> None:
    if standing.controller(attempt.state) != attempt.event.principal:
        detail = "only the Realm's root controller cites its root: cite a grant that you hold"
        raise denied(detail, "grant_exceeds_issuer_authority")
    root = attempt.state.value(standing.ROOT)
    current = (attempt.event.realm_id, root["authority_event_ref"], root["authority_generation"])
    if (ref.realm_id, ref.authority_event_ref, ref.authority_generation) != current:
        raise stale(f"the root is now {current[1]}, at authority_generation {current[2]}")


def _check_delegation(
    attempt: Attempt, grant: Json, parents: list[Json], scopes: dict[str, str]
) -> None:
    chain, limits = authorization.lineage(attempt.state, grant), attempt.settings.limits
    if chain is None:
        raise denied("a cited grant, or one above it, has ended", "grant_revoked_upstream")
    if len(chain) - 1 > limits.grant_ancestors:
        raise too_many("grants above this one", "grant_ancestors", limits.grant_ancestors)
    start, end = constraints.window(grant)
    for parent in chain[1:]:
        if parent not in parents:
            continue
        if parent["authority_depth"] >= limits.delegation_depth:
            raise too_many("grants in a chain", "delegation_depth", limits.delegation_depth)
        _check_regrant(grant, parent)
        earliest, latest = constraints.window(parent)
        if start < earliest or end > latest:
            detail = f"not_before and expires_at must lie within those of {parent['id']}"
            raise precondition("authority_expiry_widening", detail)
    held = [
        (set(link["actions"]), set(resources_of(link))) for link in chain[1:] if link in parents
    ]
    wanted = resources_of(grant)
    for action in set(grant["actions"]):
        wider = actions.covering((action,))
        reach = set().union(*(over for granted, over in held if not wider.isdisjoint(granted)))
        if grant["realm_id"] not in reach:
            for resource in wanted:
                if resource not in reach and scopes.get(resource) not in reach:
                    detail = f"no cited grant allows {action} on {resource}"
                    raise denied(detail, "grant_exceeds_issuer_authority")


def _check_regrant(grant: Json, parent: Json) -> None:
    room, stated = constraints.further_depth(parent), constraints.stated_depth(grant)
    if not room:
        raise precondition("authority_regrant_denied", f"{parent['id']} may not be delegated")
    # Where the parent allows no regranting, the child has to say that it is the last.
    silent = stated is None and not constraints.may_regrant(parent)
    if silent or (room != constraints.NO_DEPTH and (stated or 0) >= room):
        detail = f"a grant made from {parent['id']} needs a max_authority_depth under {room}"
        raise precondition("authority_regrant_denied", detail)


def _issue(write: Write, payload: Issue) -> None:
    grant, grant_id = write.event.payload["grant"], write.event.object_id("grant")
    depth, roots = 1, []
    for ref in grant["issuer_authority_refs"]:
        if ref["kind"] == "realm_root":
            roots = [ref]
        else:
            parent = write.state.value(GRANT, ref["grant_id"])
            depth, roots = max(depth, parent["authority_depth"] + 1), parent["authority_root_refs"]
    write.audience = (write.annex or {}).get(_AUDIENCE)
    derived = {"status": "active", "authority_depth": depth, "authority_root_refs": roots}
    write.put(GRANT, grant_id, grant | derived | {"id": grant_id}, {"grant_id": grant_id}, new=True)
    for key in _index_keys(grant):
        write.put(HELD, key, [*write.state.value(HELD, key, ()), grant_id])


def _index_keys(grant: Json) -> list[str]:
    return [held_key(principal_of(grant["subject"]), over) for over in resources_of(grant)]


def is_known(viewer: Viewer, row: Row) -> bool:
    """Whether a member may know of a grant. Its issuer and its subject always do."""
    parties = (principal_of(row.value["issuer_id"]), principal_of(row.value["subject"]))
    return viewer.principal in parties or viewer.shows(row)


def _find(attempt: Attempt, grant_id: str) -> Json:
    row = attempt.state.row(GRANT, grant_id)
    if row is None or not is_known(Viewer(attempt.state, attempt.event.principal), row):
        raise not_found("grant")
    grant: Json = row.value
    return grant


def _check_current(attempt: Attempt, grant: Json) -> None:
    if grant["status"] != "active":
        raise precondition("grant_already_terminal", f"this grant was {grant['status']} before")
    row = attempt.state.row(GRANT, grant["id"])
    if row is None or row.revision != attempt.event.payload["expected_revision"]:
        raise stale("expected_revision is not the grant's current revision")


def _need_revoke(attempt: Attempt, payload: End) -> Need:
    return Need((REVOKE,), tuple(resources_of(_find(attempt, payload.grant_id))))


def _check_revoke(attempt: Attempt, payload: End) -> None:
    grant = _find(attempt, payload.grant_id)
    entitled = (principal_of(grant["issuer_id"]), standing.controller(attempt.state))
    if attempt.event.principal not in entitled:
        detail = "only its issuer or the Realm's root controller revokes a grant"
        raise denied(detail, "grant_revoke_not_authorized")
    _check_current(attempt, grant)
    attempt.reserved = True


def _check_relinquish(attempt: Attempt, payload: End) -> None:
    grant = _find(attempt, payload.grant_id)
    if principal_of(grant["subject"]) != attempt.event.principal:
        raise denied("only its subject relinquishes a grant", "grant_relinquish_not_subject")
    _check_current(attempt, grant)


def _end(write: Write, payload: End) -> None:
    event, row = write.event, write.state.row(GRANT, payload.grant_id)
    assert row is not None
    ended = {
        "status": "revoked" if event.kind == REVOKE else "relinquished",
        "revoked_by": event.actor,
        "revoked_at": write.commit["committed_at"],
    }
    write.audience = row.audience
    write.put(GRANT, row.key, row.value | ended, {"grant_id": row.key}, settles=write.position)
    for key in _index_keys(row.value):
        if rest := [held for held in write.state.value(HELD, key) if held != row.key]:
            write.put(HELD, key, rest)
        else:
            write.remove(HELD, key)


KINDS: tuple[Kind[Any], ...] = (
    Kind("ak.capability.grant", Issue, _issue, _check_issue, anyone),
    Kind(REVOKE, End, _end, _check_revoke, _need_revoke, while_frozen=True),
    Kind("ak.capability.relinquish", End, _end, _check_relinquish, anyone, while_frozen=True),
)
