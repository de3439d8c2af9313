"""Reading the log: by position in a stream, by Event ID, and in the order of committing."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from station.realm.state import Logged
from station.wire.canonical import loads
from station.wire.commit import split_entry
from station.wire.event import Event

_TAG_CHARS = 10
_ENTRY = "position, row_bytes, audience, annex, stub, entry"


def tag_of(event_id: str) -> str:
    """What the index keeps of an Event's ID. Tags can collide, so the whole ID is compared."""
    return event_id[-_TAG_CHARS:]


class Entry(NamedTuple):
    """One row of a stream's table."""

    stream: int  # The table's number.
    position: int
    row_bytes: int | None  # The weight of the message row that it stands for, if it does.
    audience: str | None
    annex: bytes | None
    stub: bytes | None  # Set once the Event is erased; `view` then says that it is withheld.
    view: bytes

    def logged(self) -> Logged:
        commit, raw = split_entry(self.view)
        raw = raw or self.stub
        assert raw is not None
        return Logged(Event(loads(raw), raw), loads(commit), self.audience, self.stub is not None)


class Recent:
    """The journal's sequence numbers by tag, which stands in for an index on the journal.

    The writer adds to it and readers only look. What it says is always confirmed in the
    database, so it may run ahead of a reader. The generation before the last filing is kept for
    a reader whose transaction began before that filing.
    """

    def __init__(self) -> None:
        self.current: dict[str, tuple[int, ...]] = {}
        self.previous: dict[str, tuple[int, ...]] = {}

    def load(self, db: sqlite3.Connection) -> None:
        current: dict[str, tuple[int, ...]] = {}
        for tag, seq in db.execute("SELECT tag, seq FROM journal"):
            current[tag] = (*current.get(tag, ()), seq)
        self.current = current

    def add(self, tag: str, seq: int) -> None:
        self.current[tag] = (*self.current.get(tag, ()), seq)

    def get(self, tag: str) -> tuple[int, ...]:
        return self.current.get(tag, ()) + self.previous.get(tag, ())

    def filed(self) -> None:
        self.previous = self.current
        self.current = {}


class Log:
    """The log as one transaction sees it."""

    def __init__(self, db: sqlite3.Connection, recent: Recent) -> None:
        self.db = db
        self.recent = recent
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Run a statement that changes nothing."""
        cursor = self.db.execute(sql, parameters)
        self._cursors.add(cursor)
        return cursor

    def close_cursors(self) -> None:
        """A cursor that is left half read holds the WAL, even after its transaction ends."""
        for cursor in self._cursors:
            cursor.close()

    def last(self) -> tuple[int, int]:
        """The sequence number and the time of the Station's last Commit."""
        found = self.query("SELECT seq, at FROM journal ORDER BY seq DESC LIMIT 1").fetchone()
        seq, at = found or self.query("SELECT seq, at FROM filed").fetchone()
        return seq, at

    def entry(self, stream: int, position: int) -> Entry | None:
        sql = f"SELECT {_ENTRY} FROM stream_{stream} WHERE position = ?"
        found = self.query(sql, (position,)).fetchone()
        return Entry(stream, *found) if found else None

    def entries(self, stream: int, start: int, stop: int) -> Iterator[Entry]:
        """The entries from `start` up to, and not including, `stop`."""
        sql = f"SELECT {_ENTRY} FROM stream_{stream} WHERE position >= ? AND position < ?"
        for found in self.query(sql + " ORDER BY position", (start, stop)):
            yield Entry(stream, *found)

    def views(self, stream: int, low: int, high: int, *, newest_first: bool) -> sqlite3.Cursor:
        """The audience and the View of each entry from `low` to `high`, both included."""
        sql = f"SELECT audience, entry FROM stream_{stream} WHERE position BETWEEN ? AND ?"
        return self.query(f"{sql} ORDER BY position {'DESC' if newest_first else ''}", (low, high))

    def find(self, event_id: str) -> Entry | None:
        tag = tag_of(event_id)
        places = self.query("SELECT stream, position FROM events WHERE tag = ?", (tag,)).fetchall()
        for seq in self.recent.get(tag):
            places += self.query("SELECT stream, position FROM journal WHERE seq = ?", (seq,))
        wanted = f'"event_ref":"{event_id}"'.encode()
        for stream, position in places:
            entry = self.entry(stream, position)
            if entry and wanted in split_entry(entry.view)[0]:
                return entry
        return None

    def after(self, realm: int, seq: int, count: int) -> Iterator[tuple[int, Entry]]:
        """Up to `count` of a Realm's entries that follow `seq`, each with its own number."""
        sql = (
            "SELECT seq, stream, position FROM {} WHERE realm = ? AND seq > ? ORDER BY seq LIMIT ?"
        )
        places = self.query(sql.format("log"), (realm, seq, count)).fetchall()
        if len(places) < count:
            places += self.query(sql.format("journal"), (realm, seq, count - len(places)))
        # Neighbours in one stream are read with one statement.
        start = 0
        for end, (_, stream, position) in enumerate(places, start=1):
            if end == len(places) or places[end][1] != stream:
                run = self.entries(stream, places[start][2], position + 1)
                yield from zip((place[0] for place in places[start:end]), run, strict=True)
                start = end
