"""One record of a Realm's log, and every check of it that needs no state.

Mirrors, archives and `verify` all pass records in the order of their sequence numbers. `examine`
holds the signature checks, which are most of the cost, so it may run on any thread and in any
order. `realm.replay` then takes the results in order.

The View is signed. A stub is not: it stands only under the redaction or the prune that it names.
Nor is an annex. Whoever takes one trusts its sender for it (a mirror its peer, an archive's reader
the Station that sealed it), and here it is held only to its shape and to its Event.
"""

from typing import Annotated, Any, NamedTuple, Self

from msgspec import UNSET, Struct, UnsetType

from station import registry
from station.realm import groups, kinds
from station.wire import keys, schema
from station.wire.canonical import Json, dumps, parse
from station.wire.commit import Governor, check_commit, check_covers, entry
from station.wire.event import Event, check_id, check_proof, read_event
from station.wire.refusal import Code, Refusal, violation
from station.wire.schema import Closed


class LogRecord(NamedTuple):
    """Canonical JSON, as stored. It travels as a CBOR array of these three."""

    view: bytes
    stub: bytes | None  # Set if the Event is erased; the View then says that it is withheld.
    annex: bytes | None

    @classmethod
    def of(cls, value: Any) -> Self:
        """The record in a decoded CBOR value."""
        match value:
            case [bytes(view), bytes() | None as stub, bytes() | None as annex]:
                return cls(view, stub, annex)
        raise violation("a log record is an array of a View, a stub or null, and an annex or null")


class Examined(Struct, gc=False):
    """A record that agrees with itself. Whether its signer had the right is yet to be seen."""

    record: LogRecord
    commit: Json
    signer: Governor  # Who signed the Commit, and the right that it cites.
    event: Event  # Or the stub.
    payload: Any  # Typed, and None for a stub.
    annex: Json | None


class _Stub(Closed, frozen=True):
    event_id: schema.EventId
    kind: str
    actor_id: schema.ActorId
    realm_id: schema.RealmId
    scope_ref: schema.StreamRef
    payload: dict[str, str]
    erased_by: schema.EventId


class _Annex(Closed, frozen=True):
    approval_nonces: list[str] | UnsetType = UNSET
    grant_audience: Annotated[str, schema.token_form("circle", "sidecar")] | UnsetType = UNSET


class _GroupAnnex(_Annex, frozen=True, kw_only=True):
    epoch: schema.Counter
    state_digest: schema.Digest
    public_tree_ref: schema.BlobRef
    added: list[schema.DidCore]
    removed: list[schema.DidCore]


def examine(record: LogRecord) -> Examined:
    """Check a record's form, its IDs and its signatures, or raise a Refusal.

    The bounds are the protocol's own, so a log outlives the lowering of a Station's limits.
    """
    limits = registry.defaults().limits
    view = parse(record.view, limits)
    if not isinstance(view, dict) or ("event" in view) == (record.stub is not None):
        raise violation("a log record holds either its Event or that Event's stub")
    commit = view.get("commit")
    signer = signer_of(commit)
    check_commit(commit, signer)
    assert commit is not None
    if record.stub is None:
        event = read_event(view["event"], limits)
        payload = kinds.read_payload(event)
        check_id(event)
        check_proof(event)
    else:
        event, payload = _read_stub(parse(record.stub, limits)), None
    check_covers(commit, event)
    if record.view != entry(dumps(commit), None if record.stub else event.raw):
        raise violation("the View is not in its canonical form")
    annex = None if record.annex is None else parse(record.annex, limits)
    _check_annex(annex, event, payload)
    return Examined(record, commit, signer, event, payload, annex)


def signer_of(commit: Any) -> Governor:
    """The Station that a Commit names as its signer, and the right that it cites. Unchecked."""
    try:
        station = keys.core_of(commit["signature"]["verification_method"].partition("#")[0])
        return Governor(station, commit["governance_generation"], commit["authority_ref"])
    except AttributeError, LookupError, TypeError, ValueError:
        raise Refusal(Code.SIGNATURE_INVALID, "the Commit does not name its signer") from None


def _read_stub(json: Any) -> Event:
    stub = schema.convert(json, _Stub, "$.stub")
    kind = kinds.KINDS.get(stub.kind)
    if kind is None or kind.stub is None or set(kind.stub) != set(stub.payload):
        raise violation(f"this is not the stub of an erased {stub.kind[:128]!a}", "stub_invalid")
    if stub.scope_ref.realm_id != stub.realm_id:
        raise violation("$.stub.realm_id: must equal that of scope_ref", "stub_invalid")
    return Event(json)


def _check_annex(annex: Any, event: Event, payload: Any) -> None:
    if event.kind in (groups.GENESIS, groups.COMMIT):
        epoch = schema.convert(annex, _GroupAnnex, "$.annex").epoch
        if epoch != payload.governance_binding.next_epoch:
            raise violation("$.annex.epoch: must be the epoch that the Event begins")
    elif annex is not None:
        schema.convert(annex, _Annex, "$.annex")
