"""Reading a data folder from outside its Station, which may be running meanwhile."""

import errno
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from station.config import StartupError
from station.registry import MIB
from station.store import blobs, continuity, faults, schema
from station.store.folder import DATABASE, WAL, Mark, sync_wal
from station.store.log import Entry, Recent, tag_of
from station.store.realms import StoredRealm, Tables
from station.wire.canonical import Json, dumps

_PAGE_COMMITS = 256
_PAGE_BYTES = MIB
_PLACES = """
SELECT seq, stream, position FROM log WHERE realm = ?1 AND seq > ?2 UNION ALL
SELECT seq, stream, position FROM journal WHERE realm = ?1 AND seq > ?2 ORDER BY seq LIMIT ?3"""
_UNINDEXED = """
SELECT key FROM (
    SELECT key, json_extract(value, '$[0]') AS tag, json_extract(value, '$[1]') AS seq,
        json_extract(value, '$[2]') AS stream, json_extract(value, '$[3]') AS position
    FROM json_each(?)
) AS wanted
WHERE NOT EXISTS (
    SELECT 1 FROM events
    WHERE tag = wanted.tag AND stream = wanted.stream AND position = wanted.position
) AND NOT EXISTS (SELECT 1 FROM journal WHERE seq = wanted.seq AND tag = wanted.tag)"""

Damage = sqlite3.DatabaseError


class Stored(NamedTuple):
    """An entry, and where the log says that it is."""

    seq: int
    stream_id: str
    entry: Entry


class Page(NamedTuple):
    transitions: list[Json]  # All of the Realm's so far.
    entries: list[Stored]


class Unreadable(Exception):
    """The first entry of a log that the database cannot give."""

    def __init__(self, stream_id: str, position: int, cause: object) -> None:
        super().__init__(cause)
        self.stream_id = stream_id
        self.position = position


