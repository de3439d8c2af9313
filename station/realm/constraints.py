"""A grant's constraints: their shapes, and what each says of a write.

One that this Station doesn't know, in kind or in any member, may be granted and is never met.
"""

import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType
lazy import isodate

from station.realm.kind import Attempt, Need
from station.realm.state import State
from station.registry import Settings
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import violation
from station.wire.times import millis

TOLERANCE = "ak.time_tolerance.temporal_constraint.v1"
NO_START, NO_END = "", "~"  # They sort before and after every timestamp.
NO_DEPTH = sys.maxsize

_N = "[0-9]{1,6}"
# Years and months have no fixed length, so they are left out.
Duration = Annotated[
    str,
    schema.form(
        f"P{_N}W|P(?=.)(?:{_N}D)?(?:T(?=.)(?:{_N}H)?(?:{_N}M)?(?:{_N}(?:\\.[0-9]{{1,3}})?S)?)?",
        "an ISO 8601 duration in weeks or less, like PT15M or P7D",
    ),
]


@lru_cache(maxsize=64)
def duration_ms(text: str) -> int:
    span: timedelta = isodate.parse_duration(text)
    return span // timedelta(milliseconds=1)


class Constraint(Struct, frozen=True):
    """The members that some kind of constraint knows. Others are let through, to fail in use."""

    constraint_kind: str
    effect: Literal["allow", "deny", "quarantine", "require_review"]
    constraint_subkind: str | UnsetType = UNSET
    not_before: schema.Timestamp | UnsetType = UNSET
    expires_at: schema.Timestamp | UnsetType = UNSET
    message_edit_window: Duration | UnsetType = UNSET
    message_redact_window: Duration | UnsetType = UNSET
    allowed_write_fields: list[str] | UnsetType = UNSET
    denied_write_fields: list[str] | UnsetType = UNSET
    allowed_object_kinds: list[str] | UnsetType = UNSET
    allowed_space_kinds: list[str] | UnsetType = UNSET
    allowed_strand_ids: list[schema.StrandId] | UnsetType = UNSET
    denied_strand_ids: list[schema.StrandId] | UnsetType = UNSET
    allowed_tracks: list[str] | UnsetType = UNSET
    allowed_circle_ids: list[schema.CircleId] | UnsetType = UNSET
    authority_regrant_allowed: bool | UnsetType = UNSET
    max_authority_depth: schema.Counter | UnsetType = UNSET
    approval_required: bool | UnsetType = UNSET
    approval_mode: str | UnsetType = UNSET
    approval_actor_ids: list[schema.ActorId] | UnsetType = UNSET
    approval_threshold: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    timeout: Duration | UnsetType = UNSET


class Question(Struct, gc=False):
    """Whether a principal may do something now. Without an `attempt` there are no approvals."""

    state: State
    principal: str
    need: Need
    targets: tuple[str, ...]  # The Need's, with the Realm and the stream.
    settings: Settings
    now: int
    attempt: Attempt | None


def check_shape(constraint: Json, where: str) -> None:
    """Refuse a constraint that would restrict nothing because a member is missing."""
    subkind = constraint.get("constraint_subkind")
    if subkind in ("edit_window", "redact_window") and f"message_{subkind}" not in constraint:
        raise violation(f"{where}: {subkind} needs message_{subkind}")


def in_window(constraint: Json, question: Question) -> bool:
    tolerance, now = question.settings.tolerance(TOLERANCE), question.now
    start, end = constraint.get("not_before"), constraint.get("expires_at")
    return (not start or tolerance.accepts_start(millis(start), now)) and (
        not end or tolerance.accepts_expiry(millis(end), now)
    )


_WINDOWS = {
    "ak.message.revise": "message_edit_window",
    "ak.message.redact": "message_redact_window",
}


def _temporal(constraint: Json, question: Question) -> bool:
    if "not_before" in constraint or "expires_at" in constraint:
        # With any effect but `allow`, the period is the one in which the constraint bites.
        inside = in_window(constraint, question)
        if inside != (constraint["effect"] == "allow"):
            return False
    created = question.need.target_created_at
    if created is None or question.attempt is None:
        return True
    window = constraint.get(_WINDOWS.get(question.attempt.event.kind, ""))
    return not window or question.now - created <= duration_ms(window)


def _within(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(f"{root}.") for root in roots)


def _with_parents(paths: Iterable[str]) -> set[str]:
    return {path[:at] for path in paths for at, char in enumerate(f"{path}.") if char == "."}


