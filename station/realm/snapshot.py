"""The one snapshot serializer, and the guard that runs it before every Commit.

`pieces` yields a snapshot as consecutive canonical bytes. A read joins them. The guard wants
only their total length, for the maximal projection: every stream, row and floor that anyone
could be shown, with a full-length signature. It encodes again each piece that the candidate
changed (rows in `Write.put`, heads and floors in `reframe`) and keeps the length of all the
others in `State.weight`, so its measure is the exact size of the whole document and costs the
same at 8 MiB as at 8 KB.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from station.realm.state import Draft, Row, State, Stream
from station.registry import Settings
from station.wire import ids, signatures
from station.wire.canonical import Json, dumps
from station.wire.keys import Key, method_of
from station.wire.refusal import Refusal, precondition
from station.wire.schema import stream_ref
from station.wire.times import timestamp

NAME = "realm_snapshot"
_LISTS = 3  # Rows, floors and heads. None is ever empty, and the last item has no comma.
_STREAM_ORDER = {"realm": 0, "circle": 1, "sidecar": 2}


class Cut(NamedTuple):
    """What a snapshot says. Each list is its items' canonical bytes, joined by commas."""

    realm_id: str
    generation: int
    since_join: bool
    rows: bytes = b""
    floors: bytes = b""
    heads: bytes = b""


def pieces(
    cut: Cut, created_at: str, snapshot_id: str | None = None, signature: Json | None = None
) -> list[bytes]:
    """The canonical snapshot, less whichever of its ID and its signature is left out."""
    access = "since_join" if cut.since_join else "all_history_for_current_members"
    return [
        b'{"created_at":%b,"current_state_entries":[' % dumps(created_at),
        cut.rows,
        b'],"governance_generation":%d,"realm_id":%b' % (cut.generation, dumps(cut.realm_id)),
        b',"retention_and_history_floor":{"history_access":%b,"stream_floors":[' % dumps(access),
        cut.floors,
        b"]}",
        b',"signature":%b' % dumps(signature) if signature else b"",
        b',"snapshot_id":%b' % dumps(snapshot_id) if snapshot_id else b"",
        b',"visible_stream_heads":[',
        cut.heads,
        b"]}",
    ]


def head(realm_id: str, stream: Stream) -> Json:
    return {
        "commit_id": stream.commit_id,
        "stream_position": stream.position,
        "stream_ref": stream_ref(realm_id, stream.id),
    }


def _floor(realm_id: str, stream_id: str, position: int) -> Json:
    return {"oldest_position": position, "stream_ref": stream_ref(realm_id, stream_id)}


def widest_floor(stream: Stream) -> int:
    """No reader's floor takes more digits than this."""
    return stream.position if stream.since_join else stream.pruned


def in_order(streams: Iterable[Stream]) -> list[Stream]:
    """Those that have a head: the Realm's, then Circles', then Sidecars', each by ID."""
    with_heads = (stream for stream in streams if stream.position >= 0)
    return sorted(with_heads, key=lambda s: (_STREAM_ORDER[ids.kind_of(s.id)], s.id))


def row_order(row: Row) -> bytes:
    """The canonical selector. A quote inside a string is escaped, so the search is exact."""
    data = row.data
    return data[data.index(b',"selector":') : data.index(b',"source_stream_ref":')]


def cut_of(
    state: State, generation: int, rows: Iterable[Row], floors: Sequence[tuple[Stream, int]]
) -> Cut:
    """The cut that holds these rows and these streams, each given in order."""
    realm_id = state.realm_id
    return Cut(
        realm_id,
        generation,
        _since_join(state),
        b",".join([row.data for row in rows]),
        dumps([_floor(realm_id, stream.id, floor) for stream, floor in floors])[1:-1],
        dumps([head(realm_id, stream) for stream, _ in floors])[1:-1],
    )


def sign(key: Key, cut: Cut, now: int) -> tuple[str, list[bytes]]:
    """The ID and the pieces of the signed snapshot."""
    created_at = timestamp(now)
    # The ID's preimage and the signed bytes agree up to the end of the rows, which are nearly
    # all of both, so those are hashed once.
    opening, rows, *rest = pieces(cut, created_at)
    shared = sha256(opening)
    shared.update(rows)
    for_id = shared.copy()
    for_id.update(b"".join(rest))
    snapshot_id = ids.hashed_id(NAME, for_id.digest())
    shared.update(b"".join(pieces(cut, created_at, snapshot_id)[2:]))
    signature = signatures.sign_digest(key, NAME, "sha256:" + shared.hexdigest(), created_at)
    return snapshot_id, pieces(cut, created_at, snapshot_id, signature)


def reframe(draft: Draft) -> None:
    """Encode again the head and the floor of each stream that the Draft has touched."""
    realm_id = draft.realm_id
    for stream in draft.moved.values():
        if stream.position >= 0:
            floor = _floor(realm_id, stream.id, widest_floor(stream))
            size = len(dumps(head(realm_id, stream))) + len(dumps(floor)) + len(b",,")
            draft.weight += size - stream.frame_bytes
            stream.frame_bytes = size


def measure(state: State, generation: int, station_id: str) -> int:
    """The exact length of the signed maximal snapshot."""
    empty = _empty_bytes(state.realm_id, generation, _since_join(state), station_id)
    return empty + state.weight - _LISTS


@lru_cache(maxsize=4096)
def _empty_bytes(realm_id: str, generation: int, since_join: bool, station_id: str) -> int:
    created_at = timestamp(0)
    signature = signatures.statement(NAME, method_of(station_id), ids.digest(b""), created_at)
    signature["sig"] = ids.b64(bytes(64))
    cut = Cut(realm_id, generation, since_join)
    return sum(map(len, pieces(cut, created_at, ids.content_id(NAME, b""), signature)))


def _since_join(state: State) -> bool:
    stream = state.stream(state.realm_id)
    return stream is not None and stream.since_join


def ordinary_budget(settings: Settings) -> int:
    """How far a write without a right to the reserve may grow the snapshot."""
    budget = settings.limits.snapshot_bytes
    return budget - budget * settings.realms.reserve_percent // 100


def fits(size: int, growth: int, settings: Settings, *, reserved: bool, governance: bool) -> bool:
    """Whether a write that changes the maximal snapshot by `growth`, to `size`, may commit."""
    budget = settings.limits.snapshot_bytes
    if size > budget:
        return False
    if size - growth > budget:
        return reserved or governance
    return reserved or growth <= 0 or size <= ordinary_budget(settings)


def full() -> Refusal:
    """The refusal of a full Realm. It has no figures, as they would measure hidden streams."""
    refusal = precondition(
        "snapshot_capacity_exceeded",
        "this Realm's snapshot is full. An admin can make room without losing history: settle "
        "old messages (`station settle`, or ak.x_station.history.settle), set a policy that "
        "does so (`station retention`, or ak.x_station.retention), or delete records",
    )
    refusal.limit = "snapshot_bytes"
    return refusal
