"""Blobs coming in and going away, in an order that no crash and no race can spoil.

announce (a row with no upload) > place the file > add the upload
drop the last upload > remove the file > forget the row
"""

import asyncio
import errno
import logging
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from station.authority.core import Core
from station.store import blobfiles, blobs
from station.store.blobfiles import Incoming
from station.store.blobs import Upload
from station.store.faults import unavailable
from station.store.log import Log
from station.store.transaction import Transaction, out_of_room
from station.store.writer import Durable
from station.wire.refusal import Code, Refusal

log = logging.getLogger(__name__)

_COLLECTED_AT_ONCE = 256


class Uploads:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._folder = core.store.folder.path
        self.stored_bytes = 0
        self.arriving: Counter[str] = Counter()  # Bytes of unfinished uploads, by uploader.
        self._arriving_bytes = 0
        self._placing: Counter[str] = Counter()  # Files that look like garbage, and are not.
        self._collecting = asyncio.Lock()  # While it is held, `_placing` does not grow.
        self._littered = asyncio.Event()
        self._littered.set()
        blobfiles.clear_incoming(self._folder)
        core.store.writer.other_bytes = lambda: self.stored_bytes
        core.sequencer.listeners.append(self._hear)
        core.sweeps.append(self.collect)
        core.spawn(self._keep_clean())

    @asynccontextmanager
    async def receive(
        self, chunks: AsyncIterable[bytes], uploader: str, check: Callable[[int], None]
    ) -> AsyncIterator[Incoming]:
        """Take in a Blob, for the block to `keep`. `check` may refuse each size that it reaches."""
        incoming, counted = Incoming(self._folder), 0
        try:
            async for chunk in chunks:
                counted += len(chunk)
                self._count(uploader, len(chunk))
                check(counted)
                self.require_room(0)
                with self._disk_errors():
                    await asyncio.to_thread(incoming.write, chunk)
            yield incoming
        finally:
            self._count(uploader, -counted)
            with suppress(OSError):
                await asyncio.to_thread(incoming.discard)

    async def keep(self, incoming: Incoming, admit: Callable[[Transaction], Upload]) -> Upload:
        """Make a Blob durable, with the upload that `admit` returns unless it refuses."""
        blob_ref = incoming.blob_ref

        def announce(txn: Transaction) -> None:
            admit(txn)
            blobs.announce(txn, blob_ref, incoming.size)

        def add(txn: Transaction) -> Upload:
            blobs.add(txn, upload := admit(txn))
            self._measure(txn)
            return upload

        async with self._collecting:
            self._placing[blob_ref] += 1
        try:
            await self._core.write(announce)
            with self._disk_errors():
                await asyncio.to_thread(incoming.place)
            return await self._core.write(add)
        except BaseException:
            self._littered.set()
            raise
        finally:
            self._placing -= Counter([blob_ref])

    async def adopt(self, upload: Upload, chunks: AsyncIterable[bytes]) -> None:
        """Take on another Station's upload. Only its content and the disk budget are checked."""
        mismatch = Refusal(Code.DIGEST_MISMATCH, f"the content is not that of {upload.blob_ref}")

        def check(size: int) -> None:
            if size > upload.size:
                raise mismatch

        async with self.receive(chunks, upload.uploader, check) as incoming:
            if (incoming.blob_ref, incoming.size) != (upload.blob_ref, upload.size):
                raise mismatch
            await self.keep(incoming, lambda _: upload)

    def require_room(self, size: int) -> None:
        """A Blob that is already here needs room too, or the answer would say that it is."""
        used = self._core.store.writer.database_bytes + self.stored_bytes + self._arriving_bytes
        if used + size > self._core.settings.storage.max_storage_bytes:
            cause = "the storage budget has no room for this Blob"
            raise out_of_room(cause, self._core.settings, "max_storage_gb")

    async def collect(self) -> None:
        """Remove the files that have no upload left."""

        def forget(gone: list[str], txn: Transaction) -> None:
            blobs.forget(txn, gone)
            self._measure(txn)

        after = ""
        while True:
            async with self._collecting:
                placing = set(self._placing)
                # On the writer, so that it follows any upload whose caller gave up waiting.
                listing = partial(blobs.garbage, after=after, count=_COLLECTED_AT_ONCE)
                found = await self._core.write(listing)
                if not found:
                    return
                unwanted = [blob_ref for blob_ref in found if blob_ref not in placing]
                with self._disk_errors():
                    gone = await asyncio.to_thread(blobfiles.remove, self._folder, unwanted)
                await self._core.write(partial(forget, gone))
            after = found[-1]

    async def _keep_clean(self) -> None:
        with suppress(Refusal):  # The budget must be known before anything else is written.
            await self._core.write(self._measure)
        while await self._littered.wait():
            self._littered.clear()
            try:
                if await self._core.read(lambda tables: blobs.garbage(tables, "", 1)):
                    await self.collect()
            except Refusal as refusal:
                log.warning("erased Blobs will be removed later: %s", refusal)

    def _hear(self, durable: Durable) -> None:
        if durable.erased:
            self._littered.set()

    def _measure(self, tables: Log) -> None:
        self.stored_bytes = blobs.usage(tables)

    def _count(self, uploader: str, size: int) -> None:
        self._arriving_bytes += size
        self.arriving[uploader] += size
        if not self.arriving[uploader]:
            del self.arriving[uploader]

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            settings = self._core.settings
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise out_of_room("the Station's disk is full", settings) from None
            detail = f"the Station's storage failed: {error.strerror}"
            raise unavailable(detail, settings, "storage_failed") from None
