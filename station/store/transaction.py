"""The writer's view of the database: cached Realms, and Commits gathered into few statements."""

import sqlite3
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from station.realm.kind import Write
from station.realm.state import MESSAGE, Draft, Row, Stream
from station.registry import MIB, Settings
from station.store import blobs, erasure
from station.store.log import Entry, Recent, tag_of
from station.store.realms import Header, Standing, StoredRealm, Tables
from station.store.schema import STREAM_TABLE
from station.wire.canonical import compact, dumps
from station.wire.commit import Governor
from station.wire.ids import retype
from station.wire.refusal import Code, Refusal

_JOURNAL_ROWS = 8192  # Filed when it holds this many.
_ROWS_PER_STATEMENT = 64
_SPARE_TABLES = range(8, 512)  # A quarter as many as are in use, within this range.
_DDL_SECONDS = 0.015  # A table takes longer to create the more there are.
_SET_STREAM = ", ".join(f"{name} = ?" for name in Stream.__struct_fields__[1:])


class Record(Struct, gc=False):
    """A signed Commit, applied and ready to append."""

    write: Write
    view: bytes
    stub: bytes | None = None  # For an Event that arrives already erased.
    seq: int = 0  # Set on appending.


class Landed(NamedTuple):
    """Records that were appended together. Only the Draft's own changes may be read."""

    draft: Draft
    records: Sequence[Record]


