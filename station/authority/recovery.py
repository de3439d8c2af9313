"""Bringing a restored Realm back: catching up from an archive, and reopening it."""

import logging
from collections.abc import AsyncIterator
from functools import partial

from station.authority.core import Core
from station.authority.evidence import Evidence
from station.authority.feed import summary
from station.authority.projections import held
from station.authority.uploads import Uploads
from station.realm.record import examine
from station.realm.replay import Equivocation
from station.store import epochs, evidence, removal, replica
from station.store.folder import last_backup
from station.store.realms import Standing, StoredRealm, Tables
from station.store.transaction import Transaction
from station.vault import frames
from station.vault.archive import Batch
from station.wire.canonical import Json
from station.wire.refusal import precondition, violation

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, core: Core, uploads: Uploads) -> None:
        self._core = core
        self._uploads = uploads
        self._evidence = Evidence(core)
        core.gauges.append(self._gauges)

    def _gauges(self, tables: Tables) -> dict[str, float]:
        closed = sum(header.standing is Standing.RESTORED for header in tables.headers())
        backed_up = last_backup(self._core.store.folder.path) or 0
        return {
            "station_restored_realms": closed,
            "station_last_backup_timestamp_seconds": backed_up / 1000,
        }

    async def restored(self) -> list[Json]:
        """The Realms that wait to be reopened."""

        def read(tables: Tables) -> list[Json]:
            closed = [h for h in tables.headers() if h.standing is Standing.RESTORED]
            return [summary(StoredRealm(tables, header)) for header in closed]

        return await self._core.read(read)

    async def reopen(self, realm_id: str) -> None:
        """Take the operator's word that this copy holds all that the Station has signed."""

        def job(txn: Transaction) -> None:
            realm = held(txn, realm_id)
            standing, governor = realm.header.standing, realm.header.governor
            if standing is Standing.GOVERNING:
                return
            if standing is not Standing.RESTORED or governor.service_id != self._core.key.id:
                detail = f"only a restored Realm can be reopened, and this one is {standing}"
                raise precondition("realm_not_restored", detail)
            if evidence.lacking(realm):
                raise precondition(
                    "realm_behind",
                    "this Station has been shown Commits of its own that it lacks, so writing "
                    "would fork the Realm: catch up from a mirror or with `station import`, or "
                    "have its owner run `station successor`",
                )
            if removal.outdates(realm):
                detail = "this copy is from before the Realm was handed on: mirror its governor"
                raise precondition("realm_removed", detail)
            replica.append(txn, realm_id, (), last=True)
            epochs.check_current(realm)
            txn.set_standing(realm, Standing.GOVERNING)

        await self._core.write(job)
        log.warning("the operator has reopened %s", realm_id)

    async def take_archive(self, source: AsyncIterator[frames.Frame]) -> Json:
        """Add what an archive has and this Station lacks. Whatever is added stays, and is valid.

        Each signature is checked here. The seal, which vouches for the rest, is the caller's job.
        """
        first = await anext(source, None)
        if not isinstance(first, frames.Realm):
            raise violation("an archive begins by naming its Realm")
        realm_id = first.realm_id
        batch, offered, added = Batch([]), 0, 0
        while isinstance(frame := await anext(source, None), frames.Handoff | frames.Record):
            offered += isinstance(frame, frames.Record)
            if batch.add(frame):
                added += await self._append(realm_id, batch, last=False)
                batch = Batch(batch.transitions)
        added += await self._append(realm_id, batch, last=True)
        realm = await self._core.read(lambda tables: summary(held(tables, realm_id)))
        # An older archive would bring back Blobs that have been erased since.
        current = offered == realm["commits"] and realm["standing"] != Standing.GOVERNING
        while frame is not None:
            if current and isinstance(frame, frames.Epoch):
                await self._take_epoch(realm_id, frame)
            elif current and isinstance(frame, frames.Upload):
                await self._take_blob(realm_id, frame, source)
            frame = await anext(source, None)
        return realm | {"added": added}

    async def _append(self, realm_id: str, batch: Batch, *, last: bool) -> int:
        examined = await self._core.offload(lambda: list(map(examine, batch.records)))

        def job(txn: Transaction) -> int:
            if txn.realm(realm_id) is None:  # An archive from before a handoff could be reopened.
                removal.check_new(txn, realm_id)
            return replica.append(txn, realm_id, examined, batch.transitions, last=last)

        if not examined and not last:
            return 0
        if await self._core.read(partial(_writes, realm_id)):
            # If it has gone back in time unnoticed, this stops it, and so lets it catch up.
            commits = [record.commit for record in examined]
            await self._evidence.weigh(realm_id, commits, batch.transitions)
        try:
            return await self._core.write(job)
        except Equivocation as fork:
            found = evidence.Finding(fork.stream_id, fork.held, fork.offered)
            await self._evidence.keep(realm_id, [found])
            raise

    async def _take_epoch(self, realm_id: str, frame: frames.Epoch) -> None:
        epoch = epochs.Epoch(
            frame.stream_id, frame.number, frame.position, frame.welcomed, frame.state
        )
        await self._core.write(lambda txn: epochs.import_epoch(txn, held(txn, realm_id), epoch))

    async def _take_blob(
        self, realm_id: str, frame: frames.Upload, source: AsyncIterator[frames.Frame]
    ) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            size = 0
            while size < frame.size and isinstance(
                piece := await anext(source, None), frames.Piece
            ):
                size += len(piece.content)
                yield piece.content

        await self._uploads.adopt(frame.within(realm_id), pieces())


def _writes(realm_id: str, tables: Tables) -> bool:
    realm = tables.realm(realm_id)
    return bool(realm and realm.header.standing in (Standing.GOVERNING, Standing.MOVING))
