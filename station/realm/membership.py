"""Joining, knocking, leaving and bans."""

from typing import Any

from msgspec import UNSET, UnsetType

from station.realm import actions, authorization, encryption, joining, standing
from station.realm.kind import Attempt, Kind, Need, Write, anyone
from station.realm.standing import MEMBER
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import Refusal, denied, not_found, precondition, too_many, violation
from station.wire.schema import Closed, principal_of

KIND = "ak.member.state"
_KNOCKS = "pending_knocks"

# Each move between two states, and who may make it. Circles use the same table.
EDGES = {
    ("leave", "knock"): {"self"},
    ("leave", "join"): {"self"},
    ("knock", "join"): {"manager"},
    ("knock", "leave"): {"self", "manager"},
    ("join", "leave"): {"self", "manager"},
    ("leave", "ban"): {"manager"},
    ("knock", "ban"): {"manager"},
    ("join", "ban"): {"manager"},
    ("ban", "leave"): {"manager"},
}
ENDINGS = ("leave", "ban")


class MemberState(Closed, frozen=True):
    member_id: schema.ActorId
    membership: standing.Membership
    gate_proofs: list[dict[str, Any]] | UnsetType = UNSET
    reason: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.gate_proofs if self.membership in ENDINGS else self.reason) is not UNSET:
            raise ValueError("a join or a knock takes no reason, a leave or a ban no gate_proofs")


def invalid_move(before: str, after: str) -> Refusal:
    detail = f"the membership is {before}, and you cannot make it {after}"
    refusal = precondition("invalid_membership_transition", detail)
    refusal.extra = {"membership": before}
    return refusal


def _check(attempt: Attempt, payload: MemberState) -> None:
    if attempt.founding:
        return
    state, event = attempt.state, attempt.event
    subject = event.payload["member_id"]
    principal = principal_of(subject)
    before, after = standing.membership(state.row(MEMBER, principal)), payload.membership
    if standing.member(state, event.principal) is None:
        _check_outsider(attempt, payload, before)
        return
    author = "self" if principal == event.principal else "manager"
    standing.require_running(state, while_frozen=after in ENDINGS)
    if author == "manager":
        authorization.require(attempt, Need((actions.ADMIN,)))
    if author not in EDGES.get((before, after), ()):
        raise invalid_move(before, after)
    if principal == standing.controller(state):
        if author == "manager":
            raise denied("the Realm's root controller cannot be removed")
        raise precondition("realm_owner_must_transfer", "transfer the Realm before you leave it")
    if after == "join":
        joining.require_gates(attempt, _actor(attempt, subject))
    attempt.reserved = author == "manager" and after in ENDINGS


def _check_outsider(attempt: Attempt, payload: MemberState, before: str) -> None:
    state, event, after = attempt.state, attempt.event, payload.membership
    if event.payload["member_id"] != event.actor or before == "ban":
        raise not_found("Realm")
    if (before, after) == ("knock", "leave"):
        if payload.reason is not UNSET:
            raise violation("$.event.payload.reason: a knock is taken back without one")
        return
    if state.row(standing.HALTED):
        raise not_found("Realm")
    if before == "knock":
        raise invalid_move(before, after)
    link = joining.link_in(payload.gate_proofs or [])
    if joining.rule(state) not in joining.OPEN_TO.get(after, ()) and not (
        after == "knock" and link and joining.vouches(attempt, link)
    ):
        raise not_found("Realm")
    # No other proof is ever checked, so it would only carry an outsider's text into the log.
    if payload.gate_proofs and not link:
        raise joining.gate_failed()
    joining.require_gates(attempt, event.actor, unaided=after == "join")
    most = attempt.settings.limits.pending_knocks
    if after == "knock" and standing.count(state, _KNOCKS) >= most:
        raise too_many("knocks waiting for an answer", _KNOCKS, most)


def _actor(step: Attempt | Write, named: Json) -> Json:
    """The account that a move is about. Nobody else can change which account a key is here."""
    row = step.state.row(MEMBER, principal_of(named))
    actor: Json = row.selector["actor_id"] if row and standing.membership(row) != "leave" else named
    return actor


def move(write: Write, actor: Json, after: str) -> None:
    """Record an actor's new membership."""
    principal, at = principal_of(actor), write.commit["committed_at"]
    before = standing.membership(write.state.row(MEMBER, principal))
    value = {"membership": after, "joined_at": at} if after == "join" else {"membership": after}
    settles = write.position if after == "leave" else None
    write.put(MEMBER, principal, value, {"actor_id": actor}, settles=settles)
    standing.tally(write, _KNOCKS, (after == "knock") - (before == "knock"))
    if after == "leave" and principal == write.event.principal:
        write.put(joining.LEFT, principal, at)
    if "join" in (before, after):
        encryption.members_changed(write)
    if write.state.row(standing.FOUNDED) is None:
        write.put(standing.FOUNDED, "", write.position)


def _apply(write: Write, payload: MemberState) -> None:
    move(write, _actor(write, write.event.payload["member_id"]), payload.membership)


KINDS: tuple[Kind[Any], ...] = (
    Kind(KIND, MemberState, _apply, _check, anyone, outsiders=True, while_frozen=True),
)
