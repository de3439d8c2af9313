"""Admitting MLS Events, and serving a group's recent Commits and public state.

A submission takes three steps, so that its signatures hold up neither the event loop nor the
writer: a reader fetches the base epoch, a worker verifies against it, and the writer checks that
the base still stands. An epoch is named by the Event that made it, so a state that was read for
that name is the right one however long ago it was read.
"""

from station.authority import standing as governing
from station.authority.blobs import Blobs
from station.authority.core import Core
from station.authority.intake import Intake
from station.authority.ledger import Candidate, Outcome, earlier
from station.authority.projections import open_realm
from station.mls import submission
from station.mls.submission import Epoch
from station.realm import encryption, groups, standing
from station.realm.kind import Attempt
from station.store import epochs, keypackages, mail
from station.store.realms import Standing, StoredRealm, Tables
from station.store.transaction import Transaction
from station.wire.canonical import Json, dumps
from station.wire.ids import digest
from station.wire.refusal import Code, Refusal, not_found, precondition, too_large, violation

_PAGE_FRAME = 64  # More than a page's members take besides its entries.


class Groups:
    def __init__(self, core: Core, intake: Intake, blobs: Blobs) -> None:
        self._core = core
        self._intake = intake
        self._blobs = blobs
        self._limits = core.settings.limits

    async def found(self, candidate: Candidate) -> Outcome:
        """Commit an `ak.mls.genesis`."""
        core, event, payload = self._core, candidate.event, candidate.payload
        base = await core.read(lambda tables: self._base(tables, candidate))
        if isinstance(base, Outcome):
            return base
        # A group of one is small, and parsing costs by the byte.
        info, tree = [
            await self._blobs.read(ref, event.signer, event.stream, "event_bytes")
            for ref in (payload.group_info_ref, payload.ratchet_tree_ref)
        ]
        epoch = await core.offload(submission.check_genesis, event, info, tree, self._limits)
        return await core.write(lambda txn: self._land(txn, candidate, epoch), (event.id,))

    async def commit(self, body: Json, peer: str) -> Outcome:
        """Commit an `ak.mls.commit` and queue its Welcomes: all of it, or nothing."""
        core, key, welcomes = self._core, body["idempotency_key"], body["welcomes"]
        candidate, whole = await core.offload(self._examine, body, peer)
        event = candidate.event

        def check_key(tables: Tables) -> None:
            if tables.idempotency_digest(peer, key) not in (None, whole):
                detail = "idempotency_key was used for another Commit or other Welcomes"
                raise Refusal(Code.DUPLICATE_CONFLICT, detail)

        def read(tables: Tables) -> Outcome | bytes:
            check_key(tables)
            return self._base(tables, candidate)

        base = await core.read(read)
        if isinstance(base, Outcome):
            return base
        epoch = await core.offload(submission.check_commit, event, welcomes, base, self._limits)

        def job(txn: Transaction) -> Outcome:
            check_key(txn)
            outcome = self._land(txn, candidate, epoch)
            if not outcome.duplicate and (realm := txn.realm(event.realm_id)):
                txn.remember_key(peer, key, realm, whole)
            return outcome

        return await core.write(job, (event.id,))

    def _examine(self, body: Json, peer: str) -> tuple[Candidate, str]:
        candidate = self._intake.check({"event": body["commit_event"]}, peer)
        if candidate.event.kind != groups.COMMIT:
            raise violation(f"$.commit_event.kind: must be {groups.COMMIT}")
        return candidate, digest(dumps(body))

    def _base(self, tables: Tables, candidate: Candidate) -> Outcome | bytes:
        """The first answer to a repeated Event, or else the state that the Event builds on."""
        core, event = self._core, candidate.event
        if outcome := earlier(tables, event):
            return outcome
        realm = governing.governed(tables, event.realm_id, event.principal, core.settings)
        now = max(core.clock.now(), tables.last()[1])
        attempt = Attempt(realm, event, core.settings, now, core.key.id, candidate.approvals)
        groups.preflight(attempt, candidate.payload)
        if event.kind == groups.GENESIS:
            return b""
        base = epochs.get(realm, event.stream, candidate.payload.previous_epoch)
        if base is None or base.state is None:
            raise _state_gone()
        return base.state

    def _land(self, txn: Transaction, candidate: Candidate, epoch: Epoch) -> Outcome:
        ledger, event, newcomers = self._core.ledger, candidate.event, epoch.newcomers
        if outcome := earlier(txn, event):
            return outcome
        candidate.annex = epoch.annex
        proposal = ledger.propose(txn, candidate)
        claim_ids = [newcomer.claim_id for newcomer in newcomers]
        claims = keypackages.live(txn, claim_ids, txn.now)
        for number, (endpoint, ref, claim_id, _) in enumerate(newcomers):
            claim = claims.get(claim_id)
            held = claim and (claim.stream, claim.requester, claim.principal, claim.device_id)
            if not claim or held != (event.stream, event.principal, *endpoint) or claim.ref != ref:
                detail = "its claim is not a live one of yours, for this KeyPackage and this scope"
                raise submission.bad_welcome(f"$.welcomes[{number}]: {detail}")
        if newcomers:
            mail.queue_welcomes(txn, [(*each.endpoint, each.welcome) for each in newcomers])
            keypackages.spend(txn, claim_ids)
        position = proposal.writes[0].position
        kept = epochs.Epoch(event.stream, epoch.number, position, bool(newcomers), epoch.state)
        epochs.advance(txn, proposal.realm, kept)
        return ledger.accept(txn, proposal)

    async def commits(self, realm_id: str, stream: str, peer: str, start: int | str) -> bytes:
        """The Commits after an epoch or from an Event, even below a floor that pruning has set."""

        def page(tables: Tables) -> bytes:
            realm, current, since = self._open(tables, realm_id, stream, peer)
            after = start if isinstance(start, int) else _base_epoch(realm, stream, start)
            if after > current:
                raise Refusal(Code.EPOCH_MISMATCH, f"the group is only at epoch {current}")
            positions = epochs.positions(realm, stream, after)
            if current - after > min(len(positions), self._limits.epoch_gap):
                raise _gap(current, self._limits.epoch_gap)
            if positions and positions[0] < since:
                raise not_found("epoch")
            views: list[bytes] = []
            room = self._limits.json_body_bytes - _PAGE_FRAME
            for position in positions:
                entry = tables.entry(realm.number(stream), position)
                assert entry
                if (room := room - len(entry.view) - 1) < 0:
                    break
                views.append(entry.view)
            if positions and not views:
                raise too_large("one entry", "json_body_bytes", self._limits.json_body_bytes)
            rest = dumps({"epoch": current, "truncated": len(views) < len(positions)})
            return b'{"commits":[%b],%b' % (b",".join(views), rest[1:])

        return await self._core.read(page)

    async def state(self, realm_id: str, stream: str, peer: str, number: int | None) -> bytes:
        def read(tables: Tables) -> bytes:
            realm, current, since = self._open(tables, realm_id, stream, peer)
            found = epochs.get(realm, stream, current if number is None else number)
            if not found or not found.state or (found.number < current and found.position < since):
                raise _state_gone()
            return found.state

        return await self._core.read(read)

    def _open(
        self, tables: Tables, realm_id: str, stream_id: str, peer: str
    ) -> tuple[StoredRealm, int, int]:
        """A member's Realm, its group's epoch, and the first position that history access shows."""
        realm, _ = open_realm(tables, realm_id, peer)
        member, stream = standing.member(realm, peer), realm.stream(stream_id)
        joined = member and standing.entry(realm, stream_id, member)
        if not joined or not stream:
            raise not_found("stream")
        if realm.header.standing is Standing.MIRROR:
            raise governing.elsewhere(realm, self._core.settings)
        group = realm.value(encryption.GROUP, stream_id)
        if group is None:
            raise encryption.no_group()
        return realm, group["epoch"], joined.revision["stream_position"] if stream.since_join else 0


def _base_epoch(realm: StoredRealm, stream: str, event_id: str) -> int:
    entry = realm.tables.find(event_id)
    event = entry.logged().event if entry and entry.stream == realm.number(stream) else None
    if event is None or event.kind != groups.COMMIT:
        raise not_found("epoch")
    return int(event.payload["previous_epoch"])


def _state_gone() -> Refusal:
    return precondition("mls_state_unavailable", "this Station holds no state for that epoch")


def _gap(current: int, most: int) -> Refusal:
    detail = (
        f"the group is at epoch {current}, and catching up spans at most {most}: "
        "recover from the snapshot and the group's public state"
    )
    where = {
        "epoch": current,
        "snapshot": "/_arkret/self/realm-state-snapshot/head",
        "public_state": "/_station/mls/state",
    }
    reason = "epoch_gap_exceeded"
    return Refusal(Code.LIMIT_EXCEEDED, detail, reason=reason, limit="epoch_gap", extra=where)
