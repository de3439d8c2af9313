"""Taking a Realm over from a peer: the other half of `handoff`.

Everything that could make this Station refuse is checked before the old one signs. From then on
it only ever answers "not yet", so a signed handoff can always be finished.
"""

import asyncio
import shutil
from functools import partial
from typing import Any, NamedTuple

from station import registry
from station.authority import cargo
from station.authority.core import Core
from station.authority.mirrors import Mirrors
from station.authority.peers import as_refusal
from station.authority.projections import held
from station.authority.uploads import Uploads
from station.realm import governance, snapshot
from station.realm.replay import heads_digest
from station.realm.standing import controller
from station.store import blobs, epochs, mirroring, removal, replica
from station.store.realms import Standing, StoredRealm, Tables
from station.store.transaction import Transaction
from station.wire import schema
from station.wire.bundle import (
    NEW,
    OLD,
    check_transition,
    make_terms,
    make_transition,
    sign_handoff,
)
from station.wire.canonical import Json, loads, without
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, denied, precondition
from station.wire.schema import Closed
from station.wire.times import millis

PREPARE = "/_station/handoff/prepare"
ACCEPT = "/_station/handoff/accept"
UNPREPARED = "handoff_unprepared"


class Needs(Closed, frozen=True):
    """What a Realm asks of the Station that is to govern it."""

    controller: schema.DidCore
    streams: schema.Counter
    snapshot_bytes: schema.Counter
    log_bytes: schema.Counter
    blob_bytes: schema.Counter


class Preparation(Closed, frozen=True):
    realm_id: schema.RealmId
    attempt: str  # Asking again with the same one waits for the same work.
    needs: Needs
    handoff: dict[str, Any] | None  # Once the Realm is frozen: its Terms, or the signed Offer.
    mirrors: dict[str, schema.Counter]  # How many Commits each has acknowledged.
    transitions: tuple[dict[str, Any], ...] = ()  # The handoffs that led to the caller.


class Progress(Closed, frozen=True):
    ready: bool
    commits: schema.Counter


class _Attempt(NamedTuple):
    name: str
    work: asyncio.Task[Refusal | None]
    handoff_id: str | None


def needs_of(realm: StoredRealm) -> Needs:
    tables, governor = realm.tables, realm.header.governor
    realm.weigh()
    return Needs(
        controller(realm),
        realm.stream_count,
        snapshot.measure(realm, governor.generation, governor.service_id),
        mirroring.log_bytes(tables, realm.realm_id),
        blobs.usage(tables, realm.realm_id),
    )


def terms_of(realm: StoredRealm, new: str, key: Key) -> Json:
    """The handoff of a Realm as it stands. It follows from the log alone, so both Stations work
    it out, and agreeing on its ID proves that they agree on every head and row."""
    governor = realm.header.governor
    change = _view(realm, governance.consent(realm, governor.generation, new))
    at = millis(change["commit"]["committed_at"])
    snapshot_id, _ = snapshot.sign(key, realm.project().maximal(governor.generation), at)
    return make_terms(change, governor, heads_digest(realm), snapshot_id)


def pass_handoff(txn: Transaction, realm: StoredRealm, handoff: Json) -> None:
    """Check a handoff that both Stations have signed, and give the Realm its new governor."""
    generation = realm.header.governor.generation
    change = _view(realm, governance.consent(realm, generation, handoff["to_service_id"]))
    transitions = [*realm.transitions(), make_transition(change, handoff)]
    replica.append(txn, realm.realm_id, (), transitions, last=True)


def _view(realm: StoredRealm, position: int) -> Json:
    entry = realm.tables.entry(realm.number(realm.realm_id), position)
    assert entry
    view: Json = loads(entry.view)
    return view


def _check_source(source: str, asked: Preparation, tables: Tables) -> None:
    """Or any peer could turn a mirror away from its governor, and have it drop its Blobs."""
    if realm := tables.realm(asked.realm_id):
        governor, limits = realm.header.governor, registry.defaults().limits
        for transition in asked.transitions[governor.generation :]:
            governor = check_transition(transition, realm.realm_id, governor, limits)
        if governor.service_id != source:
            raise denied(f"the Realm is governed by {governor.service_id}, and not by the caller")


