"""Naming people, and what the client says of them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from station.client.results import Row
from station.realm.standing import MEMBER
from station.wire import schema
from station.wire.canonical import Json
from station.wire.keys import Key, core_of

if TYPE_CHECKING:
    from station.client.realm import Realm


@dataclass(frozen=True, slots=True)
class Member:
    """Someone's place in a Realm or a Circle. `id` is their `Key.id`."""

    id: str
    actor: Json
    membership: str  # "join", "knock", "leave" or "ban".
    revision: Json

    @classmethod
    def of(cls, row: Row) -> Member:
        actor = row.selector["actor_id"]
        return cls(schema.principal_of(actor), actor, row.value["membership"], row.revision)


Who = str | Key | Member  # As text, a did:key identity in either spelling.


def principal(who: Who) -> str:
    return core_of(who) if isinstance(who, str) else who.id


async def member(realm: Realm, who: Who) -> Member | None:
    row = await realm.row(MEMBER, principal(who))
    return Member.of(row) if row else None


async def actor(realm: Realm, who: Who) -> Json:
    """The account that someone has in a Realm, or else the one that they would join as."""
    found = await member(realm, who)
    if found and found.membership != "leave":
        return found.actor
    return schema.account(principal(who), realm.client.station_id)
