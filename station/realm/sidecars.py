"""Sidecars: the one private stream that each member may have in a Realm.

Its row is shown only to its controller, and only while they are in the Realm, so nobody ever
sees it in a state other than `active`.
"""

from typing import Any, Literal

from msgspec import UNSET, UnsetType

from station.realm import circles, standing
from station.realm.kind import Attempt, Kind, Write, anyone
from station.realm.visibility import Viewer
from station.wire import schema
from station.wire.refusal import denied, not_found, precondition
from station.wire.schema import Closed

SLOT = "_sidecar_of"  # By principal.
_ACTIVE = "active_sidecars"


class Create(Closed, frozen=True):
    salt: standing.Salt | UnsetType = UNSET


class Source(Closed, frozen=True):
    kind: Literal["strand"]
    strand_id: schema.StrandId


class Attach(Closed, frozen=True):
    sidecar_id: schema.SidecarId
    source_context_ref: Source
    version: schema.Counter


def _check_create(attempt: Attempt, payload: Create) -> None:
    if "account_id" not in attempt.event.actor:
        raise denied("only an account has a Sidecar")
    if existing := attempt.state.value(SLOT, attempt.event.principal):
        raise precondition("sidecar_already_exists", f"your Sidecar here is {existing}")
    circles.require_room(attempt, "Sidecar", _ACTIVE)


def _create(write: Write, payload: Create) -> None:
    event, sidecar_id = write.event, write.event.object_id("sidecar")
    sidecar = {
        "id": sidecar_id,
        "schema": "ak.schema.agent_sidecar.v1",
        "realm_id": event.realm_id,
        "controller_account_id": event.actor["account_id"],
        "state": "active",
        "created_at": event.json["created_at"],
    }
    circles.open_stream(write, sidecar_id)
    write.put(standing.SIDECAR, sidecar_id, sidecar, {"sidecar_id": sidecar_id}, new=True)
    write.put(SLOT, event.principal, sidecar_id, new=True)
    standing.tally(write, _ACTIVE, 1)


def _check_attach(attempt: Attempt, payload: Attach) -> None:
    if payload.sidecar_id != attempt.event.stream:
        raise precondition("scope_ref_mismatch", "scope_ref must be the Sidecar of sidecar_id")
    strand = attempt.state.row("strand", payload.source_context_ref.strand_id)
    if strand is None or not Viewer(attempt.state, attempt.event.principal).shows(strand):
        raise not_found("Strand")


def _attach(write: Write, payload: Attach) -> None:
    selector = {"sidecar_id": payload.sidecar_id}
    write.put("sidecar_context", payload.sidecar_id, write.event.payload, selector)


KINDS: tuple[Kind[Any], ...] = (
    Kind("ak.sidecar.create", Create, _create, _check_create, anyone),
    Kind("ak.sidecar.context.attach", Attach, _attach, _check_attach, anyone, ("sidecar",)),
)
