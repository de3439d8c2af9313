"""An open data folder: its lock and key, the writer, the readers, and their health."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

from station.config import StartupError
from station.registry import Settings
from station.store import faults
from station.store.connection import Connection
from station.store.folder import Folder, unusable
from station.store.log import Recent
from station.store.readers import Readers
from station.store.realms import Tables
from station.store.writer import Durable, Job, Writer
from station.wire.refusal import Refusal

log = logging.getLogger(__name__)


class Locked(Exception):
    """Another program holds the database's write lock. Nothing was started."""


class Store:
    folder: Folder
    writer: Writer
    readers: Readers

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Why the last write failed, until one succeeds. Damage stays until a restart.
        self.fault: str | None = None
        self._damaged = False
        self._probing: asyncio.Task[None] | None = None
        self._closing = AsyncExitStack()

    @classmethod
    async def open(cls, path: Path, settings: Settings, seed: bytes | None = None) -> Self:
        store = cls(settings)
        try:
            await store._open(path, seed)
        except BaseException as error:
            await store.close()
            if isinstance(error, sqlite3.Error):
                remedy = (
                    "run `station verify`, and restore a backup into a new folder"
                    if faults.is_damage(error)
                    else "check the folder's permissions and free space"
                )
                raise StartupError(
                    f"cannot open {store.folder.database}: {error}", remedy
                ) from None
            if isinstance(error, OSError):
                raise unusable(path, error) from None
            raise
        return store

    async def _open(self, path: Path, seed: bytes | None) -> None:
        settings, recent = self.settings, Recent()
        self.folder = folder = await asyncio.to_thread(Folder, path, seed)
        self._closing.callback(folder.close)
        self._connection = Connection(
            folder.database, read_only=False, busy_timeout=settings.database.busy_timeout
        )
        self._closing.push_async_callback(self._connection.close)
        await self._connection.open()
        self.writer = await self._connection.run(lambda db: Writer(db, folder, recent, settings))
        self._closing.push_async_callback(self._connection.run, lambda _: self.writer.close())
        # Closed first, so that the writer is the last connection and takes the last checkpoint.
        self.readers = Readers(folder.database, recent, settings)
        self._closing.push_async_callback(self.readers.close)

    async def close(self) -> None:
        if self._probing:
            self._probing.cancel()
        await self._closing.aclose()

    async def read[T](self, work: Callable[[Tables], T]) -> T:
        """Run `work` on a reader's thread, over one durable cut."""
        try:
            return await self.readers.read(work)
        except sqlite3.Error as error:
            if not faults.is_fault(error):
                raise
            if faults.is_damage(error):
                self._note(error)
            raise faults.refusal_for(error, self.settings) from error

    async def commit(self, jobs: Sequence[Job], now: int, event_ids: Sequence[str]) -> Durable:
        """For the sequencer alone. See `Writer.commit`."""
        try:
            durable = await self._connection.run(lambda _: self.writer.commit(jobs, now, event_ids))
        except sqlite3.Error as error:
            if faults.code_of(error) == sqlite3.SQLITE_BUSY:
                raise Locked from error
            raise self._note(error) from error
        if self.writer.txn.writes:
            self._recovered()
        return durable

    async def tidy(self, *, resting: bool) -> bool:
        """For the sequencer alone. Returns whether there is more to do."""

        def work(_: sqlite3.Connection) -> bool:
            self.writer.tidy(resting=resting)
            return self.writer.unscrubbed or (resting and self.writer.free_pages > 0)

        try:
            return await self._connection.run(work)
        except sqlite3.Error as error:
            self._note(error)
            return False

    async def _probe(self) -> None:
        """An unready Station may be sent no writes, so it must find out for itself."""
        while self.fault and not self._damaged:
            await asyncio.sleep(self.settings.storage.retry_after)
            with suppress(sqlite3.Error, OSError):
                if await self._connection.run(lambda _: self.writer.probe()):
                    self._recovered()

    def _recovered(self) -> None:
        if self.fault and not self._damaged:
            log.warning("writes succeed again")
            self.fault = None

    def _note(self, error: sqlite3.Error) -> Refusal:
        fault = f"{self.folder.database}: {error}"
        if fault != self.fault and not self._damaged:
            log.error("storage failed: %s", fault)
            self.fault = fault
        self._damaged |= faults.is_damage(error)
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
        return faults.refusal_for(error, self.settings)
