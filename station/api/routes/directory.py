"""Listings: the caller's Realms, a Realm's Circles, and someone's grants."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.api.call import Call
from station.api.operation import Operation
from station.wire import schema
from station.wire.schema import Closed

_Object = dict[str, Any]


class Paged(Closed, frozen=True, kw_only=True):
    after: str = ""  # The `next_after` of the page before.
    limit: Annotated[int, Meta(ge=1)] | None = None


class RealmsQuery(Paged, frozen=True):
    realm_id: schema.RealmId | None = None


class CirclesQuery(Paged, frozen=True):
    realm_id: schema.RealmId


class GrantsQuery(Paged, frozen=True):
    realm_id: schema.RealmId
    subject: schema.DidCore | None = None  # By default the caller.


class ListedRealm(Closed, frozen=True):
    realm_id: schema.RealmId
    title: str
    state: Literal["active", "frozen", "archived", "ended"]
    membership: Literal["join", "invite", "knock"]
    actor_id: schema.ActorId
    invite: _Object | UnsetType = UNSET


class ListedCircle(Closed, frozen=True):
    circle_id: schema.CircleId
    membership: Literal["join", "knock", "leave", "ban", "lapsed"]
    circle: _Object | UnsetType = UNSET
    preview: _Object | UnsetType = UNSET


class ListedGrant(Closed, frozen=True):
    grant: _Object
    revision: schema.Revision
    standing: bool


class Listing(Closed, frozen=True, kw_only=True):
    next_after: str | UnsetType = UNSET


class RealmListing(Listing, frozen=True):
    realms: list[ListedRealm]


class CircleListing(Listing, frozen=True):
    circles: list[ListedCircle]


class GrantListing(Listing, frozen=True):
    grants: list[ListedGrant]


async def list_realms(call: Call) -> bytes:
    """The Realms that the caller is in, is invited to, or has knocked at."""
    query = call.query
    return await call.authority.directory.realms(
        call.peer, query.realm_id, query.after, query.limit
    )


async def list_circles(call: Call) -> bytes:
    """The Circles of a Realm that the caller may see, and previews of those that offer one."""
    query = call.query
    return await call.authority.directory.circles(
        query.realm_id, call.peer, query.after, query.limit
    )


async def list_grants(call: Call) -> bytes:
    """One key's active grants in a Realm, and whether the authority behind each still stands."""
    query = call.query
    return await call.authority.directory.grants(
        query.realm_id, call.peer, query.subject or call.peer, query.after, query.limit
    )


OPERATIONS = tuple(
    Operation(
        f"ak.x_station.{noun}.list.v1",
        "GET",
        f"/_station/{noun}",
        handler,
        "sca.read",
        query=query,
        response=response,
    )
    for noun, handler, query, response in (
        ("realms", list_realms, RealmsQuery, RealmListing),
        ("circles", list_circles, CirclesQuery, CircleListing),
        ("grants", list_grants, GrantsQuery, GrantListing),
    )
)
