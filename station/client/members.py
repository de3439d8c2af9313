"""`realm.members`: coming and going, and letting others in and out."""

import os
from typing import TYPE_CHECKING

from station.client import listing, people, roles
from station.client.links import Link
from station.client.people import Member, Who
from station.client.results import Receipt
from station.client.values import given
from station.realm import invites, joining, membership
from station.realm.actions import covering
from station.realm.authorization import GRANT
from station.realm.standing import MEMBER
from station.registry import defaults
from station.wire import ids, schema
from station.wire.canonical import Json
from station.wire.event import Event
from station.wire.refusal import Refusal, denied, not_found
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.realm import Realm

_LIFETIME = defaults().client.invite_lifetime


class Members:
    def __init__(self, realm: Realm) -> None:
        self._realm = realm

    async def all(self, membership: str = "join") -> list[Member]:
        """Those in a state: "join", "knock", "ban" or "leave"."""
        everyone = map(Member.of, await self._realm.rows(MEMBER))
        return [member for member in everyone if member.membership == membership]

    async def get(self, who: Who) -> Member | None:
        return await people.member(self._realm, who)

    # The caller's own membership

    async def join(self) -> Receipt:
        """Accept the caller's invite or, if there is none, join under the Realm's join rule."""
        spoilt = None
        if invite := await self._own_invite():
            try:
                return await self._realm.write("ak.invite.accept", invite)
            except Refusal as refusal:
                if refusal.reason not in ("invite_expired", "inviter_left"):
                    raise
                spoilt = refusal
        try:
            return await self._move(self._realm.actor, "join")
        except Refusal as refusal:
            raise spoilt or refusal from None

    async def decline(self) -> Receipt:
        """Reject the caller's invite."""
        invite = await self._own_invite()
        if invite is None:
            raise not_found("invite")
        return await self._realm.write("ak.invite.cancel", invite | {"target_state": "rejected"})

    async def knock(self, link: Link | None = None) -> Receipt:
        """Ask to be let in. Without a link, the Realm's join rule must allow knocking."""
        proofs = [schema.plain(link.proof)] if link else None
        return await self._move(self._realm.actor, "knock", gate_proofs=proofs)

    async def leave(self) -> Receipt:
        """Leave the Realm and so all of its Circles, or take back a knock."""
        return await self._move(self._realm.actor, "leave")

    async def _own_invite(self) -> Json | None:
        for found in await listing.realms(self._realm.client, self._realm.id):
            if found.invite:
                self._realm.actor = found.actor
                named = {name: found.invite[name] for name in ("invite_id", "invitee_account_id")}
                return named | {"previous_state": found.invite["state"]}
        return None

    # Other people's

    async def invite(
        self, who: Who, role: str = "writer", *, expires_in: float = _LIFETIME
    ) -> Receipt:
        """Invite someone, with a role that is theirs once they join.

        It replaces a live invite, and the grants left from an earlier invite or stay.
        """
        grant = await self._role(who, role)
        receipt = await self._invite(who, expires_in)
        await self._realm.grants.revoke_all(who)
        if grant:
            await self._realm.submit(grant)
        return receipt

    async def _invite(self, who: Who, expires_in: float) -> Receipt:
        realm = self._realm
        invite = {
            "invitee_account_id": (await people.actor(realm, who))["account_id"],
            "introduction_evidence_digest": ids.digest(os.urandom(32)),
            "expires_at": self._expiry(expires_in),
        }
        try:
            return await realm.write("ak.invite.create", invite)
        except Refusal as refusal:
            if refusal.reason != "invite_live_target_occupied":
                raise
        await self._cancel_invite(who)
        return await realm.write("ak.invite.create", invite)

    async def withdraw(self, who: Who) -> Receipt:
        """Revoke someone's invite, and the role that came with it."""
        receipt = await self._cancel_invite(who)
        if receipt is None:
            raise not_found("invite")
        member = await self.get(who)
        if member is None or member.membership != "join":
            await self._realm.grants.revoke_all(who)
        return receipt

    async def _cancel_invite(self, who: Who) -> Receipt | None:
        realm = self._realm
        slot = await realm.row(invites.LIVE_TARGET, people.principal(who))
        if slot is None or slot.value is None:
            return None
        invite_id = ids.retype(slot.value["create_event_id"], "invite")
        current = await realm.row(invites.LIFECYCLE, invite_id)
        payload = {
            "invite_id": invite_id,
            "previous_state": current and current.value,
            "invitee_account_id": slot.selector["invitee_account_id"],
            "target_state": "revoked",
        }
        return await realm.write("ak.invite.cancel", payload)

    def link(self, *, expires_in: float = _LIFETIME, url: str | None = None) -> Link:
        """A link with which anyone may knock, for as long as the caller may invite.

        `url` is the Station's address as the newcomer reaches it, if that is not the caller's.
        """
        client = self._realm.client
        proof = joining.sign_link(client.key, self._realm.id, self._expiry(expires_in))
        address = (url or client.url).rstrip("/")
        return Link(client.station_id, self._realm.id, schema.convert(proof, joining.Link), address)

    async def admit(self, who: Who, role: str = "writer") -> Receipt:
        """Let in someone who has knocked, with a role in place of any that they had before."""
        grant = await self._role(who, role)
        knocker = await self.get(who)
        if knocker is None or knocker.membership != "knock":
            raise membership.invalid_move(knocker.membership if knocker else "leave", "join")
        await self._realm.grants.revoke_all(who)
        receipt = await self._move(knocker.actor, "join")
        if grant:
            await self._realm.submit(grant)
        return receipt

    async def remove(self, who: Who, *, reason: str | None = None) -> Receipt:
        """Remove a member or turn down a knock. It revokes their invite and grants too."""
        return await self._expel(who, "leave", reason)

    async def ban(self, who: Who, *, reason: str | None = None) -> Receipt:
        """Like `remove`, and the key stays out until it is unbanned."""
        return await self._expel(who, "ban", reason)

    async def unban(self, who: Who) -> Receipt:
        found = await self.get(who)
        if found is None or found.membership != "ban":
            raise membership.invalid_move(found.membership if found else "leave", "unbanned")
        return await self._move(found.actor, "leave")

    async def replace_key(self, old: Who, new: Who, *, keep_issued: bool = False) -> list[str]:
        """Ban a lost or stolen key, and give a new one its grants and its places in Circles.

        The new key is let in if it has knocked, and invited if it is still outside. An outsider
        can't be put in a Circle, so this returns the IDs of the Circles that are left to do: call
        it again once the key has joined. It reaches only the Circles that the caller is in.

        Grants that the old key delegated fall with it. `keep_issued` issues them again, which is
        right for a key that was lost and wrong for one that was stolen.
        """
        realm, old_id, new_id = self._realm, people.principal(old), people.principal(new)
        if old_id in (new_id, realm.client.key.id):
            raise ValueError("the old key must be neither the new one nor the caller's own")
        before = await self.get(old_id)
        if before is None:
            raise not_found("member")
        places = await realm.circles.places_of(before)
        copies = await self._copy_grants(old_id, new_id, keep_issued)
        successor = await self.get(new_id)
        state = successor.membership if successor else "leave"
        if successor and state == "knock":
            await self._move(successor.actor, "join")
        elif state != "join":
            await self._invite(new_id, _LIFETIME)
        for copy in copies:
            await realm.submit(copy)
        if before.membership != "ban":
            await self.ban(old_id, reason="key replaced")
        if state not in ("join", "knock"):
            return [circle.id for circle in places]
        for circle in places:
            if new_id not in (member.id for member in await circle.members()):
                await circle.add(new_id)
            await circle.remove(old_id)
        return []

    async def _copy_grants(self, old: str, new: str, issued: bool) -> list[Event]:
        """The old key's grants for the new one and, with `issued`, its delegations anew."""
        grants, copies = self._realm.grants, []
        subjects = {old} | {
            schema.principal_of(row.value["subject"])
            for row in (await self._realm.rows(GRANT) if issued else ())
            if schema.principal_of(row.value["issuer_id"]) == old
        }
        for subject in sorted(subjects):
            for grant in await grants.of(subject):
                falls = grant.issuer == old and grant.json["authority_depth"] > 1
                if grant.standing and (subject == old or falls):
                    terms = await grants.terms_of(grant)
                    who = new if subject == old else subject
                    copies.append(
                        await grants.compose(who, grant.actions, on=grant.on, constraints=terms)
                    )
        return copies

    async def _role(self, who: Who, role: str) -> Event | None:
        """Signed ahead, so that a caller who can't give the role learns that before any write."""
        grants, actions = self._realm.grants, roles.actions_of(role)
        _, lasting = await grants.by_reach(who)
        for grant in lasting:
            if grant.standing and any(
                covering((held,)).isdisjoint(actions) for held in grant.actions
            ):
                raise denied(
                    f"that key holds {grant.id}, which allows more than the role {role}: "
                    "its issuer or the Realm's root controller must revoke it first",
                    "grant_revoke_not_authorized",
                )
        return await grants.compose(who, role) if actions else None

    async def _expel(self, who: Who, state: str, reason: str | None) -> Receipt:
        receipt = await self._move(await people.actor(self._realm, who), state, reason=reason)
        await self._cancel_invite(who)
        await self._realm.grants.revoke_all(who)
        return receipt

    async def _move(self, actor: Json, state: str, **members: object) -> Receipt:
        payload = given(member_id=actor, membership=state, **members)
        return await self._realm.write(membership.KIND, payload)

    def _expiry(self, seconds: float) -> str:
        return timestamp(self._realm.client.clock() + round(seconds * 1000))
