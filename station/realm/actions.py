"""Actions that stand for others. Any other action matches only itself."""

from functools import lru_cache

OWNER = "ak.realm.owner"
ADMIN = "ak.realm.admin"
CIRCLE_MANAGE = "ak.circle.manage"
CIRCLE_MEMBER_MANAGE = "ak.circle.member.manage"

_POLICIES = {
    "ak.realm.policy_bundle",
    "ak.realm.join_rule",
    "ak.realm.history_access",
    "ak.realm.discovery",
    "ak.realm.plaintext_visible_services",
}
AGGREGATES = {
    ADMIN: {
        *_POLICIES,
        "ak.policy.manage",
        "ak.realm.profile",
        "ak.realm.alias",
        "ak.invite.create",
        "ak.invite.cancel",
        "ak.invite.revoke",
        "ak.message.redact",
        "ak.message.redact.own",
        "ak.redaction",
    },
    "ak.policy.manage": _POLICIES,
    "ak.strand.admin": {
        "ak.strand.create",
        "ak.strand.update",
        "ak.strand.archive",
        "ak.strand.restore",
        "ak.strand.move",
    },
    "ak.message.revise": {"ak.message.revise.own"},
    "ak.message.redact": {"ak.message.redact.own"},
}


@lru_cache(maxsize=256)
def covering(actions: tuple[str, ...]) -> frozenset[str]:
    """Every action that allows one of these."""
    wider = (name for name, covered in AGGREGATES.items() if not covered.isdisjoint(actions))
    return frozenset((OWNER, *actions, *wider))
