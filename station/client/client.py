"""The client: one key at one Station."""

import os
import ssl
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self
from uuid import uuid7

import msgspec

from station.client import following, listing
from station.client.connection import Connection
from station.client.errors import verifying
from station.client.keypackages import KeyPackages
from station.client.links import Link
from station.client.mail import Mail
from station.client.outbox import Outbox
from station.client.pacing import Pacer
from station.client.push import Push
from station.client.realm import Realm
from station.client.scope import EVENTS
from station.client.values import clean, given
from station.client.verifier import Verifier
from station.registry import Limits, defaults
from station.wire import schema
from station.wire.bundle import first_governor
from station.wire.canonical import Json
from station.wire.event import GENESIS, Event, sign_event
from station.wire.ids import b64
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, too_large
from station.wire.times import timestamp

ALL_HISTORY = "all_history_for_current_members"
_DEFAULTS = defaults()
_GENESIS_SALT_BYTES = 32


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class Client:
    """Use it as `async with Client(url, key) as client`.

    `station_id` pins the Station; without it the first one to answer is pinned. `retries=0`
    turns every retry off. `clock` gives the time that Events carry, in milliseconds. With
    `offline` the client opens without its Station, and meets it at the first call.
    """

    def __init__(
        self,
        url: str,
        key: Key,
        *,
        station_id: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
        tls: ssl.SSLContext | None = None,
        clock: Callable[[], int] = wall_clock,
        offline: bool = False,
    ) -> None:
        if not isinstance(key, Key):
            raise TypeError("key must be a Key: use Key.generate(), or keyfile.load(path)")
        chosen = given(retries=retries, timeout=timeout)
        options = msgspec.structs.replace(_DEFAULTS.client, **chosen)
        self.connection = Connection(url, key, station_id, options, tls)
        self.connection.onward = partial(following.onward, self)
        self.call = self.connection.call
        self.request = self.connection.request
        self.url = self.connection.url
        self.key = key
        self.clock = clock
        self.mail = Mail(self)
        self.keypackages = KeyPackages(self)
        self.push = Push(self)
        self._offline = offline
        self._stamped = 0
        self._verifiers: dict[str, Verifier] = {}
        self._others: dict[tuple[str, str], Client] = {}  # At Stations that Realms have moved to.

    def __repr__(self) -> str:
        return f"<Client {self.key.did} at {self.url}>"

    async def __aenter__(self) -> Self:
        """Meet the Station. One that isn't there fails at once, and a busy one is waited for."""
        pacer = Pacer(self.connection.options)
        try:
            while not self._offline:
                try:
                    await self.connection.describe()
                    break
                except Refusal as refusal:
                    await pacer.wait(refusal)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()
        for other in self._others.values():
            await other.connection.close()

    def at(self, url: str, station_id: str) -> Client:
        """This key at another Station, knowing what this client knows, and closing with it."""
        if (url, station_id) not in self._others:
            options, tls = self.connection.options, self.connection.tls
            other = Client(url, self.key, station_id=station_id, tls=tls, clock=self.clock)
            other.connection.options = options
            other._verifiers, other._others = self._verifiers, self._others
            self._others[url, station_id] = other
        return self._others[url, station_id]

    @property
    def station_id(self) -> str:
        if self.connection.station_id is None:
            raise RuntimeError("the client has not met its Station: use `async with Client(...)`")
        return self.connection.station_id

    @property
    def limits(self) -> Limits:
        """The limits in force at the Station."""
        return self.connection.limits

    @property
    def actor(self) -> Json:
        """This key's account at this Station. In a Realm that has moved, see `Realm.actor`."""
        return schema.account(self.key.id, self.station_id)

    def stamp(self) -> str:
        """The time, never the same twice, so that doing a thing again makes another Event."""
        self._stamped = max(self.clock(), self._stamped + 1)
        return timestamp(self._stamped)

    def sign(self, kind: str, scope: Json, payload: Mapping[str, Any], **members: Any) -> Event:
        """Make an Event, with its text normalised. `members` go in its envelope."""
        actor = members.pop("actor_id", None) or self.actor
        created_at = members.pop("created_at", None) or self.stamp()
        members = clean(members, "event")
        event = sign_event(self.key, kind, scope, actor, clean(payload), created_at, **members)
        if len(event.raw) > self.limits.event_bytes:
            raise too_large("the Event", "event_bytes", self.limits.event_bytes)
        return event

    def verifier(self, realm_id: str) -> Verifier:
        """The one Verifier that all of this client's handles on a Realm share."""
        if realm_id not in self._verifiers:
            schema.convert(realm_id, schema.RealmId, "realm_id")
            self._verifiers[realm_id] = Verifier(self.connection, realm_id)
        return self._verifiers[realm_id]

    def outbox(self, folder: str | os.PathLike[str]) -> Outbox:
        """A queue in `folder` for Events signed while the Station is out of reach."""
        return Outbox(self, Path(folder))

    async def realm(self, realm_id: str) -> Realm:
        """A handle on a Realm, whether or not this key has joined it."""
        verifier = self.verifier(realm_id)
        await self.connection.meet()
        if not verifier.governors:
            await verifier.refresh()
        realm = Realm(self, verifier, (verifier.successor or self).actor)
        if [governor.service_id for governor in verifier.governors] != [self.station_id]:
            # A member goes on as the account that joined, which may name an earlier Station.
            try:
                if member := await realm.row("member_state", self.key.id):
                    realm.actor = member.selector["actor_id"]
            except Refusal as refusal:
                if refusal.code is not Code.NOT_FOUND:
                    raise
        return realm

    async def realms(self) -> list[listing.RealmInfo]:
        """The Realms here that this key is in, is invited to, or has knocked at."""
        return await listing.realms(self)

    async def join(self, where: str | Link) -> Realm:
        """Accept an invite to a Realm, or join one that is open, by its ID or by a link."""
        if isinstance(where, Link) or "://" in where:
            where = (await self._link(where)).realm_id
        realm = await self.realm(where)
        await realm.members.join()
        return realm

    async def knock(self, link: str | Link) -> Realm:
        """Ask to be let in to the Realm of an invitation link."""
        link = await self._link(link)
        realm = await self.realm(link.realm_id)
        await realm.members.knock(link)
        return realm

    async def _link(self, link: str | Link) -> Link:
        link = Link.parse(link) if isinstance(link, str) else link
        await self.connection.meet()
        if link.station_id != self.station_id:
            raise ValueError(f"this link is for the Station at {link.url}, not {self.url}")
        return link

    async def create_realm(
        self,
        title: str,
        *,
        summary: str | None = None,
        join_rule: str = "invite",
        history: str = ALL_HISTORY,
        policy: Mapping[str, Any] | None = None,
        settle_above_percent: int | None = _DEFAULTS.realms.settle_above_percent,
        strand: bool = True,
    ) -> Realm:
        """Create a Realm that this key owns. `policy` adds to its policy bundle."""
        await self.connection.meet()
        genesis = {
            "schema": "ak.schema.realm_genesis.v1",
            "purpose": "collaboration",
            "genesis_salt": b64(os.urandom(_GENESIS_SALT_BYTES)),
            "trust_domain": "ak:trust_domain:station",
            "security_class": "standard",
            "governance_station_id": self.station_id,
            "initial_join_rule": join_rule,
            "initial_history_access": history,
            "initial_discoverability": "invite_only",
        }
        create = self.sign(GENESIS, {"kind": "realm_genesis"}, {"object": genesis})
        realm = Realm(self, self.verifier(create.realm_id), self.actor)
        realm.verifier.governors = [first_governor(create)]
        bundle = {"policy_revision": 1, "federation_policy": "restricted", **(policy or {})}
        profile = given(schema="ak.schema.realm_profile.v1", title=title, summary=summary)
        rest: dict[str, Json] = {
            "ak.realm.profile": profile,
            "ak.realm.policy_bundle": bundle,
            "ak.realm.join_rule": {"value": join_rule},
            "ak.realm.history_access": {"from": None, "to": history},
            "ak.realm.discovery": {"value": {"discoverability": "invite_only"}},
            "ak.member.state": {"member_id": realm.actor, "membership": "join"},
        }
        events = [create]
        events += (realm.sign(kind, rest[kind], authorization_ref=create.id) for kind in rest)
        unit = {
            "unit_kind": "ordinary_realm_bootstrap",
            "idempotency_key": str(uuid7()),
            "events": [{"event": event.json} for event in events],
        }
        answer = await self.call("POST", EVENTS, unit)
        with verifying("the receipt"):
            pairs = list(zip(events, answer["commits"], strict=True))
        for event, commit in pairs:
            await realm.verifier.receipt(event, {"status": answer.get("status"), "commit": commit})
        if settle_above_percent is not None:
            await realm.set_retention(settle_above_percent=settle_above_percent)
        if strand:
            await realm.default_strand()
        return realm
