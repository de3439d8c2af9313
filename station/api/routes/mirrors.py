"""What a peer asks in order to mirror a Realm, and what the operator asks about mirrors."""

from typing import Any, Literal

from station.api.call import Call
from station.api.callers import require_operator, require_peer
from station.api.operation import Operation, Reply, Stream
from station.api.routes.state import OfRealm
from station.authority import cargo, feed
from station.authority.peers import CBOR_TYPE, as_refusal
from station.wire import schema
from station.wire.canonical import Json
from station.wire.commit import Commit
from station.wire.refusal import too_many
from station.wire.schema import Closed

MIRRORS = "/_station/operator/mirrors"
_BYTES = "application/octet-stream"


class LogRequest(OfRealm, frozen=True):
    after: feed.Place | None


class Acknowledgement(OfRealm, frozen=True):
    commits: schema.Counter | None = None  # None ends the mirroring.
    seen: feed.Extent | None = None
    wait_ms: schema.Counter = 0


class PartRequest(OfRealm, frozen=True):
    part: Literal["uploads", "epochs", "welcomes", "claims", "idempotency_keys"]
    after: Any


class Positions(OfRealm, frozen=True):
    positions: dict[str, schema.Counter]


class BlobRequest(OfRealm, frozen=True):
    blob_ref: schema.BlobRef


class Nothing(Closed, frozen=True):
    pass


class Held(OfRealm, frozen=True):
    title: str
    standing: str
    commits: schema.Counter


class OfPeer(Closed, frozen=True):
    peer: str  # Its did:key, DID core or URL.


class Following(OfPeer, frozen=True):
    realm_id: schema.RealmId


async def mirror_log(call: Call) -> Reply:
    """A page of a Realm's whole log, for a peer."""
    require_peer(call)
    page = await call.authority.mirrors.feed.page(call.body.realm_id, call.body.after)
    return Reply(page, content_type=CBOR_TYPE)


async def mirror_part(call: Call) -> Reply:
    """A page of something that a Realm has besides its log, for a peer."""
    require_peer(call)
    asked: PartRequest = call.body
    page = await call.authority.mirrors.feed.part(
        asked.realm_id, call.peer, asked.part, asked.after
    )
    return Reply(page, content_type=CBOR_TYPE)


async def mirror_ack(call: Call) -> None:
    """Say how many Commits a mirror holds, and wait until the Realm has moved on from `seen`."""
    require_peer(call)
    asked: Acknowledgement = call.body
    source = call.authority.mirrors.feed
    news = await source.news(asked.realm_id, asked.seen)
    await source.acknowledge(asked.realm_id, call.peer, asked.commits)
    await call.park(news.wait(), min(asked.wait_ms / 1000, call.settings.subscriptions.heartbeat))


async def mirror_commits(call: Call) -> list[Json]:
    """Each stream's Commit at a position, or its head if that comes first, for a peer."""
    require_peer(call)
    if len(call.body.positions) > (most := call.settings.limits.evidence_commits):
        raise too_many("positions", "evidence_commits", most)
    return await call.authority.mirrors.feed.commits(call.body.realm_id, call.body.positions)


async def mirror_blob(call: Call) -> Stream:
    """The content of any Blob of a Realm, for a peer."""
    require_peer(call)
    blob_ref = call.body.blob_ref
    size = await call.authority.mirrors.feed.blob_size(call.body.realm_id, blob_ref)
    return Stream(call.authority.blobs.pieces(blob_ref, 0, size), _BYTES, length=size)


async def mirror_realms(call: Call) -> list[Json]:
    """Every Realm that is here, for a peer."""
    require_peer(call)
    return await call.authority.mirrors.feed.realms()


async def peer_realms(call: Call) -> Json:
    """Ask a peer which Realms it holds. For the operator."""
    require_operator(call)
    peers = call.authority.mirrors.peers
    peer = peers.named(call.body.peer)
    call.release()
    try:
        found = await peers.call(peer, feed.REALMS, {}, list[Held])
    except Exception as error:
        raise as_refusal(error) from None
    return {"peer": peer, "realms": {realm.realm_id: realm.title for realm in found}}


async def add_mirror(call: Call) -> None:
    """Mirror a Realm from a peer, or catch a restored one up from there. For the operator."""
    require_operator(call)
    mirrors = call.authority.mirrors
    await mirrors.follow(call.body.realm_id, mirrors.peers.named(call.body.peer))


async def remove_mirror(call: Call) -> None:
    """Stop mirroring a Realm, and delete this Station's copy. For the operator."""
    require_operator(call)
    call.release()
    await call.authority.mirrors.remove(call.query.realm_id)


async def list_mirrors(call: Call) -> Json:
    """Each Realm's standing here, and how far behind each mirror is. For the operator."""
    require_operator(call)
    mirrors = call.authority.mirrors
    lags = [
        lag._asdict() | {"failure": lag.failure and lag.failure.problem()}
        for lag in await mirrors.lag()
    ]
    return {"realms": await mirrors.feed.realms(), "mirrors": lags}


def _for_peers(name: str, path: str, handler: Any, request: Any, **options: Any) -> Operation:
    bucket: Any = "sfa.write" if handler is mirror_ack else "sfa.read"
    return Operation(
        f"ak.x_station.mirror.{name}.v1", "POST", path, handler, bucket, request, **options
    )


OPERATIONS = (
    _for_peers("log", feed.LOG, mirror_log, LogRequest, produces=CBOR_TYPE),
    _for_peers("part", cargo.PATH, mirror_part, PartRequest, produces=CBOR_TYPE),
    _for_peers("ack", feed.ACK, mirror_ack, Acknowledgement),
    _for_peers("commits", feed.COMMITS, mirror_commits, Positions, response=list[Commit]),
    _for_peers("blob", feed.BLOB, mirror_blob, BlobRequest, produces=_BYTES),
    _for_peers("realms", feed.REALMS, mirror_realms, Nothing, response=list[Held]),
    Operation("ak.x_station.operator.mirrors.list.v1", "GET", MIRRORS, list_mirrors, response=Json),
    Operation(
        "ak.x_station.operator.mirrors.add.v1", "POST", MIRRORS, add_mirror, request=Following
    ),
    Operation(
        "ak.x_station.operator.mirrors.remove.v1", "DELETE", MIRRORS, remove_mirror, query=OfRealm
    ),
    Operation(
        "ak.x_station.operator.peer_realms.v1",
        "POST",
        "/_station/operator/peer-realms",
        peer_realms,
        request=OfPeer,
        response=Json,
    ),
)
