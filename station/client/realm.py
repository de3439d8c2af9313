"""A handle on a Realm: its own stream, and the door to everything inside it."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from station.client import following
from station.client.admin import Admin
from station.client.backfill import Backfill
from station.client.circles import Circles, sidecar
from station.client.errors import Forked
from station.client.grants import Grants
from station.client.members import Members
from station.client.results import Receipt, Snapshot
from station.client.scope import Scope
from station.client.values import given
from station.client.verifier import Verifier
from station.realm.history import POLICY, RETENTION
from station.wire.canonical import Json

if TYPE_CHECKING:
    from station.client.client import Client

SNAPSHOT = "/_arkret/self/realm-state-snapshot/head"
USAGE = "/_station/usage"


class Realm(Scope):
    """Get one from `Client.create_realm` or `Client.realm`. `actor` is who it signs as."""

    def __init__(self, client: Client, verifier: Verifier, actor: Json) -> None:
        self.opened_by = client
        self.verifier = verifier
        self.actor = actor
        super().__init__(self, verifier.realm_id)

    @cached_property
    def members(self) -> Members:
        return Members(self)

    @cached_property
    def grants(self) -> Grants:
        return Grants(self)

    @cached_property
    def circles(self) -> Circles:
        return Circles(self)

    @cached_property
    def admin(self) -> Admin:
        return Admin(self)

    async def sidecar(self) -> Scope:
        """The caller's private stream in this Realm, which is created on first use."""
        return await sidecar(self)

    async def title(self) -> str:
        row = await self.row("realm_profile")
        return str(row.value["title"]) if row else ""

    async def snapshot(self) -> Snapshot:
        """The whole current state that the caller may see, signed and verified."""
        json = await self.client.call("GET", SNAPSHOT, params={"realm_id": self.id})
        return await self.verifier.snapshot(json)

    async def backfill(self, after: Mapping[str, int] | None = None) -> Backfill:
        """The verified snapshot, and then what follows it on every stream that the caller sees.

        With `after`, each stream is read from after that position, or else from its start.
        """
        return await Backfill.start(self, after)

    async def evidence(self) -> list[Forked]:
        """The proof of each fork that this client, or its Station, has seen in the Realm."""
        return await self.verifier.evidence()

    async def allow_handoff(self, station_id: str) -> Receipt:
        """As root controller, let the operator hand the Realm to a Station.

        Only the latest counts, so naming the Station that governs it now takes that back.
        """
        return await following.allow(self, station_id)

    async def retention(self) -> Json:
        """The standing policy, with the members that `set_retention` takes."""
        row = await self.row(POLICY)
        return row.value if row else {}

    async def set_retention(
        self,
        *,
        settle_above_percent: int | None = None,
        max_age_seconds: int | None = None,
        max_messages: int | None = None,
    ) -> Receipt:
        """Replace the whole standing policy. The two maximums erase messages for good."""
        policy = given(
            settle_above_percent=settle_above_percent,
            max_age_seconds=max_age_seconds,
            max_messages=max_messages,
        )
        return await self.write(RETENTION, policy)

    async def usage(self) -> Json:
        """How full the Realm's snapshot is, and with what. For admins."""
        usage: Json = await self.client.call("GET", USAGE, params={"realm_id": self.id})
        return usage
