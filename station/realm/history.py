"""Making room: settling and pruning a stream, and the Realm's standing policy for both."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType

from station.realm.kind import ANY_STREAM, Attempt, Kind, Write
from station.realm.state import State
from station.wire.canonical import Json
from station.wire.refusal import precondition
from station.wire.schema import Closed, Counter

SETTLE = "ak.x_station.history.settle"
PRUNE = "ak.x_station.history.prune"
RETENTION = "ak.x_station.retention"
POLICY = "x_station_retention"
_ADMIN = "ak.realm.admin"


class Before(Closed, frozen=True):
    before_position: Counter


class Retention(Closed, frozen=True):
    settle_above_percent: Annotated[int, Meta(ge=1, le=100)] | UnsetType = UNSET
    max_age_seconds: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    max_messages: Annotated[int, Meta(ge=1)] | UnsetType = UNSET


def policy(state: State) -> Json:
    found: Json = state.value(POLICY, default={})
    return found


def plan_settling(state: State, wanted: int) -> list[tuple[str, int]]:
    """Streams, and the positions to settle them before, that free `wanted` bytes if any can.

    The stream with the most to give goes first, so that a busy one doesn't settle a quiet one.
    """
    plan = []
    for stream in sorted(state.streams(), key=lambda s: (-s.settleable, s.id)):
        if wanted <= 0 or not stream.settleable:
            break
        # Rows are spread over the unsettled positions, so look only as far as seems needed.
        span = (stream.position - stream.settled) * wanted // stream.settleable + 1
        while True:
            end = min(stream.settled + span + span // 4, stream.position) + 1
            rows = state.settling(stream.id, end)
            if end > stream.position or sum(weight for _, weight in rows) >= wanted:
                break
            span *= 2
        before = 0
        for settles, weight in rows:
            before, wanted = settles + 1, wanted - weight
            if wanted <= 0:
                break
        plan.append((stream.id, before))
    return plan


def _check_before(attempt: Attempt, payload: Before) -> None:
    stream = attempt.state.stream(attempt.event.stream)
    following = stream.position + 1 if stream else 0
    if payload.before_position > following:
        raise precondition("position_beyond_head", f"before_position can be at most {following}")
    attempt.reserved = True


def _settle(write: Write, payload: Before) -> None:
    write.state.settle(write.event.stream, payload.before_position)


def _prune(write: Write, payload: Before) -> None:
    _settle(write, payload)
    stream = write.state.edit(write.event.stream)
    stream.pruned = max(stream.pruned, payload.before_position)


def _check_retention(attempt: Attempt, payload: Retention) -> None:
    attempt.reserved = True


def _retain(write: Write, payload: Retention) -> None:
    write.put(POLICY, "", write.event.payload)


KINDS: tuple[Kind[Any], ...] = (
    Kind(SETTLE, Before, _settle, _check_before, _ADMIN, ANY_STREAM, while_frozen=True),
    Kind(PRUNE, Before, _prune, _check_before, _ADMIN, ANY_STREAM),
    Kind(RETENTION, Retention, _retain, _check_retention, _ADMIN),
)
