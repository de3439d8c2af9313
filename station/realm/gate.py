"""Admitting an Event: everything that comes before applying it.

Until the author is known to be inside the Event's stream, every refusal is the one for a Realm
that doesn't exist. A kind that is open to outsiders keeps that promise in its own `check`.
"""

from typing import Any

from station.realm import authorization, history, lifecycle, standing
from station.realm.kind import Attempt, Kind, Need, anyone
from station.wire import schema
from station.wire.event import GENESIS
from station.wire.ids import kind_of
from station.wire.refusal import Refusal, denied, not_found, precondition, too_large, violation


def admit(attempt: Attempt, kind: Kind[Any], payload: Any) -> None:
    """Raise the Refusal of an Event that may not commit now."""
    state, event, limits = attempt.state, attempt.event, attempt.settings.limits
    if "executed_by" in event.json and event.json["executed_by"] != event.actor:
        if not attempt.founding and not standing.member(state, event.signer):
            raise not_found("Realm")
        raise denied("executed_by: on this Station nobody may act for another")
    if not attempt.founding:
        _authorize(attempt, kind, payload)
    if kind.check:
        spent = attempt.annex
        kind.check(attempt, payload)
        if spent:
            attempt.annex = spent | (attempt.annex or {})
    if "reason" in event.payload:
        lifecycle.check_reason(event.payload["reason"], limits)
    # Its envelope could otherwise carry any text, from someone whom nobody has let write.
    most = limits.outsider_event_bytes
    if kind.need is anyone and len(event.raw) > most and not _is_writer(attempt):
        raise too_large("an Event from a key with no grant", "outsider_event_bytes", most)


def _is_writer(attempt: Attempt) -> bool:
    state, principal = attempt.state, attempt.event.principal
    if standing.controller(state) == principal:
        return True
    return bool(standing.member(state, principal) and authorization.grants_of(state, principal))


def _authorize(attempt: Attempt, kind: Kind[Any], payload: Any) -> None:
    state, event = attempt.state, attempt.event
    if kind.name == GENESIS:
        raise violation(f"{GENESIS} is submitted only in an ordinary_realm_bootstrap unit")
    joined = standing.member(state, event.principal)
    if joined is None or standing.entry(state, event.stream, joined) is None:
        if _is_housekeeping(attempt):
            return
        _let_outsider_ask(attempt, kind, joined is not None)
    if joined is not None and joined.selector["actor_id"] != event.actor:
        raise denied("actor_id must be the account by which this key joined the Realm")
    where = "realm" if event.stream == event.realm_id else kind_of(event.stream)
    if where not in kind.streams:
        detail = f"{kind.name} belongs on a {' or '.join(kind.streams)} stream"
        raise precondition("scope_ref_mismatch", detail)
    if state.row(standing.HALTED) is not None:
        standing.require_running(state, while_frozen=kind.while_frozen)
    if where == "circle" and not kind.while_frozen:
        standing.require_active_circle(state, event.stream)
    wanted = kind.need or kind.name
    need = Need((wanted,)) if isinstance(wanted, str) else wanted(attempt, payload)
    if need is not None:
        authorization.require(attempt, need)


def _let_outsider_ask(attempt: Attempt, kind: Kind[Any], in_realm: bool) -> None:
    """Pass only what the kind's own check is to decide. Only Realm members may ask at a Circle."""
    event = attempt.event
    where = kind_of(event.stream)
    if not kind.outsiders or where not in kind.streams or not (in_realm or where == "realm"):
        raise not_found("Realm")
    try:
        standing.require_running(attempt.state, while_frozen=kind.while_frozen)
    except Refusal:
        raise not_found("Realm") from None


def _is_housekeeping(attempt: Attempt) -> bool:
    """Whether it is the Station itself, carrying out the Realm's retention policy."""
    event = attempt.event
    return event.kind in (history.SETTLE, history.PRUNE) and event.actor == schema.service(
        attempt.station_id
    )
