"""Blind wake-ups for a device: `client.push`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from station.client.errors import verifying
from station.client.mail import device_path
from station.client.values import clean, given
from station.wire.canonical import Json
from station.wire.event import Event
from station.wire.ids import b64, content_id
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.client import Client

REGISTER = "/_arkret/edge/push/register-device"
PRIVATE_EVENTS = "/_arkret/self/actor-private-events"


@dataclass(frozen=True, slots=True)
class PushTarget:
    """Wake-ups go to `gateway` under `id`, until `expires_at` unless it is registered again."""

    device_id: str
    id: str
    gateway: str
    expires_at: str


@dataclass(frozen=True, slots=True)
class PushRoute:
    """One that has ended, or never began, has no `target_id`."""

    name: str
    revision: int
    target_id: str | None = None
    expires_at: str | None = None


class Push:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def register(
        self, device_id: str, gateway: str, push_key: str, *, app_id: str | None = None
    ) -> PushTarget:
        """Start wake-ups, or renew them. Give the target's `id` to the gateway: it can change."""
        body = given(device_id=device_id, push_gateway_url=gateway, push_key=push_key)
        answer = await self._client.call("POST", REGISTER, clean(body | given(app_id=app_id)))
        with verifying("the push target"):
            return _target(device_id, answer)

    async def unregister(self, target: PushTarget) -> None:
        await self._client.call("DELETE", f"{device_path(target.device_id)}/push/{target.id}")

    async def targets(self, device_id: str) -> list[PushTarget]:
        answer = await self._status(device_id)
        with verifying("the push targets"):
            return [_target(device_id, each) for each in answer["targets"]]

    async def routes(self, device_id: str) -> list[PushRoute]:
        """A device's active routes."""
        answer = await self._status(device_id)
        with verifying("the push routes"):
            return [_route(each) for each in answer["routes"]]

    async def route(self, device_id: str, name: str) -> PushRoute:
        """One route, in whatever state."""
        answer = await self._status(device_id, push_route=name)
        with verifying("the push route"):
            return next(map(_route, answer["routes"]), PushRoute(name, 0))

    async def set_route(
        self,
        name: str,
        target: PushTarget,
        *,
        expires_in: float | None = None,
        revision: int | None = None,
        encryption_key: str | None = None,
        capabilities: Sequence[str] = (),
    ) -> int:
        """Put a target under a named route, and return the route's new revision.

        The target ends with its last route. `expires_in` is in seconds, and `revision` is the
        one expected, by default the current one.
        """
        client = self._client
        ends = None if expires_in is None else timestamp(client.clock() + int(expires_in * 1000))
        terms = given(
            push_target_id=target.id,
            push_gateway_id=target.gateway,
            encryption_key=encryption_key or b64(client.key.public),
            capabilities=list(capabilities),
            expires_at=ends,
        )
        return await self._change(target.device_id, name, revision, terms)

    async def revoke_route(self, device_id: str, name: str, *, revision: int | None = None) -> int:
        return await self._change(device_id, name, revision, {"revoked": True})

    def sign_route(self, device_id: str, name: str, revision: int, terms: Json) -> Event:
        """An `ak.device.push_route`. Its scope is a Realm ID that stands for this key alone."""
        client = self._client
        scope = {"kind": "realm", "realm_id": content_id("realm", client.key.id.encode())}
        route = {"account_id": client.actor["account_id"], "device_id": device_id}
        route |= {"push_route": name, "expected_server_revision": revision}
        return client.sign("ak.device.push_route", scope, route | terms)

    async def _change(self, device_id: str, name: str, revision: int | None, terms: Json) -> int:
        await self._client.connection.meet()
        if revision is None:
            revision = (await self.route(device_id, name)).revision
        event = self.sign_route(device_id, name, revision, terms)
        answer = await self._client.call("POST", PRIVATE_EVENTS, {"event": event.json})
        with verifying("the route's revision"):
            return int(answer["server_revision"])

    async def _status(self, device_id: str, **query: str) -> Any:
        return await self._client.call("GET", f"{device_path(device_id)}/push", params=query)


def _target(device_id: str, json: Json) -> PushTarget:
    fields = json["push_target_id"], json["push_gateway_url"], json["expires_at"]
    return PushTarget(device_id, *fields)


def _route(json: Json) -> PushRoute:
    optional = json.get("push_target_id"), json.get("expires_at")
    return PushRoute(json["push_route"], json["server_revision"], *optional)
