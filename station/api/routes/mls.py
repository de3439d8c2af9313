"""Encrypted groups: the KeyPackage ledger, MLS submissions, catching up and public state."""

from typing import Annotated

from msgspec import UNSET, Meta

from station.api.call import Call
from station.api.operation import Operation, Reply
from station.api.residency import require_resident
from station.mls import ledger, submission
from station.mls.credential import Endpoint
from station.registry import defaults
from station.wire import schema
from station.wire.canonical import Json
from station.wire.commit import View
from station.wire.refusal import violation
from station.wire.schema import Closed

_Epoch = Annotated[int, Meta(ge=0, le=defaults().limits.counter_max)]


class CommitsQuery(Closed, frozen=True):
    realm_id: schema.RealmId
    scope_id: schema.StreamId
    after_epoch: _Epoch | None = None
    from_event: schema.EventId | None = None  # The first Commit wanted, as a Welcome names it.


class Commits(Closed, frozen=True):
    commits: list[View]
    epoch: int
    truncated: bool


class StateQuery(Closed, frozen=True):
    realm_id: schema.RealmId
    scope_id: schema.StreamId
    epoch: _Epoch | None = None


class DeviceStock(Closed, frozen=True):
    device_id: schema.DeviceId
    available: int
    last_resort: int


class Stock(Closed, frozen=True):
    devices: list[DeviceStock]


class Revoked(Closed, frozen=True):
    revoked: int


async def submit_commit(call: Call) -> bytes:
    """The form of `submit` that carries an MLS Commit with its Welcomes."""
    call.charge("msa_batch")
    limits, authority = call.settings.limits, call.authority
    count = await authority.core.offload(submission.check_shape, call.json, limits)
    if count:
        call.charge("mta", count)
    return (await authority.groups.commit(call.json, call.peer)).answer()


async def upload_keypackages(call: Call) -> Json:
    """Publish KeyPackages for one of the caller's devices, and open its mailbox."""
    await require_resident(call)
    return await call.authority.keypackages.publish(call.body, call.json, call.peer)


async def claim_keypackages(call: Call) -> Json:
    """Reserve a KeyPackage for each of a member's devices, to add them to one scope's group."""
    return await call.authority.keypackages.claim(call.body, call.json, call.peer)


async def keypackage_stock(call: Call) -> Json:
    """How many KeyPackages each of the caller's devices has on offer."""
    return await call.authority.keypackages.stock(call.peer)


async def revoke_keypackages(call: Call) -> Json:
    """Withdraw a device's KeyPackages, and void the claims on them."""
    endpoint, refs = Endpoint(call.peer, call.body.device_id), call.body.keypackage_refs
    revoked = await call.authority.keypackages.revoke(endpoint, None if refs is UNSET else refs)
    return {"revoked": revoked}


async def mls_commits(call: Call) -> bytes:
    """The MLS Commits that follow an epoch, across at most `epoch_gap` epochs."""
    query, groups = call.query, call.authority.groups
    if (query.after_epoch is None) == (query.from_event is None):
        raise violation("give exactly one of after_epoch and from_event")
    start = query.from_event or query.after_epoch
    return await groups.commits(query.realm_id, query.scope_id, call.peer, start)


async def mls_state(call: Call) -> Reply:
    """An epoch's GroupContext, confirmation tag and ratchet tree, in RFC 9420's encoding."""
    query, groups = call.query, call.authority.groups
    state = await groups.state(query.realm_id, query.scope_id, call.peer, query.epoch)
    return Reply(state, content_type="application/octet-stream")


OPERATIONS = (
    Operation(
        "ak.self.keys.keypackages.upload.create.v1",
        "POST",
        "/_arkret/self/keys/keypackages/upload",
        upload_keypackages,
        "mma",
        request=ledger.Upload,
        response=ledger.Uploaded,
    ),
    Operation(
        "ak.self.keys.keypackages.command.claim.v1",
        "POST",
        "/_arkret/self/keys/keypackages/claim",
        claim_keypackages,
        "mma",
        request=ledger.ClaimRequest,
        response=ledger.Claimed,
    ),
    Operation(
        "ak.x_station.keypackages.stock.v1",
        "GET",
        "/_station/keypackages",
        keypackage_stock,
        "mma",
        response=Stock,
    ),
    Operation(
        "ak.x_station.keypackages.revoke.v1",
        "POST",
        "/_station/keypackages/revoke",
        revoke_keypackages,
        "mma",
        request=ledger.Revoke,
        response=Revoked,
    ),
    Operation(
        "ak.x_station.mls.commits.v1",
        "GET",
        "/_station/mls/commits",
        mls_commits,
        "sfa.read",
        query=CommitsQuery,
        response=Commits,
    ),
    Operation(
        "ak.x_station.mls.state.v1",
        "GET",
        "/_station/mls/state",
        mls_state,
        "sca.read",
        query=StateQuery,
        produces="application/octet-stream",
    ),
)
