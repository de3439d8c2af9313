"""The way of an Event inside a transaction: authorize, reduce, guard, sign, append.

Everything here runs on the writer's thread. A refusal drops the Draft, and so leaves no trace.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from station.authority import standing
from station.realm import gate, history, kinds, snapshot
from station.realm.kind import Attempt, Write
from station.realm.state import Draft
from station.registry import Settings
from station.store import continuity, removal
from station.store.realms import Standing, StoredRealm, Tables
from station.store.transaction import Record, Transaction
from station.wire import schema
from station.wire.canonical import Json, dumps
from station.wire.commit import Governor, draft_commit, entry, sign_commit, split_entry
from station.wire.event import Event, sign_event
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, not_found, too_large, too_many
from station.wire.times import timestamp

# The kind, the stream and the payload of an Event that the Station writes itself.
Order = tuple[str, str, Json]


class Candidate(Struct, gc=False):
    """An Event that has passed every check that needs no state."""

    event: Event
    payload: Any  # Typed.
    approvals: Sequence[Json] = ()
    annex: Json | None = None  # What a check outside the writer has worked out.


class Outcome(NamedTuple):
    commits: list[bytes]
    duplicate: bool = False

    @property
    def status(self) -> bytes:
        return b"duplicate" if self.duplicate else b"committed"

    def answer(self) -> bytes:
        """The answer to the submission of one Event."""
        return b'{"commit":%b,"status":"%b"}' % (self.commits[0], self.status)


class Proposal(NamedTuple):
    """Admitted, reduced and within the budget, but neither signed nor stored."""

    realm: StoredRealm
    draft: Draft
    writes: list[Write]


class Ledger:
    def __init__(self, key: Key, settings: Settings) -> None:
        self._key = key
        self._settings = settings

    def commit(self, txn: Transaction, candidate: Candidate) -> Outcome:
        return earlier(txn, candidate.event) or self.accept(txn, self.propose(txn, candidate))

    def found(self, txn: Transaction, unit: Sequence[Candidate], key: str, digest: str) -> Outcome:
        """Create a Realm from its bootstrap unit."""
        genesis = unit[0].event
        if txn.idempotency_digest(genesis.principal, key) not in (None, digest):
            raise Refusal(Code.DUPLICATE_CONFLICT, "idempotency_key was used for other Events")
        if txn.realm(genesis.realm_id):
            found = [earlier(txn, candidate.event) for candidate in unit]
            if not all(found):
                raise Refusal(Code.DUPLICATE_CONFLICT, "this Realm was created by other Events")
            return Outcome([outcome.commits[0] for outcome in found if outcome], duplicate=True)
        continuity.check_new(txn, genesis)
        removal.check_new(txn, genesis.realm_id)
        txn.require_room()
        governor = Governor(self._key.id, 0, genesis.id)
        realm = txn.unborn(genesis.realm_id, genesis.principal, Standing.GOVERNING, governor)
        proposal = Proposal(realm, Draft(realm), [])
        for candidate in unit:
            attempt = self._attempt(txn, proposal.draft, candidate)
            attempt.founding = True
            gate.admit(attempt, kinds.KINDS[candidate.event.kind], candidate.payload)
            self._reduce(txn, proposal, candidate.event, candidate.payload, attempt.annex)
        if self._measure(proposal) > snapshot.ordinary_budget(self._settings):
            raise snapshot.full()
        self._count_streams(txn, proposal)
        outcome = self.accept(txn, proposal)
        txn.remember_key(genesis.principal, key, realm, digest)
        return outcome

    def propose(self, txn: Transaction, candidate: Candidate, *, settle: bool = True) -> Proposal:
        """Decide on an Event that has no Commit yet. `accept` must be the next Ledger call."""
        event = candidate.event
        realm = txn.realm(event.realm_id)
        if realm is None:
            raise not_found("Realm")
        if realm.header.standing is not Standing.GOVERNING:
            raise standing.read_only(realm, event.principal, self._settings)
        kind = kinds.KINDS[event.kind]
        attempt = self._attempt(txn, realm, candidate)
        attempt.generation = realm.header.governor.generation
        gate.admit(attempt, kind, candidate.payload)
        proposal = Proposal(realm, Draft(realm), [])
        write = self._reduce(txn, proposal, event, candidate.payload, attempt.annex)
        if not (attempt.reserved or write.erases):
            txn.require_room()
        size, growth = self._measure(proposal), proposal.draft.weight - realm.weight
        if not snapshot.fits(
            size, growth, self._settings, reserved=attempt.reserved, governance=kind.governance
        ):
            needed = size - snapshot.ordinary_budget(self._settings)
            if settle and needed <= realm.settleable and self._settle(txn, realm, size, needed):
                return self.propose(txn, candidate, settle=False)
            raise snapshot.full()
        if len(proposal.draft.moved) > 1:
            self._count_streams(txn, proposal)
        return proposal

    def accept(self, txn: Transaction, proposal: Proposal) -> Outcome:
        """Sign and append, and then settle if the Realm's policy calls for it."""
        outcome = self._append(txn, proposal)
        realm = proposal.realm
        if realm.settleable and (share := history.policy(realm).get("settle_above_percent")):
            size = self._measure(proposal)
            if size * 100 > self._settings.limits.snapshot_bytes * share:
                self._settle(txn, realm, size, 0)
        return outcome

    def order(self, txn: Transaction, realm: StoredRealm, orders: Sequence[Order]) -> bool:
        """Carry out the Realm's policy as a `service` actor. Returns whether it could."""
        if not orders or realm.header.standing is not Standing.GOVERNING:
            return False
        proposal = Proposal(realm, Draft(realm), [])
        actor, now = schema.service(self._key.id), timestamp(txn.now)
        for kind, stream_id, payload in orders:
            scope = schema.stream_ref(realm.realm_id, stream_id)
            event = sign_event(self._key, kind, scope, actor, payload, now)
            self._reduce(txn, proposal, event, kinds.read_payload(event), None)
        if self._measure(proposal) > self._settings.limits.snapshot_bytes:
            return False
        self._append(txn, proposal)
        return True

    def _settle(self, txn: Transaction, realm: StoredRealm, size: int, needed: int) -> bool:
        """Settle by the Realm's policy, if it has one, to free at least `needed` bytes."""
        share = history.policy(realm).get("settle_above_percent")
        if not share:
            return False
        threshold = self._settings.limits.snapshot_bytes * share // 100
        step = threshold - threshold * self._settings.realms.settle_to_percent // 100
        # In a Realm full of other rows, this keeps each new message from being settled at once.
        if not needed and realm.settleable * 2 < step:
            return False
        plan = history.plan_settling(realm, max(size - threshold + step, needed))
        orders = [(history.SETTLE, stream, {"before_position": before}) for stream, before in plan]
        return self.order(txn, realm, orders)

    def _attempt(
        self, txn: Transaction, state: Draft | StoredRealm, candidate: Candidate
    ) -> Attempt:
        return Attempt(
            state,
            candidate.event,
            self._settings,
            txn.now,
            self._key.id,
            candidate.approvals,
            annex=candidate.annex,
        )

    def _reduce(
        self, txn: Transaction, proposal: Proposal, event: Event, payload: Any, annex: Json | None
    ) -> Write:
        realm, draft, writes = proposal
        head, limit = draft.edit(event.stream), self._settings.limits.counter_max
        if head.position >= limit:
            raise too_many("positions in one stream", "counter_max", limit)
        commit = draft_commit(
            event, head.position + 1, head.commit_id, realm.header.governor, timestamp(txn.now)
        )
        writes.append(kinds.apply(draft, event, payload, commit, annex))
        return writes[-1]

    def _measure(self, proposal: Proposal) -> int:
        generation = proposal.realm.header.governor.generation
        return snapshot.measure(proposal.draft, generation, self._key.id)

    def _count_streams(self, txn: Transaction, proposal: Proposal) -> None:
        realm, limits = proposal.realm, self._settings.limits
        if new := sum(realm.stream(stream_id) is None for stream_id in proposal.draft.moved):
            if txn.stream_count + new > limits.streams_per_station:
                most = limits.streams_per_station
                raise too_many("streams on this Station", "streams_per_station", most)
            if realm.stream_count + new > limits.manifest_streams:
                raise too_many("streams in a Realm", "manifest_streams", limits.manifest_streams)

    def _append(self, txn: Transaction, proposal: Proposal) -> Outcome:
        commits, records = [], []
        limit = self._settings.limits.commit_bytes
        for write in proposal.writes:
            sign_commit(self._key, write.commit)
            commits.append(dumps(write.commit))
            if len(commits[-1]) > limit:
                raise too_large("the Commit", "commit_bytes", limit)
            records.append(Record(write, entry(commits[-1], write.event.raw)))
        txn.append(proposal.realm, proposal.draft, records)
        return Outcome(commits)


def earlier(tables: Tables, event: Event) -> Outcome | None:
    """The first answer to an Event that is already committed."""
    found = tables.find(event.id)
    if found is None:
        return None
    commit, stored = split_entry(found.view)
    if stored is not None and stored != event.raw:
        raise Refusal(Code.DUPLICATE_CONFLICT, "this event_id was committed with another proof")
    return Outcome([commit], duplicate=True)
