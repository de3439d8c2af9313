"""The one connection that writes: a batch of jobs in, one synced transaction out."""

import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from station.config import StartupError
from station.registry import KIB, MIB, Settings
from station.store import continuity, faults, schema
from station.store.folder import KEY, Folder, Mark
from station.store.log import Recent
from station.store.transaction import Landed, Transaction
from station.store.wal import Wal

log = logging.getLogger(__name__)

Job = Callable[[Transaction], Any]

_SAMPLE_SECONDS = 0.02  # How stale the measure of used storage may get while writes go on.
_PATIENCE = (
    50  # A reader that outlasts a checkpoint's wait is not waited for during this many more.
)


class Durable(NamedTuple):
    """What a transaction did, now that it is on disk."""

    outcomes: list[Any]  # Each job's result, or the exception that it raised.
    landed: list[Landed]
    altered: set[str]
    erased: bool


class Writer:
    """Every method runs on the connection's thread.

    Checkpoints happen here too: some SQLite builds can corrupt a WAL that two connections reset.
    """

    def __init__(
        self, db: sqlite3.Connection, folder: Folder, recent: Recent, settings: Settings
    ) -> None:
        self._db = db
        self._folder = folder
        self._settings = settings
        self._wal = Wal(db, folder)
        self._stale = False  # The Transaction's memory may differ from the disk.
        self._sampled = 0.0
        self._impatient_until = 0.0
        self.unscrubbed = self._wal.size > 0  # The WAL may still hold erased content.
        self.database_bytes = 0
        self.disk_bound = False  # The last transaction took longer to sync than to work out.
        self.other_bytes: Callable[[], int] = int  # What the folder holds outside the database.
        self._prepare()
        self.txn = Transaction(db, recent, settings)
        self._changes = continuity.changes(self.txn)
        if folder.high_water is None or folder.high_water.exceeds(self._reached()):
            self._found_restored()
            self._changes = continuity.changes(self.txn)
        folder.mark(self._reached())
        self.txn.restored_at = continuity.restored_at(self.txn)

    def _prepare(self) -> None:
        db, folder, database = self._db, self._folder, self._settings.database
        version = schema.version_of(db, folder.database)
        if version:
            (service_id,) = db.execute("SELECT service_id FROM station").fetchone()
            if service_id != folder.key.id:
                raise StartupError(
                    f"{folder.path / KEY} is not the key of {service_id}, whose data this is",
                    "put the Station's own key file back",
                )
        else:
            db.execute(f"PRAGMA page_size = {schema.PAGE_BYTES}")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in (
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = ON",
            "temp_store = MEMORY",  # So a full system temp folder can't stop a write.
            "journal_mode = WAL",
            f"cache_size = -{database.cache_mb * KIB}",
            "wal_autocheckpoint = 0",
            f"journal_size_limit = {database.wal_mb * MIB}",
        ):
            db.execute(f"PRAGMA {pragma}").fetchall()
        if db.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            raise StartupError(f"{folder.path} cannot hold a WAL", "use a folder on a local disk")
        schema.migrate(db, version, folder.key.id)

    def _found_restored(self) -> None:
        mark = self._folder.high_water or Mark()
        at = max(time.time_ns() // 1_000_000, mark.at, self.txn.last_at)
        self._db.execute("BEGIN IMMEDIATE")
        closed = continuity.note_restore(self.txn, at)
        self._db.execute("COMMIT")
        if closed:
            log.warning(
                "the database is a copy, and may lack Commits that this Station has signed, so "
                "its Realms are read-only: catch them up, and then run `station reopen`"
            )

    def _reached(self) -> Mark:
        return Mark(self.txn.seq, self._changes, self.txn.last_at)

    def commit(self, jobs: Sequence[Job], now: int, event_ids: Sequence[str]) -> Durable:
        """Run jobs in order in one transaction. A storage fault fails them all, and is raised.

        A job that raises leaves no trace. If it had already written, the transaction starts
        again without it, so a job must be safe to run twice, and should check before it writes.
        """
        txn, started = self.txn, time.perf_counter()
        failed: dict[int, Exception] = {}
        while True:
            self._db.execute("BEGIN IMMEDIATE")
            try:
                if self._stale:
                    txn.reload()
                self._stale = True
                txn.begin(now, event_ids)
                outcomes = self._run(jobs, failed)
                if outcomes is not None:
                    if txn.altered:
                        continuity.count_change(txn)
                    txn.finish()
                    worked = time.perf_counter()
                    self._db.execute("COMMIT")
                    self.disk_bound = time.perf_counter() - worked > worked - started
                    self._stale = False
                    break
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")
        self._changes += bool(txn.altered)
        if (reached := self._reached()) != self._folder.high_water:
            # The Commits are durable whatever happens here, and must be answered as such.
            with suppress(OSError):
                self._folder.mark(reached)
        self.unscrubbed |= txn.erased
        if self.unscrubbed or txn.full or time.monotonic() > self._sampled + _SAMPLE_SECONDS:
            self.tidy()
        return Durable(outcomes, txn.landed, txn.altered, txn.erased)

    def _run(self, jobs: Sequence[Job], failed: dict[int, Exception]) -> list[Any] | None:
        txn = self.txn
        outcomes: list[Any] = []
        for index, job in enumerate(jobs):
            writes = txn.writes
            try:
                outcomes.append(failed[index] if index in failed else job(txn))
            except Exception as error:
                if faults.is_fault(error):
                    raise
                if txn.writes != writes or isinstance(error, sqlite3.Error):
                    failed[index] = error
                    return None
                outcomes.append(error)
        return outcomes

    def tidy(self, *, resting: bool = False) -> None:
        """Between transactions: keep the WAL small, return free pages, measure what is used."""
        try:
            budget = self._settings.storage.max_storage_bytes - self.other_bytes()
            wal, limit = self._wal.size, self._settings.database.wal_mb * MIB
            (pages,) = self._db.execute("PRAGMA page_count").fetchone()
            tight = pages * schema.PAGE_BYTES + wal >= budget
            if resting or tight or self.unscrubbed:
                self._vacuum()
            # Overlapping readers keep a passive checkpoint from starting the WAL afresh.
            if wal > limit or self.unscrubbed or ((resting or tight) and self._wal.size):
                if self._empty_wal() and self.unscrubbed:
                    # Or a cached page would take its stale copies back to the WAL.
                    self._db.execute("PRAGMA shrink_memory")
                    self.unscrubbed = False
            elif self._wal.holds(limit // 2):
                self._wal.checkpoint("PASSIVE")
            (pages,) = self._db.execute("PRAGMA page_count").fetchone()
            self.database_bytes = pages * schema.PAGE_BYTES + self._wal.size
            self.txn.full = self.database_bytes >= budget
        except (sqlite3.Error, OSError) as error:
            log.debug("could not tidy the database: %s", error)
        self._sampled = time.monotonic()

    def close(self) -> None:
        """Take the last checkpoint here: the one that SQLite takes on closing wipes nothing."""
        with suppress(sqlite3.Error, OSError):
            self._wal.empty()

    def probe(self) -> bool:
        """Learn whether writes work, by one that changes nothing."""
        # On a full disk, so small a write could still fit in the WAL's unused end.
        if shutil.disk_usage(self._folder.path).free < self._settings.limits.event_bytes:
            return False
        self._db.execute(f"PRAGMA user_version = {schema.VERSION}")
        return True

    def _empty_wal(self) -> bool:
        """A backup reads for a long time, and waiting for it again and again would stall writes."""
        wait = self._settings.database.busy_timeout
        patient = time.monotonic() >= self._impatient_until
        self._db.execute(f"PRAGMA busy_timeout = {round(wait * 1000) * patient}")
        try:
            busy = not self._wal.empty()
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {round(wait * 1000)}")
        if busy and patient:
            self._impatient_until = time.monotonic() + wait * _PATIENCE
        return not busy

    @property
    def free_pages(self) -> int:
        return int(self._db.execute("PRAGMA freelist_count").fetchone()[0])

    def _vacuum(self) -> None:
        if self.free_pages:
            pages = self._settings.database.wal_mb * MIB // 4 // schema.PAGE_BYTES
            self._db.executescript(f"PRAGMA incremental_vacuum({pages})")