def _fields(constraint: Json, question: Question) -> bool:
    written = question.need.fields or ()
    allowed, denied = constraint.get("allowed_write_fields"), constraint.get("denied_write_fields")
    if allowed is not None and not all(_within(path, allowed) for path in written):
        return False
    # Writing an object writes all that it holds, so a denied field closes its parents too.
    closed = _with_parents(denied or ())
    return not any(path in closed or _within(path, denied or ()) for path in written)


def _listed(constraint: Json, member: str, value: str | None) -> bool:
    return value is None or member not in constraint or value in constraint[member]


def _kinds(constraint: Json, question: Question) -> bool:
    need = question.need
    return _listed(constraint, "allowed_object_kinds", need.object_kind) and _listed(
        constraint, "allowed_space_kinds", need.space_kind
    )


def _scope(constraint: Json, question: Question) -> bool:
    targets = set(question.targets)
    return (
        _listed(constraint, "allowed_tracks", question.need.track)
        and targets.isdisjoint(constraint.get("denied_strand_ids", ()))
        and not targets.isdisjoint(constraint.get("allowed_strand_ids", targets))
        and not targets.isdisjoint(constraint.get("allowed_circle_ids", targets))
    )


def _always(constraint: Json, question: Question) -> bool:
    return True


def _no_approval_needed(constraint: Json, question: Question) -> bool:
    return not constraint.get("approval_required", True)


class _Known(NamedTuple):
    met: Callable[[Json, Question], bool]
    members: frozenset[str]


def _known(met: Callable[[Json, Question], bool], members: str) -> _Known:
    return _Known(met, frozenset(f"constraint_kind constraint_subkind effect {members}".split()))


_TEMPORAL = _known(_temporal, "not_before expires_at message_edit_window message_redact_window")
_APPROVAL = _known(
    _no_approval_needed,
    "approval_required approval_mode approval_actor_ids approval_threshold timeout",
)
_KNOWN = {
    ("temporal", None): _TEMPORAL,
    ("temporal", "edit_window"): _TEMPORAL,
    ("temporal", "redact_window"): _TEMPORAL,
    ("field_access", None): _known(_fields, "allowed_write_fields denied_write_fields"),
    ("kind_restriction", None): _known(_kinds, "allowed_object_kinds allowed_space_kinds"),
    ("scope_limitation", None): _known(
        _scope, "allowed_strand_ids denied_strand_ids allowed_tracks allowed_circle_ids"
    ),
    ("authority_control", None): _known(_always, "authority_regrant_allowed max_authority_depth"),
    ("claim_based", "approval"): _APPROVAL,
    ("approval", None): _APPROVAL,
}

Outcome = Literal["met", "unmet", "unapproved", "unsupported"]


def judge(constraint: Json, question: Question) -> Outcome:
    known = _KNOWN.get((constraint["constraint_kind"], constraint.get("constraint_subkind")))
    if (
        known is None
        or not known.members.issuperset(constraint)
        or constraint["effect"] == "quarantine"
        or (known is _APPROVAL and constraint.get("approval_mode") not in (None, "before_commit"))
    ):
        return "unsupported"
    if known.met(constraint, question):
        return "met"
    return "unapproved" if known is _APPROVAL and constraint["effect"] != "deny" else "unmet"


def of_kind(grant: Json, kind: str) -> list[Json]:
    """A grant's `allow` constraints of one kind."""
    return [
        constraint
        for constraint in grant.get("constraints", ())
        if constraint["constraint_kind"] == kind and constraint["effect"] == "allow"
    ]


def window(grant: Json) -> tuple[str, str]:
    """When a grant starts and ends, as timestamps, which sort as text."""
    temporal = of_kind(grant, "temporal")
    return (
        max((constraint.get("not_before", NO_START) for constraint in temporal), default=NO_START),
        min((constraint.get("expires_at", NO_END) for constraint in temporal), default=NO_END),
    )


def stated_depth(grant: Json) -> int | None:
    """The `max_authority_depth` of a grant. None if it has no `authority_control`."""
    controls = of_kind(grant, "authority_control")
    return min((int(c.get("max_authority_depth", NO_DEPTH)) for c in controls), default=None)


def may_regrant(grant: Json) -> bool:
    return all(c.get("authority_regrant_allowed") for c in of_kind(grant, "authority_control"))


def further_depth(grant: Json) -> int:
    """How long a chain of grants may be made from this one."""
    depth = stated_depth(grant) or 0
    return depth if may_regrant(grant) else min(depth, 1)
