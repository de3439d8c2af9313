"""Registering a device at a push gateway, and the routes that its owner sets on it."""

import hmac
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from station.admission.buckets import Bucket
from station.authority.core import Core
from station.authority.wakeups import Wakeups
from station.store import mail, push
from station.store.mail import NEVER, Address
from station.store.push import Route, Target
from station.store.realms import Tables
from station.store.transaction import Transaction
from station.wire import schema
from station.wire.canonical import Json, dumps
from station.wire.event import check_id, check_proof, read_event
from station.wire.ids import b64, digest
from station.wire.refusal import Code, Refusal, denied, not_found, precondition, stale, too_many
from station.wire.schema import Closed, form
from station.wire.times import millis, timestamp

ROUTE = "ak.device.push_route"
_DAY_MS = 86_400_000
_MINUTE = 60

Name = Annotated[str, form("[!-~]{1,128}", "1 to 128 ASCII characters with no spaces")]
Text = Annotated[str, Meta(min_length=1, max_length=4096)]


class Registration(Closed, frozen=True):
    device_id: schema.DeviceId
    push_gateway_url: Text
    push_key: Text
    platform: Text | UnsetType = UNSET
    app_id: Text | UnsetType = UNSET
    display_name: Text | UnsetType = UNSET


class _Change(Closed, frozen=True):
    account_id: schema.AccountId
    device_id: schema.DeviceId
    push_route: Name
    expected_server_revision: schema.Counter


class Activation(_Change, frozen=True):
    push_target_id: Name
    push_gateway_id: Text
    encryption_key: Text
    capabilities: Annotated[list[Name], Meta(max_length=64)]
    expires_at: schema.Timestamp | UnsetType = UNSET


class Revocation(_Change, frozen=True):
    revoked: Literal[True]


