"""`realm.grants`: giving, passing on and taking back the right to write."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from station.client import listing, people, roles
from station.client.people import Who
from station.client.results import Entry, Receipt
from station.client.values import given, salt
from station.realm import approvals, constraints
from station.realm.actions import covering
from station.realm.authorization import GRANT
from station.realm.grants import REVOKE
from station.realm.resources import resources_of
from station.realm.standing import ROOT
from station.wire.canonical import Json
from station.wire.event import Event
from station.wire.ids import kind_of
from station.wire.refusal import denied, not_found
from station.wire.schema import principal_of
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.realm import Realm


@dataclass(frozen=True, slots=True)
class Grant:
    """An active grant. It is `standing` while every grant above it is too."""

    json: Json
    revision: Json
    standing: bool

    @property
    def id(self) -> str:
        return str(self.json["id"])

    @property
    def issuer(self) -> str:
        return principal_of(self.json["issuer_id"])

    @property
    def subject(self) -> str:
        return principal_of(self.json["subject"])

    @property
    def actions(self) -> list[str]:
        return list(self.json["actions"])

    @property
    def on(self) -> list[str]:
        return resources_of(self.json)


def constraint(kind: str, effect: str = "allow", **members: Any) -> Json:
    """For example `constraint("scope_limitation", allowed_tracks=["discussion"])`."""
    return {"constraint_kind": kind, "effect": effect, **members}


class Grants:
    def __init__(self, realm: Realm) -> None:
        self._realm = realm

    async def of(self, who: Who | None = None) -> list[Grant]:
        """Someone's active grants, by default the caller's."""
        client = self._realm.client
        subject = people.principal(who or client.key)
        items = await listing.read(client, "grants", realm_id=self._realm.id, subject=subject)
        return [Grant(item["grant"], item["revision"], item["standing"]) for item in items]

    async def give(self, who: Who, what: str | Iterable[str], **terms: Any) -> Receipt:
        """Grant a role, an action or several actions. The terms are those of `compose`."""
        return await self._realm.submit(await self.compose(who, what, **terms))

    async def compose(
        self,
        who: Who,
        what: str | Iterable[str],
        *,
        on: str | Iterable[str] = (),
        expires_in: float | None = None,
        delegable: bool = False,
        approvers: Iterable[Who] = (),
        threshold: int = 1,
        constraints: Iterable[Mapping[str, Any]] = (),
    ) -> Event:
        """Sign a grant without sending it, citing the root or else a grant that the caller holds.

        `on` names Strands, Circles or other objects, in place of the whole Realm. `expires_in` is
        in seconds. With `approvers`, each write needs `threshold` of them to `approve` it.
        """
        realm = self._realm
        if isinstance(what, str) and not what.startswith("ak."):
            delegable, what = delegable or what in roles.DELEGATING, roles.actions_of(what)
        actions = [what] if isinstance(what, str) else list(what)
        if not actions:
            raise ValueError("a grant needs at least one action: members read without one")
        terms = [dict(term) for term in constraints]
        if expires_in is not None:
            end = timestamp(realm.client.clock() + round(expires_in * 1000))
            terms.append(constraint("temporal", expires_at=end))
        if listed := [await people.actor(realm, approver) for approver in approvers]:
            terms.append(_approval(listed, threshold))
        if delegable:
            actions = list(dict.fromkeys([*actions, REVOKE]))
            terms.append(constraint("authority_control", authority_regrant_allowed=True))
        grant = {
            "schema": "ak.schema.capability.v1",
            "realm_id": realm.id,
            "issuer_id": realm.actor,
            "subject": await people.actor(realm, who),
            "actions": actions,
            "resources": [
                {"kind": kind_of(over), "realm_id": realm.id, f"{kind_of(over)}_id": over}
                for over in ([on] if isinstance(on, str) else list(on) or [realm.id])
            ],
            "issued_at": timestamp(realm.client.clock()),
        }
        grant["issuer_authority_refs"] = [await self._authority(grant, terms)]
        grant |= given(constraints=terms or None)
        return realm.sign("ak.capability.grant", {"grant": grant, "salt": salt()})

    async def _authority(self, grant: Json, terms: list[Json]) -> Json:
        """What a new grant can rest on. `terms` gains whatever that asks of it."""
        realm, root = self._realm, await self._root()
        if principal_of(root["controller_actor_id"]) == realm.client.key.id:
            named = {name: root[name] for name in ("authority_event_ref", "authority_generation")}
            return {"kind": "realm_root", "realm_id": realm.id, **named}
        now = grant["issued_at"]
        able = [held for held in await self.of() if _can_pass_on(held, grant["actions"], now)]
        if not able:
            detail = "you hold no delegable grant of all those actions"
            raise denied(detail, "grant_exceeds_issuer_authority")
        wanted = set(resources_of(grant))
        parent = max(
            able,
            key=lambda held: (
                realm.id in held.on or wanted <= set(held.on),
                constraints.window(held.json)[1],
                -held.json["authority_depth"],
            ),
        )
        _inherit(terms, parent.json)
        return {"kind": "grant", "grant_id": parent.id}

    async def _root(self) -> Json:
        row = await self._realm.row(ROOT)
        if row is None:
            raise not_found("Realm")
        root: Json = row.value
        return root

    async def terms_of(self, grant: Grant) -> list[Json]:
        """Every constraint that binds a grant: its own, and those of the grants above it."""
        terms, links = list(grant.json.get("constraints", ())), [grant.json]
        while cited := [
            ref["grant_id"]
            for link in links
            for ref in link["issuer_authority_refs"]
            if ref["kind"] == "grant"
        ]:
            links = [row.value for row in await self._realm.rows(GRANT, cited)]
            for term in (term for link in links for term in link.get("constraints", ())):
                if term["constraint_kind"] != "authority_control" and term not in terms:
                    terms.append(term)
        return terms

    async def revoke(self, grant: str | Entry | Grant, *, reason: str | None = None) -> Receipt:
        """End a grant, and so all that were made from it. For its issuer or the root controller."""
        return await self._end(REVOKE, grant, reason)

    async def relinquish(self, grant: str | Entry | Grant, *, reason: str | None = None) -> Receipt:
        """Give up a grant of the caller's own."""
        return await self._end("ak.capability.relinquish", grant, reason)

    async def revoke_all(self, who: Who) -> list[Grant]:
        """Revoke those of someone's grants that the caller may, and return the others."""
        revocable, kept = await self.by_reach(who)
        for grant in revocable:
            await self.revoke(grant)
        return kept

    async def by_reach(self, who: Who) -> tuple[list[Grant], list[Grant]]:
        """Someone's grants: those that the caller may revoke, and the others."""
        me, held = self._realm.client.key.id, await self.of(who)
        if held and me == await self._realm.admin.controller():
            return held, []
        return [g for g in held if g.issuer == me], [g for g in held if g.issuer != me]

    async def _end(self, kind: str, grant: str | Entry | Grant, reason: str | None) -> Receipt:
        if isinstance(grant, str):
            row = await self._realm.row(GRANT, grant)
            if row is None:
                raise not_found("grant")
            grant = Grant(row.value, row.revision, standing=True)
        grant_id = grant.object_id("grant") if isinstance(grant, Entry) else grant.id
        payload = given(grant_id=grant_id, expected_revision=grant.revision, reason=reason)
        return await self._realm.write(kind, payload)

    def approve(self, event: Event | Json, grant_id: str) -> Json:
        """Approve another's signed Event. They then `submit(event, approval_signatures=[...])`."""
        client = self._realm.client
        signed = event if isinstance(event, Event) else Event(event)
        return approvals.sign(client.key, signed, grant_id, timestamp(client.clock()), salt())


