"""Querying what apps keep: Views, Relations and reactions."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType

from station.api.call import Call
from station.api.operation import Operation
from station.realm.listing import Edges
from station.realm.views import Query, ViewId
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import violation
from station.wire.schema import Closed


class Paged(Closed, frozen=True, kw_only=True):
    realm_id: schema.RealmId
    limit: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    cursor: str | UnsetType = UNSET


class ViewRequest(Paged, frozen=True):
    query: Query | UnsetType = UNSET
    view_id: ViewId | UnsetType = UNSET


class RelationRequest(Paged, frozen=True):
    query: Edges = Edges()


class RowPage(Closed, frozen=True):
    """Rows, as a snapshot carries them. `total` counts those of all pages."""

    items: list[dict[str, Any]]
    total: int
    has_more: bool
    next_cursor: str | UnsetType = UNSET


class OfMessage(Closed, frozen=True):
    realm_id: schema.RealmId
    message_id: schema.MessageId


class Reactors(Closed, frozen=True):
    reactions: dict[str, list[schema.DidCore]]


async def query_view(call: Call) -> bytes:
    """A page of the objects that a query, or a stored View, finds."""
    request: ViewRequest = call.body
    view = request.view_id if request.query is UNSET else request.query
    if view is UNSET or (request.view_id and request.query):
        raise violation("$: give exactly one of query and view_id")
    return await call.authority.queries.view(call.peer, call.json, view)


async def list_relations(call: Call) -> bytes:
    """A page of the active Relations with a kind or an end."""
    return await call.authority.queries.relations(call.peer, call.json, call.body.query)


async def get_reactions(call: Call) -> Json:
    """Who stands behind each reaction to a message."""
    query: OfMessage = call.query
    found = await call.authority.queries.reactions(call.peer, query.realm_id, query.message_id)
    return {"reactions": found}


OPERATIONS = (
    Operation(
        "ak.x_station.views.query.v1",
        "POST",
        "/_station/views/query",
        query_view,
        "sca.read",
        request=ViewRequest,
        response=RowPage,
        body_limit="record_bytes",
    ),
    Operation(
        "ak.x_station.relations.query.v1",
        "POST",
        "/_station/relations/query",
        list_relations,
        "sca.read",
        request=RelationRequest,
        response=RowPage,
        body_limit="record_bytes",
    ),
    Operation(
        "ak.x_station.reactions.get.v1",
        "GET",
        "/_station/reactions",
        get_reactions,
        "sca.read",
        query=OfMessage,
        response=Reactors,
    ),
)
