"""Push: registering a device at a gateway, and its routes."""

from typing import Any, Literal

from msgspec import UNSET, UnsetType

from station.api.call import Call
from station.api.operation import Operation
from station.api.residency import require_resident
from station.api.routes.mail import own_device
from station.authority.push import Name, Registration
from station.wire import schema
from station.wire.canonical import Json
from station.wire.schema import Closed


class Target(Closed, frozen=True):
    push_target_id: str
    push_gateway_url: str
    expires_at: schema.Timestamp


class PrivateEvent(Closed, frozen=True):
    event: dict[str, Any]


class Applied(Closed, frozen=True):
    event_id: schema.EventId
    status: Literal["accepted", "duplicate"]
    server_revision: int


class Route(Closed, frozen=True):
    """One that has ended has only its name and its revision."""

    push_route: str
    server_revision: int
    push_target_id: str | UnsetType = UNSET
    expires_at: schema.Timestamp | UnsetType = UNSET


class RouteQuery(Closed, frozen=True):
    push_route: Name | None = None


class Status(Closed, frozen=True):
    targets: list[Target]
    routes: list[Route]


async def register_device(call: Call) -> Json:
    """Have a gateway woken for one of the caller's devices, and open the device's mailbox."""
    await require_resident(call)
    return await call.authority.push.register(call.body, call.peer)


async def unregister_device(call: Call) -> None:
    """Stop waking a push target, and end the routes that name it."""
    await call.authority.push.unregister(own_device(call), call.params["push_target_id"])


async def submit_private(call: Call) -> Json:
    """Set or revoke a push route, by an `ak.device.push_route` Event."""
    return await call.authority.push.submit(call.json["event"], call.peer)


async def push_status(call: Call) -> Json:
    """A device's push targets, and its active routes or else the route named."""
    return await call.authority.push.status(own_device(call), call.query.push_route)


OPERATIONS = (
    Operation(
        "ak.edge.push.command.register_device.v1",
        "POST",
        "/_arkret/edge/push/register-device",
        register_device,
        "mma",
        request=Registration,
        response=Target,
    ),
    Operation(
        "ak.x_station.push.unregister.v1",
        "DELETE",
        "/_station/devices/{device_id}/push/{push_target_id}",
        unregister_device,
        "mma",
    ),
    Operation(
        "ak.self.actor_private_events.command.submit.v1",
        "POST",
        "/_arkret/self/actor-private-events",
        submit_private,
        "mma",
        request=PrivateEvent,
        response=Applied,
    ),
    Operation(
        "ak.x_station.push.status.v1",
        "GET",
        "/_station/devices/{device_id}/push",
        push_status,
        "mma",
        query=RouteQuery,
        response=Status,
    ),
)
