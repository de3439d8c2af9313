"""Invites. A principal has at most one live invite, which holds its slot until an Event ends it."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from station.realm import actions, authorization, joining, membership, standing
from station.realm.kind import Attempt, Kind, Need, Write, anyone
from station.realm.policies import Word
from station.realm.state import State
from station.wire import schema
from station.wire.canonical import Json
from station.wire.ids import retype
from station.wire.refusal import denied, not_found, precondition, stale
from station.wire.schema import Closed
from station.wire.times import millis

LIFECYCLE = "invite_lifecycle"
INVITEE = "invite_directed_invitee"
LIVE_TARGET = "invite_live_target"
_TERMS = "_invite"
_LIVE = ("pending", "send_failed")

InviteId = Annotated[str, schema.token_form("invite")]


class Create(Closed, frozen=True):
    invitee_account_id: schema.AccountId
    expires_at: schema.Timestamp
    introduction_evidence_digest: schema.Digest | UnsetType = UNSET


class Accept(Closed, frozen=True):
    invite_id: InviteId
    previous_state: str
    invitee_account_id: schema.AccountId


class Cancel(Accept, frozen=True):
    target_state: Literal["rejected", "revoked"]
    reason: str | UnsetType = UNSET


class Revoke(Closed, frozen=True):
    invite_id: InviteId
    previous_state: str
    target_state: Literal[
        "revoked",
        "expired",
        "send_failed",
        "revoked_by_capability_loss",
        "revoked_by_inviter_left",
        "invalidated_by_rate_limit",
    ]
    invitee_account_id: schema.AccountId | UnsetType = UNSET
    reason_code: Word | UnsetType = UNSET
    reason: str | UnsetType = UNSET


def live(state: State, principal: str) -> Json | None:
    """A principal's live invite, expired or not: all that is needed to answer it."""
    slot = state.value(LIVE_TARGET, principal)
    if slot is None:
        return None
    invite_id = retype(slot["create_event_id"], "invite")
    terms: Json = state.value(_TERMS, invite_id)
    return terms | {"invite_id": invite_id, "state": state.value(LIFECYCLE, invite_id)}


def _check_create(attempt: Attempt, payload: Create) -> None:
    state, invitee = attempt.state, payload.invitee_account_id.principal_id
    if joining.rule(state) == "closed":
        raise precondition("join_rule_closed", "this Realm is closed: change its join rule first")
    before = standing.membership(state.row(standing.MEMBER, invitee))
    if before in ("join", "ban"):
        detail = "that key is a member already" if before == "join" else "that key is banned"
        raise precondition("invalid_membership_transition", detail)
    if found := live(state, invitee):
        detail = f"that key has an invite already: revoke {found['invite_id']} first"
        raise precondition("invite_live_target_occupied", detail)
    if millis(payload.expires_at) < attempt.now:
        raise precondition("invite_expired", "expires_at has passed")


def _create(write: Write, payload: Create) -> None:
    event = write.event
    terms = {
        "inviter_id": event.actor,
        "invitee_account_id": event.payload["invitee_account_id"],
        "expires_at": payload.expires_at,
    }
    _record(write, event.object_id("invite"), terms, "pending")


def _record(write: Write, invite_id: str, terms: Json, state: str) -> None:
    """Write all of an invite's rows, so that they settle together."""
    selector, invitee = (
        {"invite_id": invite_id},
        {"invitee_account_id": terms["invitee_account_id"]},
    )
    settles = None if state in _LIVE else write.position
    slot = {"create_event_id": retype(invite_id, "event")} if state in _LIVE else None
    write.put(_TERMS, invite_id, terms, settles=settles)
    write.put(LIFECYCLE, invite_id, state, selector, settles=settles)
    write.put(INVITEE, invite_id, invitee, selector, settles=settles)
    principal = terms["invitee_account_id"]["principal_id"]
    write.put(LIVE_TARGET, principal, slot, invitee, settles=settles)


def _open_terms(attempt: Attempt, payload: Accept | Revoke) -> Json:
    """The terms of the live invite that a payload names. An outsider finds only their own."""
    state, event = attempt.state, attempt.event
    terms: Json | None = state.value(_TERMS, payload.invite_id)
    row = state.row(standing.MEMBER, event.principal)
    if standing.membership(row) != "join" and (
        terms is None
        or terms["invitee_account_id"]["principal_id"] != event.principal
        or standing.membership(row) == "ban"
    ):
        raise not_found("Realm")
    if terms is None:
        raise not_found("invite")
    invitee = terms["invitee_account_id"]
    if event.payload.get("invitee_account_id", invitee) != invitee:
        raise precondition("invite_directed_invitee_mismatch", "the invite is for another account")
    current = state.value(LIFECYCLE, payload.invite_id)
    if current not in _LIVE:
        raise precondition("invite_already_terminal", f"the invite has ended as {current}")
    if payload.previous_state != current:
        raise stale(f"previous_state must be {current}")
    return terms


def _is_invitee(attempt: Attempt, terms: Json) -> bool:
    return bool(attempt.event.actor.get("account_id") == terms["invitee_account_id"])


def _check_accept(attempt: Attempt, payload: Accept) -> None:
    state, terms = attempt.state, _open_terms(attempt, payload)
    if not _is_invitee(attempt, terms):
        raise precondition("invite_directed_invitee_mismatch", "the invite is for another account")
    if standing.member(state, attempt.event.principal):
        raise membership.invalid_move("join", "join")
    if millis(terms["expires_at"]) < attempt.now:
        raise precondition("invite_expired", "the invite has expired: ask for a new one")
    if not standing.member(state, schema.principal_of(terms["inviter_id"])):
        raise precondition("inviter_left", "the inviter has left the Realm: ask for a new invite")
    joining.require_gates(attempt, attempt.event.actor)


def _accept(write: Write, payload: Accept) -> None:
    _record(write, payload.invite_id, write.state.value(_TERMS, payload.invite_id), "accepted")
    membership.move(write, write.event.actor, "join")


def _check_cancel(attempt: Attempt, payload: Cancel) -> None:
    terms = _open_terms(attempt, payload)
    if payload.target_state == "rejected":
        if not _is_invitee(attempt, terms):
            raise denied("only the invitee rejects an invite: revoke it instead")
    elif not standing.member(attempt.state, attempt.event.principal):
        raise denied("an invitee ends an invite as rejected")
    elif schema.principal_of(terms["inviter_id"]) != attempt.event.principal:
        authorization.require(attempt, Need((actions.ADMIN,), (payload.invite_id,)))
        attempt.reserved = True


def _need_revoke(attempt: Attempt, payload: Revoke) -> Need:
    return Need((attempt.event.kind,), (payload.invite_id,))


def _check_revoke(attempt: Attempt, payload: Revoke) -> None:
    _open_terms(attempt, payload)
    attempt.reserved = True


def _end(write: Write, payload: Cancel | Revoke) -> None:
    terms = write.state.value(_TERMS, payload.invite_id)
    _record(write, payload.invite_id, terms, payload.target_state)


KINDS: tuple[Kind[Any], ...] = (
    Kind("ak.invite.create", Create, _create, _check_create),
    Kind("ak.invite.accept", Accept, _accept, _check_accept, anyone, outsiders=True),
    Kind(
        "ak.invite.cancel", Cancel, _end, _check_cancel, anyone, outsiders=True, while_frozen=True
    ),
    Kind("ak.invite.revoke", Revoke, _end, _check_revoke, _need_revoke, while_frozen=True),
)
