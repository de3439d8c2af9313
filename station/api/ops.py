"""The operator's listener: health, metrics, limits and the console. It changes nothing."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web

from station.api import console
from station.api.connection import check_head
from station.api.door import Door
from station.api.listener import Listener
from station.api.names import Names, is_forwarded
from station.api.operation import Reply
from station.api.problems import problem
from station.config import split_address
from station.registry import Rate, document
from station.wire.refusal import Code, Refusal, denied
lazy from station.api.metrics import scrape

Page = Callable[[Door], Awaitable[Reply]]


def go_duration(seconds: float) -> str:
    """A duration as Go prints it, which is what existing dashboards read."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    return (f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else "") + f"{rest:g}s"


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(msgspec.json.encode(value), status)


def _uptime(door: Door) -> int:
    return int(time.monotonic() - door.started_at)


async def healthz(door: Door) -> Reply:
    return json_reply({"status": "ok", "uptimeSeconds": _uptime(door)})


async def readyz(door: Door) -> Reply:
    settings, slots = door.settings, door.slots
    try:
        async with asyncio.timeout(settings.ops.check_timeout):
            fault = await door.authority.check()
    except TimeoutError:
        fault = f"no answer within {go_duration(settings.ops.check_timeout)}"
    admission: dict[str, Any] = {"enabled": slots.enabled}
    if slots.enabled:
        admission |= {
            "maxInFlight": slots.bound,
            "maxPerPeer": settings.admission_control.max_in_flight_per_peer,
            "inFlight": slots.in_flight,
            "admittedTotal": slots.admitted,
            "shedTotal": slots.shed,
            "waitedTotal": slots.waited,
            "acquireTimeout": go_duration(settings.admission_control.acquire_timeout),
        }
    ready = not fault and not door.draining
    report = {
        "ready": ready,
        **({"draining": True} if door.draining else {}),
        "checks": {"database": {"ok": False, "error": fault} if fault else {"ok": True}},
        "details": {
            "uptimeSeconds": _uptime(door),
            "admission": admission,
            "mailboxCache": door.authority.mail.stats(),
            "databasePool": door.authority.pool_stats(),
        },
    }
    return json_reply(report, 200 if ready else 503)


async def limits(door: Door) -> Reply:
    settings = door.settings
    control, rates, storage = settings.admission_control, settings.rate_limiting, settings.storage
    window = go_duration(rates.window)

    def bucket(family: str, kind: str) -> dict[str, Any]:
        rate = rates.protocols.get(family, {}).get(kind, Rate(rate=-1))
        return {"rate": rate.rate, "burst": rate.burst, "enabled": rate.rate > 0, "per": window}

    protocols = {
        family: {kind: bucket(family, kind) for kind in ("requests", "read", "write")}
        for family in document()["bucket_families"]
    }
    enabled = [any(row["enabled"] for row in kinds.values()) for kinds in protocols.values()]
    effective = msgspec.to_builtins(settings)
    effective["performance"]["max_concurrent_connections"] = door.listener.cap
    return json_reply(
        {
            "admission": {
                "enabled": control.enabled,
                "maxInFlight": door.slots.bound,
                "maxInFlightDerivedFromPoolSize": not control.max_in_flight,
                "databasePoolSize": settings.database.pool_size,
                "maxInFlightPerPeer": control.max_in_flight_per_peer,
                "acquireTimeout": go_duration(control.acquire_timeout),
            },
            "rateLimits": {
                "window": window,
                "enabledProtocols": sum(enabled),
                "protocols": protocols,
            },
            "storage": {
                "maxStorageBytes": storage.max_storage_bytes,
                "maxMessagesPerMailbox": storage.max_messages_per_mailbox,
                "maxMailboxes": storage.max_mailboxes,
                "retentionPolicy": go_duration(storage.retention_days * 24 * 3600),
            },
            "settings": effective,
        }
    )


async def refusals(door: Door) -> Reply:
    return json_reply([refusal._asdict() for refusal in reversed(door.meter.refusals)])


async def metrics(door: Door) -> Reply:

    return await scrape(door)


PAGES: dict[str, Page] = {
    "/healthz": healthz,
    "/readyz": readyz,
    "/metrics": metrics,
    "/ops/limits": limits,
    "/ops/refusals": refusals,
}


class Ops:
    """Serves `PAGES` on a listening socket. It takes no slot, so it answers under saturation."""

    def __init__(self, sock: socket.socket, door: Door) -> None:
        ops = door.settings.ops
        self._door = door
        self._names = Names(split_address(ops.listen)[0])
        self.listener = Listener(sock, self._serve, door.settings, ops.max_connections)

    async def _serve(self, request: web.BaseRequest) -> web.Response:
        try:
            reply = await self._answer(request)
        except Refusal as refusal:
            reply = problem(refusal)
        headers = {
            "Content-Type": reply.content_type,
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            **reply.headers,
        }
        return web.Response(body=reply.body, status=reply.status, headers=headers)

    async def _answer(self, request: web.BaseRequest) -> Reply:
        check_head(request, self._door.settings.limits)
        if not self._names.is_host(request) or is_forwarded(request):
            detail = "the ops listener answers only direct requests to its own address"
            raise denied(detail, "unknown_host")
        path = request.rel_url.raw_path
        if path not in PAGES and path not in console.PAGES:
            raise Refusal(Code.UNRECOGNIZED_ENDPOINT, f"try / (the console), {', '.join(PAGES)}")
        if request.method not in ("GET", "HEAD"):
            refusal = Refusal(Code.METHOD_NOT_ALLOWED, "the ops listener is read-only")
            return problem(refusal, {"Allow": "GET, HEAD"})
        if path in PAGES:
            return await PAGES[path](self._door)
        return await console.PAGES[path](self._door, request)