class Takeovers:
    def __init__(self, core: Core, mirrors: Mirrors, uploads: Uploads) -> None:
        self._core = core
        self._mirrors = mirrors
        self._uploads = uploads
        self._attempts: dict[str, _Attempt] = {}

    async def prepare(self, source: str, asked: Preparation) -> asyncio.Task[Refusal | None]:
        """The work of getting ready, begun if need be. It ends with what went wrong, if any."""
        attempt = self._attempts.get(asked.realm_id)
        if attempt is None or attempt.name != asked.attempt:
            work = self._core.spawn(self._try(source, asked, attempt))
            handoff_id = asked.handoff["handoff_id"] if asked.handoff else None
            self._attempts[asked.realm_id] = attempt = _Attempt(asked.attempt, work, handoff_id)
        return attempt.work

    async def progress(self, realm_id: str, work: asyncio.Task[Refusal | None]) -> Json:
        ready = work.done() and not work.cancelled()
        if ready and (failure := work.result()):
            raise failure
        commits = await self._core.read(lambda tables: mirroring.commits(tables, realm_id))
        return {"ready": ready, "commits": commits}

    async def accept(self, offer: Json) -> Json:
        """Countersign, and govern. Asking again gives the same answer."""
        realm_id, core = offer["realm_id"], self._core

        def earlier(tables: Tables) -> Json | None:
            realm = tables.realm(realm_id)
            handoffs = [step["handoff"] for step in realm.transitions()] if realm else []
            return next((h for h in handoffs if h["handoff_id"] == offer["handoff_id"]), None)

        def job(txn: Transaction) -> Json:
            if handoff := earlier(txn):
                return handoff
            realm = txn.realm(realm_id)
            if not (prepared and realm and realm.header.standing is Standing.MIRROR):
                raise precondition(UNPREPARED, "this Station has yet to take all of the Realm")
            handoff = sign_handoff(core.key, offer, NEW, txn.now)
            pass_handoff(txn, realm, handoff)
            # It may have accepted before, and written, and then lost the record of both.
            signed_at = millis(offer[OLD]["created_at"])
            if signed_at > txn.restored_at and not removal.outdates(realm):
                txn.set_standing(realm, Standing.GOVERNING)
            mirroring.follow(txn, realm_id, None)
            return handoff

        attempt = self._attempts.get(realm_id)
        prepared = bool(
            attempt
            and attempt.handoff_id == offer["handoff_id"]
            and attempt.work.done()
            and not (attempt.work.cancelled() or attempt.work.result())
        )
        handoff = await core.write(job)
        self._attempts.pop(realm_id, None)
        await self._mirrors.resume()
        return handoff

    async def _try(
        self, source: str, asked: Preparation, before: _Attempt | None
    ) -> Refusal | None:
        if before:
            before.work.cancel()
            await asyncio.wait([before.work])
        try:
            await self._prepare(source, asked)
        except Exception as error:
            failure = as_refusal(error)
            detail = f"the new Station, {self._core.key.did}, says: {failure.detail}"
            return Refusal(failure.code, detail, reason=failure.reason, limit=failure.limit)
        return None

    async def _prepare(self, source: str, asked: Preparation) -> None:
        core, realm_id, handoff = self._core, asked.realm_id, asked.handoff
        self._mirrors.peers.named(source)
        await core.read(partial(_check_source, source, asked))
        if not (handoff and OLD in handoff):
            await core.read(partial(self._check_room, realm_id, asked.needs))
        await (await self._mirrors.follow(realm_id, source)).sync()
        if handoff is None:
            return
        await core.read(partial(self._check_terms, handoff))
        await core.write(lambda txn: cargo.drop_private(txn, cargo.copy_of(txn, realm_id)))
        for part, start in ((cargo.WELCOMES, 0), (cargo.CLAIMS, ""), (cargo.KEYS, 0)):
            await cargo.bring(core, self._mirrors.peers, source, realm_id, part, start)
        for peer, commits in asked.mirrors.items():
            if peer in self._mirrors.peers.urls:
                await self._mirrors.feed.acknowledge(realm_id, peer, commits)

    def _check_terms(self, handoff: Json, tables: Tables) -> None:
        realm, key = held(tables, handoff["realm_id"]), self._core.key
        if terms_of(realm, key.id, key) != without(handoff, OLD):
            detail = "the log that arrived does not lead to the heads and the snapshot on offer"
            raise Refusal(Code.DIGEST_MISMATCH, detail)
        epochs.check_current(realm)

    def _check_room(self, realm_id: str, needs: Needs, tables: Tables) -> None:
        store, settings = self._core.store, self._core.settings
        limits, realm = settings.limits, tables.realm(realm_id)
        here = needs_of(realm) if realm else Needs(needs.controller, 0, 0, 0, 0)
        coming = max(needs.log_bytes + needs.blob_bytes - here.log_bytes - here.blob_bytes, 0)
        used = store.writer.database_bytes + self._uploads.stored_bytes
        streams = store.writer.txn.stream_count + needs.streams - here.streams
        for what, needed, most in (
            ("snapshot_bytes", needs.snapshot_bytes, limits.snapshot_bytes),
            ("manifest_streams", needs.streams, limits.manifest_streams),
            ("streams_per_station", streams, limits.streams_per_station),
            ("max_storage_gb", used + coming, settings.storage.max_storage_bytes),
            ("its disk", coming, shutil.disk_usage(store.folder.path).free),
        ):
            if needed > most:
                unit = "streams" if "streams" in what else "bytes"
                detail = f"the Realm would need {needed} {unit}, and {what} allows {most}"
                refusal = precondition("handoff_no_room", detail)
                refusal.limit = None if " " in what else what
                raise refusal