def _approval(approvers: Sequence[Json], threshold: int) -> Json:
    if not 1 <= threshold <= len(approvers):
        raise ValueError(f"threshold must be from 1 to {len(approvers)}, the number of approvers")
    return constraint(
        "claim_based",
        constraint_subkind="approval",
        approval_required=True,
        approval_mode="before_commit",
        approval_actor_ids=approvers,
        approval_threshold=threshold,
    )


def _can_pass_on(held: Grant, actions: list[str], now: str) -> bool:
    return (
        held.standing
        and constraints.further_depth(held.json) > 0
        and constraints.window(held.json)[1] >= now
        and all(not covering((action,)).isdisjoint(held.actions) for action in actions)
    )


def _inherit(terms: list[Json], parent: Json) -> None:
    """Fill in the period and the depth that a parent requires, where the terms state none."""
    child = {"constraints": terms}
    (start, end), (earliest, latest) = constraints.window(child), constraints.window(parent)
    bounds = given(
        not_before=earliest if earliest and start == constraints.NO_START else None,
        expires_at=latest if latest != end == constraints.NO_END else None,
    )
    if bounds:
        terms.append(constraint("temporal", **bounds))
    room = constraints.further_depth(parent)
    if room < constraints.NO_DEPTH:
        if not constraints.of_kind(child, "authority_control"):
            terms.append(constraint("authority_control", max_authority_depth=0))
        for control in constraints.of_kind(child, "authority_control"):
            control.setdefault("max_authority_depth", room - 1)
