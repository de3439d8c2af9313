"""Who may read what: streams, their floors, and the rows that concern a Circle or a Sidecar."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from station.realm import standing
from station.realm.state import MESSAGE, Row, State
from station.wire.ids import kind_of
from station.wire.refusal import not_found


class Floor(NamedTuple):
    """The first position of a stream that a reader may read, and why."""

    position: int
    reason: str


_START = Floor(0, "stream_start")


class _Memo[T](dict[str, T]):
    def __init__(self, work_out: Callable[[str], T]) -> None:
        self._work_out = work_out

    def __missing__(self, key: str) -> T:
        found = self[key] = self._work_out(key)
        return found


class Viewer:
    """What one principal may see. It remembers its answers, so make a new one after a Commit."""

    __slots__ = ("_floors", "_seen", "member", "principal")

    def __init__(self, state: State, principal: str) -> None:
        joined = standing.member(state, principal)
        self.principal = principal
        self.member = joined is not None
        self._floors = _Memo(lambda stream_id: _floor(state, stream_id, joined))
        self._seen = _Memo(lambda audience: _sees(state, audience, joined))

    def floor(self, stream_id: str) -> Floor | None:
        """None for a stream that may not be read, or doesn't exist."""
        return self._floors[stream_id]

    def sees(self, audience: str | None) -> bool:
        """Whether it may be known that this Circle or Sidecar exists."""
        return self.member if audience is None else self._seen[audience]

    def filter(self, rows: Iterable[Row]) -> list[Row]:
        """The public rows that may be seen, in the same order."""
        floors, seen = self._floors, self._seen
        return [
            row
            for row in rows
            if (floor := floors[row.stream]) is not None
            and (row.audience is None or seen[row.audience])
            and ((row.settles or 0) >= floor[0] if row.kind == MESSAGE else row.kind[0] != "_")
        ]

    def shows(self, row: Row) -> bool:
        return bool(self.filter((row,)))


def _floor(state: State, stream_id: str, joined: Row | None) -> Floor | None:
    entry = standing.entry(state, stream_id, joined) if joined else None
    stream = state.stream(stream_id) if entry else None
    if entry is None or stream is None:
        return None
    since = entry.revision["stream_position"] if stream.since_join else 0
    if since and entry is joined and since == state.value(standing.FOUNDED):
        since = 0
    if stream.pruned > since:
        return Floor(stream.pruned, "retention_pruned")
    return Floor(since, "membership_join") if since else _START


def _sees(state: State, audience: str, joined: Row | None) -> bool:
    return joined is not None and (
        standing.entry(state, audience, joined) is not None
        or standing.created(state, audience, joined.key)
    )


def readers(state: State, stream_id: str) -> list[str]:
    """The principals who may read a stream."""
    if stream_id == state.realm_id:
        rows = state.rows(standing.MEMBER)
        return [row.key for row in rows if standing.membership(row) == "join"]
    if kind_of(stream_id) == "circle":
        prefix = standing.circle_key(stream_id)
        named = [row.key.removeprefix(prefix) for row in state.rows(standing.CIRCLE_MEMBER, prefix)]
    else:
        sidecar = state.value(standing.SIDECAR, stream_id)
        named = [sidecar["controller_account_id"]["principal_id"]] if sidecar else []
    return [principal for principal in named if standing.is_in(state, principal, stream_id)]


def require_writable(state: State, principal: str, stream_id: str) -> None:
    """Refuse unless the principal is in the stream and the stream is taking ordinary writes."""
    if not standing.is_in(state, principal, stream_id):
        raise not_found("Realm")
    standing.require_running(state)
    if kind_of(stream_id) == "circle":
        standing.require_active_circle(state, stream_id)
