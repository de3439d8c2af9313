"""Roles: the client's names for the sets of actions that people are usually given."""

from station.realm.actions import ADMIN, OWNER
from station.realm.grants import REVOKE

_WRITER = (
    "ak.message.create",
    "ak.message.revise.own",
    "ak.message.redact.own",
    "ak.reaction.add",
    "ak.reaction.remove",
    "ak.strand.create",
    "ak.strand.move",
    "ak.morph.create",
    "ak.morph.update",
    "ak.morph.archive",
    "ak.morph.restore",
    "ak.relation.create",
    "ak.relation.update",
    "ak.relation.tombstone",
    "ak.space.create",
    "ak.view.create",
    "ak.view.update",
    "ak.circle.create",
    "ak.mls.commit",
)
_ADMIN = (
    ADMIN,
    REVOKE,
    "ak.strand.admin",
    "ak.space.update",
    "ak.space.parent",
    "ak.space.archive",
    "ak.space.restore",
    "ak.space.tombstone",
    "ak.view.reconcile",
    "ak.view.archive",
    "ak.view.restore",
    "ak.view.tombstone",
    "ak.mls.genesis",
)

ROLES: dict[str, tuple[str, ...]] = {
    "reader": (),
    "writer": _WRITER,
    "admin": _WRITER + _ADMIN,
    "owner": (OWNER,),
}
DELEGATING = ("admin", "owner")  # Their holders can give roles in turn.


def actions_of(role: str) -> tuple[str, ...]:
    if role not in ROLES:
        raise ValueError(f"{role!r} is not a role: choose one of {', '.join(ROLES)}")
    return ROLES[role]
