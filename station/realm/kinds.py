"""The table of Event kinds, and the steps that use it: reading a payload, and applying."""

from typing import Any

from station.realm import (
    approvals,
    circles,
    founding,
    governance,
    grants,
    groups,
    history,
    invites,
    membership,
    messages,
    morphs,
    ownership,
    policies,
    reactions,
    relations,
    sidecars,
    snapshot,
    spaces,
    strands,
    views,
)
from station.realm.kind import Kind, Write
from station.realm.state import Draft
from station.wire import schema
from station.wire.canonical import Json
from station.wire.event import Event
from station.wire.refusal import Code, Refusal, violation

_DOMAINS = (
    founding,
    policies,
    ownership,
    governance,
    membership,
    invites,
    grants,
    groups,
    circles,
    sidecars,
    history,
    strands,
    messages,
    reactions,
    morphs,
    spaces,
    relations,
    views,
)

KINDS: dict[str, Kind[Any]] = {kind.name: kind for domain in _DOMAINS for kind in domain.KINDS}


def kind_of(event: Event) -> Kind[Any]:
    try:
        return KINDS[event.kind]
    except KeyError:
        detail = f"this Station does not support {event.kind}"
        raise Refusal(Code.UNSUPPORTED_EVENT_KIND, detail) from None


def read_payload(event: Event, where: str = "$.event") -> Any:
    """Check an Event's payload against its kind's type, and return the typed form."""
    shape = kind_of(event).payload
    try:
        return schema.convert(event.payload, shape, f"{where}.payload")
    except Refusal:
        created = event.payload.get("object")
        if isinstance(created, dict) and "id" in created:
            detail = f"{where}.payload.object: an object's ID comes from its Event, so leave it out"
            raise violation(detail, "object_id_not_event_derived") from None
        raise


def apply(draft: Draft, event: Event, payload: Any, commit: Json, annex: Json | None) -> Write:
    """Move the stream's head to `commit`, and run the reducer. A stub has None for `payload`."""
    kind = KINDS[event.kind]
    stream = draft.edit(event.stream)
    stream.position = commit["stream_position"]
    stream.commit_id = commit["commit_id"]
    write = Write(draft, event, commit, annex)
    if payload is not None:
        kind.apply(write, payload)
    elif kind.apply_stub:
        kind.apply_stub(write)
    if annex:
        approvals.spend(write, annex)
    snapshot.reframe(draft)
    return write


def stub_of(event: Event, erased_by: str) -> Json:
    """What stays of an erased Event: who did what to which object, and nothing that it said."""
    kept = KINDS[event.kind].stub or ()
    stub = {name: event.json[name] for name in _STUB_MEMBERS}
    payload = {name: event.payload[name] for name in kept if name in event.payload}
    return stub | {"payload": payload, "erased_by": erased_by}


_STUB_MEMBERS = ("event_id", "kind", "actor_id", "realm_id", "scope_ref")
