"""Writing to a Realm's streams, and reading them back."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.api.call import Call
from station.api.operation import Operation
from station.api.routes.mls import submit_commit
from station.mls import submission
from station.realm import groups
from station.wire import schema
from station.wire.canonical import dumps
from station.wire.commit import Commit, View
from station.wire.refusal import Refusal, too_many, violation
from station.wire.schema import Closed

_Object = dict[str, Any]


class Submission(Closed, frozen=True):
    """One Event. It is checked as an Envelope once its size has been."""

    event: _Object
    approval_signatures: list[_Object] | UnsetType = UNSET


class Bootstrap(Closed, frozen=True):
    """The Events that create a Realm."""

    unit_kind: Literal["ordinary_realm_bootstrap"]
    idempotency_key: schema.Uuid7
    events: Annotated[list[Submission], Meta(min_length=7, max_length=9)]


class Submitted(Closed, frozen=True):
    status: Literal["committed", "duplicate"]
    commit: Commit | UnsetType = UNSET
    unit_kind: str | UnsetType = UNSET
    commits: list[Commit] | UnsetType = UNSET


class Pipeline(Closed, frozen=True):
    events: Annotated[list[Submission], Meta(min_length=1)]


class Piped(Closed, frozen=True):
    results: list[_Object]  # Each a Submitted, but the last may be {problem}.


class Scan(Closed, frozen=True):
    realm_id: schema.RealmId
    stream_ref: schema.StreamRef
    limit: Annotated[int, Meta(ge=1)]
    after_position: schema.Counter | UnsetType | None = UNSET
    before_position: schema.Counter | UnsetType | None = UNSET


class ReadableFloor(Closed, frozen=True):
    oldest_position: schema.Counter
    floor_commit_id: schema.CommitId
    floor_reason: str


class Page(Closed, frozen=True):
    committed_events: list[View]
    truncated: bool
    readable_floor: ReadableFloor | UnsetType = UNSET


async def submit(call: Call) -> bytes:
    """Commit one Event, a Realm's bootstrap unit, or an MLS Commit with its Welcomes."""
    body, intake = call.json, call.authority.intake
    if "unit_kind" in body:
        call.charge("msa_batch")
        return await _found(call)
    if "commit_event" in body:
        return await submit_commit(call)
    call.charge("msa")
    most = call.settings.limits.events_per_submit
    if isinstance(body.get("events"), list) and len(body["events"]) > most:
        raise too_many("Event in a submission", "events_per_submit", most)
    schema.convert(body, Submission)
    candidate = await intake.checked(body, call.peer, call.size)
    if candidate.event.kind == groups.GENESIS:
        return (await call.authority.groups.found(candidate)).answer()
    return (await intake.commit(candidate)).answer()


async def _found(call: Call) -> bytes:
    unit = schema.convert(call.json, Bootstrap)
    call.require_creator()
    outcome = await call.authority.intake.found(
        call.json["events"], unit.idempotency_key, call.peer
    )
    parts = (b",".join(outcome.commits), outcome.status, dumps(unit.unit_kind))
    return b'{"commits":[%b],"status":"%b","unit_kind":%b}' % parts


async def pipeline(call: Call) -> bytes:
    """Commit Events in order, each by itself. The first refusal is the last result."""
    submissions, authority = call.json["events"], call.authority
    most = call.settings.limits.pipeline_events
    if len(submissions) > most:
        raise too_many("Events in a pipeline", "pipeline_events", most)
    unpaid = None
    for count in range(len(submissions)):
        try:
            call.charge("msa")
        except Refusal as refusal:
            if not count:
                raise
            submissions, unpaid = submissions[:count], refusal
            break
    run, invalid = await authority.core.offload(authority.intake.check_run, submissions, call.peer)
    outcomes, refused = await authority.intake.commit_run(run) if run else ([], None)
    results = [outcome.answer() for outcome in outcomes]
    if stop := refused or invalid or unpaid:
        results.append(dumps({"problem": stop.problem()}))
    return b'{"results":[%b]}' % b",".join(results)


async def scan(call: Call) -> bytes:
    """A page of one stream, after a position or, newest first, before one."""
    request: Scan = call.body
    after, before = request.after_position, request.before_position
    edge = before if after is UNSET else after
    if edge is UNSET or (after is not UNSET and before is not UNSET):
        raise violation("$: give exactly one of after_position and before_position")
    return await call.authority.reads.scan(
        request.realm_id, stream_in(call.json), call.peer, edge, request.limit, back=after is UNSET
    )


async def get_event(call: Call) -> bytes:
    """One committed Event, with its Commit."""
    event_id = schema.convert(call.params["event_id"], schema.EventId, "event_id")
    return await call.authority.reads.get(event_id, call.peer)


def stream_in(request: _Object) -> str:
    """The stream that a request with `realm_id` and perhaps `stream_ref` is about."""
    ref = request.get("stream_ref", request)
    if ref["realm_id"] != request["realm_id"]:
        raise violation("$.stream_ref.realm_id: must equal realm_id")
    return schema.stream_of(ref)


OPERATIONS = (
    Operation(
        "ak.self.events.command.submit.v1",
        "POST",
        "/_arkret/self/events",
        submit,
        request=_Object,
        shape=Submission | Bootstrap | submission.Submission,
        response=Submitted,
    ),
    Operation(
        "ak.x_station.events.pipeline.v1",
        "POST",
        "/_station/events",
        pipeline,
        request=Pipeline,
        response=Piped,
    ),
    Operation(
        "ak.self.committed_event.read.scan.v1",
        "POST",
        "/_arkret/self/streams/scan",
        scan,
        "sfa.read",
        request=Scan,
        response=Page,
    ),
    Operation(
        "ak.self.committed_event.resource.get.v1",
        "GET",
        "/_arkret/self/committed-events/{event_id}",
        get_event,
        "sfa.read",
        response=View,
    ),
)
