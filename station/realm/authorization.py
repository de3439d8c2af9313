"""Whether the grants allow a write. Nothing is cached, so a revocation bites at once.

A delegated grant counts only while every grant above it stands and its holder is in the Realm,
and it is bound by all their constraints as well as its own. One grant that allows the write is
enough, unless a `deny` or `require_review` constraint of any matching grant forbids it.
"""

from station.realm import actions, approvals, constraints, standing
from station.realm.constraints import Question
from station.realm.kind import Attempt, Need
from station.realm.state import State
from station.registry import Settings
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, denied
from station.wire.schema import principal_of

GRANT = "capability_grant"
HELD = "_grants_held"  # The IDs of a principal's active grants over one resource.
_STRAND_UPDATE = "ak.strand.update"


def held_key(principal: str, resource: str) -> str:
    return f"{principal} {resource}"


def grants_of(state: State, principal: str) -> set[str]:
    """The IDs of a principal's active grants."""
    return {grant_id for row in state.rows(HELD, held_key(principal, "")) for grant_id in row.value}


def require(attempt: Attempt, need: Need) -> None:
    """Refuse unless the Event's author, who is in its stream, has what it needs."""
    state, event = attempt.state, attempt.event
    if standing.controller(state) != event.principal:
        scopes = (event.stream,) if event.stream != event.realm_id else ()
        targets = (event.realm_id, *scopes, *need.targets)
        settings, now = attempt.settings, attempt.now
        _decide(Question(state, event.principal, need, targets, settings, now, attempt))


def allows(state: State, principal: str, need: Need, settings: Settings, now: int) -> bool:
    """Whether a principal could do something on the Realm's stream, with no approvals."""
    if standing.member(state, principal) is None:
        return False
    if standing.controller(state) == principal:
        return True
    question = Question(
        state, principal, need, (state.realm_id, *need.targets), settings, now, None
    )
    try:
        _decide(question)
    except Refusal:
        return False
    return True


def is_admin(state: State, principal: str, settings: Settings, now: int) -> bool:
    return allows(state, principal, Need((actions.ADMIN,)), settings, now)


def lineage(state: State, grant: Json) -> list[Json] | None:
    """A grant with all those that it rests on, or None if any of them has fallen."""
    chain, generation = [grant], state.value(standing.ROOT)["authority_generation"]
    for link in chain:
        for ref in link["issuer_authority_refs"]:
            if ref["kind"] == "realm_root":
                if ref["authority_generation"] != generation:
                    return None
                continue
            parent = state.value(GRANT, ref["grant_id"])
            if (
                parent is None
                or parent["status"] != "active"
                or standing.member(state, principal_of(parent["subject"])) is None
            ):
                return None
            if parent not in chain:
                chain.append(parent)
    return chain


def _decide(question: Question) -> None:
    state, wanted = question.state, actions.covering(question.need.actions)
    allowed, refusal = False, None
    judged: dict[str, Refusal | None] = {}
    approved: dict[str, Json] = {}
    for target in question.targets:
        for grant_id in state.value(HELD, held_key(question.principal, target), ()):
            grant = state.value(GRANT, grant_id)
            if wanted.isdisjoint(grant["actions"]):
                continue
            chain = lineage(state, grant)
            if chain is None:
                detail = f"the authority behind {grant_id} has ended"
                refusal = refusal or denied(detail, "grant_revoked_upstream")
                continue
            objection = _unlisted_fields(state, chain, wanted) if _STRAND_UPDATE in wanted else None
            for link in chain:
                if "constraints" in link:
                    if link["id"] not in judged:
                        judged[link["id"]] = _objection(link, question, approved)
                    objection = objection or judged[link["id"]]
            allowed, refusal = allowed or objection is None, objection or refusal
    if not allowed:
        raise refusal or denied(f"this needs a grant of {' or '.join(question.need.actions)}")
    if approved and (attempt := question.attempt):
        attempt.annex = (attempt.annex or {}) | {approvals.SPENT: sorted(approved)}


def _unlisted_fields(state: State, chain: list[Json], wanted: frozenset[str]) -> Refusal | None:
    """The bare action to update a Strand reaches only the fields listed with it or above it."""
    for grant in chain:
        if wanted.intersection(grant["actions"]) == {_STRAND_UPDATE} and not any(
            "allowed_write_fields" in constraint
            for link in lineage(state, grant) or ()
            for constraint in constraints.of_kind(link, "field_access")
        ):
            detail = f"a grant of {_STRAND_UPDATE} needs allowed_write_fields"
            return denied(detail, "constraint_not_met")
    return None


def _objection(grant: Json, question: Question, approved: dict[str, Json]) -> Refusal | None:
    """Why this grant doesn't allow the write. What forbids the write outright is raised.

    `approved` is filled with the Event's approvals when the first constraint asks for them.
    """
    found = None
    for constraint in grant["constraints"]:
        outcome = constraints.judge(constraint, question)
        if outcome == "met":
            continue
        if outcome == "unapproved" and (attempt := question.attempt):
            if not approved:
                approved.update(approvals.verified(attempt, question.need.actions))
            if approvals.suffice(attempt, approved, grant, constraint):
                continue
        if constraint["effect"] != "allow":
            raise _refusal(outcome, grant["id"], constraint)
        found = found or _refusal(outcome, grant["id"], constraint)
    return found


def _refusal(outcome: constraints.Outcome, grant_id: str, constraint: Json) -> Refusal:
    if outcome == "unapproved":
        detail = f"{grant_id} needs approval of this Event: send it with approval_signatures"
        extra = {"grant_id": grant_id}
        return Refusal(Code.CLAIM_REQUIRED, detail, reason="approval_required", extra=extra)
    named = f"the {constraint['constraint_kind'][:64]} constraint of {grant_id}"
    if outcome == "unsupported":
        return denied(f"this Station does not support {named}", "constraint_unsupported")
    return denied(f"{named} does not allow this", "constraint_not_met")
