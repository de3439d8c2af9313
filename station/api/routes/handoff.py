"""Handing a Realm over: the operator's operations at the old Station, and its own at the new."""

import asyncio
from typing import Any

from station.api.call import Call
from station.api.callers import require_operator, require_peer
from station.api.operation import Operation
from station.api.routes.mirrors import Following
from station.api.routes.state import OfRealm
from station.authority import takeover
from station.authority.takeover import Preparation, Progress
from station.wire import schema
from station.wire.bundle import OLD, Handoff, Offer, Terms
from station.wire.canonical import Json
from station.wire.keys import did_of
from station.wire.refusal import denied, violation
from station.wire.schema import Closed

HANDOFFS = "/_station/operator/handoff"
_REPORT_SECONDS = 1  # Between reports of progress.


class Acceptance(Closed, frozen=True):
    handoff: Offer


async def prepare_handoff(call: Call) -> Json:
    """Get ready to govern a peer's Realm. Ask again until the answer is `ready`."""
    require_peer(call)
    asked: Preparation = call.body
    signed = asked.handoff is not None and OLD in asked.handoff
    if asked.handoff is not None:
        terms = schema.convert(asked.handoff, Offer if signed else Terms, "$.handoff")
        _check_parties(call, terms)
        if terms.realm_id != asked.realm_id:
            raise violation("$.handoff.realm_id: must equal realm_id")
    creators, controller = call.settings.access.creators, asked.needs.controller
    if not (signed or call.is_creator or (isinstance(creators, tuple) and controller in creators)):
        raise denied(
            f"{call.authority.key.did} does not take Realms of this owner; its operator adds "
            f'under [access] in station.toml: creators = ["{did_of(controller)}"]',
            "not_a_creator",
        )
    work = await call.authority.takeovers.prepare(call.peer, asked)
    await call.park(asyncio.wait([work]), _REPORT_SECONDS)
    return await call.authority.takeovers.progress(asked.realm_id, work)


async def accept_handoff(call: Call) -> Json:
    """Countersign a handoff that the old Station has signed, and govern the Realm."""
    require_peer(call)
    _check_parties(call, call.body.handoff)
    return await call.authority.takeovers.accept(call.json["handoff"])


def _check_parties(call: Call, terms: Terms) -> None:
    if (terms.from_service_id, terms.to_service_id) != (call.peer, call.authority.key.id):
        raise denied("a handoff must be from the caller to this Station")


async def start_handoff(call: Call) -> Json:
    """Begin to hand a Realm to a peer, if that is not under way. For the operator."""
    require_operator(call)
    peer = call.authority.mirrors.peers.named(call.body.peer)
    await call.authority.handoffs.start(call.body.realm_id, peer)
    return await call.authority.handoffs.status(call.body.realm_id)


async def handoff_status(call: Call) -> Json:
    """How far a Realm's handoff has got, and what last held it up. For the operator."""
    require_operator(call)
    return await call.authority.handoffs.status(call.query.realm_id)


async def call_off_handoff(call: Call) -> None:
    """Call a handoff off, unless this Station has signed it. For the operator."""
    require_operator(call)
    await call.authority.handoffs.call_off(call.query.realm_id)


def _operators(name: str, method: str, handler: Any, **types: Any) -> Operation:
    return Operation(f"ak.x_station.operator.handoff.{name}.v1", method, HANDOFFS, handler, **types)


OPERATIONS = (
    Operation(
        "ak.x_station.handoff.prepare.v1",
        "POST",
        takeover.PREPARE,
        prepare_handoff,
        "sca.write",
        request=Preparation,
        response=Progress,
    ),
    Operation(
        "ak.x_station.handoff.accept.v1",
        "POST",
        takeover.ACCEPT,
        accept_handoff,
        "sca.write",
        request=Acceptance,
        response=Handoff,
    ),
    _operators("start", "POST", start_handoff, request=Following, response=Json),
    _operators("status", "GET", handoff_status, query=OfRealm, response=Json),
    _operators("call_off", "DELETE", call_off_handoff, query=OfRealm),
)
