"""Keeping one Realm level with its copy at a peer, and verifying all of it on the way in."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from station import registry
from station.authority import cargo, feed
from station.authority.core import Core
from station.authority.evidence import Evidence
from station.authority.feed import Extent, Page, Place
from station.authority.filling import Filling
from station.authority.peers import Peers
from station.authority.projections import held
from station.authority.uploads import Uploads
from station.realm import groups, snapshot
from station.realm.record import Examined, LogRecord, examine
from station.realm.replay import Equivocation
from station.store import mirroring, replica
from station.store.evidence import Finding
from station.store.realms import Tables
from station.store.transaction import Transaction
from station.wire import schema
from station.wire.bundle import EVIDENCE, Transition
from station.wire.canonical import Json, parse
from station.wire.commit import Commit
from station.wire.refusal import Code, Refusal, precondition, violation

_RUN = 128  # Records in one job, so that neither the writer nor a worker is held for long.
_EPOCH_KINDS = (groups.GENESIS, groups.COMMIT)


class Follower:
    """`extent` is the source's when last heard, and `level` says that it was all taken."""

    def __init__(
        self,
        core: Core,
        peers: Peers,
        evidence: Evidence,
        uploads: Uploads,
        realm_id: str,
        source: str,
    ) -> None:
        self._core = core
        self._peers = peers
        self._evidence = evidence
        self._filling = Filling(core, peers, uploads, realm_id, source)
        self.realm_id = realm_id
        self.source = source
        self.extent: Extent | None = None
        self.heard_at: int | None = None
        self.level = False
        self._after: Place | None = None  # In the source's order. Kept only while all goes well.
        self._epochs_due = True
        self._syncing = asyncio.Lock()

    async def sync(self) -> None:
        """Take everything that the source has now."""
        async with self._syncing:
            try:
                if page := await self._log():
                    await self._epochs()
                    await self._filling.sync(page)
            except BaseException:
                self._after, self.level = None, False
                self._filling.forget()
                raise
            self.level = True

    async def wait(self) -> None:
        """Acknowledge what is here, and return once the source has more, or a while has passed."""
        commits = await self._core.read(lambda tables: mirroring.commits(tables, self.realm_id))
        settings = self._core.settings
        seconds = min(settings.subscriptions.heartbeat, settings.client.timeout / 2)
        asked = {"commits": commits, "seen": self.extent, "wait_ms": int(seconds * 1000)}
        try:
            await self._call(feed.ACK, asked, type(None))
        except BaseException:
            self._filling.forget()
            raise

    async def _log(self) -> Page | None:
        """The last page, or None if the source has only a start of the log that is here."""
        after = self._after or await self._core.read(self._last_place)
        try:
            page = await self._pages(after)
            if page.records is None and await self._core.read(partial(self._holds, page.end)):
                await self._show()
                return None
            commits = await self._core.read(lambda t: mirroring.commits(t, self.realm_id))
            if page.records is not None and commits >= page.extent.commits:
                return page
        except Refusal as refusal:
            gap = refusal.code is Code.DEPENDENCY_MISSING and refusal.reason != "stub_uncovered"
            if not (after and (gap or refusal.reason == "chain_broken")):
                raise
        # Either the two logs fork, or a restore has put their streams in different orders.
        await self._compare()
        await self._show()
        return await self._pages(None)

    async def _pages(self, after: Place | None) -> Page:
        coming = asyncio.ensure_future(self._call(feed.LOG, {"after": after}, Page))
        try:
            while True:
                page: Page = await coming
                self.extent, self.heard_at = page.extent, self._core.clock.now()
                if page.more:  # The next page travels while this one is checked.
                    if not page.records:
                        raise violation("the peer's page is empty, and yet not its last")
                    coming = asyncio.ensure_future(self._call(feed.LOG, {"after": page.end}, Page))
                await self._take(page)
                if page.records is not None:
                    self._after = page.end
                if not page.more:
                    return page
        finally:
            if not coming.cancel() and not coming.cancelled():
                coming.exception()

    async def _take(self, page: Page) -> None:
        limits, records = registry.defaults().limits, page.records or []
        transitions = [parse(transition, limits) for transition in page.transitions]
        schema.convert(transitions, list[Transition], "transitions")
        if not records and not transitions:
            return
        runs = [records[start : start + _RUN] for start in range(0, len(records), _RUN)] or [[]]
        for run in runs:
            examined = await self._core.offload(_examine, run)
            self._epochs_due |= any(one.event.kind in _EPOCH_KINDS for one in examined)
            last = run is runs[-1] and bool(records) and not page.more and not page.doubtful
            try:
                await self._core.write(partial(self._append, examined, transitions, last))
            except Equivocation as fork:
                await self._frozen([Finding(fork.stream_id, fork.held, fork.offered)])

    def _append(
        self, records: Sequence[Examined], transitions: list[Json], last: bool, txn: Transaction
    ) -> None:
        if txn.realm(self.realm_id):
            cargo.copy_of(txn, self.realm_id)
        replica.append(txn, self.realm_id, records, transitions, last=last)

    async def _epochs(self) -> None:
        """A mirror has no use for MLS trees, but a governor that catches up from it has."""
        if self._epochs_due:
            stored = await self._core.read(
                lambda tables: mirroring.epochs_after(held(tables, self.realm_id), {})
            )
            known = dict(stored)
            await cargo.bring(
                self._core, self._peers, self.source, self.realm_id, cargo.EPOCHS, known
            )
            self._epochs_due = False

    async def _compare(self) -> None:
        """Freeze the Realm if the source has other Commits where this copy's streams end."""
        for heads, _ in await self._heads():
            positions = {schema.stream_of(h["stream_ref"]): h["stream_position"] for h in heads}
            theirs = await self._call(feed.COMMITS, {"positions": positions}, list[dict[str, Any]])
            schema.convert(theirs, list[Commit], "commits")
            known = await self._core.read(lambda t: held(t, self.realm_id).header.governor)
            theirs = [c for c in theirs if c["governance_generation"] <= known.generation]
            if forks := [f for f in await self._evidence.weigh(self.realm_id, theirs) if f.held]:
                await self._frozen(forks)

    async def _show(self) -> None:
        """A governor that has lost any of these Commits stops writing once it sees them."""
        for heads, transitions in await self._heads():
            await self._call(EVIDENCE, {"commits": heads, "transitions": transitions}, Any)

    async def _frozen(self, forks: Sequence[Finding]) -> None:
        await self._evidence.keep(self.realm_id, forks)
        stream, ours, _ = forks[0]
        transitions = await self._core.read(lambda t: held(t, self.realm_id).transitions())
        shown = {"commits": [ours] if stream else [], "transitions": transitions}
        await self._call(EVIDENCE, shown, Any)
        raise precondition("equivocation", f"the Realm's log at {self.source} forks from this one")

    async def _heads(self) -> list[tuple[list[Json], list[Json]]]:
        """Each stream's last Commit, in runs, with the transitions that it takes to check them."""

        def read(tables: Tables) -> list[tuple[list[Json], list[Json]]]:
            realm = held(tables, self.realm_id)
            streams, transitions = snapshot.in_order(realm.streams()), realm.transitions()
            heads = [replica.commit_at(realm, stream.id, stream.position) for stream in streams]
            most = max(self._core.settings.limits.evidence_commits - len(transitions), 1)
            return [(heads[at : at + most], transitions) for at in range(0, len(heads), most)]

        return await self._core.read(read)

    def _last_place(self, tables: Tables) -> Place | None:
        realm = tables.realm(self.realm_id)
        return feed.last_place(realm) if realm else None

    def _holds(self, place: Place, tables: Tables) -> bool:
        return feed.holds(held(tables, self.realm_id), place)

    async def _call(self, path: str, members: Json, shape: Any) -> Any:
        body = msgspec.to_builtins({"realm_id": self.realm_id, **members})
        return await self._peers.call(self.source, path, body, shape)


def _examine(records: Sequence[Any]) -> list[Examined]:
    return [examine(LogRecord.of(record)) for record in records]
