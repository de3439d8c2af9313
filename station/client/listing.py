"""Listings. They are the Station's word, and carry no signature."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from station.client.errors import verifying
from station.client.values import given
from station.wire.canonical import Json

if TYPE_CHECKING:
    from station.client.client import Client


@dataclass(frozen=True, slots=True)
class RealmInfo:
    id: str
    title: str  # Empty for a Realm that the caller has only knocked at.
    membership: str  # "join", "invite" or "knock".
    state: str  # "active", "frozen", "archived" or "ended".
    actor: Json
    invite: Json | None


async def read(client: Client, noun: str, **query: str | None) -> list[Json]:
    """Every page of the listing of "realms", "circles" or "grants"."""
    items: list[Json] = []
    while True:
        page = await client.call("GET", f"/_station/{noun}", params=given(**query))
        with verifying(f"the list of {noun}"):
            items += page[noun]
            if "next_after" not in page:
                return items
            query["after"] = page["next_after"]


async def realms(client: Client, realm_id: str | None = None) -> list[RealmInfo]:
    items = await read(client, "realms", realm_id=realm_id)
    with verifying("the list of realms"):
        return [
            RealmInfo(
                item["realm_id"],
                item["title"],
                item["membership"],
                item["state"],
                item["actor_id"],
                item.get("invite"),
            )
            for item in items
        ]
