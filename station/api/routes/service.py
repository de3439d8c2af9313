"""What a client does first: learn about the Station, and sign in."""

import asyncio
from math import ceil
from typing import Any

import msgspec

from station.api import sessions
from station.api.call import Call
from station.api.operation import Operation, Reply
from station.api.problems import problem
from station.wire import canonical
from station.wire.refusal import Refusal
from station.wire.schema import Closed
lazy from station.api.openapi import document


class Session(Closed, frozen=True):
    token: str
    expires_in: int


async def describe(call: Call) -> Reply:
    """The Station's identity, operations, effective limits and budgets."""
    settings, key = call.settings, call.authority.key
    limits, rates = settings.limits, settings.rate_limiting
    buckets = {
        f"{family}.{kind}": {"rate": rate.rate, "burst": rate.burst or rate.rate}
        for family, kinds in rates.protocols.items()
        for kind, rate in kinds.items()
        if rate.rate > 0
    }
    document = {
        "service_id": key.id,
        "service_kind": "station",
        "service_resolution": {"did": key.did},
        "protocol_version": "1.0",
        "transport_bindings": [{"kind": "http_json", "base_url": call.base_url}],
        "auth_metadata": {"scheme": "Bearer", "session_endpoint": call.base_url + sessions.PATH},
        "limits": msgspec.structs.asdict(limits),
        "rate_limit_policy": {"window_ms": ceil(rates.window * 1000), "buckets": buckets},
        "x_page_budgets": {
            "scan": {"items": limits.scan_page_commits, "bytes": limits.json_body_bytes},
            "view": {"items": limits.view_page_items, "bytes": limits.json_body_bytes},
            "mailbox": {"items": limits.welcome_page_max, "bytes": limits.mail_page_bytes},
        },
        "x_max_in_flight_per_peer": settings.admission_control.max_in_flight_per_peer,
        "x_revocation_index_propagation_max_ms": (
            settings.realms.revocation_index_propagation_max_ms
        ),
        "x_operations": [
            {"id": operation.id, "method": operation.method, "path": operation.path}
            for operation in call.door.operations
        ],
    }
    # As a Reply it goes out even under a json_body_bytes so low that it would not fit.
    return Reply(canonical.dumps(document))


async def openapi(call: Call) -> Reply:
    """These operations as an OpenAPI document."""
    made = await asyncio.to_thread(document, tuple(call.door.operations))
    return Reply(canonical.dumps(made | {"servers": [{"url": call.base_url}]}))


async def sign_in(call: Call) -> Reply:
    """Exchange a DPoP proof for a bearer token. Without a proof, the 401 carries a nonce."""
    door, request = call.door, call.request
    try:
        token = door.sessions.sign_in(
            # Joined as a proxy would join them, several proofs are no JWT (RFC 9449 section 4.3).
            ",".join(request.headers.getall("DPoP", ())) or None,
            lambda url: door.names.is_url(url, sessions.PATH, request),
        )
    except Refusal as refusal:
        wants_nonce = refusal.reason == "use_dpop_nonce"
        if not wants_nonce:
            door.meter.remember(call.operation.name, call.account, refusal)
        challenge = f'DPoP error="{refusal.reason if wants_nonce else "invalid_dpop_proof"}"'
        return problem(
            refusal, {"DPoP-Nonce": door.sessions.nonce(), "WWW-Authenticate": challenge}
        )
    session = {"token": token, "expires_in": int(call.settings.sessions.lifetime)}
    return Reply(canonical.dumps(session), headers={"DPoP-Nonce": door.sessions.nonce()})


OPERATIONS = (
    Operation(
        "ak.server.read.describe.v1",
        "GET",
        "/_arkret/describe",
        describe,
        response=dict[str, Any],
        public=True,
    ),
    Operation(
        "ak.x_station.openapi.read.v1",
        "GET",
        "/_station/openapi.json",
        openapi,
        response=dict[str, Any],
        public=True,
    ),
    Operation(
        "ak.x_station.session.create.v1",
        "POST",
        sessions.PATH,
        sign_in,
        response=Session,
        public=True,
    ),
)
