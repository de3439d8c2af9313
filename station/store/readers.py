"""The pool of read-only connections. They open when needed, and close when they sit idle."""

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path

from station.registry import KIB, Settings
from station.store import faults
from station.store.connection import Connection
from station.store.log import Recent
from station.store.realms import Tables


class Readers:
    """A read sees one durable cut: SQLite shows a transaction only once its WAL is synced."""

    def __init__(self, path: Path, recent: Recent, settings: Settings) -> None:
        self._path = path
        self._recent = recent
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.database.pool_size)
        self._idle: list[tuple[float, Connection]] = []  # Most recently used last.
        self._tasks: set[asyncio.Task[object]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._busy = self._waits = self._cancelled = 0
        self._closed = False

    async def read[T](self, work: Callable[[Tables], T]) -> T:
        """Run `work` on a reader's thread, in one transaction that ends when it returns."""
        try:
            async with asyncio.timeout(self._settings.performance.message_timeout_sec):
                connection = await self._acquire()
                try:
                    return await connection.run(lambda db: self._transact(db, work))
                finally:
                    # If this was cancelled, the connection's next user queues behind the work.
                    self._release(connection)
        except TimeoutError:
            raise faults.unavailable("the read passed its deadline", self._settings) from None

    def _transact[T](self, db: sqlite3.Connection, work: Callable[[Tables], T]) -> T:
        tables = Tables(db, self._recent)
        db.execute("BEGIN")
        try:
            return work(tables)
        finally:
            tables.close_cursors()
            if db.in_transaction:
                db.execute("ROLLBACK")

    async def _acquire(self) -> Connection:
        self._waits += not self._idle
        try:
            await self._slots.acquire()
        except asyncio.CancelledError:
            self._cancelled += 1
            raise
        self._busy += 1
        if self._idle:
            return self._idle.pop()[1]
        database = self._settings.database
        connection = Connection(self._path, read_only=True, busy_timeout=database.busy_timeout)
        pragmas = f"PRAGMA cache_size = -{database.reader_cache_mb * KIB}; PRAGMA temp_store = 2"
        try:
            if self._closed:
                raise faults.unavailable("the Station is shutting down", self._settings)
            await connection.open()
            await connection.run(lambda db: db.executescript(pragmas).close())
        except BaseException:
            self._busy -= 1
            self._slots.release()
            self._retire(connection)
            raise
        return connection

    def _release(self, connection: Connection) -> None:
        self._busy -= 1
        self._slots.release()
        self._idle.append((asyncio.get_running_loop().time(), connection))
        if self._timer is None:
            self._close_idle()

    def _close_idle(self) -> None:
        loop, patience = asyncio.get_running_loop(), self._settings.database.reader_idle
        while self._idle and (self._closed or self._idle[0][0] + patience <= loop.time()):
            self._retire(self._idle.pop(0)[1])
        self._timer = loop.call_later(patience, self._close_idle) if self._idle else None

    def _retire(self, connection: Connection) -> None:
        task = asyncio.create_task(connection.close())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def stats(self) -> dict[str, int]:
        return {
            "totalConns": self._busy + len(self._idle),
            "idleConns": len(self._idle),
            "acquiredConns": self._busy,
            "maxConns": self._settings.database.pool_size,
            "emptyAcquireCount": self._waits,
            "canceledAcquire": self._cancelled,
        }

    async def close(self) -> None:
        """Wait for the reads under way, and end every connection's thread."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        self._close_idle()
        for _ in range(self._settings.database.pool_size):
            await self._slots.acquire()
        await asyncio.gather(*self._tasks)
        for _ in range(self._settings.database.pool_size):
            self._slots.release()
