"""What a grant is over, and the Circle or Sidecar that it is hidden in as a result."""

from typing import Annotated

from station.realm import authorization, constraints
from station.realm.kind import Attempt
from station.realm.visibility import Viewer
from station.wire import schema
from station.wire.canonical import Json
from station.wire.ids import kind_of, retype
from station.wire.refusal import precondition, violation

_OBJECTS = ("circle", "strand", "space", "message", "morph", "relation", "view", "event", "invite")
_ObjectId = Annotated[str, schema.token_form(*_OBJECTS)]


def _id_member(kind: str) -> str:
    return {"*": "realm_id", "object": "object_ref"}.get(kind, f"{kind}_id")


def resources_of(grant: Json) -> list[str]:
    """The IDs of what a grant is over."""
    named = (r.get(_id_member(r["kind"]), grant["realm_id"]) for r in grant["resources"])
    return list(dict.fromkeys(named))


def check_resource(resource: dict[str, str], realm_id: str, where: str) -> None:
    kind = resource.get("kind", "")
    if kind not in ("realm", "*", "object", *_OBJECTS):
        raise violation(f"{where}.kind: must be realm, *, object or one of {', '.join(_OBJECTS)}")
    member = _id_member(kind)
    if resource.keys() - {"kind", "realm_id", member}:
        raise violation(f"{where}: a {kind} resource has only kind, realm_id and its own ID")
    if resource.get("realm_id", realm_id) != realm_id:
        raise violation(f"{where}.realm_id: must be the Event's Realm")
    if member != "realm_id":
        named = schema.convert(resource.get(member), _ObjectId, f"{where}.{member}")
        if kind not in ("object", kind_of(named)):
            raise violation(f"{where}.{member}: must be the ID of a {kind}")


def hidden_scopes(attempt: Attempt, viewer: Viewer, grant: Json) -> dict[str, str]:
    """The Circle or Sidecar of each object that a grant names.

    Only what the issuer can see counts, and a Circle counts whether or not it exists, so that
    the outcome tells the issuer nothing.
    """
    named = resources_of(grant) + [
        object_id
        for constraint in grant.get("constraints", ())
        for member in ("allowed_circle_ids", "allowed_strand_ids", "denied_strand_ids")
        for object_id in constraint.get(member, ())
    ]
    scopes = {}
    for object_id in set(named) - {grant["realm_id"]}:
        if kind_of(object_id) == "circle":
            scopes[object_id] = object_id
        elif found := attempt.state.logged(retype(object_id, "event")):
            stream = found.event.stream
            if stream != grant["realm_id"] and viewer.floor(stream):
                scopes[object_id] = stream
    return scopes


def check_confined(attempt: Attempt, grant: Json, scopes: dict[str, str]) -> None:
    """Not even the root controller sees or revokes a hidden grant, so it stays in its Circle."""
    chain = authorization.lineage(attempt.state, grant) or ()
    bounds = [resources_of(grant)] + [
        constraint[member]
        for link in chain
        for constraint in constraints.of_kind(link, "scope_limitation")
        for member in ("allowed_circle_ids", "allowed_strand_ids")
        if member in constraint
    ]
    if not any(all(kind_of(id) == "circle" or id in scopes for id in ids) for ids in bounds):
        detail = "a grant that concerns a Circle is hidden in it, so it must reach nothing outside"
        raise precondition("scope_incomparable", detail)
