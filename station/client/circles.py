"""`realm.circles` and `realm.sidecar()`: the Realm's private streams."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from station.client import listing, people
from station.client.people import Member, Who
from station.client.results import Receipt, Row
from station.client.scope import Scope
from station.client.values import salt
from station.realm.standing import CIRCLE, CIRCLE_MEMBER, MEMBER, SIDECAR, circle_key
from station.wire import schema
from station.wire.canonical import Json
from station.wire.event import Event
from station.wire.refusal import Refusal, not_found, precondition

if TYPE_CHECKING:
    from station.client.realm import Realm


@dataclass(frozen=True, slots=True)
class CircleInfo:
    """`circle` is there for one that the caller may see, and otherwise `preview`."""

    id: str
    membership: str  # "lapsed" is a join from an earlier stay in the Realm.
    circle: Json | None
    preview: Json | None

    @property
    def title(self) -> str | None:
        return self.circle["title"] if self.circle else None


class Circle(Scope):
    """Write to it and read it as you would a Realm."""

    async def members(self) -> list[Member]:
        """Those who can read it now."""
        current = {member.revision["commit_id"] for member in await self.realm.members.all()}
        return [
            Member.of(row)
            for row in await self._member_rows()
            if row.value.get("parent_membership_revision", {}).get("commit_id") in current
        ]

    async def knocks(self) -> list[Member]:
        everyone = map(Member.of, await self._member_rows())
        return [member for member in everyone if member.membership == "knock"]

    async def _member_rows(self) -> list[Row]:
        return [row for row in await self.rows(CIRCLE_MEMBER) if row.stream == self.id]

    async def add(self, who: Who) -> Receipt:
        """Add a member of the Realm, whether or not they have knocked."""
        (member,) = await _realm_members(self.realm, [who])
        try:
            return await self.submit(self.compose_join(member))
        except Refusal as refusal:
            if refusal.extra.get("membership") != "lapsed":
                raise
        await self._move(who, "leave")
        return await self.submit(self.compose_join(member))

    def compose_join(self, member: Member) -> Event:
        """Sign the join of one of `realm.members`, without sending it."""
        return self._sign_move(member.actor, "join", parent_membership_revision=member.revision)

    async def join(self) -> Receipt:
        """Join a public Circle, or one that the caller created."""
        return await self.add(self.client.key)

    async def knock(self) -> Receipt:
        return await self._move(self.client.key, "knock")

    async def leave(self) -> Receipt:
        return await self._move(self.client.key, "leave")

    async def remove(self, who: Who) -> Receipt:
        """Remove a member, turn down a knock or lift a ban."""
        return await self._move(who, "leave")

    async def ban(self, who: Who) -> Receipt:
        return await self._move(who, "ban")

    async def update(self, **changes: Any) -> Receipt:
        """Change `title`, `summary`, `display`, `directory_visibility` or `join_rule`."""
        return await self.realm.write("ak.circle.update", {"target_ref": self.id, "patch": changes})

    async def hide_history(self) -> Receipt:
        """From now on, members read only from their own join. It can't be undone."""
        change = {"from": "all_history_for_current_members", "to": "since_join"}
        return await self.realm.write("ak.circle.history_access", {"circle_id": self.id} | change)

    async def archive(self) -> Receipt:
        return await self.realm.write("ak.circle.archive", {"target_ref": self.id})

    async def restore(self) -> Receipt:
        return await self.realm.write("ak.circle.restore", {"target_ref": self.id})

    async def tombstone(self) -> Receipt:
        """Close it for good. Its members can still read it."""
        return await self.realm.write("ak.circle.tombstone", {"target_ref": self.id})

    async def _move(self, who: Who, state: str) -> Receipt:
        return await self.submit(self._sign_move(await people.actor(self.realm, who), state))

    def _sign_move(self, actor: Json, state: str, **members: Json) -> Event:
        move = {"circle_id": self.id, "member_id": actor, "membership": state}
        return self.sign("ak.circle.member.state", move | members)