class Offline:
    """`tables` is one cut of the database, from its first use until `refresh`.

    The Station cannot empty its WAL past a cut that is held, so hold one no longer than need be.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / DATABASE
        if not self.path.is_file():
            raise StartupError(f"{folder} is not a Station's data folder", "check the path")
        with suppress(OSError):
            sync_wal(folder)
        # On read-only media SQLite can't make its index of the WAL, nor need it if there is none.
        sealed = not os.access(folder, os.W_OK) and not (folder / WAL).exists()
        uri = f"{self.path.absolute().as_uri()}?{'immutable=1' if sealed else 'mode=ro'}"
        with _accessing(self.path), ExitStack() as failing:
            self._db = db = sqlite3.connect(uri, uri=True, isolation_level=None)
            failing.callback(db.close)
            # With writable_schema, a file that was cut short is read as far as it goes.
            db.executescript("PRAGMA writable_schema = ON; PRAGMA temp_store = MEMORY")
            self._check_version()
            (self.service_id,) = db.execute("SELECT service_id FROM station").fetchone()
            failing.pop_all()
        self.tables = Tables(db, Recent())
        self.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _check_version(self) -> None:
        version = schema.version_of(self._db, self.path)
        if not version:
            raise Damage("it is empty")
        if version < schema.VERSION:
            cause = f"{self.path} has the older format {version}"
            raise StartupError(cause, "start the Station once, which upgrades it")

    def refresh(self) -> None:
        """Let go of the cut. The next read takes a new one."""
        self.tables.close_cursors()
        if self._db.in_transaction:
            self._db.execute("ROLLBACK")
        self._db.execute("BEGIN")

    def reached(self) -> Mark:
        seq, at = self.tables.last()
        return Mark(seq, continuity.changes(self.tables), at)

    def realm(self, realm_id: str) -> StoredRealm:
        realm = self.tables.realm(realm_id)
        if realm is None:
            raise StartupError(f"{self.folder} does not hold {realm_id}")
        return realm

    def follow(self, realm_id: str) -> Iterator[Page]:
        """A Realm's whole log. Once that ends, `tables` is the cut at which it did.

        Only what was committed since the start is read under one cut, so that this ends however
        busy the Realm is. Like a mirror, it may meet an Event whole, and then that Event's eraser.
        """
        self.refresh()
        start, _ = self.tables.last()
        after = 0
        while True:
            realm = self.realm(realm_id)
            page = Page(realm.transitions(), [])
            try:
                self._fill(page.entries, realm, after)
            except Unreadable:
                yield page
                raise
            if page.entries and (after := page.entries[-1].seq) < start:
                self.refresh()
            yield page
            if not page.entries:
                return

    def _fill(self, entries: list[Stored], realm: StoredRealm, after: int) -> None:
        tables, size = self.tables, 0
        names: dict[int, str] = {}
        places = tables.query(_PLACES, (realm.header.num, after, _PAGE_COMMITS)).fetchall()
        for seq, stream, position in places:
            if stream not in names:
                sql = "SELECT id FROM streams WHERE num = ?"
                (names[stream],) = tables.query(sql, (stream,)).fetchone() or ("a lost stream",)
            # One at a time, so that damage is laid to the entry that it hit.
            try:
                entry = tables.entry(stream, position)
            except Damage as error:
                raise Unreadable(names[stream], position, error) from error
            if entry is None or not isinstance(entry.view, bytes):
                raise Unreadable(names[stream], position, "it is missing")
            entries.append(Stored(seq, names[stream], entry))
            size += len(entry.view)
            if size >= _PAGE_BYTES:
                break

    def unindexed(self, events: Sequence[tuple[str, Stored]]) -> Stored | None:
        """The first entry that its Event's ID would not find, so that a retry would not."""
        wanted = [(tag_of(id), at.seq, at.entry.stream, at.entry.position) for id, at in events]
        found = self.tables.query(_UNINDEXED, (dumps(wanted).decode(),)).fetchall()
        return events[found[0][0]][1] if found else None

    def last_position(self, stream: int) -> int:
        sql = f"SELECT coalesce(max(position), -1) FROM stream_{stream}"
        return int(self.tables.query(sql).fetchone()[0])

    def still_holds(self, blob_ref: str) -> bool:
        """Whether a Blob's file must exist now. A running Station may have just erased it."""
        self.refresh()
        held = bool(blobs.uploads_of(self.tables, blob_ref))
        self.refresh()
        return held

    def damage(self, *, thorough: bool = True) -> str | None:
        """What SQLite finds wrong with the file. Unless `thorough`, it leaves out the indexes."""
        self.refresh()
        check = "integrity_check" if thorough else "quick_check"
        (found,) = self.tables.query(f"PRAGMA {check}(1)").fetchone()
        self.refresh()
        return None if found == "ok" else str(found).splitlines()[-1]

    def copy_to(self, path: Path) -> None:
        """Copy the newest cut, page for page, into an empty file that is thrown away on a crash."""
        self.refresh()
        with closing(sqlite3.connect(path)) as copy:
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            self._db.backup(copy)


@contextmanager
def _accessing(path: Path) -> Iterator[None]:
    """Tells a file that can't be reached from one that is damaged."""
    try:
        yield
    except sqlite3.Error as error:
        if faults.is_fault(error) and not faults.is_damage(error):
            remedy = "run this as a user who may write the data folder"
            raise StartupError(f"cannot open {path}: {error}", remedy) from None
        raise


@contextmanager
def opened(folder: Path) -> Iterator[Offline]:
    """For a job that ends at the first damage, with a message that says what to do."""
    try:
        with Offline(folder) as offline:
            yield offline
    except (Damage, Unreadable) as error:
        if isinstance(error, Damage) and faults.code_of(error) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, "the disk is full") from None
        cause = f"cannot read or copy {folder / DATABASE}: {error}"
        raise StartupError(cause, "run `station verify`") from None


def upgrade(folder: Path) -> None:
    """Bring a private copy of a database to the current format."""
    with closing(sqlite3.connect(folder / DATABASE, isolation_level=None)) as db:
        if version := schema.version_of(db, folder / DATABASE):
            schema.migrate(db, version, "")


def withdraw(folder: Path, blob_refs: Sequence[str]) -> None:
    """Drop every upload of these Blobs from a private copy of a database."""
    with closing(sqlite3.connect(folder / DATABASE)) as db, db:
        db.executemany("DELETE FROM blob_uploads WHERE blob = ?", zip(blob_refs))
