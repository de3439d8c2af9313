"""A Realm's current state: snapshots, rows, usage, and who governs it."""

from typing import Annotated, Any

from msgspec import UNSET, UnsetType

from station.api.call import Call
from station.api.operation import Operation
from station.api.routes.log import stream_in
from station.wire import schema
from station.wire.bundle import Bundle, Head
from station.wire.canonical import Json
from station.wire.schema import Closed


class OfRealm(Closed, frozen=True):
    realm_id: schema.RealmId


class Rows(OfRealm, frozen=True):
    kind: str
    keys: list[str] | UnsetType = UNSET
    stream_ref: schema.StreamRef | UnsetType = UNSET


class FoundRows(Closed, frozen=True):
    rows: list[dict[str, Any]]
    head: Head | None


class Challenge(OfRealm, frozen=True):
    nonce: schema.Nonce


class Usage(Closed, frozen=True):
    budget_bytes: int
    reserve_bytes: int
    used_bytes: int
    free_bytes: int
    hidden_bytes: int
    by_kind: dict[str, dict[str, int]]


SnapshotId = Annotated[str, schema.token_form("realm_snapshot")]


async def snapshot(call: Call) -> bytes:
    """The signed current state of a Realm, as far as the caller may see it."""
    return await call.authority.snapshots.current(call.query.realm_id, call.peer)


async def earlier_snapshot(call: Call) -> bytes:
    """The current or the previous snapshot that was served to the caller."""
    snapshot_id = schema.convert(call.params["snapshot_id"], SnapshotId, "snapshot_id")
    return await call.authority.snapshots.by_id(call.query.realm_id, snapshot_id, call.peer)


async def rows(call: Call) -> bytes:
    """Current rows of one kind, unsigned, and the head of the Realm's stream or of another."""
    request = call.json
    return await call.authority.reads.rows(
        request["realm_id"], stream_in(request), call.peer, request["kind"], request.get("keys")
    )


async def usage(call: Call) -> Json:
    """How much of a Realm's snapshot budget is used, by kind of row. For admins."""
    return await call.authority.snapshots.usage(call.query.realm_id, call.peer)


async def bundle(call: Call) -> Json:
    """The signed chain from a Realm's genesis to the Station that governs it now."""
    return await call.authority.reads.bundle(call.body.realm_id, call.body.nonce)


OPERATIONS = (
    Operation(
        "ak.self.realm_state_snapshot.read.manifest_head.v1",
        "GET",
        "/_arkret/self/realm-state-snapshot/head",
        snapshot,
        "sca.read",
        query=OfRealm,
        response=Json,
    ),
    Operation(
        "ak.x_station.snapshot.get.v1",
        "GET",
        "/_station/snapshots/{snapshot_id}",
        earlier_snapshot,
        "sca.read",
        query=OfRealm,
        response=Json,
    ),
    Operation(
        "ak.x_station.rows.read.v1",
        "POST",
        "/_station/rows",
        rows,
        "sca.read",
        request=Rows,
        response=FoundRows,
    ),
    Operation(
        "ak.x_station.usage.read.v1",
        "GET",
        "/_station/usage",
        usage,
        "sca.read",
        query=OfRealm,
        response=Usage,
    ),
    Operation(
        "ak.open.realm_authority.read.bundle.v1",
        "POST",
        "/_arkret/open/realm-authority/bundle",
        bundle,
        "sca.read",
        request=Challenge,
        response=Bundle,
        public=True,
    ),
)