async def _realm_members(realm: Realm, wanted: Iterable[Who]) -> list[Member]:
    """These people, each once and in order, if they are all in the Realm."""
    principals, most = (
        list(dict.fromkeys(map(people.principal, wanted))),
        realm.client.limits.row_keys,
    )
    found: dict[str, Member] = {}
    for start in range(0, len(principals), most):
        members = map(Member.of, await realm.rows(MEMBER, principals[start : start + most]))
        found |= {member.id: member for member in members if member.membership == "join"}
    if absent := set(principals) - found.keys():
        detail = f"{min(absent)} must join the Realm before joining its Circles"
        raise precondition("circle_member_must_be_realm_member", detail)
    return [found[principal] for principal in principals]


class Circles:
    def __init__(self, realm: Realm) -> None:
        self._realm = realm

    async def all(self) -> list[CircleInfo]:
        """The Circles that the caller is in or created, and previews of those that offer one."""
        items = await listing.read(self._realm.client, "circles", realm_id=self._realm.id)
        return [
            CircleInfo(
                item["circle_id"], item["membership"], item.get("circle"), item.get("preview")
            )
            for item in items
        ]

    async def get(self, circle_id: str) -> Circle:
        """A handle, whether or not the caller has joined."""
        return Circle(self._realm, schema.convert(circle_id, schema.CircleId, "circle_id"))

    async def create(self, title: str, members: Iterable[Who] = (), **options: Any) -> Circle:
        """Create a Circle of the caller and these members. The options are those of `compose`."""
        realm = self._realm
        joining = await _realm_members(realm, [realm.client.key, *members])
        receipt = await realm.submit(self.compose(title, **options))
        circle = Circle(realm, receipt.object_id(CIRCLE))
        async for _ in circle.submit_many(map(circle.compose_join, joining)):
            pass
        return circle

    def compose(
        self,
        title: str,
        *,
        summary: str | None = None,
        join_rule: str = "invite",
        history: str = "all_history_for_current_members",
        listed: bool = False,
        short_name: str | None = None,
        color: str = "gray",
        emoji: str = "⭕",
    ) -> Event:
        """Sign a Circle's creation. If it is `listed`, all Realm members get a preview of it."""
        # Short names are unique in a Realm, so one made from the title would give the title away.
        name = short_name or f"C{secrets.token_hex(8)}"
        unsalted = self._realm.sign_object(
            CIRCLE,
            title=title,
            summary=summary,
            display={"short_name": name, "color_token": color, "symbol": {"emoji": emoji}},
            directory_visibility="realm_members" if listed else "members",
            join_rule=join_rule,
            history_access=history,
            state="active",
        )
        return self._realm.sign(unsalted.kind, unsalted.payload | {"salt": salt()})

    async def places_of(self, member: Member) -> list[Circle]:
        """The active Circles that the caller shares with a member, or did until their ban.

        Joins that lapsed earlier are ended, since after a ban they would look like the others.
        """
        realm, places = self._realm, []
        active = [c.id for c in await self.all() if c.circle and c.circle["state"] == "active"]
        for row in await realm.rows(CIRCLE_MEMBER, [circle_key(c, member.id) for c in active]):
            if row.value["membership"] == "join":
                circle = Circle(realm, row.stream)
                stay = row.value["parent_membership_revision"]
                if member.membership != "join" or stay == member.revision:
                    places.append(circle)
                else:
                    await circle.remove(member)
        return places


async def sidecar(realm: Realm) -> Scope:
    """The caller's Sidecar, which is created on first use."""
    if not (rows := await realm.rows(SIDECAR)):
        try:
            created = await realm.write("ak.sidecar.create", {"salt": salt()})
            return Scope(realm, created.object_id(SIDECAR))
        except Refusal as refusal:
            if refusal.reason != "sidecar_already_exists":
                raise
        if not (rows := await realm.rows(SIDECAR)):
            raise not_found("Sidecar")
    return Scope(realm, rows[0].value["id"])
