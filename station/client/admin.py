"""`realm.admin`: a Realm's profile, policies, lifecycle and root control."""

from typing import TYPE_CHECKING, Any

from station.client import people, roles
from station.client.people import Who
from station.client.results import Receipt
from station.client.values import given
from station.realm import joining, policies
from station.realm.patch import state_digest
from station.realm.standing import ROOT
from station.wire.refusal import Refusal, not_found
from station.wire.schema import principal_of

if TYPE_CHECKING:
    from station.client.realm import Realm


class Admin:
    def __init__(self, realm: Realm) -> None:
        self._realm = realm

    async def controller(self) -> str:
        """The `Key.id` that has root control."""
        return principal_of((await self._current(ROOT))["controller_actor_id"])

    async def set_profile(self, title: str, summary: str | None = None) -> Receipt:
        schema = "ak.schema.realm_profile.v1"
        return await self._write("profile", schema=schema, title=title, summary=summary)

    async def set_join_rule(self, rule: str) -> Receipt:
        return await self._write("join_rule", value=rule)

    async def set_history(self, access: str) -> Receipt:
        """Either "since_join" or "all_history_for_current_members"."""
        change = {"from": await self._current(policies.HISTORY_ACCESS), "to": access}
        return await self._write("history_access", **change)

    async def set_policy(self, **changes: Any) -> Receipt:
        """Change members of the policy bundle, such as `join_policy`. None drops one."""
        bundle = await self._current(joining.BUNDLE)
        bundle["policy_revision"] += 1
        return await self._write("policy_bundle", **bundle | changes)

    async def freeze(self, *, reason: str | None = None) -> Receipt:
        """Refuse all writes but removals, revocations and undoing this."""
        return await self._write("freeze", reason=reason)

    async def unfreeze(self) -> Receipt:
        return await self._write("unfreeze")

    async def archive(self, *, reason: str | None = None) -> Receipt:
        return await self._write("archive", reason=reason)

    async def restore(self) -> Receipt:
        return await self._write("restore")

    async def tombstone(self, successor_realm_id: str) -> Receipt:
        """End the Realm for good, pointing to the one that replaces it."""
        return await self._write("tombstone", successor_realm_id=successor_realm_id)

    async def destroy(self, *, reason: str | None = None) -> Receipt:
        """End the Realm for good. Nothing is erased, and members can still read it."""
        return await self._write("destroy", reason=reason)

    async def transfer(self, to: Who, *, keep: str = "writer") -> Receipt:
        """Hand root control to a member. Grants stay, and the caller keeps the role `keep`."""
        realm = self._realm
        root, heir = await self._current(ROOT), await people.actor(realm, to)
        kept = await realm.grants.give(realm.client.key, keep) if roles.actions_of(keep) else None
        try:
            expected = state_digest(root)
            return await self._write(
                "owner.transfer", expected_state_digest=expected, new_controller_actor_id=heir
            )
        except Refusal:
            if kept:
                await realm.grants.relinquish(kept)
            raise

    async def reset_authority(self) -> Receipt:
        """Void every grant in the Realm at once."""
        expected = state_digest(await self._current(ROOT))
        return await self._write("authority.reset", expected_state_digest=expected)

    async def _current(self, kind: str) -> Any:
        row = await self._realm.row(kind)
        if row is None:
            raise not_found("Realm")
        return row.value

    async def _write(self, name: str, /, **members: Any) -> Receipt:
        return await self._realm.write(f"ak.realm.{name}", given(**members))