class Transaction(Tables):
    """Lives as long as the writer's connection, and serves each of its transactions in turn.

    Appends are buffered, and `query` and `execute` flush them first, so SQL always sees them.
    """

    def __init__(self, db: sqlite3.Connection, recent: Recent, settings: Settings) -> None:
        super().__init__(db, recent)
        self.settings = settings
        self.full = False  # Whether the storage budget is used up.
        self.restored_at = 0  # When the database was last found to be an old copy, if ever.
        self._cache: OrderedDict[str, StoredRealm] = OrderedDict()
        self._footprint = 0  # Of the cached Realms, each as of its last transaction.
        self._entries: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)
        self._journal: list[tuple[Any, ...]] = []
        self._subjects: list[tuple[Any, ...]] = []
        self._rows: dict[tuple[int, str, str], tuple[Any, ...]] = {}
        self._streams: dict[int, Stream] = {}
        self.reload()
        self.begin(0, ())

    def reload(self) -> None:
        """Forget everything that isn't on disk."""
        for buffer in (self._entries, self._journal, self._subjects, self._rows, self._streams):
            buffer.clear()
        self._cache.clear()
        self._footprint = 0
        self.recent.load(self.db)
        self.seq, self.last_at = self.last()
        (self._filed,) = self.query("SELECT seq FROM filed").fetchone()
        self._tables: int = self.query("SELECT stream_tables FROM station").fetchone()[0]
        self._claimed: int
        self.stream_count, self._claimed = self.query(
            "SELECT count(*), coalesce(max(num), 0) FROM streams"
        ).fetchone()

    def begin(self, now: int, event_ids: Sequence[str]) -> None:
        """Start on a transaction in which these Events are about to be looked for."""
        self.now = max(now, self.last_at)  # Commit times never go back, whatever the clock does.
        self.writes = 0
        self.landed: list[Landed] = []
        self.altered: set[str] = set()  # Realms whose Header changed, or that were removed.
        self.mailed: set[tuple[str, str]] = set()  # The keys and devices that were sent mail.
        self.erased = False  # Content was erased, and copies of it remain in the WAL.
        self.erasable = erasure.ALLOWANCE  # What is left of it.
        self._used: dict[StoredRealm, int] = {}  # Each one's footprint when first used.
        self._unfiled = {tag_of(event_id) for event_id in event_ids}
        if event_ids:
            sql = "SELECT tag FROM events WHERE tag IN (SELECT value FROM json_each(?))"
            found = self.db.execute(sql, (dumps(list(self._unfiled)).decode(),))
            self._unfiled.difference_update(tag for (tag,) in found)

    def finish(self) -> None:
        """Write what is buffered. The caller then commits."""
        self.flush()
        if self.seq - self._filed >= _JOURNAL_ROWS:
            self.file()
        self._footprint += sum(realm.footprint - before for realm, before in self._used.items())
        while self._cache and self._footprint > self.settings.database.realm_cache_mb * MIB:
            self._footprint -= self._cache.popitem(last=False)[1].footprint

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        self.flush()
        return self.db.execute(sql, parameters)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Run a statement that writes."""
        self.writes += 1
        return self.query(sql, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]], upsert: str = "") -> None:
        """Insert rows of one width `into` a table, which may be given with its columns."""
        self.writes += 1
        self._insert(into, rows, upsert)

    def require_room(self) -> None:
        """Refuse a write that takes up storage while the budget is used up."""
        if self.full:
            raise out_of_room("the storage budget is used up", self.settings, "max_storage_gb")

    def find(self, event_id: str) -> Entry | None:
        tag = tag_of(event_id)
        if tag in self._unfiled and tag not in self.recent.current:
            return None
        return super().find(event_id)

    def realm(self, realm_id: str) -> StoredRealm | None:
        realm = self._cache.get(realm_id)
        if realm is None:
            realm = super().realm(realm_id)
            if realm is not None:
                realm.weigh()
                self._cache[realm_id] = realm
                self._used[realm] = 0
        elif realm not in self._used:
            self._used[realm] = realm.footprint
            self._cache.move_to_end(realm_id)
        return realm

    def unborn(
        self, realm_id: str, owner: str, standing: Standing, governor: Governor
    ) -> StoredRealm:
        """An empty Realm, which is stored only when something is appended to it."""
        return StoredRealm(self, Header(0, realm_id, owner, standing, governor), new=True)

    def set_standing(
        self, realm: StoredRealm, standing: Standing, governor: Governor | None = None
    ) -> None:
        header = realm.header._replace(
            standing=standing, governor=governor or realm.header.governor
        )
        self.execute(
            "UPDATE realms SET standing = ?, governor = ?, generation = ?, authority_ref = ?"
            " WHERE num = ?",
            (standing, *header.governor, header.num),
        )
        realm.header = header
        self.altered.add(header.id)

    def forget(self, realm_id: str) -> None:
        """Drop a Realm from the caches, after SQL has changed it behind them."""
        self.flush()
        if (realm := self._cache.pop(realm_id, None)) is not None:
            self._footprint -= self._used.pop(realm, realm.footprint)
        (self.stream_count,) = self.query("SELECT count(*) FROM streams").fetchone()
        self.altered.add(realm_id)

    def remember_key(self, principal: str, key: str, realm: StoredRealm, digest: str) -> None:
        sql = "INSERT OR IGNORE INTO idempotency VALUES (?, ?, ?, ?)"
        self.execute(sql, (principal, key, realm.header.num, digest))

    def append(self, realm: StoredRealm, draft: Draft, records: Sequence[Record]) -> None:
        """Take on a Draft over `realm`, and the Commits that made it. This never refuses."""
        self.writes += 1
        if not realm.header.num:
            self._create(realm)
        num, numbers = realm.header.num, realm.numbers
        cuts = []
        for stream in draft.moved.values():
            before = realm.stream(stream.id)
            if before is None:
                before = Stream(stream.id)
                numbers[stream.id] = self._claim(num, stream.id)
                realm.stream_count += 1
            if stream.settled > before.settled or stream.pruned > before.pruned:
                cuts.append((before, stream))
            realm.keep_stream(stream)
            self._streams[numbers[stream.id]] = stream
        realm.weight, realm.settleable = draft.weight, draft.settleable

        messages = {}
        for (kind, key), row in draft.changed.items():
            if row is not None and _in_entry(row):
                messages[row.stream, row.settles] = row.weight
            else:
                self._store_row(realm, kind, key, row)
        for record in records:
            write = record.write
            event, position = write.event, write.commit["stream_position"]
            number, tag = numbers[event.stream], tag_of(event.id)
            record.seq = self.seq = self.seq + 1
            annex = None if write.annex is None else dumps(write.annex)
            weight = messages.get((event.stream, position))
            self._entries[number].append(
                (position, weight, write.audience, annex, record.stub, record.view)
            )
            self._journal.append((self.seq, num, number, position, tag, self.now))
            self.recent.add(tag, self.seq)
            if write.subject:
                self._subjects.append((retype(write.subject, "event"), number, position))
        self.last_at = self.now
        self.landed.append(Landed(draft, records))

        for row in draft.replaced:
            if _in_entry(row):
                sql = f"UPDATE stream_{realm.number(row.stream)} SET row_bytes = NULL"
                self.execute(sql + " WHERE position = ?", (row.settles,))
        for before, stream in cuts:
            sql = "DELETE FROM rows WHERE stream = ? AND settles < ?"
            if self.execute(sql, (numbers[stream.id], stream.settled)).rowcount:
                realm.drop_settled(stream)
            if stream.pruned > before.pruned:
                erasure.prune(self, realm, stream, before.pruned)
        for record in records:
            if record.stub is None:
                blobs.note_uses(self, record.write.event, record.write.position)
            if record.write.erases:
                erasure.erase(self, realm, record.write.erases, record.write.event.id)

    def flush(self) -> None:
        if not self._streams:  # Every append moves a stream.
            return
        grown = dict.fromkeys(self._streams, 0)
        for number, entries in self._entries.items():
            self._insert(f"stream_{number}", entries)
            grown[number] = sum(len(stub or b"") + len(view) for *_, stub, view in entries)
        self._insert("journal", self._journal)
        self._insert("subjects", self._subjects)
        self._insert(
            "rows",
            list(self._rows.values()),
            "ON CONFLICT (realm, kind, key) DO UPDATE SET stream = excluded.stream,"
            " audience = excluded.audience, settles = excluded.settles, data = excluded.data",
        )
        self.db.executemany(
            f"UPDATE streams SET {_SET_STREAM}, log_bytes = log_bytes + ? WHERE num = ?",
            [(*astuple(stream)[1:], grown[n], n) for n, stream in self._streams.items()],
        )
        for buffer in (self._entries, self._journal, self._subjects, self._rows, self._streams):
            buffer.clear()

    @property
    def short_of_tables(self) -> bool:
        return self._tables - self._claimed < self._spare_tables() // 2

    def provision(self) -> None:
        """Create empty tables ahead of need. DDL makes every reader parse the schema again."""
        deadline = time.monotonic() + _DDL_SECONDS
        while self._tables - self._claimed < self._spare_tables() and time.monotonic() < deadline:
            self._add_table()

    def _spare_tables(self) -> int:
        wanted = min(max(self._claimed // 4, _SPARE_TABLES.start), _SPARE_TABLES.stop)
        return min(wanted, self.settings.limits.streams_per_station - self.stream_count)

    def _add_table(self) -> None:
        self._tables += 1
        self.execute(STREAM_TABLE.format(self._tables))
        self.execute("UPDATE station SET stream_tables = ?", (self._tables,))

    def _claim(self, realm: int, stream_id: str) -> int:
        sql = "INSERT INTO streams (realm, id) VALUES (?, ?)"
        self._claimed = self.db.execute(sql, (realm, stream_id)).lastrowid or 0
        self.stream_count += 1
        while self._tables < self._claimed:
            self._add_table()
        return self._claimed

    def _create(self, realm: StoredRealm) -> None:
        _, realm_id, owner, standing, governor = realm.header
        sql = "INSERT INTO realms VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        num = self.execute(sql, (realm_id, owner, standing, *governor)).lastrowid
        assert num
        realm.header = realm.header._replace(num=num)
        self._cache[realm_id] = realm
        self._used[realm] = 0

    def _store_row(self, realm: StoredRealm, kind: str, key: str, row: Row | None) -> None:
        name = (realm.header.num, kind, key)
        if row is None:
            self._rows.pop(name, None)
            self.db.execute("DELETE FROM rows WHERE realm = ? AND kind = ? AND key = ?", name)
        else:
            row.data = compact(row.data)
            self._rows[name] = (
                *name,
                realm.number(row.stream),
                row.audience,
                row.settles,
                row.data,
            )
        if kind != MESSAGE:
            realm.keep_row(kind, key, row)

    def _insert(self, into: str, rows: Sequence[Sequence[Any]], upsert: str = "") -> None:
        # Each step hands over the GIL, so a statement carries many rows. Powers of two keep the
        # number of distinct statements small.
        done = 0
        while done < len(rows):
            count = min(1 << (len(rows) - done).bit_length() - 1, _ROWS_PER_STATEMENT)
            values = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
            parameters: Iterable[Any] = chain.from_iterable(rows[done : done + count])
            self.db.execute(f"INSERT INTO {into} VALUES {values} {upsert}", list(parameters))
            done += count

    def file(self) -> None:
        """Move the journal into its indexes."""
        for sql in (
            "INSERT INTO events SELECT tag, stream, position FROM journal ORDER BY tag",
            "INSERT INTO log SELECT realm, seq, stream, position FROM journal ORDER BY realm, seq",
            "DELETE FROM journal",
        ):
            self.execute(sql)
        self.execute("UPDATE filed SET seq = ?, at = ?", (self.seq, self.last_at))
        self._filed = self.seq
        self.recent.filed()


def _in_entry(row: Row) -> bool:
    """Whether this is a message as it was created, whose text is stored only in its entry."""
    return row.kind == MESSAGE and row.settles == row.json["revision"]["stream_position"]


def out_of_room(cause: str, settings: Settings, limit: str | None = None) -> Refusal:
    detail = f"{cause}: delete or prune something, or ask the operator for more room"
    hint = int(settings.storage.retry_after * 1000)
    return Refusal(Code.INSUFFICIENT_STORAGE, detail, limit=limit, retry_after_ms=hint)
