"""Live updates."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from station.api.call import Call
from station.api.operation import Operation, Stream
from station.authority.frames import Selector
from station.wire import schema
from station.wire.schema import Closed

NDJSON = "application/x-ndjson"


class Subscribe(Closed, frozen=True):
    realm_ids: Annotated[list[schema.RealmId], Meta(min_length=1)]
    stream_ids: tuple[schema.StreamId, ...] = ()
    actor_ids: tuple[schema.DidCore, ...] = ()
    after: str | UnsetType = UNSET
    catchup: bool = False


async def subscribe(call: Call) -> Stream:
    """Entries as they are committed, one frame a line: from now, a cursor, or the floor."""
    query: Subscribe = call.query
    chosen = map(frozenset, (query.realm_ids, query.stream_ids, query.actor_ids))
    frames = await call.authority.subscriptions.open(
        Selector(call.peer, *chosen),
        None if query.after is UNSET else query.after,
        catchup=query.catchup,
    )
    heartbeat = round(call.settings.subscriptions.heartbeat * 1000)
    return Stream(frames, NDJSON, headers={"Heartbeat-Ms": str(heartbeat)}, endless=True)


OPERATIONS = (
    Operation(
        "ak.self.committed_event.stream.subscribe.v1",
        "GET",
        "/_arkret/self/committed-events/subscribe",
        subscribe,
        "sfa.read",
        query=Subscribe,
        produces=NDJSON,
    ),
)