class Push:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._limits = core.settings.limits
        self._secret = core.key.derive("push targets")
        tracked = core.settings.rate_limiting.max_tracked_peers
        rate = self._limits.push_route_writes
        self._writes = Bucket("push_route_writes", rate, rate, _MINUTE, tracked)
        self._wakeups = Wakeups(core)
        core.sweeps.append(self._sweep)

    async def register(self, request: Registration, peer: str) -> Json:
        """Make or renew a target. The push key is not kept: it only tells registrations apart."""
        address, gateway = (peer, request.device_id), request.push_gateway_url
        if gateway not in self._core.settings.access.push_gateways:
            raise denied(
                "this Station does not contact that gateway; if it should, its operator adds the "
                "URL to push_gateways under [access] in station.toml",
                "push_gateway_not_listed",
            )
        registration = digest(dumps([gateway, request.app_id or "", request.push_key]))

        def job(txn: Transaction) -> Target:
            known = [each.registration for each in push.of_device(txn, address, txn.now)]
            if registration not in known:
                self._check_count(len(known) + 1)
                txn.require_room()
            mail.open_mailbox(txn, *address)
            push.lapse(txn, address)
            target = self._target(address, registration, gateway, txn.now)
            push.put_target(txn, target)
            return target

        self._wakeups.registered = True
        return _target_json(await self._core.write(job))

    def _target(self, address: Address, registration: str, gateway: str, now: int) -> Target:
        # An ID is given out during one epoch and lasts to the end of the next, so a device that
        # registers always has half of the lifetime ahead of it.
        span = self._limits.push_target_days * _DAY_MS // 2
        principal, device_id = address
        named = {
            "account_id": {"principal_id": principal, "station_id": self._core.key.id},
            "device_id": device_id,
            "push_route_id": registration,
            "salt_epoch_id": str(now // span),
        }
        target_id = b64(hmac.digest(self._secret, dumps(named), "sha256"))
        return Target(*address, registration, target_id, gateway, (now // span + 2) * span)

    async def unregister(self, address: Address, target_id: str) -> None:
        def job(txn: Transaction) -> None:
            for target in push.of_device(txn, address, txn.now):
                if target.target_id == target_id:
                    push.drop_target(txn, address, target.registration)

        await self._core.write(job)

    async def status(self, address: Address, name: str | None) -> Json:
        """A device's targets and its active routes, or the one route named, in whatever state."""

        def read(tables: Tables) -> Json:
            now = self._core.clock.now()
            targets = {each.registration: each for each in push.of_device(tables, address, now)}
            routes = push.active_routes(tables, address, now)
            if name is not None:
                routes = [found] if (found := push.route(tables, address, name)) else []
            return {
                "targets": [_target_json(target) for target in targets.values()],
                "routes": [_route_json(route, targets, now) for route in routes],
            }

        return await self._core.read(read)

    async def submit(self, json: Json, peer: str) -> Json:
        """Carry out an `ak.device.push_route`, which belongs to no Realm and gets no Commit."""
        event_id, change = await self._core.offload(self._examine, json, peer)
        self._writes.charge(f"{peer} {change.device_id}")
        status, revision = await self._core.write(lambda txn: self._apply(txn, event_id, change))
        return {"event_id": event_id, "status": status, "server_revision": revision}

    def _examine(self, json: Json, peer: str) -> tuple[str, _Change]:
        event = read_event(json, self._limits)
        if event.kind != ROUTE:
            raise Refusal(Code.UNSUPPORTED_EVENT_KIND, f"the only private Event is {ROUTE}")
        shape = Revocation if "revoked" in event.payload else Activation
        change = schema.convert(event.payload, shape, "$.event.payload")
        check_id(event)
        check_proof(event)
        if {event.signer, event.principal, change.account_id.principal_id} != {peer}:
            raise denied("a session may change only the push routes of its own key")
        return event.id, change

    def _apply(self, txn: Transaction, event_id: str, change: _Change) -> tuple[str, int]:
        address, name = (change.account_id.principal_id, change.device_id), change.push_route
        old = push.route(txn, address, name)
        revision = old.revision if old else 0
        if old and old.event_id == event_id:
            return "duplicate", revision
        if change.expected_server_revision != revision:
            refusal = stale(f"the route's revision is {revision}")
            refusal.extra = {"server_revision": revision}
            raise refusal
        registration = expires_at = None
        if isinstance(change, Activation):
            registration, expires_at = self._terms(txn, address, change)
        elif old is None:
            raise not_found("push route")
        new = Route(*address, name, revision + 1, event_id, registration, expires_at)
        push.put_route(txn, new, old)
        return "accepted", new.revision

    def _terms(self, txn: Transaction, address: Address, change: Activation) -> tuple[str, int]:
        targets = {each.target_id: each for each in push.of_device(txn, address, txn.now)}
        if change.push_target_id not in targets:
            detail = "push_target_id is not one of this device's: register the device first"
            raise precondition("push_target_unknown", detail)
        expires_at = millis(change.expires_at) if change.expires_at else NEVER
        if expires_at <= txn.now:
            detail = f"expires_at has passed: the Station's time is {timestamp(txn.now)}"
            raise precondition("push_route_expired", detail)
        names = {route.name for route in push.active_routes(txn, address, txn.now)}
        if change.push_route not in names:
            self._check_count(len(names) + 1)
            txn.require_room()
        return targets[change.push_target_id].registration, expires_at

    def _check_count(self, count: int) -> None:
        if count > (most := self._limits.push_routes_per_device):
            refusal = too_many("push routes of a device", "push_routes_per_device", most)
            refusal.reason = "push_route_limit_exceeded"
            raise refusal

    async def _sweep(self) -> None:
        while await self._core.write(push.lapse):
            pass


def _target_json(target: Target) -> Json:
    return {
        "push_target_id": target.target_id,
        "push_gateway_url": target.gateway,
        "expires_at": timestamp(target.expires_at),
    }


def _route_json(route: Route, targets: dict[str, Target], now: int) -> Json:
    json: Json = {"push_route": route.name, "server_revision": route.revision}
    expires_at = route.expires_at or 0
    if expires_at > now and (target := targets.get(route.registration or "")):
        json["push_target_id"] = target.target_id
        if expires_at != NEVER:
            json["expires_at"] = timestamp(expires_at)
    return json
