"""The root controller's consent to a handoff. The two Stations' signatures do the rest."""

from typing import Any

from station.realm import standing
from station.realm.kind import Attempt, Kind, Write, anyone
from station.realm.ownership import require_controller
from station.realm.state import State
from station.wire import keys, schema
from station.wire.bundle import CHANGE
from station.wire.refusal import precondition, stale, violation
from station.wire.schema import Closed

_CONSENT = "_governance_change"


class Change(Closed, frozen=True):
    expected_governance_generation: schema.Counter
    # Null takes any head. In a busy Realm no head lasts long enough to be cited.
    expected_realm_stream_commit_id: schema.CommitId | None
    new_governance_station_id: schema.DidCore


def _check(attempt: Attempt, payload: Change) -> None:
    require_controller(attempt)
    try:
        keys.public_of(payload.new_governance_station_id)
    except ValueError:
        raise violation("$.event.payload.new_governance_station_id: must be a did:key") from None
    if payload.expected_governance_generation != attempt.generation:
        raise stale(f"the Realm is in governance generation {attempt.generation}")
    head = attempt.state.stream(attempt.state.realm_id)
    if head and payload.expected_realm_stream_commit_id not in (None, head.commit_id):
        raise stale("expected_realm_stream_commit_id is not the head of the Realm's stream")
    attempt.reserved = True


def _apply(write: Write, payload: Change) -> None:
    consent = {
        "by": write.event.principal,
        "generation": payload.expected_governance_generation,
        "position": write.position,
        "to": payload.new_governance_station_id,
    }
    write.put(_CONSENT, "", consent)


def consent(state: State, generation: int, station_id: str) -> int:
    """The position of the Event that lets the Realm pass to a Station, or else a Refusal.

    Only the latest counts, so naming the current governor withdraws it. It lapses when root
    control changes hands.
    """
    given = state.value(_CONSENT, default={})
    needed = {"by": standing.controller(state), "generation": generation, "to": station_id}
    if any(given.get(name) != value for name, value in needed.items()):
        detail = f"the Realm's root controller has not agreed to its move to {station_id}"
        refusal = precondition("handoff_not_agreed", detail)
        refusal.extra = {"station_id": station_id}
        raise refusal
    return int(given["position"])


KINDS: tuple[Kind[Any], ...] = (
    Kind(CHANGE, Change, _apply, _check, anyone, while_frozen=True, governance=True),
)
