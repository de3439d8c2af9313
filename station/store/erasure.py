"""Erasing Events from the log, which leaves their Commits and stubs.

One transaction erases only so much. The rest waits in `erasing`, and `resume` goes on with it.
"""

from typing import TYPE_CHECKING

from station.realm.kinds import stub_of
from station.realm.messages import CREATE
from station.realm.state import Stream
from station.store import blobs
from station.store.log import Entry, Log
from station.wire.canonical import dumps, loads
from station.wire.commit import withhold
from station.wire.ids import retype

if TYPE_CHECKING:
    from station.store.realms import StoredRealm
    from station.store.transaction import Transaction

SCHEMA = """
-- Erasures that are committed and not yet done: of a range's messages, or of a subject's Events.
CREATE TABLE erasing (
    num INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL,
    erased_by TEXT NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,  -- 0 for a redaction
    subject TEXT
);
"""

ALLOWANCE = 256  # Small entries that one transaction erases. A large one counts for more.
_ENTRY_BYTES = 8192
_NEIGHBOURS = 32  # Earlier entries that are packed again, so that small prunes free pages too.


def erase(txn: Transaction, realm: StoredRealm, object_id: str, erased_by: str) -> None:
    """Erase the Event that created an object, and the later ones that have it as subject."""
    event_id = retype(object_id, "event")
    entry = txn.find(event_id)
    if entry and txn.names(entry.stream)[0] == realm.realm_id:
        erasure = _Erasure(txn, entry.stream, erased_by, 0, 0, event_id)
        erasure.leave_stub(entry)
        erasure.run()


def prune(txn: Transaction, realm: StoredRealm, stream: Stream, start: int) -> None:
    """Erase the messages from `start` up to the stream's floor, which its head has just raised."""
    number = realm.number(stream.id)
    head = txn.entry(number, stream.position)
    assert head
    erased_by = loads(head.view)["commit"]["event_ref"]
    _Erasure(txn, number, erased_by, start, stream.pruned, None).run()


def pending(tables: Log) -> bool:
    return tables.query("SELECT 1 FROM erasing LIMIT 1").fetchone() is not None


def resume(txn: Transaction) -> bool:
    """Go on with what is left. Returns whether more remains."""
    # A redaction's Events can be read until they are erased, and pruned ones can't.
    sql = "SELECT * FROM erasing ORDER BY stop > 0, num LIMIT 1"
    while txn.erasable > 0 and (found := txn.query(sql).fetchone()):
        number, *left = found
        txn.execute("DELETE FROM erasing WHERE num = ?", (number,))
        txn.erasable -= 1
        if txn.query("SELECT 1 FROM streams WHERE num = ?", left[:1]).fetchone():
            _Erasure(txn, *left).run(number)
    return pending(txn)


class _Erasure:
    def __init__(
        self,
        txn: Transaction,
        stream: int,
        erased_by: str,
        start: int,
        stop: int,
        subject: str | None,
    ) -> None:
        self._txn = txn
        self._stream = stream
        self._erased_by = erased_by
        self._start, self._stop = start, stop
        self._subject = subject

    def run(self, number: int | None = None) -> None:
        txn, first = self._txn, self._start
        while txn.erasable > 0 and (self._subject or self._start < self._stop):
            if self._subject:
                self._follow_subject()
            else:
                self._take_next()
        if self._subject or self._start < self._stop:
            left = (number, self._stream, self._erased_by, self._start, self._stop, self._subject)
            txn.insert("erasing", [left])
            txn.erased = True
        if self._start > first:
            self._repack(first - _NEIGHBOURS, self._start)
        if self._stop:
            blobs.drop_pruned(txn, txn.names(self._stream)[1], self._start)

    def _repack(self, start: int, stop: int) -> None:
        """SQLite merges pages when rows are deleted, and never when they shrink."""
        table, txn = f"stream_{self._stream}", self._txn
        small = f"FROM {table} WHERE position >= ? AND position < ? AND length(entry) < ?"
        rows = txn.query(f"SELECT * {small}", (start, stop, _ENTRY_BYTES)).fetchall()
        txn.execute(f"DELETE {small}", (start, stop, _ENTRY_BYTES))
        txn.insert(table, rows)

    def _take_next(self) -> None:
        entry = self._txn.entry(self._stream, self._start)
        assert entry
        self._start += 1
        event = entry.logged().event
        if event.kind == CREATE and entry.stub is None:
            self.leave_stub(entry)
            self._subject = event.id
        else:
            self._txn.erasable -= 1 + len(entry.view) // _ENTRY_BYTES

    def _follow_subject(self) -> None:
        txn = self._txn
        sql = "SELECT * FROM subjects WHERE subject = ? LIMIT 1"
        if found := txn.query(sql, (self._subject,)).fetchone():
            entry = txn.entry(*found[1:])
            assert entry
            self.leave_stub(entry)
            txn.execute("DELETE FROM subjects WHERE (subject, stream, position) = (?, ?, ?)", found)
        else:
            self._subject = None

    def leave_stub(self, entry: Entry) -> None:
        txn = self._txn
        txn.erasable -= 1 + len(entry.view) // _ENTRY_BYTES
        if entry.stub is not None:
            return
        event = entry.logged().event
        stub, view = dumps(stub_of(event, self._erased_by)), withhold(entry.view)
        txn.execute(
            f"UPDATE stream_{entry.stream} SET row_bytes = NULL, stub = ?, entry = ?"
            " WHERE position = ?",
            (stub, view, entry.position),
        )
        sql = "UPDATE streams SET log_bytes = log_bytes + ? WHERE num = ?"
        txn.execute(sql, (len(stub) + len(view) - len(entry.view), entry.stream))
        txn.erasable -= blobs.end_uses(txn, event, entry.position, pruning=self._stop > 0)
        txn.erased = True
