"""Keeping a mirrored Realm's Blobs level with its source's."""

from contextlib import aclosing
from functools import partial

from station.authority import cargo, feed
from station.authority.core import Core
from station.authority.peers import Peers
from station.authority.projections import held
from station.authority.uploads import Uploads
from station.store import blobs
from station.store.blobs import Upload
from station.store.realms import Standing, Tables
from station.store.transaction import Transaction
from station.wire.refusal import Code, Refusal, violation

_RUN = 256  # Uploads dropped in one job.

_Wanted = tuple[Upload, bool]  # With whether its content is here.


class Filling:
    def __init__(self, core: Core, peers: Peers, uploads: Uploads, realm_id: str, source: str):
        self._core = core
        self._peers = peers
        self._uploads = uploads
        self._realm_id = realm_id
        self._source = source
        self._after: int | None = None  # The source's number of the last upload that was taken.

    def forget(self) -> None:
        """A source that has been out of reach may have been restored, and renumbered them."""
        self._after = None

    async def sync(self, page: feed.Page) -> None:
        """Take the new uploads. Deletions are looked for only if the totals then differ."""
        extent = page.extent
        if self._after is not None:
            if extent.last_upload > self._after:
                await self._take(self._after)
            usage = await self._core.read(lambda tables: blobs.usage(tables, self._realm_id))
            if usage == extent.blob_bytes or page.doubtful:
                return
        listed = await self._take(0)
        if not page.doubtful:
            here = await self._core.read(lambda tables: blobs.in_realm(tables, self._realm_id))
            gone = [upload for upload in here if upload.place not in listed]
            for start in range(0, len(gone), _RUN):
                await self._core.write(partial(self._drop, gone[start : start + _RUN]))

    async def _take(self, after: int) -> set[blobs.Place]:
        listed, whole = set(), True
        pages = cargo.fetch(self._peers, self._source, self._realm_id, cargo.UPLOADS, after)
        async for uploads, cursor in pages:
            listed |= {upload.place for upload in uploads}
            wanted, placed = await self._core.read(partial(self._wanted, uploads))
            whole &= placed
            for upload, known in wanted:
                if known:
                    await self._core.write(partial(_rename, upload))
                else:
                    await self._download(upload)
            self._after = cursor if whole else None
        return listed

    def _wanted(self, uploads: list[Upload], tables: Tables) -> tuple[list[_Wanted], bool]:
        """Those that are not here as they are there, and whether all their streams are known."""
        realm, wanted = held(tables, self._realm_id), []
        for upload in uploads:
            if upload.realm_id != realm.realm_id:
                raise violation("the peer lists a Blob of another Realm")
            # One in a Circle that the log here has yet to open comes with a later page.
            if realm.stream(upload.stream_id) and (
                upload not in blobs.uploads_of(tables, upload.blob_ref, upload.stream_id)
            ):
                wanted.append((upload, blobs.exists(tables, upload)))
        return wanted, all(realm.stream(upload.stream_id) for upload in uploads)

    async def _download(self, upload: Upload) -> None:
        asked = {"realm_id": self._realm_id, "blob_ref": upload.blob_ref}
        try:
            async with aclosing(self._peers.stream(self._source, feed.BLOB, asked)) as chunks:
                await self._uploads.adopt(upload, chunks)
        except Refusal as refusal:
            if refusal.code is not Code.NOT_FOUND:  # Or else it was deleted meanwhile.
                raise

    def _drop(self, uploads: list[Upload], txn: Transaction) -> None:
        if held(txn, self._realm_id).header.standing is Standing.MIRROR:
            for upload in uploads:
                blobs.drop(txn, upload)


def _rename(upload: Upload, txn: Transaction) -> None:
    if blobs.exists(txn, upload):
        blobs.add(txn, upload)
